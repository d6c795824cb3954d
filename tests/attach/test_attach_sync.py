"""Attaching, syncing, and what searches see between syncs."""

import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import numpy as np
import pytest

from li_adapter import LateIndex, LateIndexWarning
from li_adapter.errors import InputError, MissingCollectionError, MissingDocumentError, StoreError
from li_adapter.search import attached
from li_adapter.stored import fields, ids
from li_adapter.stored.records import RECORD
from li_adapter.stores.base import Record
from li_adapter.sync import syncing
from tests.index.support import (
    WordEncoder,
    assert_exact,
    below,
    corpus,
    embedded_only,
    everything_in,
    ids_of,
    max_sim,
    rows_of,
    where,
)

TEXTS = corpus(90)


@pytest.fixture
def index(app, encoded):
    app.fill(TEXTS)
    index = app.attach()
    encoded.clear()
    return index


def test_promise_1_the_application_is_only_read(app, writes):
    app.fill(TEXTS)
    before, indexes = everything_in(app.collection), app.collection.payload_indexes()
    writes.clear()
    index = app.attach(filter_fields=["n"])
    index.search("w1", filter=below("n", 9))
    index.optimize()
    index.sync([1])
    index = app.attach(preset="compact", replace=True)
    index.drop_tokens()
    assert set(writes) == {f"{app.name}__li", f"{app.name}__li2"}
    assert (everything_in(app.collection), app.collection.payload_indexes()) == (before, indexes)
    assert not any(map(app.database.exists, set(writes)))
    with pytest.raises(StoreError, match="closed"):
        len(index)
    with pytest.raises(MissingCollectionError, match="Run attach"):
        app.open()


def test_a_sync_does_only_what_changed(app, index, encoded, writes):
    report = index.sync()
    assert (report.checked, report.encoded, report.refreshed, report.removed, len(writes)) == (90, 0, 0, 0, 1)
    app.edit(1, text="oak elm")
    app.edit(2, colour="mauve")
    app.edit(3, n=-1)
    app.delete(4, 5)
    app.fill(["pine"], 90)
    backlog = index.status(scan=True).backlog
    assert (backlog.not_indexed, backlog.stale, backlog.orphaned, backlog.behind) == (1, 2, 2, 5)
    report = index.sync()
    assert (report.checked, report.encoded, report.refreshed, report.removed) == (89, 2, 1, 2)
    assert sorted(encoded) == ["oak elm", "pine"]
    assert index.status(scan=True).backlog.behind == index.status().backlog.behind == 0
    assert len(app.attach()) == 89
    assert len(encoded) == 2


def test_sync_by_id_leaves_the_rest_and_repairs_damage(app, index, encoded):
    app.edit(1, text="oak")
    app.edit(2, text="elm")
    app.delete(3, 4)
    app.tokens.update_payloads([Record(5, {fields.TOKENS: "AAAA"})])
    report = index.sync([1, 3, 5, 999, ids.MANIFEST])
    assert (report.encoded, report.removed, sorted(encoded)) == (2, 1, ["oak", TEXTS[5]])
    assert index.status(scan=True).backlog.behind == 2
    with pytest.raises(InputError, match="not a Qdrant point id"):
        index.sync(["oak"])


def test_promises_2_and_5_between_syncs(app, index, encoded):
    first, second, third = ids_of(index.search(TEXTS[0], 3, filter=where("colour", "red")))
    app.edit(first, text=(text := f"{TEXTS[0]} oak"))
    app.delete(second)
    app.edit(third, colour="blue")
    for _ in range(2):
        hits = index.search(TEXTS[0], 3, filter=where("colour", "red"))
        assert (len(hits), hits[0].text) == (3, text)
        assert hits[0].score == pytest.approx(max_sim(rows_of(TEXTS[0]), rows_of(text)))
        assert not {second, third} & set(ids_of(hits))
    assert encoded == [text]
    assert np.allclose(index.reconstruct(first), rows_of(text))
    with pytest.raises(MissingDocumentError):
        index.reconstruct(second)


@pytest.mark.parametrize("few", [1000, 2])
def test_promise_3_when_copies_are_stale(app, index, few, monkeypatch):
    monkeypatch.setattr(attached, "_FEW", few)
    for id in (7, 8, 9):
        app.edit(id, colour="mauve")
    assert sorted(ids_of(index.search("w1", 5, filter=where("colour", "mauve")))) == [7, 8, 9]


