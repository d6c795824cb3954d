"""What production servers do: strict mode, rate and size limits, bad networks, keys and TLS."""

import base64
import hmac
import json
import time
from collections import deque
from contextlib import closing

import numpy as np
import pytest
import trustme
from faults import proxy
from qdrant_client import models
from servers import HOST, Node, Server

from li_adapter.errors import LateIndexWarning, StoreError
from li_adapter.stores import connect, retries
from li_adapter.stores.base import SPARSE_VECTOR, Point, Record, Sparse
from li_adapter.stores.connection import parse_url
from li_adapter.stores.filters import all_of, has_id

pytestmark = pytest.mark.parametrize("store_kind", ["rest", "grpc"])

ADMIN_KEY, READ_KEY = "admin-key-for-tests-0123456789abcdef", "read-key-for-tests"
QUERY = Sparse([0], [1.0])


def points(count):
    return [Point(n, {"n": n, "other": n}, Sparse([0], [n + 1.0])) for n in range(count)]


def restrict(client, name, **settings):
    client.update_collection(name, strict_mode_config=models.StrictModeConfig(enabled=True, **settings))


@pytest.fixture
def collection(location, collection_name):
    return location.create(collection_name)


def test_an_unindexed_filter_is_named(collection, app_client):
    restrict(app_client, collection.name, unindexed_filtering_retrieve=False, unindexed_filtering_update=False)
    collection.create_payload_index("n", {"type": "integer"})
    collection.upsert(points(5))
    indexed, unindexed = ({"must": [{"key": key, "match": {"value": 3}}]} for key in ("n", "other"))
    assert collection.search([QUERY], 5, indexed)[0].ids == [3]
    collection.update_payloads([Record(1, {"n": 3})])
    collection.upsert([Point(3, {})], condition=unindexed)
    assert collection.fetch([1, 2, 3], False, indexed) == [Record(1, {})]
    for request in (collection.count, collection.delete, lambda where: collection.search([QUERY], 5, where)):
        with pytest.raises(StoreError, match=r"cannot filter on 'other'.*type integer"):
            request(unindexed)


def test_strict_caps_change_no_result(collection, app_client):
    # Set after the collection was opened, so they have to be noticed.
    caps = {"max_query_limit": 7, "upsert_max_batchsize": 9, "search_max_batchsize": 2}
    restrict(app_client, collection.name, **caps, condition_max_size=5, filter_max_conditions=4)
    collection.upsert(points(60))
    evens = list(range(0, 60, 2))
    some = {"must": [{"key": "n", "match": {"any": list(range(10, 22))}}]}

    assert [ranking.ids for ranking in collection.search([QUERY] * 3, 20)] == [list(range(59, 39, -1))] * 3
    assert len(collection.search([QUERY], 10**6)[0].ids) == 60
    assert collection.search([QUERY], 20, has_id(evens))[0].ids == evens[::-1][:20]
    assert collection.search([QUERY], 3, {"must_not": [{"has_id": list(range(48, 60))}]})[0].ids == [47, 46, 45]
    assert collection.query([{"query": QUERY._asdict(), "using": SPARSE_VECTOR}], 16) == list(range(59, 43, -1))
    assert len(collection.fetch(range(100))) == 60
    assert sorted(record.id for record in collection.fetch(evens, False, some)) == list(range(10, 22, 2))
    assert collection.scroll(None, False, 25)[1] == 25
    assert [record.id for page in collection.pages(has_id(evens), False, 11) for record in page] == evens
    assert collection.count(all_of(has_id(evens * 2), some)) == 6
    collection.update_payloads([Record(n, {"n": 10}) for n in range(60)])
    collection.delete(has_id(evens))
    assert collection.count(some) == 30
    with pytest.raises(StoreError, match=r"Filter condition limit.*strict mode"):
        collection.count({"must": some["must"] * 5})


def test_an_overlong_sparse_vector_keeps_its_heaviest_entries(collection, app_client):
    restrict(app_client, collection.name, sparse_config={SPARSE_VECTOR: models.StrictModeSparse(max_length=2)})
    with pytest.warns(LateIndexWarning, match="max_length"):
        collection.upsert([Point(1, {}, Sparse([1, 2, 3], [0.5, 0.25, 1.0]))])
    assert collection.search([Sparse([1, 2, 3], [1.0] * 3)], 1) == [([1], [1.5])]


def test_a_real_rate_limit_is_waited_out(collection, app_client):
    collection.upsert(points(1))  # a server can charge a shard's first write twice, which takes half a minute to repay
    restrict(app_client, collection.name, write_rate_limit=600, read_rate_limit=600)
    started = time.monotonic()
    collection.upsert(points(608))  # more than a minute's budget, so it is also split
    assert time.monotonic() - started >= 1
    assert len(collection.fetch(range(604), False)) == 604


def test_a_delete_beyond_the_rate_limit_is_split(collection, app_client):
    collection.upsert(points(605))
    restrict(app_client, collection.name, write_rate_limit=600)
    collection.delete(has_id(range(604)))
    assert collection.count() == 1


def test_a_write_larger_than_a_request_is_split(collection):
    collection.upsert([Point(n, {"blob": "é" * 500_000}) for n in range(36)])
    assert collection.count() == 36


