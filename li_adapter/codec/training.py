"""Learns a codebook from a sample of documents."""

import math
from collections.abc import Iterable

import numpy as np

from li_adapter.arrays import Floats, Ints
from li_adapter.codec.centroids import Centroids, cluster
from li_adapter.codec.codebook import CENTROID_BITS, Codebook, energies, residual_directions
from li_adapter.codec.residuals import ResidualQuantizer
from li_adapter.parallel import Workers

PRESET_BITS = {"compact": 1.0, "balanced": 1.875, "accurate": 3.875}  # of code, an axis

_MAX_CENTROIDS = 32_768
_ACCURATE_CENTROIDS = 2.8  # times as many; more would bring its postings past 100 bytes a token
_MAX_SAMPLE_BYTES = 400_000_000
_SAMPLE_ROWS_A_CENTROID = 64
_FEWEST_ROWS_A_CENTROID = 16
_ROUNDS = 2
_RESIDUAL_ROWS = 32_768


def sample_rows(index_rows: int, dim: int) -> int:
    """How many rows to train on, for an index that will hold `index_rows`."""
    return min(_SAMPLE_ROWS_A_CENTROID * _centroid_count(index_rows), _MAX_SAMPLE_BYTES // (4 * dim))


def train(
    generation: int, documents: Iterable[Floats], dim: int, index_rows: int, preset: str, workers: Workers
) -> Codebook:
    """Takes documents, which should come in random order, until the sample is full."""
    rng = np.random.default_rng(generation)
    rows, lengths = _gather(documents, sample_rows(index_rows, dim), dim)
    mean = rows.mean(axis=0, dtype=np.float64).astype(np.float32)
    rows -= mean
    wanted = _centroid_count(index_rows)
    if preset == "accurate":
        wanted = min(math.ceil(_ACCURATE_CENTROIDS * wanted), 1 << CENTROID_BITS)
    count = max(1, min(wanted, len(rows) // _FEWEST_ROWS_A_CENTROID))
    # Centroids fit their own sample far better than later documents, so the last few are kept to measure that.
    fitted = len(rows) - len(rows) // 50
    centroids = cluster(rows[:fitted], count, _ROUNDS, rng, workers)
    labels = centroids.assign_all(rows, workers)

    chosen = rng.choice(len(rows), min(len(rows), _RESIDUAL_ROWS), replace=False)
    centred, nearest = rows[chosen], centroids.vectors[labels[chosen]]
    quantizer = ResidualQuantizer.fit(residual_directions(centred, nearest), PRESET_BITS[preset])
    residual, total = energies(rows[fitted - 1 :], centroids.vectors[labels[fitted - 1 :]])
    frequencies = _frequencies(labels, lengths, len(centroids))
    overlap = _overlap(centroids, labels[chosen[:256]])
    return Codebook(generation, mean, centroids, quantizer, frequencies, overlap, residual / max(total, 1e-30))


def _centroid_count(index_rows: int) -> int:
    return min(_MAX_CENTROIDS, math.ceil(16 * math.sqrt(index_rows)))


def _gather(documents: Iterable[Floats], limit: int, dim: int) -> tuple[Floats, list[int]]:
    rows = np.empty((limit, dim), np.float32)
    lengths, filled = [], 0
    for document in documents:
        part = document[: limit - filled]
        rows[filled : filled + len(part)] = part
        lengths.append(len(part))
        filled += len(part)
        if filled == limit:
            break
    if not filled:  # another writer deleted everything
        return np.zeros((1, dim), np.float32), [1]
    return rows[:filled], lengths


def _frequencies(labels: Ints, lengths: list[int], count: int) -> Floats:
    pairs = np.unique_values(np.arange(len(lengths)).repeat(lengths) * count + labels)
    return ((np.bincount(pairs % count, minlength=count) + 0.5) / (len(lengths) + 0.5)).astype(np.float32)


def _overlap(centroids: Centroids, labels: Ints) -> float:
    """A cosine somewhat below the usual one between a token's centroid and a close neighbour."""
    neighbour = min(8, len(centroids) - 1)
    cosines = centroids.vectors[labels] @ centroids.vectors.T
    usual = np.median(-np.partition(-cosines, neighbour, axis=1)[:, neighbour])
    return float((usual - (1 - usual) / 2).clip(0.2, 0.9))