def test_encoding_during_a_search_is_capped_and_reported(app, index, encoded):
    app.fill(corpus(20, 1))
    hits = index.rerank("w1", range(25))
    assert (len(encoded), len(hits), hits.left_out) == (8, 13, 12)
    assert {*ids_of(hits), *ids_of(hits.unscored)} == set(range(25))
    assert len(index.rerank("w1", range(25))) == 21


def test_new_documents_are_warned_of_at_the_callers_line(app, index):
    app.fill(["oak", "elm"], 90)
    with pytest.warns(LateIndexWarning, match="2 documents.*not indexed yet") as caught:
        index.search("oak")
    assert caught[0].filename == __file__
    index.sync()
    with warnings.catch_warnings(action="error"):
        index.search("oak")


def test_unusable_documents_are_skipped_by_name_once(app, index, monkeypatch):
    encode = WordEncoder.encode_documents

    def choosy(self, texts):
        if "refused" in texts:
            raise InputError("The model refuses it.")
        return encode(self, texts)

    monkeypatch.setattr(WordEncoder, "encode_documents", choosy)
    app.upsert({0: {}, 1: {"text": 5}, 2: {"text": "x" * 500_001}, 3: {"text": "refused"}, 4: {"text": ""}})
    app.upsert({ids.MANIFEST: {"text": "oak"}})
    with pytest.warns(LateIndexWarning, match="5 documents were skipped"):
        report = index.sync()
    assert (report.skipped.keys(), report.encoded) == ({0, 1, 2, 3, ids.MANIFEST}, 1)
    assert "refuses" in report.skipped[3]
    with warnings.catch_warnings(action="error"):
        assert index.sync().skipped_count == 5
        assert sorted(ids_of(index.search("w1", 100))) == list(range(4, 90))
    assert (index.status().backlog.skipped, index.status().backlog.behind) == (5, 0)


@embedded_only
def test_reports_name_a_bounded_number_of_documents(app, monkeypatch):
    monkeypatch.setattr(syncing, "_NAMED", 5)
    app.fill(TEXTS)
    app.upsert({id: {} for id in range(100, 110)})
    with pytest.warns(LateIndexWarning):
        report = app.attach(document_length=2, overflow="truncate", sync=False).sync()
    assert (len(report.truncated), report.truncated_count, len(report.skipped), report.skipped_count) == (5, 90, 5, 10)


def test_a_copy_that_becomes_null_or_absent_filters_as_the_document_does(app, index):
    app.upsert({0: {"text": TEXTS[0], "colour": None}, 3: {"text": TEXTS[3]}})
    app.upsert({90: {"text": "oak", "colour": None}})
    index.sync()
    assert ids_of(index.search(TEXTS[0], 1, filter={"must": [{"is_null": {"key": "colour"}}]})) == [0]
    assert ids_of(index.search(TEXTS[3], 1, filter={"must_not": [where("colour", "red")]})) == [3]


@pytest.mark.parametrize("store_kind", ["embedded", "rest"])
def test_a_new_payload_index_is_copied_without_encoding(app, index, encoded):
    schema = {"type": "keyword", "is_tenant": True}
    app.collection.create_payload_index("meta.book", schema)
    app.collection.create_payload_index("text", {"type": "text"})
    filter = where("meta.book", "book1")
    expected = index.search("w1", 20, filter=filter)
    assert (index.sync().refreshed, encoded) == (90, [])
    assert schema.items() <= app.tokens.payload_indexes()["meta.book"].items()
    assert "text" not in app.tokens.fetch([1])[0].payload
    assert app.tokens.count(filter) == 13
    assert index.search("w1", 20, filter=filter) == expected


def test_parts_share_the_work(app, encoded):
    app.fill(TEXTS)
    index = app.attach(sync=False)
    with ThreadPoolExecutor(2) as pool:
        reports = list(pool.map(lambda part: app.open().sync(part=(part, 3)), (1, 3)))
    assert index.status().backlog.seconds_since_sync is None
    reports.append(index.sync(part=(2, 3)))
    assert all(15 < report.encoded < 45 for report in reports)
    assert sorted(encoded) == sorted(TEXTS)
    assert index.status().backlog.seconds_since_sync >= 0
    app.delete(*range(30))
    assert sum(index.sync(part=(part, 3)).removed for part in (1, 2, 3)) == 30


STAMPS = {
    "seconds": int,
    "milliseconds": lambda seconds: int(seconds * 1000),
    "rfc3339": lambda seconds: datetime.fromtimestamp(seconds, UTC).isoformat(),
}


