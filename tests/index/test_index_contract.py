"""What every index does alike: on each store, created or attached, with or without reduced rows."""

import asyncio
import warnings
from functools import partial
from itertools import product

import numpy as np
import pytest
from qdrant_client import models

from li_adapter import LateIndex, LateIndexWarning
from li_adapter.errors import InputError, MissingDocumentError, StoreError
from li_adapter.search import effort
from li_adapter.stored import ids as own_ids
from li_adapter.stores.retries import Requester
from tests.index.support import (
    Application,
    assert_exact,
    below,
    brute_force,
    corpus,
    ids_of,
    max_sim,
    on_servers,
    payload_of,
    rows_of,
    where,
)

TEXTS = corpus(90)
QUERY = " ".join(TEXTS[40].split()[:4])
REDUCTIONS = [{}, {"fixed": 4}, {"fixed": 4, "fixed_only": True}, {"pool_factor": 2}]


@pytest.fixture(params=["created", "attached"])
def build(request, database, collection_name):
    """Returns a function that indexes texts. 90 of them are packed, and those of a later batch staged."""

    def build(*batches, **settings):
        app = Application(database, collection_name) if request.param == "attached" else None
        if app:
            index = app.attach(**settings)
        else:
            index = LateIndex.create(database, collection_name, "words", filter_fields=["colour"], **settings)
        first = 0
        for texts in batches:
            numbers = range(first, first := first + len(texts))
            if app:
                app.fill(texts, numbers.start)
                index.sync()
            else:
                index.add(numbers, texts, payloads=map(payload_of, numbers))
        return index

    build.attaches = request.param == "attached"
    return build


@pytest.mark.parametrize("settings", REDUCTIONS, ids=str)
@pytest.mark.parametrize("batches", [[TEXTS[30:45]], [TEXTS[:80], TEXTS[80:]]], ids=["generation-0", "grown"])
def test_promises_2_to_4_hits_pass_the_filter_fill_k_and_are_exact(build, batches, settings):
    index = build(*batches, **settings)
    texts = [text for batch in batches for text in batch]
    everything = range(len(texts))
    assert len(index) == len(texts)
    for filter, passing in [
        (None, everything),
        (where("colour", "red"), everything[::3]),
        (below("n", 4), range(4)),
        ({"must": [*where("colour", "red")["must"], *below("n", 10)["must"]]}, [0, 3, 6, 9]),
        ({"should": [where("colour", "red"), where("meta.book", "book1")]}, {*everything[::3], *everything[1::7]}),
        ({"must_not": [where("colour", "red")]}, set(everything) - set(everything[::3])),
        (models.Filter(must=[models.HasIdCondition(has_id=[2, 11, 5000])]), [2, 11]),
        (where("colour", "mauve"), []),
    ]:
        hits = index.search(QUERY, 7, filter=filter)
        assert len(hits) == min(7, len(passing))
        assert set(ids_of(hits)) <= set(passing)
        assert_exact(index, QUERY, hits)
        for hit in hits:
            assert hit.text == texts[hit.id]
            assert hit.payload == payload_of(hit.id) | ({"text": hit.text} if build.attaches else {})
    assert ids_of(index.search(QUERY, 1000)) == brute_force(index, QUERY, everything)
    assert index.search(TEXTS[40], 3)[0].id == brute_force(index, TEXTS[40], everything)[0]

    words = len(texts[0].split())
    rows = 4 if settings.get("fixed_only") else words // settings.get("pool_factor", 1)
    assert len(index.reconstruct(0)) == min(rows, words)


def test_a_grown_index_holds_packed_and_staged_documents(build):
    status = build(TEXTS[:80], TEXTS[80:]).status()
    assert (status.documents, status.staged, status.dim, status.model) == (90, 10, 32, "words")
    assert sum(status.generations.values()) == 90
    assert 0 not in status.generations


def test_an_empty_index_answers(build):
    index = build()
    assert index.search(QUERY) == index.rerank(QUERY, [1]) == index.get([1]) == list(index.documents()) == []
    assert index.search_batch([]) == []
    index.optimize()
    assert (len(index), bool(index), index.status().generations) == (0, True, {})


