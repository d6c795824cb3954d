"""What `Collection` and `Database` promise, on the embedded store, local mode, REST and gRPC."""

import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

from li_adapter.errors import CollectionExistsError, InputError, LateIndexError, MissingCollectionError, StoreError
from li_adapter.stores import connect
from li_adapter.stores.base import MULTIVECTOR, SPARSE_VECTOR, MultivectorLayout, Point, Record, Sparse
from li_adapter.stores.filters import all_of, has_id, to_json

UUIDS = [str(uuid.UUID(int=number << 100)) for number in (1, 2, 3)]


@pytest.fixture
def database(location):
    with closing(connect(location)) as database:
        yield database


@pytest.fixture
def collection(database, collection_name):
    return database.create(collection_name)


def equals(key, value):
    return {"must": [{"key": key, "match": {"value": value}}]}


def contents(collection, filter=None):
    return {record.id: record.payload for page in collection.pages(filter, True, 100) for record in page}


def test_a_collection_is_created_found_and_dropped(database, collection_name):
    assert not database.exists(collection_name)
    with pytest.raises(MissingCollectionError, match=collection_name):
        database.open(collection_name)
    database.drop(collection_name)

    collection = database.create(collection_name)
    collection.upsert([Point(1, {})])
    with pytest.raises(CollectionExistsError, match=collection_name):
        database.create(collection_name)
    assert database.exists(collection_name)
    assert database.open(collection_name).count() == 1

    database.drop(collection_name)
    assert not database.exists(collection_name)
    for request in (
        collection.count,
        collection.payload_indexes,
        lambda: collection.fetch([1]),
        lambda: collection.scroll(None, True, 5),
        lambda: collection.search([Sparse([1], [1.0])], 5),
        lambda: collection.upsert([Point(1, {})]),
        lambda: collection.delete(has_id([1])),
    ):
        with pytest.raises(MissingCollectionError):
            request()
    database.create(collection_name)
    assert collection.count() == 0


@pytest.mark.parametrize("name", ["", "a/b", "..", "a:b", "x" * 256, "a\nb", None, "\ud800"], ids=ascii)
def test_bad_names_are_refused(database, name):
    for request in (database.exists, database.open, database.create, database.drop):
        with pytest.raises(InputError, match="cannot name"):
            request(name)


def test_a_name_may_hold_spaces_and_url_syntax(database, collection_name):
    name = f"{collection_name} é#%2F{{x}}"
    try:
        collection = database.create(name)
        collection.upsert([Point(1, {"a": 1})])
        assert collection.fetch([1]) == [Record(1, {"a": 1})]
    finally:
        database.drop(name)


def test_ids_and_payloads_come_back_as_written(collection):
    payload = {
        "text": 'ไทย "\\\x00 🙂',
        "numbers": [0, -(2**63), 2**63 - 1, 0.1, 1e300],
        "nested": {"empty": {}, "list": [], "null": None, "flag": False},
        "null": None,
    }
    ids = [0, 7, 2**64 - 1, *UUIDS]
    collection.upsert([Point(point_id, payload) for point_id in ids])
    assert dict(collection.fetch([*ids, 99, 0])) == dict.fromkeys(ids, payload)
    assert len(collection.fetch([0, 0])) == 1
    assert collection.fetch([]) == collection.fetch([], True, equals("text", "a")) == []
    assert collection.fetch([0], ["nested.flag", "absent"]) == [Record(0, {"nested": {"flag": False}})]
    assert collection.fetch([0], False) == collection.fetch([0], []) == [Record(0, {})]


@pytest.mark.parametrize("value", [float("nan"), object(), "\ud800"], ids=["nan", "object", "surrogate"])
def test_a_bad_payload_stops_the_whole_write(collection, value):
    with pytest.raises(InputError, match="plain JSON"):
        collection.upsert([*(Point(number, {}) for number in range(40)), Point(40, {"bad": value})])
    assert collection.count() == 0


