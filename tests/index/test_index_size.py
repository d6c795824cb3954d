"""What changes once an index is large."""

import numpy as np
import pytest

from li_adapter import LateIndex
from li_adapter.ingest import growth, points
from li_adapter.search import effort
from tests.index.support import corpus, embedded_only


@pytest.mark.parametrize("store_kind", ["embedded", "grpc"])
def test_every_handle_searches_with_the_effort_for_the_present_size(database, collection_name, monkeypatch):
    vectors, sizes, plan = np.random.default_rng(0).normal(size=(14_000, 1, 16)), [], effort.plan
    monkeypatch.setattr(effort, "plan", lambda *arguments: (sizes.append(arguments[-1]), plan(*arguments))[1])
    writer = LateIndex.create(database, collection_name, None)
    reader = LateIndex.open(database, collection_name)

    def size_searched():
        assert len(reader.search(vectors[0])) == 10
        return sizes[-1]

    writer.add(range(100), vectors=vectors[:100])
    assert size_searched() == 10_000
    writer.add(range(100, 14_000), vectors=vectors[100:])
    assert 12_500 <= size_searched() <= 14_000
    LateIndex.open(database, collection_name).delete(range(5000))
    assert size_searched() == 10_000


@embedded_only
@pytest.mark.parametrize(("final_rows", "generations"), [(10**6, 2), (1500, 1)])
def test_size_alone_starts_no_generation_after_the_largest_codebook(
    database, collection_name, monkeypatch, final_rows, generations
):
    monkeypatch.setattr(growth, "FINAL_ROWS", final_rows)
    monkeypatch.setattr(points, "DRIFT", float("inf"))  # so small a codebook can take its own topic for another
    index, texts = LateIndex.create(database, collection_name, "words"), corpus(200)
    for batch in range(10):
        index.add(range(200 * batch, 200 * (batch + 1)), texts)
    assert len(index.status().generations) == generations
