"""Writes the two kinds of blob in docs/format.md. native/blob.cpp reads them."""

import struct

import numpy as np
from numpy.typing import NDArray

from li_adapter.arrays import Floats

HEADER = struct.Struct("<II")  # generation, rows


def staged_blob(rows: Floats) -> bytes:
    """Eight bits an axis: close enough to the rows that a codebook can compress them later."""
    steps = np.maximum(np.abs(rows).max(axis=1) / np.float32(127), np.float32(1e-30))
    return HEADER.pack(0, len(rows)) + steps.tobytes() + np.rint(rows / steps[:, None]).astype(np.int8).tobytes()


def packed_blob(
    generation: int, codes: NDArray[np.uint8], centroids: NDArray[np.uint16], weights: NDArray[np.uint8], scales: Floats
) -> bytes:
    """`weights` has two rows, along and across the centroid, and `scales` turns them into floats."""
    parts = (codes, centroids, weights, scales)
    return HEADER.pack(generation, len(codes)) + b"".join(part.tobytes() for part in parts)