def test_write_modes_and_conditions(collection):
    collection.upsert([])
    collection.upsert([Point(1, {"v": 1, "old": True}), Point(2, {"v": 2})])
    collection.upsert([Point(1, {"v": 9}), Point(3, {"v": 3})], mode="insert_only")
    assert contents(collection) == {1: {"v": 1, "old": True}, 2: {"v": 2}, 3: {"v": 3}}
    collection.upsert([Point(number, {"v": 0}) for number in (1, 2, 4)], mode="update_only", condition=equals("v", 1))
    assert contents(collection) == {1: {"v": 0}, 2: {"v": 2}, 3: {"v": 3}}
    collection.upsert([Point(number, {"v": 5}) for number in (2, 3, 5)], condition=equals("v", 3))
    assert contents(collection) == {1: {"v": 0}, 2: {"v": 2}, 3: {"v": 5}, 5: {"v": 5}}


def test_payload_updates_keep_vectors_and_skip_absent_points(collection):
    collection.upsert([Point(number, {"a": {"x": 1}, "b.c": 1, "d": 1}, Sparse([1], [1.0])) for number in (1, 2, 3)])
    updates = [Record(9, {"a": 1}), Record(1, {"a": {"y": None}, "b.c": 2}), Record(2, {}), Record(3, {"d": None})]
    collection.update_payloads(updates, remove=["a", "b.c"])
    collection.update_payloads([Record(1, {})])
    assert contents(collection) == {1: {"a": {"y": None}, "b.c": 2, "d": 1}, 2: {"d": 1}, 3: {}}
    assert len(collection.search([Sparse([1], [1.0])], 9)[0].ids) == 3


def test_a_replaced_key_can_become_null(collection):
    collection.upsert([Point(n, {"a": 1, "b": 1, "c": 1, "stamp": f"old{n}"}, Sparse([n], [0.5])) for n in (1, 2, 3)])
    updates = [Record(n, {"a": None, "c": None, "stamp": "new"}) for n in (1, 2, 9)]
    collection.update_payloads([*updates, Record(3, {"b": 2})], remove=["a", "b"])
    nulled = {"a": None, "stamp": "new"}
    assert contents(collection) == {1: nulled, 2: nulled, 3: {"b": 2, "c": 1, "stamp": "old3"}}
    assert collection.count({"must": [{"is_null": {"key": "a"}}]}) == 2
    assert collection.search([Sparse([1], [1.0])], 9) == [([1], [0.5])]


def test_storing_a_null_undoes_no_write_made_meanwhile(location, collection_name, monkeypatch):
    with closing(connect(location)) as database:
        collection = database.create(collection_name, multivector=MultivectorLayout(2))
        rows, upsert = np.array([[1, 0]], np.float32), collection.upsert
        upsert([Point(1, {"a": 1, "blob": "old", "stamp": "old"}, None, rows)])

        def after_a_rival(points, **options):
            monkeypatch.undo()
            upsert([Point(1, {"a": 1, "blob": "rival", "stamp": "rival"}, None, 2 * rows)])
            upsert(points, **options)

        monkeypatch.setattr(collection, "upsert", after_a_rival)
        collection.update_payloads([Record(1, {"a": None, "stamp": "new"})], remove=["a"])
        assert contents(collection) == {1: {"a": None, "blob": "rival", "stamp": "new"}}
        assert collection.search([rows], 1) == [([1], [2.0])]


def test_delete_count_and_filtered_fetch(collection):
    collection.upsert([Point(number, {"odd": number % 2 == 1}) for number in range(10)])
    assert sorted(record.id for record in collection.fetch([1, 2, 3, 77], False, equals("odd", True))) == [1, 3]
    collection.delete(has_id([]))
    assert collection.count(has_id([])) == 0
    assert collection.count() == 10
    collection.delete(all_of(has_id([0, 1, 77]), equals("odd", False)))
    collection.delete(equals("odd", True))
    assert list(contents(collection)) == [2, 4, 6, 8]


