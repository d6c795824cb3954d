"""Qdrant behind one interface: embedded in a folder, on a server, or through the caller's client."""

import os
import re
import sys
from pathlib import Path
from typing import Any, override

from li_adapter.errors import InputError
from li_adapter.stores.base import Collection, Database, MultivectorLayout

__all__ = ["Collection", "Database", "connect"]

_URL = re.compile(r"https?://", re.IGNORECASE)
# Another scheme, host:port, or a bare host that can only be meant as a server.
_ADDRESS = re.compile(
    r"\s*[a-z][a-z0-9+.-]+:/.*|[^/\\]+:\d+(/.*)?|localhost|\d+(\.\d+){3}|[^/\\]+\.qdrant\.io/?", re.IGNORECASE
)


def connect(
    location: Any,
    *,
    api_key: str | None = None,
    timeout: float | None = None,
    prefer_grpc: bool | None = None,
    shard_key: int | str | None = None,
    **client_options: Any,
) -> Database:
    """Opens a folder, an http(s) URL, a `QdrantClient` or another `Database`. Closing leaves the last two open.

    `shard_key` scopes every request to one key of a custom-sharded collection. The other options are for a URL;
    `client_options` go to `QdrantClient`. A folder ignores `api_key`, `timeout` and `prefer_grpc`.
    """
    if isinstance(location, str) and _URL.match(location):
        from li_adapter.stores.connection import connect_url

        return connect_url(location, api_key, timeout, prefer_grpc, shard_key, client_options)
    if client_options:
        raise InputError(f"Unknown option {min(client_options)!r}. Options for QdrantClient need a URL as location.")
    # Whoever holds a client has imported its package already.
    if (package := sys.modules.get("qdrant_client")) and isinstance(location, package.QdrantClient):
        from li_adapter.stores.connection import connect_client

        return connect_client(location, timeout, shard_key)
    if shard_key is not None:
        raise InputError("shard_key needs a Qdrant server. Give its URL or a QdrantClient as the location.")
    if isinstance(location, Database):
        return _Borrowed(location)
    from li_adapter.stores.embedded import EmbeddedDatabase

    return EmbeddedDatabase(_folder(location))


def _folder(location: Any) -> Path:
    if not isinstance(location, str | os.PathLike):
        raise InputError(f"A location is a folder, a URL or a QdrantClient, not {type(location).__name__}.")
    text = os.fsdecode(location)
    if text == ":memory:":
        raise InputError('":memory:" is not a folder. Pass QdrantClient(":memory:"), or a temporary folder.')
    if not text.strip() or "\0" in text:
        raise InputError("The location is empty or holds a NUL. Give a folder or the URL of a Qdrant server.")
    if _ADDRESS.fullmatch(text) and (isinstance(location, str) or ":/" in text):
        # The text is not repeated, since an address may hold a key.
        raise InputError(
            "The location looks like a server's address. Write it as a string such as http://localhost:6333, "
            "or start it with ./ if it is a folder."
        )
    return Path(text)


class _Borrowed(Database):
    """Someone else's database, which is theirs to close."""

    def __init__(self, database: Database) -> None:
        self._database = database

    @override
    def exists(self, name: str) -> bool:
        return self._database.exists(name)

    @override
    def open(self, name: str) -> Collection:
        return self._database.open(name)

    @override
    def create(self, name: str, *, multivector: MultivectorLayout | None = None, like: str | None = None) -> Collection:
        return self._database.create(name, multivector=multivector, like=like)

    @override
    def drop(self, name: str) -> None:
        self._database.drop(name)

    @override
    def close(self) -> None:
        pass
