import tracemalloc

import numpy as np
import pytest
from scipy.cluster.hierarchy import fcluster, linkage

from li_adapter.arrays import unit_rows
from li_adapter.reduction import within_qdrant_limit
from li_adapter.reduction.pooling import pool


def random_rows(count, dim=16):
    return unit_rows(np.random.default_rng(count).normal(size=(count, dim)).astype(np.float32))


def assert_same_rows(ours, theirs):
    assert ours.shape == theirs.shape
    gaps = np.linalg.norm(ours[:, None] - theirs, axis=2)
    assert max(gaps.min(axis=0).max(), gaps.min(axis=1).max()) < 1e-5


@pytest.mark.parametrize("count", [1, 2, 33, 99])
def test_it_equals_scipys_ward(count):
    rows = random_rows(100)
    labels = fcluster(linkage(rows, "ward"), count, "maxclust")
    means = np.array([rows[labels == label].mean(axis=0) for label in set(labels)])
    assert_same_rows(pool(rows, count), unit_rows(means))


def test_a_short_document_is_unchanged():
    rows = random_rows(5)
    assert pool(rows, 5) is pool(rows, 32) is rows


@pytest.mark.parametrize("scale", [1e-30, 1e-3, 1e6])
def test_scale_carries_through(scale):
    rows = random_rows(60)
    assert_same_rows(pool(rows * np.float32(scale), 10) / scale, pool(rows, 10))


def test_duplicates_merge_first():
    distinct = random_rows(7)
    assert_same_rows(pool(np.tile(distinct, (9, 1)), 7), distinct)


@pytest.mark.parametrize("rows", [np.eye(40), np.ones((40, 3)), np.array([[1, 0], [-1, 0]] * 20)])
@pytest.mark.parametrize("count", [1, 8])
def test_ties_and_opposites_give_that_many_nonzero_rows(rows, count):
    pooled = pool(rows.astype(np.float32), count)
    assert (len(pooled), pooled.dtype) == (count, np.float32)
    assert pooled.any(axis=1).all()


@pytest.mark.parametrize("count", [1, 12, 4000, 11_999])
def test_a_long_document_takes_linear_memory(count):
    topics = random_rows(12)
    rows = topics.repeat(1000, axis=0) + 0.01 * random_rows(12_000)
    tracemalloc.start()
    pooled = pool(rows, count)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(pooled) == count
    assert peak < len(rows) ** 2 / 2  # all the distances would take eight times this
    if count >= len(topics):
        assert (topics @ pooled.T).max(axis=1).min() > 0.999


def test_only_what_qdrant_would_refuse_is_shortened():
    rows = random_rows(256, 4096)
    assert within_qdrant_limit(rows).shape == (255, 4096)
    np.testing.assert_array_equal(within_qdrant_limit(rows[:255]), rows[:255])
