"""What the embedded and the server store have in common."""

import re
import reprlib
from collections.abc import Iterable, Sequence
from itertools import chain, zip_longest

from li_adapter.errors import CollectionExistsError, InputError, MissingCollectionError
from li_adapter.stores.base import PointId, Record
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
    return [id for id in dict.fromkeys(chain.from_iterable(zip_longest(*rankings))) if id is not None]


def lacking(record: Record, keys: Sequence[str]) -> list[str]:
    """Returns the payload paths of the top-level keys that a record does not have."""
    return [key_path(key) for key in keys if key not in record.payload]
