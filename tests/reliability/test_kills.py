"""Kills the writer, or Qdrant, at random moments. LI_ADAPTER_TEST_KILLS sets how many times, in each test."""

import itertools
import multiprocessing
import os
import time
from collections import Counter
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial

import numpy as np
import pytest

from li_adapter import LateIndex
from li_adapter.errors import StoreError
from li_adapter.ingest.writer import Writer
from li_adapter.stores import connect
from tests import servers
from tests.index.support import Application, assert_exact, random_text, rows_of, use_stand_ins

KILLS = int(os.environ.get("LI_ADAPTER_TEST_KILLS", "3"))
SEED = int(os.environ.get("LI_ADAPTER_TEST_SEED", "0"))
KILLS_AN_INDEX = 5


def changes_of(seed, step):
    """Each id's new text, or None to delete it. A step without changes optimizes."""
    random = np.random.default_rng([*seed, step])
    if step % 4 == 3:
        return {}
    ids = random.choice(200, random.integers(10, 70 if step else 20), replace=False).tolist()
    topic = f"t{step // 4}-"  # a change of topic stages documents, so generations keep starting
    return {id: random_text(random, topic) if place >= 3 else None for place, id in enumerate(ids)}


def changed(texts, changes):
    return {id: text for id, text in (texts | changes).items() if text is not None}


def apply(index, app, changes, phase):
    texts, deleted = changed({}, changes), [id for id, text in changes.items() if text is None]
    if not changes:
        with phase("optimize"):
            index.optimize()
    elif app:
        app.upsert({id: {"text": text} for id, text in texts.items()})
        app.delete(*deleted)
        with phase("sync"):
            index.sync()
    else:
        with phase("add"):
            index.add(texts.keys(), texts.values(), vectors=map(rows_of, texts.values()) if len(texts) % 2 else None)
            index.delete(deleted)


@contextmanager
def opened(connect, name, attached):
    with closing(connect()) as database:
        yield LateIndex.open(database, name, threads=1), Application(database, name, ()) if attached else None


def write_until_killed(opener, seed, first_step, pipe):
    """Runs in a process of its own, and reports each phase and each confirmed step."""

    @contextmanager
    def phase(name):
        pipe.send(("begin", name))
        yield
        pipe.send(("end", name))

    patch = pytest.MonkeyPatch()
    use_stand_ins(patch)
    patch.setattr(Writer, "_start_generation", phase("generation")(Writer._start_generation))
    with opener() as (index, app), suppress(StoreError):
        for step in itertools.count(first_step):
            apply(index, app, changes_of(seed, step), phase)
            pipe.send(("confirmed", step))


def interrupt(opener, seed, step, target, delay, node):
    """Kills `delay` seconds into the phase `target`. Returns the unconfirmed step and the phase that it was in."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, "scipy.sparse"])
    reports, pipe = context.Pipe(duplex=False)
    writer = context.Process(target=write_until_killed, args=(opener, seed, step, pipe))
    writer.start()
    pipe.close()
    try:
        events = [reports.recv()]
        while events[-1] not in (("begin", target), ("confirmed", step + 8)):
            events.append(reports.recv())
        time.sleep(delay)
        if node:
            node.kill()
            time.sleep(0.05)  # for an answer that was on its way
    finally:
        writer.kill()
        writer.join()
    assert node or writer.exitcode == -9
    with closing(reports), suppress(EOFError):
        while True:
            events.append(reports.recv())
    if node:
        node.start()
    phases = ["between"]
    for event, value in events:
        if event == "confirmed":
            step = value + 1
        else:
            phases = [*phases, value] if event == "begin" else phases[:-1]
    return step, phases[-1]


def check_and_finish(index, app, before, changes, encoded):
    """Each document is as the last confirmed step left it, or as the interrupted one would have."""
    after = changed(before, changes)
    found = {id: text for id, text, _ in index.documents()}
    assert all(found.get(id) in (before.get(id), after.get(id)) for id in {*before, *after, *found})
    untouched = before.keys() - changes.keys()
    hits = index.search("w1 w2", 300, filter={"must": [{"has_id": list(untouched)}]})
    assert {hit.id: hit.text for hit in hits} == {id: before[id] for id in untouched}
    if app:
        backlog = index.status(scan=True).backlog
        assert backlog.behind <= len(changes)
        encoded.clear()
        index.sync()
        assert set(encoded) <= set(changes.values())

    apply(index, app, changes, lambda _: ExitStack())
    hits = index.search("w1 w2", 300)
    assert {hit.id: hit.text for hit in hits} == after
    assert len(index) == len(after)
    assert_exact(index, "w1 w2", hits[::10])
    assert all(np.vdot(index.reconstruct(id), rows := rows_of(after[id])) > 0.6 * len(rows) for id in list(after)[::10])
    assert 0 not in index.status().generations or len(after) <= 24
    return after


@pytest.mark.filterwarnings("ignore:.*not indexed yet")
@pytest.mark.parametrize("kind", ["created", "attached"])
@pytest.mark.parametrize("victim", ["embedded", "writer", "qdrant"])
def test_a_kill_loses_no_confirmed_write(tmp_path, victim, kind, encoded):
    random, attached, landed = np.random.default_rng(SEED), kind == "attached", Counter()
    delays = dict.fromkeys(["sync" if attached else "add", "generation", "optimize"], 0.05)
    with ExitStack() as stack:
        node = None if victim == "embedded" else stack.enter_context(servers.Node(tmp_path))
        for kill, target in zip(range(KILLS), itertools.cycle(delays), strict=False):
            if kill % KILLS_AN_INDEX == 0:
                seed, step, texts = (SEED, attached, kill), 0, {}
                link = partial(connect, tmp_path)
                if node:
                    link = partial(connect, node.url, grpc_port=node.grpc_port, prefer_grpc=bool(kill % 2))
                with closing(link()) as database:
                    for name in ("docs", "docs__li"):
                        database.drop(name)
                    Application(database, "docs").attach() if attached else LateIndex.create(database, "docs", "words")
                opener = partial(opened, link, "docs", attached)
            delay = random.uniform(0, delays[target])
            unconfirmed, phase = interrupt(opener, seed, step, target, delay, node if victim == "qdrant" else None)
            delays[target] *= 1.3 if phase == target else 0.6  # so that kills spread over the phase on any machine
            landed[phase] += 1
            for confirmed in range(step, unconfirmed):
                texts = changed(texts, changes_of(seed, confirmed))
            with opener() as (index, app):
                texts = check_and_finish(index, app, texts, changes_of(seed, unconfirmed), encoded)
            step = unconfirmed + 1
    print(victim, kind, dict(landed))