def test_scroll_goes_in_id_order(collection):
    ids = [0, 5, 2**63, *UUIDS]
    collection.upsert([Point(point_id, {}) for point_id in reversed(ids)])
    assert collection.scroll(None, False, 3) == ([Record(point_id, {}) for point_id in ids[:3]], UUIDS[0])
    assert collection.scroll(None, False, 3, UUIDS[0])[1] is None
    assert [record.id for page in collection.pages(None, False, 1) for record in page] == ids


def test_sparse_search_matches_a_dot_product(collection):
    random = np.random.default_rng(0)
    matrix = random.uniform(0.1, 1, (60, 30)) * (random.random((60, 30)) < 0.3)
    indices = np.arange(30) << 26

    def sparse(row):
        return Sparse(indices[row > 0].tolist(), row[row > 0].tolist())

    collection.upsert([Point(number, {"odd": number % 2 == 1}, sparse(row)) for number, row in enumerate(matrix)])
    collection.upsert([Point(UUIDS[0], {"odd": True})])
    queries = [sparse(row) for row in matrix[:3]]
    for condition, allowed in ((None, np.arange(60)), (equals("odd", True), np.arange(1, 60, 2))):
        for ranking, query in zip(collection.search(queries, 7, condition), matrix[:3], strict=True):
            best = allowed[np.argsort(-matrix[allowed] @ query)[:7]]
            assert ranking.ids == best.tolist()
            assert ranking.scores == pytest.approx(matrix[best] @ query, rel=1e-5)
    assert collection.search([Sparse([], []), Sparse([1], [1.0])], 5) == [([], []), ([], [])]
    assert collection.search([], 5) == []
    assert collection.search(queries[:1], 0) == [([], [])]

    collection.optimize()
    [ranking] = collection.search(queries[:1], 1000)
    assert sorted(ranking.ids) == np.flatnonzero(matrix @ matrix[0]).tolist()
    assert ranking.scores == pytest.approx(matrix[ranking.ids] @ matrix[0], abs=0.03)


@pytest.mark.parametrize(
    ("layout", "tolerance"),
    [
        (MultivectorLayout(32, datatype="float32"), 1e-4),
        (MultivectorLayout(32, graph=True, quantization="int8"), 0.1),
        (MultivectorLayout(32, datatype="turbo4", quantization="binary"), 0.3),
    ],
)
def test_multivector_search_matches_maxsim(database, collection_name, layout, tolerance):
    documents = np.random.default_rng(1).standard_normal((20, 4, 32)).astype(np.float32)
    documents /= np.linalg.norm(documents, axis=2, keepdims=True)
    collection = database.create(collection_name, multivector=layout)
    collection.upsert([Point(number, {}, Sparse([number], [1.0]), rows) for number, rows in enumerate(documents)])
    by_rows, by_sparse = collection.search([documents[3], Sparse([5], [2.0])], 5)
    assert (by_rows.ids[0], len(by_rows.ids)) == (3, 5)
    exact = (documents[by_rows.ids] @ documents[3].T).max(axis=1).sum(axis=1)
    assert by_rows.scores == pytest.approx(exact, abs=tolerance)
    assert by_sparse == ([5], [2.0])


