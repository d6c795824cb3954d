"""Connecting to a URL or adopting the caller's client: the key, TLS, the protocol and the server's version."""

import math
import os
import re
import ssl
import threading
import warnings
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit
from weakref import WeakKeyDictionary

import grpc
import httpx
from qdrant_client import QdrantClient
from qdrant_client.common.client_exceptions import QdrantException
from qdrant_client.grpc import HealthCheckRequest

from li_adapter.errors import InputError, StoreError
from li_adapter.stores.base import Database, Json
from li_adapter.stores.grpc_wire import GrpcWire
from li_adapter.stores.retries import Requester
from li_adapter.stores.server_database import ServerDatabase
from li_adapter.stores.wire import LocalWire, RestWire

OLDEST_SERVER = (1, 17)  # the first with update_mode
DEFAULT_TIMEOUT = 30.0
REST_PORT, GRPC_PORT = 6333, 6334
_PROBE_SECONDS = 1.0
_COMPRESSION = "grpc.compression_enabled_algorithms_bitset"
_GRPC_OPTIONS = {
    # Offered gzip, the server spends far longer compressing blobs than sending them.
    _COMPRESSION: 1,
    # Notice a restarted server within our retries.
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 500,
}

_local_locks: WeakKeyDictionary[QdrantClient, threading.RLock] = WeakKeyDictionary()


class Address(NamedTuple):
    """A URL without its key."""

    scheme: str
    host: str
    port: int
    prefix: str

    def __str__(self) -> str:
        return f"{self.scheme}://{f'[{self.host}]' if ':' in self.host else self.host}:{self.port}{self.prefix}"

    @property
    def standard_grpc_port(self) -> int | None:
        return GRPC_PORT if self.port == REST_PORT and not self.prefix else None


def parse_url(url: str, default_port: int = REST_PORT) -> tuple[Address, str | None]:
    """Splits off a key given as user, password or `?api-key=`. As in qdrant-client, the port defaults to 6333."""
    try:
        parts = urlsplit(url.strip())
        query = {name.lower().replace("_", "-"): value for name, value in parse_qsl(parts.query, strict_parsing=True)}
        # An @ after the host is left of a key with an unescaped / or #, whose start would pass for the host.
        if parts.hostname and query.keys() <= {"api-key"} and "@" not in parts.path + parts.fragment:
            address = Address(parts.scheme, parts.hostname, parts.port or default_port, parts.path.rstrip("/"))
            return address, unquote(parts.password or parts.username or "") or query.get("api-key")
    except ValueError:
        pass  # its message could quote a key
    raise InputError("The URL is malformed. Write it as http://host:6333, and pass any key as api_key.")


def connect_url(
    url: str,
    api_key: str | None,
    timeout: float | None,
    prefer_grpc: bool | None,
    shard_key: int | str | None,
    options: Json,
) -> Database:
    options = dict(options)
    address, url_key = parse_url(url, options.pop("port", None) or REST_PORT)
    timeout = _check_options(timeout, shard_key) or DEFAULT_TIMEOUT
    grpc_port = options.pop("grpc_port", None) or address.standard_grpc_port
    if prefer_grpc and not grpc_port:
        raise InputError(f"{address} is not on Qdrant's standard port, so its gRPC port is unknown. Pass grpc_port.")
    options = _client_options(address, api_key or url_key, timeout, options)
    request = Requester(_place(f"Qdrant at {address}", shard_key), _secrets(options))

    client = _new_client(options)
    version = _check_version(client, request)
    uses_grpc = False
    if grpc_port and prefer_grpc is not False:
        candidate = _new_client({**options, "prefer_grpc": True, "grpc_port": grpc_port})
        uses_grpc = _grpc_version(candidate, timeout if prefer_grpc else min(timeout, _PROBE_SECONDS)) == version
        client, spare = (candidate, client) if uses_grpc else (client, candidate)
        spare.close()
        if prefer_grpc and not uses_grpc:
            raise StoreError(f"{request.place} does not answer gRPC on port {grpc_port}. Open it, or use REST.")
    wire = GrpcWire if uses_grpc else RestWire
    return ServerDatabase(client, wire, request, timeout=timeout, shard_key=shard_key, owns_client=True)


