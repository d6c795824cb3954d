"""Writers that race each other, and threads that search meanwhile."""

import gc
import itertools
import os
import re
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from li_adapter import LateIndex
from li_adapter.ingest import writer
from li_adapter.ingest.writer import Writer
from tests.index.support import assert_exact, corpus, everything_in, ids_of, payload_of, rows_of, where

SECONDS = float(os.environ.get("LI_ADAPTER_TEST_SECONDS", "1.5"))
TEXTS = corpus(200)


@pytest.fixture
def handles(database, collection_name):
    return LateIndex.create(database, collection_name, "words"), LateIndex.open(database, collection_name)


def once_after(patch, owner, name, action):
    """Runs `action` when the method next returns."""
    method = getattr(owner, name)

    def interrupted(*args, **kwargs):
        patch.setattr(owner, name, method)
        result = method(*args, **kwargs)
        action()
        return result

    patch.setattr(owner, name, interrupted)


def assert_holds(index, texts):
    hits = index.search("w1 w2", 1000)
    assert {hit.id: hit.text for hit in hits} == texts
    assert_exact(index, "w1 w2", hits[::10])
    assert all(np.vdot(index.reconstruct(id), rows := rows_of(text)) > 0.6 * len(rows) for id, text in texts.items())


def test_two_writers_claim_one_generation(handles, database, collection_name, monkeypatch):
    both_trained, train = threading.Barrier(2, timeout=60), writer.train
    monkeypatch.setattr(writer, "train", lambda *args: (train(*args), both_trained.wait())[0])
    texts = TEXTS[:80] + corpus(80, 1, "other")

    def add(index, first):
        index.add(range(first, first + 80), texts[first : first + 80], vectors=map(rows_of, texts[first : first + 80]))

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(add, handles, (0, 80)))
    status = handles[0].status()
    assert status.generations == {1: 160}
    assert status.staged == 80  # the loser's, whose topic the winner's codebook does not know
    assert sum("_li_chunk" in payload for payload in everything_in(database.open(collection_name)).values()) == 1
    assert_holds(LateIndex.open(database, collection_name), dict(enumerate(texts)))


def test_a_write_into_a_superseded_generation_is_moved_on(handles, monkeypatch):
    slow, quick = handles
    once_after(monkeypatch, Writer, "_points", lambda: quick.add(range(1, 90), TEXTS[1:90]))
    slow.add([0], TEXTS[:1], vectors=[rows_of(TEXTS[0])])
    assert 0 not in quick.status().generations
    assert_holds(quick, dict(enumerate(TEXTS[:90])))


def test_a_rewrite_neither_undoes_a_write_nor_revives_a_document(handles, monkeypatch):
    optimizer, other = handles
    optimizer.add(range(30), TEXTS[:30])
    once_after(monkeypatch, Writer, "_reconstructed", lambda: (other.add([1], ["newer"]), other.delete([2])))
    optimizer.optimize()
    assert_holds(other, {id: text for id, text in enumerate(TEXTS[:30]) if id != 2} | {1: "newer"})


def test_a_rewrite_does_not_undo_refreshed_copies(app, monkeypatch):
    app.fill(TEXTS[:30])
    optimizer, other = app.attach(), app.open()
    once_after(monkeypatch, Writer, "_reconstructed", lambda: (app.edit(1, colour="mauve"), other.sync()))
    optimizer.optimize()
    assert app.tokens.fetch([1])[0].payload["colour"] == "mauve"
    assert other.status(scan=True).backlog.behind == 0


def test_two_writers_grow_one_index(handles):
    def write(parity):
        for first in range(5 * parity, 200, 10):
            handles[parity].add(range(first, first + 5), TEXTS[first : first + 5])
            handles[parity].add([200], [TEXTS[parity]])
            if first == 100:
                handles[parity].optimize()

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(write, (0, 1)))
    [contested] = handles[0].get([200])
    assert contested.text in TEXTS[:2]
    assert_holds(handles[1], dict(enumerate([*TEXTS, contested.text])))


def memory():
    """Python's objects, and on Linux the megabytes that are resident and not files."""
    gc.collect()
    status = Path("/proc/self/status")
    kilobytes = re.search(r"RssAnon:\s*(\d+)", status.read_text())[1] if status.exists() else 0
    return sys.getallocatedblocks(), int(kilobytes) / 1000


@pytest.mark.parametrize("store_kind", ["embedded", "grpc"])
def test_16_threads_search_during_writes(handles):
    """LI_ADAPTER_TEST_SECONDS sets for how long. Memory is compared between the first third and the end."""
    index, turns = handles[0], itertools.count()
    index.add(range(20), TEXTS[:20], payloads=map(payload_of, range(20)))

    def search(deadline):
        count = 0
        while time.monotonic() < deadline:
            count += 1
            hits = index.search(TEXTS[count % 200], 5, filter=where("colour", "red"))
            assert len(set(ids_of(hits))) == 5
            assert all(hit.id % 3 == 0 and hit.text == TEXTS[hit.id] for hit in hits)
        return count

    def write(deadline):
        count = 0
        while time.monotonic() < deadline:
            count, turn = count + 1, next(turns)
            ids = [(20 * turn + step) % 200 for step in range(40)]
            handles[turn % 2].add(ids, [TEXTS[id] for id in ids], payloads=map(payload_of, ids))
            index.delete([id for id in ids[:10] if id >= 20])
            if turn % 10 == 3:
                index.optimize()
        return count

    with ThreadPoolExecutor(17) as pool:

        def run(seconds):
            deadline = time.monotonic() + seconds
            writes, *searches = [f.result() for f in [pool.submit(work, deadline) for work in [write] + [search] * 16]]
            print(f"{sum(searches)} searches, {writes} writes, (objects, MB) {(used := memory())}")
            return used

        (objects, megabytes), (later_objects, later_megabytes) = run(SECONDS / 3), run(2 * SECONDS / 3)
    if SECONDS >= 30:  # a shorter run is still warming up
        assert later_objects < objects + 10_000
        assert later_megabytes < megabytes + 30