def test_the_applications_queries_are_filtered_and_interleaved(database, collection_name):
    collection = database.create(collection_name, multivector=MultivectorLayout(1))
    collection.upsert(
        [Point(n, {"odd": n % 2 == 1}, Sparse([0], [n + 1.0]), np.float32([[-n]])) for n in range(30)],
    )
    falling = {"query": {"indices": [0], "values": [1.0]}, "using": SPARSE_VECTOR}
    rising = {"query": {"nearest": [[1.0]]}, "using": MULTIVECTOR}
    assert collection.query([], 3) == []
    assert collection.query([falling, rising | {"limit": 2}, falling], 3) == [29, 0, 28, 1, 27]
    assert collection.query([falling | {"filter": has_id([1, 2, 3])}], 3, equals("odd", True)) == [3, 1]
    fused = {"prefetch": [falling, rising], "query": {"fusion": "rrf"}}
    assert sorted(collection.query([fused], 4, equals("odd", True))) == [1, 3, 27, 29]
    assert len(collection.query([{"prefetch": falling, **rising}], 25)) == 25
    with pytest.raises((InputError, StoreError), match="absent"):
        collection.query([falling | {"using": "absent"}], 3)


def test_payload_indexes_keep_their_parameters(collection, store_kind):
    schemas = {
        "tenant": {"type": "keyword", "is_tenant": True},
        "meta.year": {"type": "integer", "lookup": False, "range": True},
        "body": {
            "type": "text",
            "tokenizer": "word",
            "phrase_matching": True,
            "stopwords": {"languages": ["english"], "custom": ["foo"]},
            "stemmer": {"type": "snowball", "language": "english"},
        },
        **{kind: {"type": kind} for kind in ("float", "geo", "bool", "datetime", "uuid")},
    }
    for field, schema in schemas.items():
        collection.create_payload_index(field, schema)
    assert collection.payload_indexes() == ({} if store_kind == "local" else schemas)


def test_threads_share_a_collection_and_one_wins_a_claim(collection):
    def work(worker):
        collection.upsert([Point(0, {"by": worker})], mode="insert_only")
        for step in range(1, 4):
            collection.upsert([Point(worker * 10 + step, {}, Sparse([worker], [1.0]))])
            assert len(collection.search([Sparse([worker], [1.0])], 9)[0].ids) == step
        return collection.fetch([0])[0].payload["by"]

    with ThreadPoolExecutor(6) as pool:
        assert len(set(pool.map(work, range(6)))) == 1
    assert collection.count() == 19


@pytest.mark.parametrize("store_kind", ["embedded"])
@pytest.mark.parametrize("ending", ["drop", "close"])
def test_a_collection_can_end_while_threads_search_it(database, collection, ending):
    collection.upsert([Point(number, {}, Sparse([1], [1.0])) for number in range(2000)])
    searching = threading.Barrier(4)

    def search():
        searching.wait()
        for _ in range(200):
            assert all(len(ranking.ids) == 9 for ranking in collection.search([Sparse([1], [1.0])] * 50, 9))

    with ThreadPoolExecutor(3) as pool:
        searches = [pool.submit(search) for _ in range(3)]
        searching.wait()
        time.sleep(0.01)
        database.drop(collection.name) if ending == "drop" else database.close()
    for future in searches:
        with pytest.raises(LateIndexError, match="no collection" if ending == "drop" else "Open it again"):
            future.result()


def square(half):
    corners = [(-half, -half), (half, -half), (half, half), (-half, half), (-half, -half)]
    return {"points": [{"lon": lon, "lat": lat} for lon, lat in corners]}