def connect_client(client: QdrantClient, timeout: float | None, shard_key: int | str | None) -> Database:
    options = client.init_options
    timeout = _check_options(timeout, shard_key) or options.get("timeout") or DEFAULT_TIMEOUT
    if options.get("location") == ":memory:" or options.get("path") is not None:
        if shard_key is not None:
            raise InputError("qdrant-client's local mode has no shard keys. Leave shard_key out, or use a server.")
        # Local mode is not thread-safe, and one client may serve several indexes.
        request = Requester("qdrant-client's local mode", lock=_local_locks.setdefault(client, threading.RLock()))
        return ServerDatabase(client, LocalWire, request, timeout=timeout, shard_key=None, owns_client=False)
    request = Requester(_place(f"Qdrant at {client.http.client.host}", shard_key), _secrets(options))
    _check_version(client, request)
    wire = GrpcWire if options.get("prefer_grpc") else RestWire
    used = _without_compression(client) if wire is GrpcWire else client
    return ServerDatabase(used, wire, request, timeout=timeout, shard_key=shard_key, owns_client=used is not client)


def _without_compression(client: QdrantClient) -> QdrantClient:
    """A channel cannot decline gzip for one call, so this makes a second client, unless the caller chose otherwise."""
    options = client.init_options
    given = options.get("grpc_options") or {}
    if type(client) is not QdrantClient or _COMPRESSION in given or options.get("grpc_compression"):
        return client
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # the caller has had them once
        return _new_client({**options, "check_compatibility": False, "grpc_options": _GRPC_OPTIONS | given})


def _place(server: str, shard_key: int | str | None) -> str:
    return server if shard_key is None else f"{server} (shard key {shard_key!r})"


def _check_options(timeout: Any, shard_key: Any) -> float | None:
    if timeout is not None and not (isinstance(timeout, Real) and 0 < float(timeout) < math.inf):
        raise InputError(f"timeout is {timeout!r}. Give a positive number of seconds.")
    if not (shard_key is None or isinstance(shard_key, str) or (type(shard_key) is int and 0 <= shard_key < 2**64)):
        raise InputError(f"shard_key is {shard_key!r}. Give a string or an unsigned integer.")
    return None if timeout is None else float(timeout)


def _client_options(address: Address, api_key: str | None, timeout: float, given: Json) -> Json:
    options: Json = {"url": str(address), "timeout": timeout, "check_compatibility": False, **given}
    options["grpc_options"] = {**_GRPC_OPTIONS, **(given.get("grpc_options") or {})}
    if "pool_size" not in given:  # qdrant-client would turn keep-alive off for localhost
        options.setdefault("limits", httpx.Limits(max_keepalive_connections=64, keepalive_expiry=4))
    if api_key:
        # An HTTP library that refuses a header quotes it.
        if not isinstance(api_key, str) or not re.fullmatch(r"[!-~]([ -~]*[!-~])?", api_key):
            raise InputError("The API key is not printable ASCII, or has a space or a line break at an end. Trim it.")
        if address.host in ("localhost", "127.0.0.1", "::1"):  # spares qdrant-client's warning about plain HTTP
            options["headers"] = {**(given.get("headers") or {}), "api-key": api_key}
        else:
            options["api_key"] = api_key
    if isinstance(authorities := given.get("verify"), str | os.PathLike):  # trust it over both protocols
        try:
            options["verify"] = ssl.create_default_context(cafile=authorities)
            options["grpc_options"].setdefault("root_certificates", Path(authorities).read_bytes())
        except OSError as error:
            raise InputError(f"Cannot load {os.fspath(authorities)!r} ({error}). Give a PEM file as verify.") from error
    return options


def _secrets(options: Json) -> list[str]:
    headers = {**(options.get("headers") or {}), **(options.get("metadata") or {}), "key": options.get("api_key")}
    values = (value for name, value in headers.items() if value and re.search("key|auth|token", name, re.IGNORECASE))
    return [value.strip().removeprefix("Bearer ") for value in values]


def _new_client(options: Json) -> QdrantClient:
    try:
        return QdrantClient(**{**options, "grpc_options": dict(options["grpc_options"])})  # it adds to that dict
    except (TypeError, ValueError) as error:
        raise InputError(f"QdrantClient refused the URL or an option: {error}") from None


def _check_version(client: QdrantClient, request: Requester) -> str:
    version = request("read", "", client.info).version
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST_SERVER:
        raise StoreError(
            f"{request.place} is version {version!r}, which cannot make the conditional writes that li-adapter needs. "
            f"Upgrade it to {'.'.join(map(str, OLDEST_SERVER))} or later."
        )
    return version


def _grpc_version(client: QdrantClient, timeout: float) -> str | None:
    remote: Any = client._client  # QdrantClient.info() cannot be given a short timeout
    try:
        return str(remote.grpc_root.HealthCheck(HealthCheckRequest(), timeout=timeout).version)
    except grpc.RpcError, QdrantException:
        return None