@pytest.mark.parametrize("fault", ["drop", "lose", "stall"])
def test_a_bad_network_is_retried_a_few_times(qdrant_server, store_kind, collection, fault, monkeypatch):
    address, _ = parse_url(qdrant_server.url)
    if (address.scheme, address.host) not in (("http", HOST), ("http", "localhost")):
        pytest.skip("the proxy forwards plain text to loopback only")
    faults = deque([fault] * 2)
    with (
        proxy(address.port, faults, b"marker") as port,
        proxy(qdrant_server.grpc_port, faults, b"marker") as grpc_port,
        closing(Server(f"http://{HOST}:{port}", grpc_port, qdrant_server.api_key).connect(store_kind, timeout=1)) as db,
    ):
        behind = db.open(collection.name)
        behind.upsert([Point(1, {"marker": 1})])
        assert not faults
        assert collection.count() == 1

        monkeypatch.setattr(retries, "BACKOFF_SECONDS", (0.3,))
        faults.extend([fault] * 3)
        with pytest.raises(StoreError, match="unreachable or failing, after 2 tries"):
            behind.fetch([1], ["marker"])
        assert len(faults) == 1


def test_the_callers_client_is_used_and_left_open(qdrant_server, store_kind, collection):
    with closing(qdrant_server.client(prefer_grpc=store_kind == "grpc")) as client:
        with closing(connect(client)) as database:
            borrowed = database.open(collection.name)
            borrowed.upsert(points(3))
            assert borrowed.search([QUERY], 2)[0].ids == [2, 1]
        assert client.count(collection.name).count == 3


def test_blobs_come_uncompressed_to_the_callers_client(qdrant_server, store_kind, collection):
    address, _ = parse_url(qdrant_server.url)
    if (address.scheme, address.host) not in (("http", HOST), ("http", "localhost")):
        pytest.skip("the proxy forwards plain text to loopback only")
    collection.upsert([Point(1, {"blob": "x" * 100_000})])
    answers = bytearray()
    with (
        proxy(address.port, deque(), b"marker", answers) as port,
        proxy(qdrant_server.grpc_port, deque(), b"marker", answers) as grpc_port,
    ):
        behind = Server(f"http://{HOST}:{port}", grpc_port, qdrant_server.api_key)
        with closing(behind.client(prefer_grpc=store_kind == "grpc")) as client, closing(connect(client)) as database:
            assert len(database.open(collection.name).fetch([1])) == 1
    assert answers.count(b"x") >= 100_000


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    """A node with TLS, keys and a limit of 1 MB a request, and the authority that it is trusted by."""
    folder = tmp_path_factory.mktemp("secured")
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    certificate = authority.issue_cert(HOST)
    certificate.cert_chain_pems[0].write_to_path(folder / "cert.pem")
    certificate.private_key_pem.write_to_path(folder / "key.pem")
    with Node(
        folder,
        authority=folder / "ca.pem",
        service__enable_tls=True,
        tls__cert=folder / "cert.pem",
        tls__key=folder / "key.pem",
        tls__ca_cert=folder / "ca.pem",
        service__api_key=ADMIN_KEY,
        service__read_only_api_key=READ_KEY,
        service__jwt_rbac=True,
        service__max_request_size_mb=1,
    ) as node:
        yield node, folder / "ca.pem"


@pytest.fixture
def with_key(secured, store_kind):
    """Connects to the secured node, where "docs" holds three points."""
    node, authority = secured
    databases = []

    def open_database(key):
        databases.append(node.connect(store_kind, api_key=key, verify=authority))
        return databases[-1]

    open_database(ADMIN_KEY).create("docs").upsert(points(3))
    yield open_database
    databases[0].drop("docs")
    for database in databases:
        database.close()


def token(**claims):
    def encode(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    signed = b".".join(encode(json.dumps(part).encode()) for part in ({"alg": "HS256", "typ": "JWT"}, claims))
    return (signed + b"." + encode(hmac.digest(ADMIN_KEY.encode(), signed, "sha256"))).decode()


def test_an_untrusted_certificate_is_refused(secured, store_kind, monkeypatch):
    monkeypatch.setattr(retries, "BACKOFF_SECONDS", ())
    with pytest.raises(StoreError, match="CERTIFICATE_VERIFY_FAILED"):
        secured[0].connect(store_kind)


@pytest.mark.parametrize("key", [None, "wrong-key"])
def test_a_wrong_key_is_named_but_not_shown(with_key, key):
    with pytest.raises(StoreError, match="API key is missing or wrong") as caught:
        with_key(key).open("docs")
    assert "wrong-key" not in str(caught.value)


@pytest.mark.parametrize("key", [READ_KEY, token(access=[{"collection": "docs", "access": "r"}])], ids=["key", "jwt"])
def test_a_read_only_key_reads_and_is_told_what_a_write_needs(with_key, key):
    database = with_key(key)
    docs = database.open("docs")
    assert database.exists("docs")
    assert docs.search([QUERY], 1)[0].ids == [2]
    assert len(docs.fetch([0, 1], True, has_id([1]))) == docs.count(has_id([1])) == 1
    assert docs.payload_indexes() == {}
    for write in (lambda: docs.upsert(points(1)), lambda: docs.delete(has_id([1]))):
        with pytest.raises(StoreError, match=r"write access \(rw\)"):
            write()
    with pytest.raises(StoreError, match=r"manage access \(m\)"):
        database.drop("docs")


def test_a_lower_request_limit_is_found_by_halving(with_key, store_kind):
    docs = with_key(ADMIN_KEY).open("docs")
    docs.upsert([Point(n, {"blob": "x" * 300_000}) for n in range(12)])
    assert docs.count() == 12
    if store_kind == "rest":  # gRPC has no limit
        with pytest.raises(StoreError, match="request size"):
            docs.upsert([Point(0, {"blob": "x" * 2_000_000})])


def test_a_confirmed_write_survives_a_kill_and_the_connection_recovers(tmp_path, store_kind):
    with Node(tmp_path) as node, closing(node.connect(store_kind)) as database:
        docs = database.create("docs")
        docs.upsert(points(20))
        node.restart()
        assert docs.search([QUERY], 30)[0].ids == np.arange(20)[::-1].tolist()