PAYLOADS = {
    1: {"tag": "oak", "n": 1, "body": "tall green tree", "at": "2020-01-01T00:00:00Z", "geo": {"lon": 0, "lat": 0}},
    2: {
        "tag": ["elm", "ash"],
        "n": 2.5,
        "body": "green tall",
        "at": "2024-06-01T12:00:00Z",
        "geo": {"lon": 3, "lat": 3},
    },
    3: {"tag": None, "n": 3, "items": [{"k": "a", "v": 1}, {"k": "b", "v": 2}]},
    4: {"tag": [], "a b": True, "items": [{"k": "a", "v": 2}]},
}
OAK, SMALL = {"key": "tag", "match": {"value": "oak"}}, {"key": "n", "range": {"lt": 3}}
ITEM = {"must": [{"key": "k", "match": {"value": "a"}}, {"key": "v", "match": {"value": 2}}]}
CONDITIONS = [
    (OAK, [1]),
    ({"key": '"a b"', "match": {"value": True}}, [4]),
    ({"key": "tag", "match": {"any": ["ash", "oak"]}}, [1, 2]),
    ({"key": "n", "match": {"any": [3, 4]}}, [3]),
    ({"key": "tag", "match": {"any": []}}, []),
    ({"key": "tag", "match": {"except": ["oak", "elm"]}}, [2]),
    ({"key": "tag", "match": {"prefix": "oa"}}, [1]),
    ({"key": "body", "match": {"text": "green"}}, [1, 2]),
    ({"key": "body", "match": {"text_any": "tree bush"}}, [1]),
    ({"key": "body", "match": {"phrase": "tall green"}}, [1]),
    ({"key": "n", "range": {"gt": 1, "lte": 3}}, [2, 3]),
    ({"key": "at", "range": {"gte": "2024-06-01T13:00:00+02:00"}}, [2]),
    ({"key": "at", "range": {"lt": "2021-01-01"}}, [1]),
    ({"key": "tag", "values_count": {"gt": 1}}, [2]),
    ({"key": "geo", "geo_radius": {"center": {"lon": 3, "lat": 3}, "radius": 1000}}, [2]),
    (
        {"key": "geo", "geo_bounding_box": {"top_left": {"lon": -1, "lat": 1}, "bottom_right": {"lon": 1, "lat": -1}}},
        [1],
    ),
    ({"key": "geo", "geo_polygon": {"exterior": square(5), "interiors": [square(1)]}}, [2]),
    ({"is_empty": {"key": "tag"}}, [3, 4]),
    ({"is_null": {"key": "tag"}}, [3]),
    ({"key": "tag", "is_null": True}, [3]),
    ({"key": "tag", "is_empty": False}, [1, 2]),
    ({"has_id": [2, 9]}, [2]),
    ({"has_vector": SPARSE_VECTOR}, [1]),
    ({"slice": {"total": 1, "index": 0}}, [1, 2, 3, 4]),
    ({"nested": {"key": "items", "filter": ITEM}}, [4]),
    ({"key": "items[].v", "match": {"value": 1}}, [3]),
    ({"should": [OAK, {"has_id": [4]}]}, [1, 4]),
    ({"min_should": {"conditions": [OAK, SMALL, {"has_id": [2, 3]}], "min_count": 2}}, [1, 2]),
    ({"must": SMALL, "must_not": OAK, "should": []}, [2]),
    ({}, [1, 2, 3, 4]),
]


def test_every_kind_of_condition(collection):
    collection.upsert([Point(n, payload, Sparse([1], [1.0]) if n == 1 else None) for n, payload in PAYLOADS.items()])
    for condition, expected in CONDITIONS:
        assert list(contents(collection, to_json({"must": condition}))) == expected, condition
        assert collection.count(to_json({"must_not": [condition]})) == len(PAYLOADS) - len(expected), condition


def test_an_alias_is_followed_when_it_moves(database, app_client, collection_name):
    from qdrant_client import models

    def point_alias(target):
        alias = models.CreateAlias(collection_name=target, alias_name=collection_name)
        app_client.update_collection_aliases([models.CreateAliasOperation(create_alias=alias)])

    for number, suffix in enumerate(("__li", "__li2")):
        database.create(collection_name + suffix).upsert([Point(number, {})])
    point_alias(collection_name + "__li")
    assert database.exists(collection_name)
    with pytest.raises(CollectionExistsError):
        database.create(collection_name)
    collection = database.open(collection_name)
    assert list(contents(collection)) == [0]
    point_alias(collection_name + "__li2")
    assert list(contents(collection)) == [1]


def test_closing_a_borrowed_database_leaves_it_open(database, collection):
    with closing(connect(database)) as borrowed:
        borrowed.open(collection.name).upsert([Point(1, {})])
    assert collection.count() == 1
