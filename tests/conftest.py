"""Fixtures that run a test on every kind of store."""

import li_adapter  # noqa: F401  It must come first, to switch off the other libraries' telemetry.

# isort: split
import os
import uuid
from contextlib import closing

import pytest
import servers

from li_adapter.stores import connect

os.environ["USE_HUB_KERNELS"] = "NO"  # for the reference models that tests load themselves


@pytest.fixture(scope="session")
def qdrant_server(tmp_path_factory):
    """The server that tests share: QDRANT_URL's, else a process of QDRANT_BINARY, else a container."""
    if url := os.environ.get("QDRANT_URL"):
        from li_adapter.stores.connection import parse_url

        grpc_port = int(os.environ.get("QDRANT_GRPC_PORT") or parse_url(url)[0].port + 1)
        yield servers.Server(url, grpc_port, os.environ.get("QDRANT_API_KEY"))
        return
    has_binary = os.environ.get("QDRANT_BINARY")
    with servers.Node(tmp_path_factory.mktemp("qdrant")) if has_binary else servers.container() as server:
        yield server


@pytest.fixture(params=["embedded", "local", "rest", "grpc"])
def store_kind(request):
    """Narrow a test with `@pytest.mark.parametrize("store_kind", [...])`."""
    return request.param


@pytest.fixture
def location(store_kind, tmp_path, request):
    """A folder, a local-mode client, or a `Database` held to one protocol."""
    if store_kind == "embedded":
        yield tmp_path / "qdrant"
    elif store_kind == "local":
        from qdrant_client import QdrantClient

        with closing(QdrantClient(":memory:")) as client:
            yield client
    else:
        with closing(request.getfixturevalue("qdrant_server").connect(store_kind)) as database:
            yield database


@pytest.fixture
def app_client(store_kind, location, request):
    """The application's own `QdrantClient` for `location`."""
    if store_kind == "embedded":
        pytest.skip("qdrant-client cannot open an embedded collection")
    if store_kind == "local":
        yield location
    else:
        with closing(request.getfixturevalue("qdrant_server").client()) as client:
            yield client


@pytest.fixture
def collection_name(store_kind, location):
    """A name of the test's own. A shared server is rid of it and its token collections afterwards."""
    name = f"test-{uuid.uuid4().hex[:12]}"
    yield name
    if store_kind in ("rest", "grpc"):
        with closing(connect(location)) as database:
            for suffix in ("", "__li", "__li2"):
                database.drop(name + suffix)
