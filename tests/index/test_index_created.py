"""Indexes made by `create`: ids, payloads, widths, presets, deletes and generations."""

import enum
import subprocess
import sys
import uuid
from collections import Counter

import numpy as np
import pytest

from li_adapter import LateIndex
from li_adapter.errors import CollectionExistsError, InputError, MissingCollectionError
from li_adapter.ingest.writer import Writer
from li_adapter.stored import fields
from li_adapter.stored import ids as own_ids
from li_adapter.stored.catalog import Catalog
from tests.index.support import (
    assert_exact,
    below,
    brute_force,
    corpus,
    embedded_only,
    everything_in,
    ids_of,
    payload_of,
    rows_of,
    where,
)

TEXTS = corpus(90)
UUID = "7d3f0a52-9c1e-4b7a-8f21-0123456789ab"
IDS = [0, 1, "1", -1, 2**63, 2**64 - 1, 2**64, -(2**200), "", " ", "oak", "Oak", "日本\0", "x" * 4096]
IDS += [UUID, UUID.upper(), UUID.replace("-", ""), own_ids.MANIFEST, "int:-1"]


@pytest.fixture
def index(database, collection_name):
    return LateIndex.create(database, collection_name, "words")


def test_ids_of_every_kind_come_back_as_given(index):
    index.add(IDS, TEXTS[: len(IDS)])
    index.add(range(100, 200), corpus(100, 1))  # moves them to another generation
    index.optimize()
    for id, text in zip(IDS, TEXTS, strict=False):
        [hit] = index.search(text, 5, filter={"must": [{"has_id": [id]}]})
        assert (hit.id, type(hit.id), hit.text, hit.payload) == (id, type(id), text, {})
    assert ids_of(index.get(IDS)) == IDS
    assert Counter(ids_of(index.rerank("a", IDS))) == Counter(IDS)
    index.delete(IDS[::2])
    assert ids_of(index.get(IDS)) == IDS[1::2]


def test_ids_of_other_types_become_plain(index):
    tree = enum.Enum("Tree", {"ELM": "elm"}, type=str)
    index.add([np.uint8(7), np.str_("oak"), uuid.UUID(UUID), tree.ELM], ["a", "b", "c", tree.ELM])
    assert [entry[:2] for entry in index.get([7, "oak", UUID, "elm"])] == [
        (7, "a"),
        ("oak", "b"),
        (UUID, "c"),
        ("elm", "elm"),
    ]


def test_payloads_come_back_unchanged_and_are_replaced_whole(index):
    payload = {
        "text": "mine",
        "none": None,
        "whole": 1.0,
        "ints": [2**63 - 1, -(2**63), 0],
        "a.b c": {"deep": [{"x": None}, [], {}]},
        "": "é\0😀",
        "flag": True,
    }
    arrays = {"array": np.arange(2), "names": np.array(["abcd"]), "scalar": np.float32(0.5), "tuple": (1, 2)}
    index.add([1, 2], ["oak", "elm"], payloads=[payload, arrays])
    index.add(range(100, 200), corpus(100, 1))
    [first, second] = index.rerank("oak", [1, 2])
    assert first.payload == payload
    assert (type(first.payload["whole"]), type(first.payload["flag"])) == (float, bool)
    assert second.payload == {"array": [0, 1], "names": ["abcd"], "scalar": 0.5, "tuple": [1, 2]}
    first.payload["ints"].clear()
    assert index.get([1])[0].payload == payload

    index.add([1], vectors=[rows_of("pine")])
    assert index.get([1]) == [(1, None, {})]
    assert index.search("pine", 1, candidates=102)[0].id == 1


@pytest.mark.parametrize(("dim", "scale"), [(1, 1), (3, 1e-6), (17, 1), (96, 1e5), (130, 1)])
def test_any_width_and_length_of_vector(database, collection_name, dim, scale):
    matrices = [rows_of(text, dim=dim) * np.float32(scale) for text in TEXTS]
    index = LateIndex.create(database, collection_name, None)
    for batch in (range(5), range(5, 90)):
        assert index.add(batch, vectors=matrices[batch.start : batch.stop]).added == len(batch)
        query = rows_of(TEXTS[2], dim=dim) / np.float32(scale) / 10
        hits = index.search(query, 5)
        assert len(hits) == 5
        assert_exact(index, query, hits)
    assert (index.status().dim, index.status().staged) == (dim, 0)
    assert np.linalg.norm(index.reconstruct(50) - matrices[50]) < 0.5 * np.linalg.norm(matrices[50])


@pytest.mark.parametrize("matrix", [np.ones((1, 8)), np.ones((30, 8))], ids=["one-row", "repeated-rows"])
def test_identical_documents_train_and_are_all_found(database, collection_name, matrix):
    index = LateIndex.create(database, collection_name, None)
    index.add(range(40), vectors=[matrix] * 40)
    index.optimize()
    hits = index.search(np.ones((2, 8)), 50)
    assert [hit.score for hit in hits] == pytest.approx([16] * 40, rel=0.01)


@embedded_only
def test_presets_trade_bytes_for_error(database):
    sizes, errors = [], []
    for preset in ("compact", "balanced", "accurate"):
        index = LateIndex.create(database, preset, "words", preset=preset)
        index.add(range(90), TEXTS)
        assert LateIndex.open(database, preset).status().preset == preset
        sizes.append(sum(len(p.get(fields.TOKENS, "")) for p in everything_in(database.open(preset)).values()))
        errors.append(sum(np.square(index.reconstruct(n) - rows_of(TEXTS[n])).sum() for n in range(90)))
    assert sizes[0] < sizes[1] < sizes[2]
    assert errors[0] > errors[1] > errors[2]


