"""What needs qdrant-client or a server: the application's own queries, aliases, strict mode, keys and shard keys."""

import warnings
from contextlib import closing

import pytest
from qdrant_client import models

from li_adapter import LateIndex
from li_adapter.errors import InputError, StoreError
from li_adapter.stores.base import SPARSE_VECTOR, Point, Sparse
from tests import servers
from tests.index.support import (
    DIM,
    Application,
    assert_exact,
    below,
    brute_force,
    corpus,
    embedded_only,
    ids_of,
    on_servers,
    payload_of,
    rows_of,
    where,
    with_a_client,
)

TEXTS = corpus(90)
NEW = "w201 w202 w203"


def dense(text):
    return rows_of(text).mean(axis=0).tolist()


def sparse(text):
    words = sorted({int(word[1:]) for word in text.split()})
    return models.SparseVector(indices=words, values=[1.0] * len(words))


def write(client, name, texts, first=0, **options):
    points = [
        models.PointStruct(
            id=id, vector={"": dense(text), "words": sparse(text)}, payload={"text": text, **payload_of(id)}
        )
        for id, text in enumerate(texts, first)
    ]
    client.upsert(name, points, **options)


def make(client, name, **options):
    vectors = models.VectorParams(size=DIM, distance=models.Distance.COSINE)
    client.create_collection(name, vectors, sparse_vectors_config={"words": models.SparseVectorParams()}, **options)


def first_stage(kind, text):
    by_meaning = models.Prefetch(query=dense(text), limit=6)
    by_words = models.Prefetch(query=sparse(text), using="words", limit=6)
    hybrid = models.Prefetch(prefetch=[by_meaning, by_words], query=models.FusionQuery(fusion="rrf"), limit=12)
    return {"dense": by_meaning, "sparse": by_words, "hybrid": hybrid, "list": [by_meaning, by_words]}[kind]


@with_a_client
@pytest.mark.parametrize("kind", ["dense", "sparse", "hybrid", "list"])
def test_prefetch_alone_or_beside_ours(app_client, location, collection_name, kind):
    make(app_client, collection_name)
    write(app_client, collection_name, TEXTS)
    config = app_client.get_collection(collection_name).config
    index = LateIndex.attach(location, collection_name, model="words")
    write(app_client, collection_name, [NEW], 90)
    with warnings.catch_warnings(action="error"):
        for alone in (True, False):
            hits = index.search(NEW, 20, prefetch=first_stage(kind, NEW), prefetch_only=alone)
            assert hits[0].id == 90
            assert len(hits) <= 12 if alone else len(hits) == 20
            assert_exact(index, NEW, hits)
        options = {"prefetch": first_stage(kind, TEXTS[1]), "prefetch_only": True, "filter": where("colour", "red")}
        hits = index.search(TEXTS[1], 3, **options)
    assert [hit.id % 3 for hit in hits] == [0, 0, 0]
    assert ids_of(hits) == brute_force(index, TEXTS[1], ids_of(hits))
    assert app_client.get_collection(collection_name).config == config


@embedded_only
def test_prefetch_in_a_folder_serves_before_any_sync(app):
    app.collection.upsert([Point(id, {"text": text}, Sparse([id], [1.0])) for id, text in enumerate(TEXTS)])
    prefetch = {"query": {"indices": [3, 4], "values": [2.0, 1.0]}, "using": SPARSE_VECTOR}
    assert ids_of(app.attach(sync=False).search(TEXTS[4], prefetch=prefetch)) == [4, 3]


@with_a_client
def test_a_bad_prefetch_is_an_error(app):
    app.fill(TEXTS[:3])
    index = app.attach()
    for prefetch in ("dense", {"query": [1.0], "using": "absent"}, {"qurey": [1.0]}):
        with pytest.raises((InputError, StoreError)):
            index.search("w1", prefetch=prefetch)


@with_a_client
def test_users_alias_taken_for_missing(app_client, database, collection_name, request):
    def point_alias_at(target, texts):
        request.addfinalizer(lambda: app_client.delete_collection(target))
        make(app_client, target)
        write(app_client, target, texts)
        alias = models.CreateAlias(collection_name=target, alias_name=collection_name)
        app_client.update_collection_aliases([models.CreateAliasOperation(create_alias=alias)])

    point_alias_at(f"{collection_name}-old", TEXTS[:30])
    index = LateIndex.attach(database, collection_name, model="words")
    point_alias_at(f"{collection_name}-new", new := [TEXTS[0], *TEXTS[50:59]])
    assert {hit.text for hit in index.search("w1", 50)} <= set(new)
    report = index.sync()
    assert (report.encoded, report.removed) == (9, 20)
    assert {hit.text for hit in index.search("w1", 50)} == set(new)


