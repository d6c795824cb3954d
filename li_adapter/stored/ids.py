"""Maps callers' ids to Qdrant's, and names our own points."""

import re
import reprlib
from numbers import Integral
from typing import Any
from uuid import UUID, uuid5

from li_adapter.errors import InputError
from li_adapter.limits import MAX_ID_CHARACTERS
from li_adapter.stores.base import Json, PointId

type DocumentId = int | str

_NAMESPACE = UUID("6c692d61-6461-4074-a572-000000000000")
_OURS = "6c692d61-6461-8074-a572-"
_CANONICAL_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def document_id(id: Any) -> DocumentId:
    """Checks an id. NumPy's ints and strings become Python's, and a `UUID` becomes its string."""
    if isinstance(id, Integral) and not isinstance(id, bool) and int(id).bit_length() <= 256:
        return int(id)
    if (
        isinstance(id, str | UUID)
        and len(text := str.__str__(id) if isinstance(id, str) else str(id)) <= MAX_ID_CHARACTERS
    ):
        try:
            text.encode()
        except UnicodeEncodeError:
            pass
        else:
            return text
    raise InputError(
        f"{reprlib.repr(id)} cannot be an id. Give an int, or Unicode text of at most {MAX_ID_CHARACTERS:,} characters."
    )


def point_id(id: Any) -> PointId:
    id = document_id(id)
    if isinstance(id, int):
        return id if 0 <= id < 2**64 else str(uuid5(_NAMESPACE, f"int:{id}"))
    return id if _CANONICAL_UUID.fullmatch(id) and not is_ours(id) else str(uuid5(_NAMESPACE, f"str:{id}"))


def id_to_json(id: DocumentId) -> str | Json:
    """Payloads hold only 64-bit ints."""
    return id if isinstance(id, str) else {"int": str(id)}


def id_from_json(value: Any) -> DocumentId:
    return value if isinstance(value, str) else int(value["int"])


def is_ours(id: PointId) -> bool:
    return isinstance(id, str) and id.startswith(_OURS)


def _own(kind: int, number: int) -> str:
    return f"{_OURS}{kind:02x}{number:010x}"


MANIFEST = _own(0, 0)
WIDTH = _own(0, 1)
SIZE = _own(0, 2)


def generation_header(generation: int) -> str:
    return _own(1, generation)


def sync_mark(part: int) -> str:
    return _own(2, part)


def chunk(digest: str, number: int) -> str:
    """A piece of stored bytes. Named by their digest, so writers that race never overwrite each other."""
    return _own(3, (int(digest[:10], 16) + number) % 2**40)