def test_offset_and_min_relevance_cut_the_same_ranking(build):
    index = build(TEXTS)
    ranking = index.search(QUERY, 90)
    assert index.search(QUERY, 5, offset=10, candidates=90) == ranking[10:15]
    assert index.search(QUERY, 5, offset=88) == ranking[88:]
    assert index.search(QUERY, 5, offset=90) == []
    floor = (ranking[2].relevance + ranking[3].relevance) / 2
    assert index.search(QUERY, 10, min_relevance=floor, candidates=90) == ranking[:3]
    assert index.search(QUERY, 10, min_relevance=floor, offset=2, candidates=90) == ranking[2:3]
    assert index.search("off topic entirely", min_relevance=0.9) == []


@pytest.mark.parametrize(("path", "groups"), [("colour", 3), ("meta.book", 7), ("n", 90), ("absent", 90)])
def test_group_by_gives_the_best_of_each_group(build, path, groups):
    index = build(TEXTS)
    best = {}
    for hit in index.search(QUERY, 90):
        best.setdefault(hit.id % groups, hit)
    expected = list(best.values())
    assert index.search(QUERY, 5, group_by=path, candidates=90) == expected[:5]
    assert index.search(QUERY, 2, group_by=path, offset=1, candidates=90) == expected[1:3]
    assert len(index.search(QUERY, 8, group_by=path)) == min(8, groups)


def test_rerank_orders_ids_and_unstored_texts(build):
    index = build(TEXTS)
    hits = index.rerank(QUERY, [7, 40, 3, 40, 12345])
    assert ids_of(hits) == brute_force(index, QUERY, [7, 40, 3])
    assert_exact(index, QUERY, hits)
    assert index.rerank(QUERY, [7, 40, 3], k=1) == hits[:1]
    assert index.rerank(QUERY, []) == []

    passages = ["nothing alike", QUERY, TEXTS[40]]
    hits = index.rerank(QUERY, texts=passages)
    assert [(hit.id, hit.text) for hit in hits] == [(n, passages[n]) for n in (1, 2, 0)]
    assert [hit.score for hit in hits] == pytest.approx([max_sim(rows_of(QUERY), rows_of(hit.text)) for hit in hits])
    assert len(index) == 90


@pytest.mark.parametrize("settings", REDUCTIONS, ids=str)
def test_explain_adds_up_to_the_score(build, settings):
    index = build(TEXTS, **settings)
    [hit] = index.rerank(QUERY, [40])
    explanation = index.explain(QUERY, 40)
    assert (explanation.id, explanation.text) == (40, TEXTS[40])
    assert (explanation.score, explanation.relevance) == pytest.approx((hit.score, hit.relevance), rel=1e-4)
    assert index.explain(rows_of(QUERY), 40).score == pytest.approx(hit.score, rel=1e-4)


def test_promise_2_an_id_that_fails_the_filter_is_absent(build):
    index = build(TEXTS)
    for filter in (where("colour", "red"), below("n", 4)):
        assert ids_of(index.rerank(QUERY, [3, 40, 999], filter=filter)) == [3]
        assert ids_of(index.get([40, 3, 999], filter=filter)) == [3]
        for read in (index.reconstruct, partial(index.explain, QUERY)):
            messages = set()
            for id in (40, 999):
                with pytest.raises(MissingDocumentError) as raised:
                    read(id, filter=filter)
                messages.add(str(raised.value).replace(str(id), ""))
            assert len(messages) == 1
    assert ids_of(index.documents(below("n", 3))) == [0, 1, 2]


def test_our_own_points_are_never_documents(build):
    index = build(TEXTS)
    anything = {"must_not": [where("colour", "mauve")]}
    assert len(index.search(QUERY, 200, filter=anything)) == len(list(index.documents(anything))) == 90
    assert index.rerank(QUERY, [own_ids.MANIFEST]) == index.get([own_ids.MANIFEST]) == []
    with pytest.raises(MissingDocumentError):
        index.reconstruct(own_ids.MANIFEST)


