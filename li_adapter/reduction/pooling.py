"""Hierarchical token pooling (Clavié et al., 2024)."""

import numpy as np

from li_adapter.arrays import Floats, unit_rows


def pool(rows: Floats, count: int) -> Floats:
    """Merges similar rows by Ward's linkage until at most `count` remain."""
    if len(rows) <= count:
        return rows
    from scipy.cluster.hierarchy import fcluster, linkage

    labels = fcluster(linkage(rows, "ward"), count, "maxclust") - 1
    sums = np.zeros((labels.max() + 1, rows.shape[1]), np.float32)
    np.add.at(sums, labels, rows)
    lengths = np.bincount(labels, np.linalg.norm(rows, axis=1)) / np.bincount(labels)
    return unit_rows(sums) * lengths[:, None].astype(np.float32)
