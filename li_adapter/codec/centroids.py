"""Spherical k-means in two levels, on the native int8 search."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from li_adapter import _native
from li_adapter.arrays import Floats, Ints, row_dots, unit_rows
from li_adapter.codec.accelerator import gpu_for, nearest_centroids
from li_adapter.parallel import Workers

PEAK = 63  # centroids have 7 bits an axis, and residuals absorb the rounding
FLAT_LIMIT = 4096  # up to this many centroids, scoring them all is as quick as choosing groups
GROUP_SIZE = 64
GROUPS_SEARCHED = 12
ROWS_A_TASK = 16384
_STAGES = (0.12, 0.3, 0.55, 0.8, 1.0)  # shares of the centroids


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

    def assign(self, rows: Floats, device: str | None = "cpu") -> Ints:
        if gpu := gpu_for(device):
            return nearest_centroids(rows, self.vectors, gpu)
        return self.native.assign(rows, GROUPS_SEARCHED)

    def assign_all(self, rows: Floats, workers: Workers) -> Ints:
        tasks = np.array_split(rows, math.ceil(len(rows) / ROWS_A_TASK))
        return np.concatenate(workers.map(lambda task: self.assign(task, workers.device), tasks))


def cluster(rows: Floats, count: int, rounds: int, rng: np.random.Generator, workers: Workers) -> Centroids:
    """Finds up to `count` centroids: fewer if the rows have fewer distinct directions.

    Centroids are added in stages, at rows that the present ones fit badly. That gives rare words, which decide most
    searches, the centroids that a uniform start would spend on common ones.
    """
    count = min(count, len(rows))
    centroids = _arrange(rows[rng.choice(len(rows), math.ceil(count * _STAGES[0]), replace=False)], rng, workers)
    for stage, share in enumerate([*_STAGES[1:], *[0] * rounds]):
        thinning = 3 if 0 < share < _STAGES[-2] and len(rows) > 9 * count else 1
        sample = np.ascontiguousarray(rows[stage % thinning :: thinning])
        labels = centroids.assign_all(sample, workers)
        sums, sizes = _sums(sample, labels, len(centroids))
        means = sums[sizes > 0]
        if (spare := math.ceil(count * share) - len(means)) > 0:
            chances = _misfits(sample, labels, centroids) ** 3
            means = np.concatenate([means, sample[rng.choice(len(sample), spare, False, chances / chances.sum())]])
        centroids = _arrange(means, rng, workers)
    return centroids


def _misfits(rows: Floats, labels: Ints, centroids: Centroids) -> NDArray[np.float64]:
    """The squared sine of each row's angle to its centroid."""
    cosines = [
        row_dots(unit_rows(rows[first : first + 4096]), centroids.vectors[labels[first : first + 4096]])
        for first in range(0, len(rows), 4096)
    ]
    misfits: NDArray[np.float64] = (1 - np.square(np.concatenate(cosines), dtype=np.float64)).clip(min=1e-6)
    return misfits


def _arrange(directions: Floats, rng: np.random.Generator, workers: Workers) -> Centroids:
    values = _quantize(directions)
    if len(values) <= FLAT_LIMIT:
        return Centroids(values, values[:1], np.array([len(values)], np.uint32))
    units = unit_rows(directions)
    groups = cluster(units, len(values) // GROUP_SIZE, 2, rng, workers)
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
