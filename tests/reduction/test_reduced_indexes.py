import dataclasses

import numpy as np
import pytest

from li_adapter import LateIndex
from li_adapter.arrays import unit_rows
from li_adapter.errors import DamagedIndexError, InputError
from li_adapter.stored import locating
from li_adapter.stored.records import StoredBytes
from li_adapter.stores.filters import has_id
from tests.index.support import DIM, assert_exact, corpus, embedded_only, rows_of
from tests.reduction.random_selectors import random_selector

TEXTS = corpus(300)
SELECTOR = random_selector(DIM, factor=2.0)


@pytest.fixture
def selector_file(tmp_path):
    (path := tmp_path / "selector.safetensors").write_bytes(SELECTOR.to_bytes())
    return path


def assert_selected(index, ids):
    for id in ids:
        expected, stored = SELECTOR.select(rows_of(TEXTS[id])), index.reconstruct(id)
        assert stored.shape == expected.shape
        assert (stored * expected).sum(axis=1).min() > 0.8
    assert_exact(index, TEXTS[0], index.search(TEXTS[0]))


def test_a_selector_is_stored_and_serves_add_and_optimize(database, collection_name, selector_file, encoded):
    LateIndex.create(database, collection_name, "words", selector=selector_file).add(range(150), TEXTS[:150])
    selector_file.unlink()
    index = LateIndex.open(database, collection_name)
    index.add(range(150, 220), TEXTS[150:220])
    index.add(range(220, 300), vectors=map(rows_of, TEXTS[220:]))
    index.optimize()
    assert encoded.count(TEXTS[0]) == 2
    assert len(index) == 300
    assert_selected(index, [0, 160, 299])


def test_attach_keeps_its_selector_until_it_is_replaced(app, selector_file):
    app.fill(TEXTS[:20])
    app.attach(selector=selector_file)
    app.fill(TEXTS[20:40], 20)
    assert_selected(app.attach(), [0, 39])
    assert_selected(app.attach(selector=selector_file), [0])
    with pytest.raises(InputError, match="attached with selector"):
        app.attach(selector=random_selector(DIM, seed=1))
    assert_selected(app.attach(preset="accurate", replace=True), [0, 39])
    assert len(app.attach(selector=None, replace=True).reconstruct(0)) == len(TEXTS[0].split())


@embedded_only
def test_the_estimate_counts_selected_rows(app, selector_file):
    app.fill(TEXTS[:20])
    estimate = LateIndex.estimate(app.database, app.name, model="words", selector=selector_file)
    index = app.attach(selector=selector_file)
    assert estimate.rows == sum(len(index.reconstruct(id)) for id in range(20))


@embedded_only
def test_the_first_stage_follows_a_change_of_fixed(app):
    app.fill(TEXTS[:5])
    for settings, stage in [
        ({}, "sparse"),
        ({"fixed": 4}, "multivector"),
        ({"fixed_only": True}, "sparse"),
        ({"first_stage": "multivector"}, "multivector"),
        ({}, "multivector"),
        ({"fixed": None}, "sparse"),
    ]:
        app.attach(replace=True, **settings)
        assert locating.find(app.database, app.name).manifest.first_stage == stage


@embedded_only
def test_settings_that_cannot_work_are_refused_before_anything_is_made(database, selector_file):
    for model, settings, message in [
        ("words", {"selector": random_selector(8)}, "width 8, not 32"),
        (None, {"selector": selector_file, "dim": 8}, "width 32, not 8"),
        (None, {"fixed": 4, "first_stage": "sparse"}, "fixed_only"),
        (None, {"first_stage": "multivector"}, "fixed size"),
    ]:
        with pytest.raises(InputError, match=message):
            LateIndex.create(database, "docs", model, **settings)
    assert not database.exists("docs")
    with pytest.raises(InputError, match="index has width 32"):
        LateIndex.create(database, "docs", None, selector=selector_file).add([1], vectors=[np.ones((3, 8))])


@embedded_only
def test_a_creation_interrupted_after_the_selector_is_finished(database, selector_file):
    StoredBytes.write(database.create("docs"), SELECTOR.to_bytes())
    index = LateIndex.create(database, "docs", "words", selector=selector_file)
    index.add([0], TEXTS[:1])
    assert_selected(index, [0])


@embedded_only
@pytest.mark.parametrize("data", [None, b"not weights", random_selector(8).to_bytes()], ids=["gone", "junk", "narrow"])
def test_a_damaged_selector_stops_writes_but_not_searches(database, selector_file, data):
    LateIndex.create(database, "docs", "words", selector=selector_file).add([0], TEXTS[:1])
    catalog = locating.find(database, "docs")
    reduction = catalog.manifest.reduction
    if data is None:
        catalog.collection.delete(has_id(reduction.selector.ids))
    else:
        reduction = dataclasses.replace(reduction, selector=StoredBytes.write(catalog.collection, data))
        catalog.update_manifest(dataclasses.replace(catalog.manifest, reduction=reduction))
    index = LateIndex.open(database, "docs")
    with pytest.raises(DamagedIndexError, match="The selector"):
        index.add([1], TEXTS[1:2])
    assert [hit.id for hit in index.search(TEXTS[0])] == [0]


@pytest.mark.parametrize("scale", [1e-9, 5e5])
def test_the_multivector_stage_takes_any_scale(database, collection_name, scale):
    index = LateIndex.create(database, collection_name, None, dim=DIM, fixed=8)
    index.add(range(120), vectors=[scale * rows_of(text) for text in TEXTS[:120]])
    for id in (3, 60, 119):
        assert index.search(scale * rows_of(TEXTS[id]), 1, candidates=3)[0].id == id


@pytest.mark.parametrize("store_kind", ["embedded", "grpc"])
def test_documents_and_queries_past_qdrants_row_limit(database, collection_name):
    rng = np.random.default_rng(0)
    documents = [unit_rows(rng.standard_normal((length, 4096), np.float32)) for length in (5, 300)]
    index = LateIndex.create(database, collection_name, None, dim=4096, fixed=1024)
    index.add([0, 1], vectors=documents)
    hits = index.search(documents[1])
    assert [hit.id for hit in hits] == [1, 0]
    assert hits[0].relevance == pytest.approx(1, abs=0.01)