@on_servers
@pytest.mark.parametrize("kind", ["created", "attached"])
def test_users_strict_mode_refuses_filters(app_client, database, collection_name, kind):
    """As Qdrant Cloud sets it. None of our own filters trips it, through two generations and an optimize."""
    strict = models.StrictModeConfig(
        enabled=True, unindexed_filtering_retrieve=False, unindexed_filtering_update=False, max_payload_index_count=100
    )
    if kind == "attached":
        app = Application(database, collection_name)
        index = app.attach(sync=False, filter_fields=[])
        app_client.update_collection(f"{collection_name}__li", strict_mode_config=strict)
    else:
        index = LateIndex.create(database, collection_name, "words", filter_fields=["colour"])
    app_client.update_collection(collection_name, strict_mode_config=strict)
    for texts in (TEXTS[:10], TEXTS, corpus(300, 1)):
        if kind == "attached":
            app.fill(texts)
            app.delete(5)
            index.sync()
        else:
            index.add(range(len(texts)), texts, payloads=map(payload_of, range(len(texts))))
            index.delete([5])
        assert [hit.id % 3 for hit in index.search("w1", 4, filter=where("colour", "red"))] == [0] * 4
    index.optimize()
    assert index.status(scan=True).documents == len(list(index.documents())) == 299
    assert len(index.search("w1", 4, group_by="colour")) == 3
    assert len(index.search("w1", 8, group_by="meta.book")) == 7
    assert len(index.rerank("w1", [3, 4], filter=where("colour", "red"))) == 1
    with pytest.raises(StoreError, match="cannot filter on 'n'"):
        index.search("w1", filter=below("n", 5))


def test_promise_1_a_read_only_key_searches(tmp_path):
    keys = {"service__api_key": "admin-key-for-tests", "service__read_only_api_key": "read-key-for-tests"}
    with servers.Node(tmp_path, **keys) as node, closing(node.connect("rest")) as database:
        app = Application(database, "docs")
        app.fill(TEXTS)
        app.attach()
        LateIndex.create(database, "own", "words").add(range(90), TEXTS)
        app.edit(9, text=f"{TEXTS[9]} oak")
        for name, prefer_grpc in (("docs", True), ("docs", False), ("own", True), ("own", False)):
            options = {"api_key": "read-key-for-tests", "grpc_port": node.grpc_port, "prefer_grpc": prefer_grpc}
            with LateIndex.open(node.url, name, **options) as index:
                assert ids_of(index.search(TEXTS[9], 1)) == ids_of(index.rerank("w1", [9])) == [9]
                assert index.explain("w1", 9).id == 9
                assert index.status(scan=True).documents == 90
                with pytest.raises(StoreError, match="write access") as raised:
                    index.sync() if name == "docs" else index.add([1], ["oak"])
                assert "key-for-tests" not in str(raised.value)
        with pytest.raises(StoreError, match="API key"):
            LateIndex.open(node.url, "docs", api_key="wrong")


def test_custom_shard_keys(tmp_path):
    texts = {"north": TEXTS[:40], "south": TEXTS[40:]}
    with servers.cluster(tmp_path, 1) as [node], closing(node.client()) as client:
        make(client, "docs", sharding_method=models.ShardingMethod.CUSTOM)
        for key in texts:
            client.create_shard_key("docs", key)
            write(client, "docs", texts[key], shard_key_selector=key)  # the same ids under both keys
            LateIndex.attach(node.url, "docs", model="words", shard_key=key).close()
            with LateIndex.create(node.url, "own", "words", shard_key=key) as index:
                index.add(range(len(texts[key])), texts[key])
        for name, key in (("own", "north"), ("own", "south"), ("docs", "north"), ("docs", "south")):
            with LateIndex.open(node.url, name, shard_key=key, grpc_port=node.grpc_port) as index:
                hits = index.search("w1 w2", 100)
                assert {hit.id: hit.text for hit in hits} == dict(enumerate(texts[key]))
                assert_exact(index, "w1 w2", hits)
                if name == "docs":
                    index.drop_tokens()
        assert client.count("docs").count == 90
