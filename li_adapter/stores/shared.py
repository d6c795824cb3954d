"""What the embedded and the server store have in common."""

import re
import reprlib
from collections.abc import Iterable, Sequence
from itertools import chain, zip_longest
from typing import Any

import numpy as np

from li_adapter.errors import CollectionExistsError, InputError, MissingCollectionError
from li_adapter.stores.base import MULTIVECTOR, SPARSE_VECTOR, Fields, Json, Point, PointId, Record, Sparse
from li_adapter.stores.filters import key_path

_NAME = re.compile(r'[^<>:"/\\|?*\x00-\x1f\ud800-\udfff]{1,255}')


def check_name(name: str) -> str:
    if not isinstance(name, str) or not _NAME.fullmatch(name) or name in (".", ".."):
        raise InputError(
            f"{reprlib.repr(name)} cannot name a collection. "
            'Use 1 to 255 characters, without control characters or any of <>:"/\\|?*.'
        )
    return name


def missing(name: str, place: str) -> MissingCollectionError:
    return MissingCollectionError(f"There is no collection {name!r} in {place}. Check the name, or create it first.")


def taken(name: str, place: str) -> CollectionExistsError:
    return CollectionExistsError(f"There is already a collection {name!r} in {place}. Open it, or pick another name.")


def interleave(rankings: Iterable[Sequence[PointId]]) -> list[PointId]:
    """Returns every ranking's first id, then their second ids, and so on, without repeats."""
    return [found for found in dict.fromkeys(chain.from_iterable(zip_longest(*rankings))) if found is not None]


def plain_id(id: Any) -> PointId:
    """Turns a `UUID` into its text."""
    return id if type(id) is int else str(id)


def records_of(points: Iterable[Any]) -> list[Record]:
    return [Record(plain_id(point.id), point.payload or {}) for point in points]


def point_of(found: Any) -> Point:
    """Converts a record of Edge or of qdrant-client that was read with its vectors."""
    sparse, rows = map((found.vector or {}).get, (SPARSE_VECTOR, MULTIVECTOR))
    return Point(
        plain_id(found.id),
        found.payload or {},
        None if sparse is None else Sparse(sparse.indices, sparse.values),
        None if rows is None else np.array(rows, np.float32),
    )


def payload_selector(fields: Fields) -> bool | list[str]:
    return fields if isinstance(fields, bool) else list(fields) or False


def inner_queries(query: Json) -> list[Json]:
    inner = query.get("prefetch") or []
    return inner if isinstance(inner, list) else [inner]


def payload_changes(record: Record, remove: Sequence[str]) -> tuple[Json, list[str]]:
    """Returns the keys to set and the paths to delete, as `Collection.update_payloads` defines them."""
    present = {key: value for key, value in record.payload.items() if value is not None}
    return present, [key_path(key) for key in dict.fromkeys((*remove, *record.payload)) if key not in present]


def unusable(name: str, error: Exception) -> InputError:
    """Reports a value that could not be converted for Qdrant."""
    return InputError(
        f"Qdrant cannot take a value given for {name!r} ({str(error).partition('\n')[0][:200]}). "
        "Payloads must be plain JSON: text keys, finite numbers and valid Unicode."
    )
