"""A generation's codebook: what turns a document into a blob and a sparse vector."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from li_adapter import _native
from li_adapter.arrays import Floats, Ints, row_dots, unit_rows
from li_adapter.codec.blobs import packed_blob
from li_adapter.codec.centroids import Centroids
from li_adapter.codec.residuals import LEVELS, ResidualQuantizer
from li_adapter.errors import DamagedIndexError

CENTROID_BITS = 16  # a sparse index is the generation, then the centroid
MAX_GENERATION = 2**16 - 1

# A query row that wins a maximum is close to the token, so error along the token costs more than error across it.
_ALONG_TOKEN_PENALTY = 2.0
_REPEAT_GAIN = 0.15
_WEIGHT_BITS = np.uint32(0xFFF00000)  # three bits of fraction: few distinct weights compress in Qdrant's storage
_GRAM_ROWS = 1024


@dataclass(frozen=True, eq=False)
class Codebook:
    generation: int
    mean: Floats
    centroids: Centroids
    quantizer: ResidualQuantizer
    frequencies: Floats  # the share of documents that hold each centroid
    overlap: float  # centroids with a greater cosine are partly the same word
    residual_share: float  # of held-out rows' energy, what the centroids leave

    @cached_property
    def native(self) -> _native.Codebook:
        quantizer = self.quantizer
        return _native.Codebook(
            self.generation, self.centroids.native, self.mean, quantizer.axes, quantizer.widths, LEVELS
        )

    @property
    def first_index(self) -> int:
        return self.generation << CENTROID_BITS

    def assign(self, rows: Floats, device: str | None = "cpu") -> Ints:
        return self.centroids.assign(rows - self.mean, device)

    def drift(self, rows: Floats, labels: Ints) -> float:
        """How much more of these rows the centroids leave unexplained than of rows like the training sample."""
        residual, total = energies(rows - self.mean, self.centroids.vectors[labels])
        return residual / max(self.residual_share * total, 1e-3 * total, 1e-30)

    def sparse_vector(self, rows: Floats, labels: Ints) -> tuple[list[int], list[float]]:
        """Weighs a document's centroids so that a dot product, which sums, follows MaxSim, which takes a maximum.

        A centroid counts for how far its best row reaches along it, for a little more if it has many rows, and for
        less the more similar centroids the document holds.
        """
        distinct, places, counts = np.unique(labels, return_inverse=True, return_counts=True)
        vectors = self.centroids.vectors[distinct]
        reach = np.full(len(distinct), 1e-20, np.float32)
        np.maximum.at(reach, places, row_dots(rows - self.mean, vectors[places]))
        crowding = np.empty_like(reach)
        for first in range(0, len(vectors), _GRAM_ROWS):
            excess = np.maximum(vectors[first : first + _GRAM_ROWS] @ vectors.T - self.overlap, 0)
            crowding[first : first + _GRAM_ROWS] = row_dots(excess, excess)
        weights = reach * counts**_REPEAT_GAIN / np.maximum(crowding / (1 - self.overlap) ** 2, 1)
        coarse = (weights.astype(np.float32).view(np.uint32) & _WEIGHT_BITS).view(np.float32)
        return (distinct + np.uint32(self.first_index)).tolist(), coarse.tolist()

    def pack(self, rows: Floats, labels: Ints, lengths: Sequence[int]) -> list[bytes]:
        """Compresses consecutive documents of these lengths."""
        centred, centroids = rows - self.mean, self.centroids.vectors[labels]
        codes, directions = self.quantizer.encode(residual_directions(centred, centroids))
        weights, scales = _fit_weights(unit_rows(rows), centred, centroids, directions, np.array(lengths))
        ids = labels.astype(np.uint16)
        ends = np.cumsum(lengths).tolist()
        return [
            packed_blob(self.generation, codes[start:end], ids[start:end], weights[:, start:end], scale)
            for start, end, scale in zip([0, *ends[:-1]], ends, scales, strict=True)
        ]

    def to_bytes(self) -> bytes:
        return safetensors.numpy.save(
            {
                "mean": self.mean,
                "centroids": self.centroids.values,
                "centres": self.centroids.centres,
                "group_sizes": self.centroids.group_sizes,
                "axes": self.quantizer.axes,
                "widths": self.quantizer.widths,
                "frequencies": self.frequencies,
                "statistics": np.array([self.overlap, self.residual_share], np.float32),
            }
        )

    @classmethod
    def from_bytes(cls, generation: int, data: bytes) -> Codebook:
        try:
            arrays = safetensors.numpy.load(data)
            for name, (dtype, dimensions) in _ARRAYS.items():
                array = arrays[name]
                if array.dtype != dtype or array.ndim != dimensions or not (np.abs(array) <= 1e12).all():
                    raise ValueError(f"{name} is malformed")
            overlap, residual_share = arrays["statistics"].tolist()
            centroids = Centroids(arrays["centroids"], arrays["centres"], arrays["group_sizes"])
            if not 0 <= overlap < 1 or not len(arrays["frequencies"]) == len(centroids) <= 1 << CENTROID_BITS:
                raise ValueError("its statistics do not fit its centroids")
            quantizer = ResidualQuantizer(arrays["axes"], arrays["widths"])
            codebook = cls(
                generation, arrays["mean"], centroids, quantizer, arrays["frequencies"], overlap, residual_share
            )
            _ = codebook.native  # checks the shapes against each other
        except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
            raise DamagedIndexError.of(f"Codebook {generation}", error) from error
        return codebook


_ARRAYS = {
    "mean": (np.float32, 1),
    "centroids": (np.int8, 2),
    "centres": (np.int8, 2),
    "group_sizes": (np.uint32, 1),
    "axes": (np.float32, 2),
    "widths": (np.uint8, 1),
    "frequencies": (np.float32, 1),
    "statistics": (np.float32, 1),
}


def energies(centred: Floats, centroids: Floats) -> tuple[float, float]:
    """The rows' energy outside their centroids, and in all."""
    total = float(row_dots(centred, centred).sum())
    return total - float(np.square(row_dots(centred, centroids)).sum()), total