def test_promise_1_reading_writes_nothing(build, database, collection_name, writes):
    build(TEXTS[:80], TEXTS[80:])
    assert writes
    writes.clear()
    index = LateIndex.open(database, collection_name)
    index.search(QUERY, group_by="colour", filter=below("n", 50))
    index.rerank(QUERY, [1, 2])
    index.explain(QUERY, 1)
    index.status(scan=True)
    assert writes == []


def test_promise_5_truncation_is_reported_at_the_callers_line(build):
    with pytest.warns(LateIndexWarning, match="1 documents, such as 1, were cut") as caught:
        index = build(["a b c", "a b c d e"], document_length=4, overflow="truncate")
    assert index.status().truncated == 1
    with pytest.warns(LateIndexWarning, match="1 passages were cut") as also:
        index.rerank("a", texts=["a b c d e"])
    assert {warning.filename for warning in (*caught, *also)} == {__file__}


def test_batches_and_async_match_single_searches(build):
    index = build(TEXTS)
    queries = [QUERY, rows_of(TEXTS[3]), TEXTS[70]]
    expected = [index.search(query, 4, filter=where("colour", "red")) for query in queries]
    assert index.search_batch(queries, 4, filter=where("colour", "red")) == expected
    hits = asyncio.run(index.asearch(QUERY, 4, filter=where("colour", "red")))
    assert hits == expected[0]
    assert hits.candidates >= 4
    assert {"encode", "candidates", "fetch", "rerank"} <= hits.timings.keys()


def test_optimize_gathers_documents_and_then_has_nothing_to_do(build, encoded):
    index = build(TEXTS, corpus(200, 1), corpus(5, 2, "other"))
    before = index.status()
    assert len(before.generations) == 2
    assert before.staged
    index.optimize()
    after = index.status()
    assert (after.staged, list(after.generations.values())) == (0, [295])
    assert np.sum(index.reconstruct(0) * rows_of(TEXTS[0]), axis=1).mean() > 0.9
    assert index.search(TEXTS[0], 1, filter=where("colour", "red"))[0].payload["n"] == 0
    encoded.clear()
    rows = index.reconstruct(0)
    index.optimize()
    assert encoded == []
    assert np.array_equal(index.reconstruct(0), rows)


def test_the_library_is_silent(build, capfd):
    with warnings.catch_warnings(action="error"):
        index = build(TEXTS)
        index.search(QUERY)
        index.optimize()
    assert capfd.readouterr() == ("", "")


def test_each_kind_refuses_the_other_kinds_methods(build):
    index = build(TEXTS[:3])
    own = [lambda: index.add([1], ["a"]), lambda: index.delete([1])]
    attached = [index.sync, index.drop_tokens, lambda: index.search("a", prefetch={"query": [1.0]})]
    for call in own if build.attaches else attached:
        with pytest.raises(InputError, match=r"attached index|created index"):
            call()
    index.close()
    index.close()
    with pytest.raises(StoreError, match="closed"):
        index.search("a")


@on_servers
@pytest.mark.parametrize("count", [10, 600])
def test_a_warm_search_takes_two_round_trips_or_three_if_attached(build, count, monkeypatch):
    texts = corpus(count)
    index = build(texts)
    index.search(QUERY)
    requests, send = [], Requester.__call__
    monkeypatch.setattr(Requester, "__call__", lambda *args, **kwargs: (requests.append(1), send(*args, **kwargs))[1])
    trips = {"plain": [], "widened": []}
    first_batch = effort.plan(3, remote=True, multivector=False, thorough=False, documents=10_000).first_batch
    for text, filter, candidates in product(texts[:10], (None, where("colour", "red")), (None, 20)):
        requests.clear()
        hits = index.search(text, 3, filter=filter, candidates=candidates)
        trips["widened" if hits.candidates > first_batch else "plain"].append(len(requests))
    print(trips)
    assert len(trips["plain"]) >= 20
    assert set(trips["plain"]) == {3 if build.attaches else 2}
