"""Hierarchical token pooling (Clavié et al., 2024)."""

import math

import numpy as np

from li_adapter.arrays import Floats, Ints, row_dots, unit_rows

_WINDOW = 1536  # rows linked at a time, which bounds the distance matrix. A page image fits in one.
_WINDOW_FACTOR = 4  # the most that one pass shrinks a window, so that later passes can merge rows across windows


def pool(rows: Floats, count: int) -> Floats:
    """Merges similar rows by Ward's linkage until `count` remain. Fewer are returned as they are."""
    while len(rows) > max(count, _WINDOW):
        kept = max(count, len(rows) // _WINDOW_FACTOR)
        parts = min(kept, math.ceil(len(rows) / _WINDOW))
        shares = map(len, np.array_split(np.empty(kept), parts))
        rows = np.concatenate(list(map(_merged, np.array_split(rows, parts), shares, strict=True)))
    return _merged(rows, count)


def _merged(rows: Floats, count: int) -> Floats:
    """Each cluster's mean direction, at its members' mean length."""
    if len(rows) <= count:
        return rows
    scale = np.abs(rows).max()  # squares of very small values would vanish
    scaled = rows / scale
    labels = ward_labels(scaled, count)
    order = np.argsort(labels, kind="stable")
    members, sizes = scaled[order], np.bincount(labels)
    starts = np.cumsum(sizes) - sizes
    directions = unit_rows(np.add.reduceat(members, starts))
    lengths = np.add.reduceat(np.sqrt(row_dots(members, members)), starts) / sizes.astype(np.float32)
    merged: Floats = directions * (scale * lengths)[:, None]
    # Members that cancel out would leave a zero row, which is padding.
    return np.where(merged.any(axis=1, keepdims=True), merged, rows[order[starts]])


def ward_labels(rows: Floats, count: int) -> Ints:
    """Numbers exactly `count` clusters. SciPy's `fcluster` gives fewer when merges tie, as duplicate rows' do."""
    from scipy.cluster.hierarchy import linkage
    from scipy.spatial.distance import squareform

    centred = rows - rows.mean(axis=0)
    halves = row_dots(centred, centred) / 2
    gaps = halves - centred @ centred.T  # a matrix product is many times quicker than `pdist`
    gaps += halves[:, None]
    tree = linkage(np.sqrt(squareform(gaps, checks=False).clip(min=0)), "ward")

    size, merges = len(rows), len(rows) - count
    parents = np.arange(size + merges)
    parents[tree[:merges, :2].astype(np.intp)] = np.arange(size, size + merges)[:, None]
    for _ in range(merges.bit_length()):
        parents = parents[parents]
    return np.unique_inverse(parents[:size]).inverse_indices
