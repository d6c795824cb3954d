"""Indexes written by earlier versions open, give the results that they gave, and take new writes."""

import gzip
import json

import numpy as np
import pytest

from li_adapter import LateIndex
from li_adapter.stored.manifest import FORMAT
from li_adapter.stored.records import RECORD
from li_adapter.stores.base import Point, Sparse
from tests.index.make_fixture import FIXTURES
from tests.index.support import Application, ids_of


def load(database, name, stored):
    collection = database.create(name)
    for field, schema in stored["indexes"].items():
        collection.create_payload_index(field, schema)
    for _, payload, _ in stored["points"]:
        if RECORD in payload:  # an attached index's manifest names the application's collection
            payload[RECORD] = payload[RECORD].replace('"app"', json.dumps(name.removesuffix("__li")))
    collection.upsert([Point(id, payload, sparse and Sparse(*sparse)) for id, payload, sparse in stored["points"]])


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
@pytest.mark.parametrize("kind", ["created", "app"])
def test_an_index_of_each_format_opens(database, collection_name, version, kind):
    fixture = json.loads(gzip.decompress((FIXTURES / f"format-{version}.json.gz").read_bytes()))
    for name, stored in fixture["collections"].items():
        if name.startswith(kind):
            load(database, name.replace(kind, collection_name), stored)
    index, expected = LateIndex.open(database, collection_name), fixture["expected"][kind]
    assert (index.status().staged, index.status().generations) == (expected["staged"], dict(expected["generations"]))
    for search in expected["searches"]:
        hits = index.search(search["query"], 5, filter=search["filter"], candidates=len(index))
        assert [[hit.id, pytest.approx(hit.score, rel=1e-4), hit.text, hit.payload] for hit in hits] == search["hits"]
        assert np.allclose(index.reconstruct(hits[0].id), search["best_rows"], atol=1e-5)
        # Default effort depends on the stored sparse vectors.
        assert index.search(search["query"], 5, filter=search["filter"])[0] == hits[0]

    if kind == "app":
        Application(database, collection_name).fill(["a new text"], 1000)
        report = index.sync()
        assert (report.encoded, report.refreshed, report.removed) == (1, 0, 0)
    else:
        index.add([1000], ["a new text"])
    index.optimize()
    assert ids_of(index.rerank("a new text", [5, 1000])) == [1000, 5]
    assert len(index.status().generations) == 1
