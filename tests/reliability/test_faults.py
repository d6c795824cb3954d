"""A full disk, a bad network, and a cluster that loses a node."""

import shutil
import subprocess
import sys
from collections import deque
from contextlib import ExitStack, closing, contextmanager

import numpy as np
import pytest

from li_adapter import LateIndex
from li_adapter.errors import StoreError
from li_adapter.stores import retries
from li_adapter.stores.connection import parse_url
from tests import servers
from tests.index.support import Application, assert_exact, corpus, ids_of, on_servers, where
from tests.stores.faults import proxy

TEXTS = corpus(200)
FILL = """
import itertools, sys, numpy as np, li_adapter
index = li_adapter.LateIndex.create(sys.argv[1], "docs", None)
try:
    for first in itertools.count(0, 10):
        index.add(range(first, first + 10), vectors=np.random.default_rng(first).normal(size=(10, 50, 64)))
        print(first + 10, flush=True)
except li_adapter.LateIndexError as error:
    sys.exit(str(error))
"""


def test_a_full_disk_loses_no_confirmed_write(tmp_path):
    small, roomy = tmp_path / "small", tmp_path / "roomy"
    small.mkdir()
    # The file system exists only in the shell's own namespace, so the folder is copied out of it.
    shell = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    mount = 'mount -t tmpfs -o size=32m tmpfs "$0"'
    if not shutil.which("unshare") or subprocess.run([*shell, mount, small], capture_output=True).returncode:
        pytest.skip("needs to mount a small tmpfs in a namespace of its own")
    script = f'ulimit -c 0; {mount} && "$1" -c "$2" "$0"; echo "exit status $?" >&2; cp -a "$0" "$3"'
    run = subprocess.run([*shell, script, small, sys.executable, FILL, roomy], capture_output=True, text=True)
    assert "nearly full" in run.stderr
    assert run.stderr.endswith("exit status 1\n")
    confirmed = int(run.stdout.split()[-1])

    with LateIndex.open(roomy, "docs") as index:
        assert len(index.get(range(confirmed))) == confirmed
        matrices = np.random.default_rng(confirmed).normal(size=(10, 50, 64))
        index.add(range(confirmed, confirmed + 10), vectors=matrices)
        assert len(index.search(matrices[0], 100_000)) == len(index) == confirmed + 10
        assert ids_of(index.search(matrices[0], 1)) == [confirmed]


@contextmanager
def behind_a_proxy(server, protocol, faults, marker, **options):
    address, _ = parse_url(server.url)
    if (address.scheme, address.host) not in (("http", servers.HOST), ("http", "localhost")):
        pytest.skip("the proxy forwards plain text to loopback only")
    with proxy(address.port, faults, marker) as port, proxy(server.grpc_port, faults, marker) as grpc_port:
        proxied = servers.Server(f"http://{servers.HOST}:{port}", grpc_port, server.api_key)
        with closing(proxied.connect(protocol, **options)) as database:
            yield database


@on_servers
@pytest.mark.parametrize("marker", [b"first_stage", b"_li_chunk", b"index_rows", b"_li_rows"])
def test_a_connection_dropped_in_mid_request_is_retried(qdrant_server, store_kind, collection_name, marker):
    """The requests are those for the manifest, a codebook, its claim, and documents."""
    faults = deque(["drop", "lose"])
    with behind_a_proxy(qdrant_server, store_kind, faults, marker) as database:
        index = LateIndex.create(database, collection_name, "words")
        index.add(range(200), TEXTS)
        assert not faults
        hits = index.search("w1", 300)
        assert {hit.id: hit.text for hit in hits} == dict(enumerate(TEXTS))
        assert_exact(index, "w1", hits[:10])


@on_servers
def test_users_timeout_loses_hours(qdrant_server, store_kind, app, encoded, monkeypatch):
    """One timeout is retried. If the network stays down, the next sync encodes only what is missing."""
    monkeypatch.setattr(retries, "BACKOFF_SECONDS", (0.3,))
    app.fill(TEXTS[:64])
    app.attach()
    app.fill(TEXTS[64:], 64)
    app.upsert({id: {"text": TEXTS[id], "colour": "marked"} for id in (70, 130)})
    faults = deque(["stall", None, "drop", "drop"])
    with behind_a_proxy(qdrant_server, store_kind, faults, b"marked", timeout=2) as database:
        index = LateIndex.open(database, app.name)
        with pytest.raises(StoreError, match="unreachable"):
            index.sync()
    assert len(app.open()) == 128
    encoded.clear()
    app.open().sync()
    assert encoded == TEXTS[128:]


def test_three_nodes_match_one_and_answer_while_one_is_down(tmp_path):
    with ExitStack() as stack:
        single = stack.enter_context(servers.Node(tmp_path / "single"))
        nodes = stack.enter_context(servers.cluster(tmp_path))
        client = stack.enter_context(closing(nodes[0].client()))
        client.create_collection("docs", {}, shard_number=3, replication_factor=2)
        apps = [
            Application(stack.enter_context(closing(node.connect(protocol))), "docs")
            for node, protocol in ((single, "grpc"), (nodes[0], "grpc"), (nodes[1], "rest"))
        ]
        for app in apps[:2]:
            app.fill(TEXTS)
            app.attach()
        params = client.get_collection("docs__li").config.params
        assert (params.shard_number, params.replication_factor) == (3, 2)
        alone, *clustered = (app.open() for app in apps)

        def compare():
            for filter in (None, where("colour", "red"), where("meta.book", "book1")):
                expected = alone.search_batch(TEXTS[:5], 5, filter=filter)
                for index in clustered:
                    assert index.search_batch(TEXTS[:5], 5, filter=filter) == expected

        compare()
        nodes[2].kill()
        compare()
        for app, index in zip(apps[:2], (alone, clustered[0]), strict=True):
            app.fill(corpus(5, 1))
            assert index.sync().encoded == 5
        compare()
