"""Real Qdrant servers for tests: processes that a test can kill, and a container. All listen on loopback only."""

import os
import socket
import ssl
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import pytest

from li_adapter.stores import connect

IMAGE = "qdrant/qdrant:v1.21.0"
HOST = "127.0.0.1"


@dataclass
class Server:
    url: str
    grpc_port: int
    api_key: str | None = None

    def connect(self, protocol, **options):
        """Returns a `Database` that speaks "rest" or "grpc"."""
        defaults = {"api_key": self.api_key, "grpc_port": self.grpc_port, "prefer_grpc": protocol == "grpc"}
        return connect(self.url, **defaults | options)

    def client(self, **options):
        """Returns a client such as the application would have."""
        from qdrant_client import QdrantClient

        headers = {"api-key": self.api_key} if self.api_key else None
        defaults = {"grpc_port": self.grpc_port, "headers": headers, "timeout": 60, "check_compatibility": False}
        return QdrantClient(self.url, **defaults | options)


def wait_until(check, what, seconds=90):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(httpx.TransportError, ConnectionError):
            if check():
                return
        time.sleep(0.05)
    raise TimeoutError(f"Waited {seconds} s for {what}.")


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for _ in range(count)]


class Node(Server):
    """A process of the binary that QDRANT_BINARY names. It runs inside a `with` block.

    `settings` are Qdrant's, such as `service__api_key="secret"`. With TLS, `authority` is the PEM file to trust.
    """

    def __init__(self, folder, *, authority=None, **settings):
        if not (binary := os.environ.get("QDRANT_BINARY")):
            pytest.skip("needs a server that it can control: set QDRANT_BINARY to a Qdrant executable")
        self.port, grpc_port, self.peer_port = free_ports(3)
        url = f"{'https' if authority else 'http'}://{HOST}:{self.port}"
        super().__init__(url, grpc_port, settings.get("service__api_key"))
        self.folder = Path(folder)
        self.command = [Path(binary).resolve()]
        self._verify = ssl.create_default_context(cafile=authority)
        self._process = None
        self._settings = {
            "telemetry_disabled": True,
            "log_level": "WARN",
            "service__host": HOST,  # the peer port binds to it too
            "service__http_port": self.port,
            "service__grpc_port": grpc_port,
            "service__max_workers": 2,
            "cluster__p2p__host": HOST,
            "cluster__p2p__port": self.peer_port,
            "storage__wal__wal_capacity_mb": 1,
            "storage__optimizers__default_segment_number": 1,
            **settings,
        }

    def start(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        environment = {f"QDRANT__{name.upper()}": str(value) for name, value in self._settings.items()}
        with (self.folder / "log").open("ab") as log:
            self._process = subprocess.Popen(self.command, cwd=self.folder, env=environment, stdout=log, stderr=log)
        try:
            wait_until(self._is_ready, f"Qdrant to start in {self.folder}")
        except BaseException:
            self.kill()
            raise

    def _is_ready(self):
        if self._process.poll() is not None:
            raise RuntimeError(f"Qdrant exited:\n{(self.folder / 'log').read_text()[-2000:]}")
        socket.create_connection((HOST, self.grpc_port)).close()
        return self.get("/readyz").is_success

    def get(self, path):
        return httpx.get(self.url + path, headers={"api-key": self.api_key or ""}, verify=self._verify, timeout=30)

    def kill(self):
        self._process.kill()
        self._process.wait()

    def restart(self):
        self.kill()
        self.start()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()


@contextmanager
def cluster(folder, size=3, **settings):
    """Yields the nodes of a cluster, once all can vote."""
    with ExitStack() as stack:
        nodes = []
        for number in range(size):
            node = Node(Path(folder) / f"node{number}", cluster__enabled=True, **settings)
            node.command += ["--uri", f"http://{HOST}:{node.peer_port}"]
            if nodes:
                node.command += ["--bootstrap", f"http://{HOST}:{nodes[0].peer_port}"]
            nodes.append(stack.enter_context(node))

        def has_joined(node):
            state = node.get("/cluster").json()["result"]
            return len(state["peers"]) == size and state["raft_info"]["is_voter"]

        wait_until(lambda: all(map(has_joined, nodes)), "the cluster to form")
        yield nodes


@contextmanager
def container():
    """Yields a server in Qdrant's image, or in the one that QDRANT_IMAGE names."""
    os.environ.setdefault("TESTCONTAINERS_RYUK_DISABLED", "true")  # it would listen on every interface
    qdrant = pytest.importorskip("testcontainers.community.qdrant", reason="needs QDRANT_URL, or testcontainers")
    from docker.errors import DockerException

    try:
        started = qdrant.QdrantContainer(os.environ.get("QDRANT_IMAGE", IMAGE), api_key="test-container-key")
        started.ports = dict.fromkeys(started.ports, (HOST, None))
        started.with_env("QDRANT__TELEMETRY_DISABLED", "true").start()
    except DockerException as error:
        pytest.skip(f"needs a server: set QDRANT_URL or QDRANT_BINARY, or start Docker ({str(error)[:80]})")
    try:
        url = f"http://{HOST}:{started.get_exposed_port(6333)}"
        wait_until(lambda: httpx.get(f"{url}/readyz").is_success, "the container to start")
        yield Server(url, int(started.get_exposed_port(6334)), "test-container-key")
    finally:
        started.stop()