def test_delete_takes_ids_a_filter_or_both(index):
    index.add(range(90), TEXTS, payloads=map(payload_of, range(90)))
    index.delete([])
    index.delete([0, 1, "absent"], filter=where("colour", "green"))
    assert ids_of(index.get([0, 1, 2])) == [0, 2]
    index.delete(filter={"must_not": [below("n", 5)]})  # which our own points pass too
    assert sorted(ids_of(index.search("w1", 90))) == [0, 2, 3, 4]
    index.delete(range(5))
    assert index.search("w1") == []
    index.add([9], ["again"])
    assert ids_of(index.search("w1")) == [9]


def test_group_by_follows_lists_and_outlasts_a_large_group(index):
    tags = [["a"]] * 60 + [["b", "a"], "b", ["c", "d"], "d", 1, True, 1.5, None, []]
    texts = ["oak elm"] * 60 + [f"oak {'ash ' * n}" for n in range(9)]
    index.add(range(69), texts, payloads=[{"items": [{"tag": tag}]} for tag in tags])
    for path in ("items.tag", "items[].tag"):
        first, *others = index.search("oak elm", 9, group_by=path)
        assert first.id < 60
        assert set(ids_of(others)) - {62, 63} == {61, 64, 65, 66, 67, 68}
        assert len(others) == 7


def test_supplied_vectors_are_never_compressed_twice(database, collection_name):
    index = LateIndex.create(database, collection_name, "words")
    index.add(range(90), TEXTS, vectors=map(rows_of, corpus(90, 5)))
    rows = index.reconstruct(0)
    index.add(range(90, 290), corpus(200, 1))
    index.optimize()
    assert len(index.status().generations) == 2
    assert np.array_equal(index.reconstruct(0), rows)
    assert ids_of(index.search("w1 w2", 290)) == brute_force(index, "w1 w2", range(290))


def test_a_handle_learns_the_width_and_forgets_emptied_generations(database, collection_name, monkeypatch):
    writer = LateIndex.create(database, collection_name, None)
    reader = LateIndex.open(database, collection_name)
    writer.add(range(10), vectors=map(rows_of, TEXTS[:10]))
    with pytest.raises(InputError, match="width 5"):
        reader.search(np.ones((2, 5)))

    inherit = Writer._inherit
    with monkeypatch.context() as patch:  # the reader looks while the documents are on the move
        patch.setattr(Writer, "_inherit", lambda self: (reader.search(rows_of("a")), inherit(self)))
        writer.add(range(10, 90), vectors=map(rows_of, TEXTS[10:]))
    assert len(reader.search(rows_of("a"), 100)) == 90
    assert reader._parts.catalog.view.live == (1,)


def test_a_handle_follows_its_name_to_a_new_index(index, database, collection_name):
    index.add(range(90), TEXTS)
    index.search("w1")
    database.drop(collection_name)
    with pytest.raises(MissingCollectionError):
        index.search("w1")
    other = LateIndex.create(database, collection_name, "words")
    other.add(range(90), corpus(90, 1, "other"))
    assert np.array_equal(index.reconstruct(3), other.reconstruct(3))
    assert index.search("other1") == other.search("other1")


def test_an_interrupted_create_is_finished_by_running_it_again(database, collection_name):
    database.create(collection_name)
    with pytest.raises(MissingCollectionError, match="run create again"):
        LateIndex.open(database, collection_name)
    assert len(LateIndex.create(database, collection_name, None)) == 0
    with pytest.raises(CollectionExistsError):
        LateIndex.create(database, collection_name, None)


def test_a_failed_start_of_a_generation_is_finished_by_the_next_add(index, monkeypatch):
    index.add(range(20), TEXTS[:20])
    claim = Catalog.claim_generation

    def claim_and_fail(*args, **kwargs):
        claim(*args, **kwargs)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Catalog, "claim_generation", claim_and_fail)
        with pytest.raises(KeyboardInterrupt):
            index.add(range(20, 30), vectors=map(rows_of, TEXTS[20:30]))
    assert len(index.search("w1", 50)) == 20
    index.add(range(20, 30), vectors=map(rows_of, TEXTS[20:30]))
    assert index.status().generations == {1: 30}


@pytest.mark.parametrize("store_kind", ["embedded", "rest"])
def test_filter_fields_are_indexed_by_their_values(database, collection_name):
    index = LateIndex.create(database, collection_name, "words", filter_fields=["price", "meta.tags"])
    index.add([1], ["oak"], payloads=[{"price": 2, "meta": {"tags": ["x"]}}])
    index.add([2], ["elm"], payloads=[{"price": 1.5}])
    indexes = database.open(collection_name).payload_indexes()
    assert (indexes["price"]["type"], indexes["meta.tags"]["type"]) == ("float", "keyword")
    assert ids_of(index.search("oak", filter=below("price", 3))) == [1, 2]


def test_own_vectors_import_no_heavy_library(tmp_path):
    script = """if True:
        import sys, numpy as np, li_adapter
        heavy = {"torch", "transformers", "qdrant_client", "onnxruntime", "langchain_core", "scipy"}
        with li_adapter.LateIndex.open(sys.argv[1], "docs") as index:
            assert len(index.search(np.ones((2, 32)), filter={"must": [{"has_id": [1, 2]}]})) == 2
            assert not heavy & sys.modules.keys(), heavy & sys.modules.keys()
            index.add(range(300), vectors=np.random.default_rng(0).normal(size=(300, 4, 32)))
            index.optimize()
        assert heavy & sys.modules.keys() <= {"scipy"}, heavy & sys.modules.keys()
    """
    with LateIndex.create(tmp_path, "docs", None) as index:
        index.add(range(90), vectors=map(rows_of, TEXTS))
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)