@pytest.mark.parametrize("stamp", STAMPS.values(), ids=STAMPS)
@pytest.mark.filterwarnings("ignore:1 documents were skipped")
def test_changed_field_scans_only_recent_writes(app, stamp, monkeypatch):
    now = time.time()
    app.upsert({id: {"text": text, "at": stamp(now - 3600 * (id + 1))} for id, text in enumerate(TEXTS[:30])})
    index = app.attach(sync={"changed_field": "at"})
    app.upsert({5: {"text": "oak", "at": stamp(now)}, 30: {"text": "unstamped"}, 31: {"at": stamp(now)}})
    app.edit(6, text="its stamp is old")
    app.delete(7, 8)
    report = index.sync(changed_field="at")
    assert (report.checked, report.encoded, report.removed, report.skipped_count) == (4, 2, 2, 1)
    for _ in range(2):
        assert (index.status().backlog.skipped, index.status().backlog.behind) == (1, 0)
        index.sync(changed_field="at")
    monkeypatch.setattr(syncing, "WHOLE_SCAN_SECONDS", 0)
    report = index.sync(changed_field="at")
    assert (report.checked, report.encoded) == (30, 1)


def test_max_rate_paces_the_scan(index):
    class Pauses(threading.Event):
        seconds = ()

        def wait(self, timeout):
            self.seconds += (timeout,)

    index.sync(max_rate=20, stop=(pauses := Pauses()))
    assert pauses.seconds == (1, 1, 1, 1, 0.5)


def test_a_stopped_backfill_serves_and_resumes(app, encoded, monkeypatch):
    texts, stop, encode = corpus(200), threading.Event(), WordEncoder.encode_documents
    app.fill(texts)
    index = app.attach(sync=False)
    with monkeypatch.context() as patch:
        patch.setattr(WordEncoder, "encode_documents", lambda *args: (stop.set(), encode(*args))[1])
        report = index.sync(stop=stop)
    assert (report.complete, report.encoded, index.status().backlog.not_indexed) == (False, 64, 136)
    with pytest.warns(LateIndexWarning, match="136 documents"):
        hits = app.open().search(texts[9], 5, filter=where("colour", "red"))
    assert (len(hits), hits[0].id) == (5, 9)
    assert app.attach().status().staged == 0
    assert encoded == texts


def test_a_replacement_is_swapped_in_with_no_downtime(app, index):
    with pytest.raises(InputError, match="replace=True"):
        app.attach(preset="accurate")
    done = threading.Event()

    def search():
        while True:
            finished = done.is_set()
            hits = index.search(TEXTS[9], 3)
            assert (len(hits), hits[0].id) == (3, 9)
            if finished:
                return hits

    app.attach(model="second", replace=True, sync=False).sync(part=(1, 2))
    assert app.open().status().model == "words"
    with ThreadPoolExecutor(1) as pool:
        searching = pool.submit(search)
        try:
            assert app.attach(model="second", replace=True).status().model == "second"
            assert not app.database.exists(f"{app.name}__li")
            app.attach(model="third", replace=True)
        finally:
            done.set()
    assert_exact(app.open(), TEXTS[9], searching.result())
    assert index.status().model == "third"


def test_a_damaged_mark_is_written_again(app, index):
    app.tokens.update_payloads([Record(ids.sync_mark(1), {RECORD: "{"})])
    assert len(index.search("w1")) == 10
    assert index.status().backlog.seconds_since_sync is None
    assert index.sync().encoded == 0
    assert index.status().backlog.seconds_since_sync >= 0


def test_an_estimate_writes_nothing_and_is_near(app, writes):
    app.fill(TEXTS)
    writes.clear()
    estimate = LateIndex.estimate(app.database, app.name, model="words")
    assert (writes, app.database.exists(f"{app.name}__li")) == ([], False)
    assert (estimate.field, estimate.documents) == ("text", 90)
    assert estimate.rows == pytest.approx(sum(len(text.split()) for text in TEXTS), rel=0.15)
    assert estimate.hours > 0
    assert estimate.disk_bytes > estimate.memory_bytes > 0


def test_bad_options_attach_nothing(app):
    app.fill(TEXTS[:3])
    syncs = [{"part": (3, 2)}, {"part": "1/2"}, {"max_rate": 0}, {"changed_field": "a b"}, {"rate": 1}]
    others = [
        {"text_field": 5},
        {"text_field": ""},
        {"image_field": "page"},
        {"text_field": None, "image_field": "text"},
        {"threads": 0},
        {"preset": "best"},
    ]
    for options in [*({"sync": sync} for sync in syncs), *others]:
        with pytest.raises(InputError):
            app.attach(**options)
    assert not app.database.exists(f"{app.name}__li")
