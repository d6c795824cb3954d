"""Faults that users have reported against other late-interaction libraries, one test each.

`pytest -k test_users_` runs them all: those that need an application or a server are in attach/ and reliability/.
"""

import asyncio
import json
import os
import subprocess
import sys
import threading
import time
import tracemalloc
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from li_adapter import LateIndex, LateIndexError, LateIndexWarning
from li_adapter.encoders import loading
from li_adapter.errors import CollectionExistsError, InputError, ModelError, StoreError
from li_adapter.ingest import growth
from tests import tiny_models
from tests.index.support import (
    SMALL_THRESHOLDS,
    WordEncoder,
    assert_exact,
    corpus,
    embedded_only,
    ids_of,
    max_sim,
    rows_of,
    where,
)

TEXTS = corpus(90)
LOAD_ENCODER = loading.load_encoder
THRESHOLDS = {name: getattr(growth, name) for name in SMALL_THRESHOLDS}


@pytest.fixture
def index(database, collection_name):
    return LateIndex.create(database, collection_name, "words")


@pytest.fixture
def real_thresholds(encoded, monkeypatch):
    for name, value in THRESHOLDS.items():
        monkeypatch.setattr(growth, name, value)


@pytest.fixture(scope="module")
def model_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    tiny_models.write_stanford(folder / "model")
    return folder


@pytest.fixture
def checkpoint(encoded, model_folder, monkeypatch):
    """A tiny BERT, run by the real encoder."""
    monkeypatch.setattr(loading, "load_encoder", LOAD_ENCODER)
    monkeypatch.setenv("LI_ADAPTER_CACHE", str(model_folder / "cache"))
    return str(model_folder / "model")


@pytest.fixture
def bert_index(checkpoint, tmp_path):
    with LateIndex.create(tmp_path / "bert", "docs", checkpoint, threads=1) as index:
        yield index


def test_users_tiny_corpus_breaks_k_means(index):
    assert index.search("tea") == []
    index.add([1], ["tea"])
    assert ids_of(index.search("tea")) == [1]


@embedded_only
def test_users_quality_decays_with_adds(database, real_thresholds):
    texts = corpus(50, 1, "recipe") + corpus(5000, 2, "manual")
    matrices = list(map(rows_of, texts))
    queries = [rows_of(" ".join(text.split()[:6])) for text in texts[::50]]
    starts = np.cumsum([0, *map(len, matrices[:-1])])
    everything = np.concatenate(matrices).T
    best = [np.argsort(-np.maximum.reduceat(query @ everything, starts, axis=1).sum(axis=0))[:10] for query in queries]

    def recall(name, step):
        index = LateIndex.create(database, name, None, threads=1)
        for first in range(0, len(texts), step):
            index.add(range(first, first + step), vectors=matrices[first : first + step])
        return np.mean(
            [np.isin(top, ids_of(hits)) for top, hits in zip(best, index.search_batch(queries), strict=True)]
        )

    assert recall("grown", 10) >= recall("bulk", len(texts)) - 0.02


def test_users_delete_shifts_ids(location, collection_name):
    with LateIndex.create(location, collection_name, "words") as index:
        index.add(list("abc"), ["A", "B", "C"], payloads=[{"of": id} for id in "abc"])
        index.delete(["a"])
        index.add(["d"], ["D"], payloads=[{"of": "d"}])
    with LateIndex.open(location, collection_name) as index:
        assert len(index) == 3
        for id in "bcd":
            [hit] = index.search(id.upper(), 1)
            assert (hit.id, hit.text, hit.payload) == (id, id.upper(), {"of": id})


def test_users_stale_reader(index, database, collection_name):
    reader = LateIndex.open(database, collection_name)
    for count in (5, 40, 90):
        assert len(reader.search("w1", 100)) < count
        index.add(range(count), TEXTS[:count])
        index.optimize()
        assert len(reader.search("w1", 100)) == count
        assert ids_of(reader.search(TEXTS[count - 1], 1)) == [count - 1]


