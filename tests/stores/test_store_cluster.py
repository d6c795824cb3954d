"""Three real nodes: replicas, claims, shard keys, and losing a node."""

import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import numpy as np
import pytest
import servers

from li_adapter.errors import CollectionExistsError, InputError, MissingCollectionError, StoreError
from li_adapter.stores import connect
from li_adapter.stores.base import SPARSE_VECTOR, MultivectorLayout, Point, Record, Sparse
from li_adapter.stores.filters import has_id

PROTOCOLS = ["rest", "grpc"]
QUERY = Sparse([0], [1.0])


@pytest.fixture(scope="module")
def nodes(tmp_path_factory):
    with servers.cluster(tmp_path_factory.mktemp("cluster")) as nodes:
        with closing(nodes[0].client()) as client:
            client.create_collection("app", {}, shard_number=3, replication_factor=2)
        yield nodes


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def name(nodes):
    name = uuid.uuid4().hex
    yield name
    with closing(nodes[0].connect("rest")) as database:
        database.drop(name)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_every_node_reads_a_confirmed_write_and_one_claim_wins(nodes, stack, name, protocol):
    databases = [stack.enter_context(closing(node.connect(protocol))) for node in nodes]
    databases[0].create(name, like="app")
    params = stack.enter_context(closing(nodes[1].client())).get_collection(name).config.params
    assert (params.shard_number, params.replication_factor) == (3, 2)
    views = [database.open(name) for database in databases]

    for step in range(9):
        views[step % 3].upsert([Point(step % 4, {"step": step})])
        assert [view.fetch([step % 4]) for view in views] == [[Record(step % 4, {"step": step})]] * 3

    def claim(point_id, by):
        views[by].upsert([Point(point_id, {"by": by})], mode="insert_only")
        return views[by].fetch([point_id])[0].payload["by"]

    with ThreadPoolExecutor(3) as pool:
        for point_id in range(100, 120):
            assert len(set(pool.map(claim, [point_id] * 3, range(3)))) == 1


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_shard_keys_are_kept_apart(nodes, stack, name, protocol):
    oak, seven, whole = (
        stack.enter_context(closing(nodes[0].connect(protocol, shard_key=key))) for key in ("oak", 7, None)
    )
    assert not oak.exists(name)
    first = oak.create(name)
    assert not seven.exists(name)
    with pytest.raises(MissingCollectionError, match="shard key 7"):
        seven.open(name)
    with pytest.raises(InputError, match="other vectors"):
        seven.create(name, multivector=MultivectorLayout(4))
    second = seven.create(name)
    with pytest.raises(CollectionExistsError):
        oak.create(name)
    with pytest.raises(InputError, match="custom sharding"):
        oak.open("app")

    first.upsert([Point(n, {"in": "oak"}, QUERY) for n in (1, 2, 3)])
    second.upsert([Point(n, {"in": 7}, QUERY) for n in (1, 2, 4)])
    first.delete(has_id([2, 4]))
    first.update_payloads([Record(1, {"seen": True})], remove=["in"])
    assert dict(first.fetch([1, 2, 3, 4])) == {1: {"seen": True}, 3: {"in": "oak"}}
    assert second.scroll(None, True, 9) == ([Record(n, {"in": 7}) for n in (1, 2, 4)], None)
    assert sorted(first.search([QUERY], 9)[0].ids) == [1, 3]
    assert sorted(first.query([{"query": QUERY._asdict(), "using": SPARSE_VECTOR}], 9)) == [1, 3]
    assert (first.count(), second.count()) == (2, 3)

    # Qdrant may list an id once for each key that holds it.
    assert set(whole.open(name).search([QUERY], 9)[0].ids) == {1, 2, 3, 4}
    with pytest.raises(StoreError, match="pass shard_key"):
        whole.open(name).upsert([Point(9, {})])
    stack.callback(whole.drop, f"{name}__li")
    whole.create(f"{name}__li", like=name).upsert([Point(9, {})])

    oak.drop(name)
    with pytest.raises(MissingCollectionError):
        first.count()
    assert second.count() == 3


def test_results_match_one_node_and_outlive_a_kill(nodes, stack, name, tmp_path):
    random = np.random.default_rng(0)

    def sparse():
        return Sparse(random.choice(50, 8, replace=False).tolist(), random.random(8).tolist())

    points, queries = [Point(n, {"n": n}, sparse()) for n in range(200)], [sparse() for _ in range(5)]
    single = stack.enter_context(closing(connect(tmp_path))).create(name)
    single.upsert(points)
    expected = [ranking.ids for ranking in single.search(queries, 10)]
    databases = [stack.enter_context(closing(nodes[n].connect(protocol))) for n, protocol in enumerate(PROTOCOLS)]
    databases[0].create(name, like="app").upsert(points)
    views = [database.open(name) for database in databases]

    def check():
        for view in views:
            assert [ranking.ids for ranking in view.search(queries, 10)] == expected
            assert len(view.fetch(range(200), False)) == 200

    check()
    nodes[2].kill()
    stack.callback(nodes[2].start)
    check()
    views[0].upsert([Point(n, {}) for n in range(200, 220)])
    assert views[1].count() == 220
