"""Spherical k-means in two levels, on the native int8 search."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from li_adapter import _native
from li_adapter.arrays import Floats, Ints, unit_rows
from li_adapter.parallel import Workers

PEAK = 63  # centroids have 7 bits an axis, and residuals absorb the rounding
FLAT_LIMIT = 4096  # up to this many centroids, scoring them all is as quick as choosing groups
GROUP_SIZE = 64
GROUPS_SEARCHED = 12
ROWS_A_TASK = 16384


@dataclass(frozen=True, eq=False)
class Centroids:
    """Unit directions, ordered so that each group of similar ones is a run."""

    values: NDArray[np.int8]
    centres: NDArray[np.int8]
    group_sizes: NDArray[np.uint32]

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def vectors(self) -> Floats:
        return unit_rows(self.values.astype(np.float32))

    @cached_property
    def native(self) -> _native.Centroids:
        return _native.Centroids(_table(self.values), _table(self.centres), self.group_sizes)

    def assign(self, rows: Floats) -> Ints:
        return self.native.assign(rows, GROUPS_SEARCHED)

    def assign_all(self, rows: Floats, workers: Workers) -> Ints:
        return np.concatenate(workers.map(self.assign, np.array_split(rows, math.ceil(len(rows) / ROWS_A_TASK))))


def cluster(rows: Floats, count: int, rounds: int, rng: np.random.Generator, workers: Workers) -> Centroids:
    """Finds up to `count` centroids: fewer if the rows have fewer distinct directions."""
    centroids = _arrange(rows[rng.choice(len(rows), min(count, len(rows)), replace=False)], rng, workers)
    for remaining in reversed(range(rounds)):
        labels = centroids.assign_all(rows, workers)
        sums, sizes = _sums(rows, labels, len(centroids))
        means = sums[sizes > 0]
        if remaining and (spare := min(count, len(rows)) - len(means)):
            means = np.concatenate([means, rows[rng.choice(len(rows), spare, replace=False)]])
        centroids = _arrange(means, rng, workers)
    return centroids


def _arrange(directions: Floats, rng: np.random.Generator, workers: Workers) -> Centroids:
    values = _quantize(directions)
    if len(values) <= FLAT_LIMIT:
        return Centroids(values, values[:1], np.array([len(values)], np.uint32))
    units = unit_rows(directions)
    groups = cluster(units, len(values) // GROUP_SIZE, 4, rng, workers)
    labels = groups.assign_all(units, workers)
    sizes = np.bincount(labels, minlength=len(groups)).astype(np.uint32)
    return Centroids(values[np.argsort(labels, kind="stable")], groups.values[sizes > 0], sizes[sizes > 0])


def _sums(rows: Floats, labels: Ints, count: int) -> tuple[Floats, Ints]:
    from scipy.sparse import csc_array

    membership = csc_array((np.ones(len(rows), np.float32), labels, np.arange(len(rows) + 1)), (count, len(rows)))
    return membership @ rows, np.bincount(labels, minlength=count)


def _quantize(directions: Floats) -> NDArray[np.int8]:
    peaks = np.abs(directions).max(axis=1, keepdims=True)
    values: NDArray[np.int8] = np.rint(directions / np.where(peaks > 0, peaks, 1) * PEAK).astype(np.int8)
    return values


def _table(values: NDArray[np.int8]) -> _native.ByteTable:
    squared_lengths = np.einsum("ij,ij->i", values, values, dtype=np.int32)
    return _native.ByteTable(values, (np.maximum(squared_lengths, 1) ** -0.5).astype(np.float32))