def test_users_too_few_or_repeated_hits(index):
    index.add(range(700), vectors=map(rows_of, corpus(700)))
    for k, expected in ((600, 600), (900, 700)):
        found = ids_of(index.search("w1", k))
        assert len(found) == len(set(found)) == expected


@pytest.mark.parametrize("store_kind", ["embedded", "grpc"])
def test_users_narrow_filter(database, collection_name, app, real_thresholds):
    texts = [f"w{n % 200} w{n % 7}" if n % 3333 != 1 else f"off{n}" for n in range(19_998)] + ["w1", "w2"]
    payloads = [{"text": text, "rare": text.startswith("off")} for text in texts]
    app.upsert(dict(enumerate(payloads)))
    own = LateIndex.create(database, f"{collection_name}__li2", None)
    own.add(range(20_000), vectors=map(rows_of, texts), payloads=payloads)
    for index in (own, app.attach()):
        hits = index.search(rows_of("w1 w2"), 5, filter=where("rare", True))
        assert [hit.payload["rare"] for hit in hits] == [True] * 5
        assert_exact(index, rows_of("w1 w2"), hits)


def test_users_empty_documents(bert_index):
    assert bert_index.add(range(5), ["oak", "", " ", "?!", "elm"]).added == 5
    assert {hit.id: hit.text for hit in bert_index.search("elm")} == {0: "oak", 1: "", 2: " ", 3: "?!", 4: "elm"}
    assert (bert_index.reconstruct(4) @ bert_index.encode_queries(["elm"])[0][2]).max() > 0.95


def test_users_silent_truncation(bert_index, checkpoint, tmp_path):
    texts = ["the cat and the dog " * 400, "the cat and the dog " * 400 + "\nwhale ocean ship"]
    assert bert_index.add([0, 1], texts).truncated == []
    first, second = bert_index.search("whale ocean ship")
    assert (first.id, first.score > second.score + 0.5) == (1, True)
    with LateIndex.create(tmp_path / "cut", "docs", checkpoint, overflow="truncate") as index:
        with pytest.warns(LateIndexWarning, match="2 documents.*cut"):
            assert index.add([0, 1], texts).truncated == [0, 1]
        assert index.status().truncated == 2


@pytest.mark.parametrize("words", [90, 300])
def test_users_long_query(bert_index, words):
    """The model reads 128 tokens at once. A longer query is read in windows."""
    bert_index.add(["whale", "piano"], ["the whale", "the piano"])
    with (
        pytest.warns(LateIndexWarning, match="read in 3 parts")
        if words > 128
        else warnings.catch_warnings(action="error")
    ):
        whale, piano = (
            {hit.id: hit.score for hit in bert_index.search("the " * (words - 1) + last)} for last in ("whale", "piano")
        )
    assert whale["whale"] - whale["piano"] > piano["whale"] - piano["piano"] + 0.5


def test_users_wrong_language(bert_index):
    thai = "ชาเขียว ต้มน้ำ ให้เดือด"
    with pytest.warns(LateIndexWarning, match="unknown to the model") as added:
        assert bert_index.add([1, 2], [thai, "green tea"]).mostly_unknown == [1]
    with pytest.warns(LateIndexWarning, match="query's tokens are unknown") as searched:
        assert bert_index.search(thai)[0].text == thai
    assert added[0].filename == searched[0].filename == __file__


def test_users_scores_not_comparable(bert_index):
    bert_index.add([1], ["green tea"])
    for query in ("green tea", "green tea " * 30):
        [hit] = bert_index.search(query)
        assert hit.relevance == pytest.approx(hit.score / len(bert_index.encode_queries([query])[0]))
        assert 0 < hit.relevance <= 1


def test_users_padding_rows(index):
    document, query = rows_of("oak elm"), -rows_of("oak elm")  # so that a zero row would win the maxima
    padded_document, padded_query = (np.pad(rows, ((0, 20), (0, 0))) for rows in (document, query))
    index.add([1, 2], vectors=[document, padded_document])
    results = [(hit.score, hit.relevance) for each in (query, padded_query) for hit in index.search(each)]
    assert results == [results[0]] * 4


