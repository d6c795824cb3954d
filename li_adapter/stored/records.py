"""Our own points: small JSON records, and bytes in chunks. Neither has a vector, and both are untrusted when read."""

import dataclasses
import hashlib
import json
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from types import UnionType
from typing import Any, Literal, TypeAliasType, Union, get_args, get_origin, get_type_hints

import pybase64

from li_adapter.errors import DamagedIndexError
from li_adapter.stored import fields, ids
from li_adapter.stores.base import Collection, Json, Point, PointId, WriteMode

RECORD = "_li_record"  # JSON in a string, which Qdrant returns exactly as it was given
_CHUNK = "_li_chunk"
_CHUNK_BYTES = 750_000
_MAX_CHUNKS = 1000


def new_revision() -> str:
    return secrets.token_hex(8)


def write_record(collection: Collection, id: PointId, record: Any, mode: WriteMode = "upsert") -> None:
    payload = {RECORD: json.dumps(dataclasses.asdict(record)), fields.REVISION: new_revision()}
    collection.upsert([Point(id, payload)], mode=mode)


def read_records[T](collection: Collection, wanted: Sequence[PointId], kind: type[T]) -> dict[PointId, T]:
    return {id: parse_record(payload, kind) for id, payload in collection.fetch(wanted, [RECORD])}


def claim_record[T](collection: Collection, id: PointId, record: T) -> T:
    """Writes a record unless there is one, and returns the one that stands."""
    write_record(collection, id, record, "insert_only")
    if (standing := read_records(collection, [id], type(record)).get(id)) is None:
        raise DamagedIndexError.of(f"The record {type(record).__name__}", "it vanished as it was written")
    return standing


def parse_record[T](payload: Json, kind: type[T]) -> T:
    try:
        record: T = _typed(json.loads(payload[RECORD]), kind, kind.__name__)
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        raise DamagedIndexError.of(f"The record {kind.__name__}", error) from error
    return record


_hints = cache(get_type_hints)


def _typed(value: Any, kind: Any, name: str) -> Any:
    """Builds `kind` from JSON, refusing any value of another type. pydantic would double the start-up time."""
    origin, arguments = get_origin(kind), get_args(kind)
    if isinstance(kind, TypeAliasType):
        return _typed(value, kind.__value__, name)
    if origin in (Union, UnionType):  # always `X | None`
        return None if value is None else _typed(value, arguments[0], name)
    if dataclasses.is_dataclass(kind) and isinstance(kind, type) and isinstance(value, dict):
        return kind(**{key: _typed(member, _hints(kind)[key], key) for key, member in value.items()})
    if origin is tuple and isinstance(value, list):
        return tuple(_typed(member, arguments[0], name) for member in value)
    if (value in arguments) if origin is Literal else (type(value) is kind):
        return value
    raise ValueError(f"{name} has the wrong type")


@dataclass(frozen=True)
class StoredBytes:
    """Where to find bytes that are too many for one point."""

    digest: str
    chunks: int

    def __post_init__(self) -> None:
        if len(bytes.fromhex(self.digest)) != 32 or not self.digest.isalnum() or not 0 < self.chunks <= _MAX_CHUNKS:
            raise ValueError("a digest or a number of chunks is out of range")

    @classmethod
    def write(cls, collection: Collection, data: bytes) -> StoredBytes:
        pieces = [data[start : start + _CHUNK_BYTES] for start in range(0, len(data), _CHUNK_BYTES)]
        stored = cls(hashlib.sha256(data).hexdigest(), len(pieces))
        collection.upsert(
            [Point(id, {_CHUNK: pybase64.b64encode_as_string(p)}) for id, p in zip(stored.ids, pieces, strict=True)]
        )
        return stored

    @property
    def ids(self) -> list[str]:
        return [ids.chunk(self.digest, number) for number in range(self.chunks)]

    def read(self, collection: Collection, what: str) -> bytes:
        payloads = dict(collection.fetch(self.ids, [_CHUNK]))
        try:
            data = b"".join(pybase64.b64decode(payloads[id][_CHUNK], validate=True) for id in self.ids)
        except (KeyError, TypeError, ValueError) as error:
            raise DamagedIndexError.of(what, "a piece is missing or unreadable") from error
        if hashlib.sha256(data).hexdigest() != self.digest:
            raise DamagedIndexError.of(what, "its checksum differs")
        return data