def residual_directions(centred: Floats, centroids: Floats) -> Floats:
    """The unit direction in which each row leaves its centroid."""
    return unit_rows(centred - row_dots(centred, centroids)[:, None] * centroids)


def _fit_weights(
    tokens: Floats, targets: Floats, centroids: Floats, directions: Floats, lengths: Ints
) -> tuple[NDArray[np.uint8], Floats]:
    """Fits `target = along * centroid + across * direction` by least squares, in a byte each over a document's range.

    Returns the bytes, and for each document the base and step of `along` and the step of `across`.
    """
    target_part, centroid_part, direction_part = (row_dots(tokens, x) for x in (targets, centroids, directions))

    def product(left: Floats, left_part: Floats, right: Floats, right_part: Floats) -> NDArray[np.float64]:
        return row_dots(left, right) + _ALONG_TOKEN_PENALTY * left_part.astype(np.float64) * right_part

    cc = 1 + _ALONG_TOKEN_PENALTY * np.square(centroid_part, dtype=np.float64)
    cd = product(centroids, centroid_part, directions, direction_part)
    dd = product(directions, direction_part, directions, direction_part)
    ct = product(centroids, centroid_part, targets, target_part)
    dt = product(directions, direction_part, targets, target_part)
    starts = np.cumsum(lengths) - lengths

    across = ((cc * dt - cd * ct) / np.maximum(cc * dd - cd * cd, 1e-6)).clip(min=0)
    across_step = np.maximum(np.maximum.reduceat(across, starts) / 255, 1e-30)
    across_codes = np.rint(across / across_step.repeat(lengths))
    along = (ct - cd * across_codes * across_step.repeat(lengths)) / cc
    along_base = np.minimum.reduceat(along, starts)
    along_step = np.maximum((np.maximum.reduceat(along, starts) - along_base) / 255, 1e-30)
    along_codes = np.rint((along - along_base.repeat(lengths)) / along_step.repeat(lengths))
    scales = np.column_stack([along_base, along_step, across_step]).astype(np.float32)
    return np.stack([along_codes, across_codes]).astype(np.uint8), scales