def test_users_batch_changes_results(bert_index):
    bert_index.add(range(3), ["green tea", "a ship on the sea", "the king and the queen"])
    queries = ["tea", "the old king has a big ship on the blue sea " * 8]
    assert bert_index.search_batch(queries) == [bert_index.search(query) for query in queries]


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_users_nan_vectors(index, value):
    matrices = np.ones((5, 3, 32))
    matrices[2, 1, 7] = value
    with pytest.raises(InputError, match="document 'c'"):
        index.add(list("abcde"), vectors=matrices)
    assert len(index) == 0


@embedded_only
def test_users_half_precision(index):
    import ml_dtypes
    import torch

    rows = np.full((1000, 32), 16.0)  # the score is far beyond float16's range
    halves = [rows.astype(np.float16), rows.astype(ml_dtypes.bfloat16), torch.tensor(rows, dtype=torch.bfloat16)]
    index.add(range(3), vectors=[half[:2] for half in halves])
    for query in halves:
        assert [hit.score for hit in index.search(query)] == pytest.approx([1000 * 32 * 256] * 3, rel=1e-4)


@embedded_only
def test_users_model_mismatch(app, checkpoint, tmp_path, writes):
    other = tiny_models.write_stanford(tmp_path / "other", seed=1)
    app.fill(["green tea"])
    app.attach(model=checkpoint)
    writes.clear()
    for call in (lambda: app.attach(model=other), lambda: LateIndex.open(app.database, app.name, model=other)):
        with pytest.raises((InputError, ModelError)) as raised:
            call()
        assert checkpoint in str(raised.value)
        assert other in str(raised.value)
    assert writes == []


def test_users_checkpoint_settings_ignored(checkpoint, tmp_path):
    """tests/encoders holds the rows to sentence-transformers'. Here, an index keeps to its checkpoint's markers."""
    model = tiny_models.write_stanford(tmp_path / "model", query_token_id="[unused1]", query_maxlen=12)
    with LateIndex.create(tmp_path, "docs", model) as index:
        index.add([1], ["green tea"])
        rows = index.encode_queries(["green tea"])[0]
        assert rows.shape == (12, 32)
        assert rows[1] @ index.reconstruct(1)[1] > 0.95  # both start with [unused1]
    metadata = Path(model, "artifact.metadata")
    metadata.write_text(json.dumps(json.loads(metadata.read_text()) | {"query_token_id": "[unused0]"}))
    with LateIndex.open(tmp_path, "docs") as index, pytest.raises(ModelError):
        index.search("green tea")


