"""Seeded documents with the structure of token vectors, and a slow reader of the blob format."""

import numpy as np

from li_adapter.arrays import unit_rows
from li_adapter.codec.residuals import LEVELS
from li_adapter.codec.training import train
from li_adapter.parallel import Workers


def documents(dim, count=120, seed=0, offset=0.0, words=150):
    """Rows scattered around a vocabulary of directions, all pushed `offset` towards one direction."""
    vocabulary = np.random.default_rng(dim).normal(size=(words + 1, dim))
    rng = np.random.default_rng(seed)

    def rows(length):
        near = vocabulary[rng.integers(words, size=length)] + 0.5 * rng.normal(size=(length, dim))
        return unit_rows((near + offset * vocabulary[-1]).astype(np.float32))

    return [rows(rng.integers(1, 80)) for _ in range(count)]


def codebook_for(sample, preset="balanced"):
    return train(1, sample, sample[0].shape[1], sum(map(len, sample)), preset, Workers(1))


def pack(codebook, sample):
    rows = np.concatenate(sample)
    return codebook.pack(rows, codebook.assign(rows), [len(each) for each in sample])


def decode(codebook, blob):
    centroid_parts, across, residuals = parts_of(codebook, blob)
    return codebook.mean + centroid_parts + across * residuals


def parts_of(codebook, blob):
    """Reads a packed blob as docs/format.md describes it: weighted centroids, residuals' weights, and residuals."""
    count = int.from_bytes(blob[4:8], "little")
    widths = codebook.quantizer.widths.astype(int).repeat(16)
    body = np.frombuffer(blob[8:-12], np.uint8)
    code_bytes, ids, along, across = np.split(body, [len(body) - n * count for n in (4, 2, 1)])
    bits = np.unpackbits(code_bytes.reshape(count, -1), axis=1, bitorder="little").astype(int)
    codes = np.zeros((count, len(widths)), int)
    for plane in range(widths.max()):
        axes = np.count_nonzero(widths > plane)
        codes[:, :axes] += bits[:, :axes] << plane
        bits = bits[:, axes:]
    base, along_step, across_step = np.frombuffer(blob[-12:], "<f4").astype(float)
    centroids = codebook.centroids.values[np.frombuffer(ids.tobytes(), "<u2")].astype(float)
    centroids /= np.linalg.norm(centroids, axis=1, keepdims=True).clip(min=1)
    residuals = LEVELS[widths - 1, codes] @ codebook.quantizer.axes.astype(float)
    return (base + along_step * along)[:, None] * centroids, (across_step * across)[:, None], residuals