@embedded_only
def test_users_memory_blow_up(app, encoded, monkeypatch):
    """Once the codebook exists, five times the documents take no more memory. benchmarks/sync.py does it at scale."""
    app.fill(texts := corpus(200))
    index = app.attach(threads=1)
    monkeypatch.setattr(growth, "needs_generation", lambda *_: False)
    monkeypatch.setattr(growth, "is_bulk", lambda *_: False)
    monkeypatch.setattr(WordEncoder, "encode_documents", WordEncoder.encode_queries)  # which records nothing
    peaks = []
    for count in (2200, 11_000):
        app.fill(texts * (count // 200), len(index))
        tracemalloc.start()
        assert index.sync().encoded == count
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.25 * peaks[0]


@pytest.mark.parametrize("store_kind", ["embedded", "rest", "grpc"])
def test_users_request_too_large(database, collection_name, real_thresholds):
    index = LateIndex.create(database, collection_name, None)
    long = np.random.default_rng(0).normal(size=(9000, 128)).astype(np.float32)
    index.add(range(61), vectors=[long, *long[:60, None]], payloads=[{"bulk": "x" * 1_000_000}] * 61)
    assert len(index) == 61
    [hit] = index.search(long[-4:], 1)
    assert (hit.id, hit.score) == (0, pytest.approx(max_sim(long[-4:], long), rel=0.01))


def test_users_install_breaks_and_multiprocessing_hang(checkpoint, bert_index, tmp_path):
    """A script without a `__main__` guard, with no compiler on the path and no optional package."""
    bert_index.encode_queries(["caches the model's export"])
    script = tmp_path / "script.py"
    script.write_text(
        "import sys\n"
        "sys.modules.update(dict.fromkeys(['langchain_core', 'llama_index', 'PIL', 'pypdfium2']))\n"
        "from li_adapter import LateIndex\n"
        "index = LateIndex.create(sys.argv[1], 'docs', sys.argv[2], threads=2)\n"
        "index.add(range(300), ['green tea'] * 299 + ['oak tree'])\n"
        "print(index.search('oak tree')[0].id)\n"
    )
    command = [sys.executable, script, tmp_path / "index", checkpoint]
    run = subprocess.run(command, env=os.environ | {"PATH": ""}, capture_output=True, text=True, timeout=300)
    assert (run.stdout, run.stderr) == ("299\n", "")


def test_users_thread_races(index, database, collection_name, monkeypatch):
    index.add(range(10), TEXTS[:10])
    loads, load, start = [], loading.load_encoder, threading.Barrier(17)

    def load_slowly(*args, **kwargs):
        loads.append(args)
        time.sleep(0.05)
        return load(*args, **kwargs)

    def work(number):
        start.wait()
        return len(fresh.search("w1")) if number else fresh.add(range(10, 90), TEXTS[10:]).added

    monkeypatch.setattr(loading, "load_encoder", load_slowly)
    fresh = LateIndex.open(database, collection_name)
    with ThreadPoolExecutor(17) as pool:
        assert list(pool.map(work, range(17))) == [80] + [10] * 16
    assert len(loads) == 1


def test_users_async_that_blocks(index, monkeypatch):
    index.add(range(10), TEXTS[:10])
    ticked, encode = threading.Event(), WordEncoder.encode_queries
    # No search can end before the timer has ticked five times.
    monkeypatch.setattr(WordEncoder, "encode_queries", lambda *args: ticked.wait(10) and encode(*args))

    async def timer():
        for _ in range(5):
            await asyncio.sleep(0.01)
        ticked.set()

    async def main():
        return await asyncio.gather(*(index.asearch("w1") for _ in range(20)), timer())

    assert asyncio.run(main())[:20] == [index.search("w1")] * 20


def test_users_rerun_wipes_data(index, database, collection_name):
    index.add([1], ["oak"])
    with pytest.raises(CollectionExistsError, match=r"Use open.*attach"):
        LateIndex.create(database, collection_name, "words")
    with pytest.raises(LateIndexError, match="Use open"):
        LateIndex.attach(database, collection_name)
    assert ids_of(index.search("oak")) == [1]


def test_users_rerun_wipes_an_applications_data(app):
    app.fill(["oak"])
    with pytest.raises(CollectionExistsError, match=r"Use open.*attach"):
        LateIndex.create(app.database, app.name, "words")
    assert app.collection.count() == 1


def test_users_folder_locked(tmp_path):
    with LateIndex.create(tmp_path, "docs", None), pytest.raises(StoreError, match="locked"):
        LateIndex.open(tmp_path, "docs")
    script = "import sys, li_adapter; held = li_adapter.LateIndex.open(sys.argv[1], 'docs'); print(flush=True); input()"
    with subprocess.Popen(
        [sys.executable, "-c", script, tmp_path], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as holder:
        holder.stdout.readline()
        with pytest.raises(StoreError, match="locked"):
            LateIndex.open(tmp_path, "docs")
        holder.kill()
    LateIndex.open(tmp_path, "docs").close()


def test_users_progress_on_request(tmp_path, capfd, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    with LateIndex.create(tmp_path, "docs", "words", progress=True) as index:
        index.add(range(90), TEXTS)
    out, err = capfd.readouterr()
    assert (out, "Indexing" in err, "90/90" in err) == ("", True, True)
