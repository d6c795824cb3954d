"""Checks what callers pass, before anything is written."""

import math
from collections.abc import Iterable, Mapping
from itertools import islice
from numbers import Integral, Real
from typing import Any

import numpy as np

from li_adapter import limits
from li_adapter.arrays import Floats
from li_adapter.errors import InputError
from li_adapter.stored import fields
from li_adapter.stores.base import Json


def as_list(values: Any, name: str, most: int = limits.MAX_BATCH) -> list[Any]:
    is_single = isinstance(values, str | bytes | bytearray | Mapping) or getattr(values, "ndim", None) == 0
    if is_single or not isinstance(values, Iterable):
        raise InputError(f"{name} must be a list, not {type(values).__name__}. Wrap a single one in [ ].")
    items = list(islice(values, most + 1))
    if len(items) > most:
        raise InputError(f"{name} has more than {most:,} items. Pass them in several calls.")
    return items


def as_count(value: Any, name: str, least: int = 1, most: int = limits.MAX_HITS) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
        raise InputError(f"{name} must be a whole number from {least} to {most:,}, not {value!r:.50}.")
    return int(value)


def as_number(value: Any, name: str) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
        raise InputError(f"{name} must be a finite number, not {value!r:.50}.")
    return float(value)


def as_text(text: Any, owner: str, most: int = limits.MAX_DOCUMENT_CHARACTERS) -> str:
    if not isinstance(text, str):
        raise InputError(f"The text of {owner} is {type(text).__name__}. Give a string.")
    if len(text) > most:
        raise InputError(f"The text of {owner} has {len(text):,} characters, over the limit of {most:,}. Split it.")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise InputError(f"The text of {owner} has a lone surrogate at {error.start}. Remove it.") from None
    return str.__str__(text)  # the value of a string enum, not its name


def as_rows(matrix: Any, owner: str, dim: int | None, most: int | None = None) -> Floats:
    """A float32 matrix without its zero rows, which are padding. `most` rows default to a document's limit."""
    if hasattr(matrix, "detach"):  # a torch tensor, perhaps in bfloat16 or on a GPU
        matrix = matrix.detach().float().cpu().numpy()
    try:
        rows = np.asarray(matrix)
        if rows.dtype.kind in "cmMOSU":
            raise TypeError(rows.dtype)
        with np.errstate(over="ignore"):
            rows = np.ascontiguousarray(rows, np.float32)
    except TypeError, ValueError:
        raise InputError(f"The vectors of {owner} are not a matrix of numbers. Give rows of equal length.") from None
    if rows.ndim != 2 or not 1 <= rows.shape[1] <= limits.MAX_DIM:
        raise InputError(
            f"The vectors of {owner} have shape {rows.shape}. Give one row a token, at most {limits.MAX_DIM:,} wide."
        )
    if dim is not None and rows.shape[1] != dim:
        raise InputError(
            f"The vectors of {owner} have width {rows.shape[1]}, but the index has width {dim}. "
            "Use the model that made the index."
        )
    if rows.size and not -limits.MAX_MAGNITUDE <= rows.min() <= rows.max() <= limits.MAX_MAGNITUDE:
        raise InputError(
            f"The vectors of {owner} hold NaN, infinity or a value beyond {limits.MAX_MAGNITUDE:g}. "
            "Encode it again, in float32 if half precision overflowed."
        )
    if not rows[:, 0].all() and not (used := rows.any(axis=1)).all():
        rows = rows[used]
    most = most or limits.most_document_rows(rows.shape[1])
    if not 1 <= len(rows) <= most:
        fix = "Split it." if len(rows) else "Leave it out."
        raise InputError(f"The vectors of {owner} have {len(rows):,} non-zero rows; 1 to {most:,} are allowed. {fix}")
    return rows


def as_payload(payload: Any, owner: str) -> Json:
    """A copy in plain JSON that every store returns unchanged."""
    if payload is None:
        return {}
    if not isinstance(payload, Mapping):
        raise InputError(f"The payload of {owner} is {type(payload).__name__}. Give a dict.")
    checked: Json = _PayloadChecker(f"the payload of {owner}").check(payload, 0)
    if reserved := [key for key in checked if key.startswith(fields.PREFIX)]:
        raise InputError(f"The payload of {owner} has the key {reserved[0]!r}. Rename it: {fields.PREFIX} is reserved.")
    return checked


class _PayloadChecker:
    def __init__(self, owner: str) -> None:
        self._owner = owner
        self._size = 0

    def check(self, value: Any, depth: int) -> Any:
        self._size += 8 + (len(value.encode(errors="replace")) if isinstance(value, str) else 0)
        if depth > limits.MAX_PAYLOAD_DEPTH or self._size > limits.MAX_PAYLOAD_BYTES:
            raise InputError(
                f"The size of {self._owner} is over the limit of {limits.MAX_PAYLOAD_BYTES:,} bytes and "
                f"{limits.MAX_PAYLOAD_DEPTH} levels. Store the bulk elsewhere."
            )
        match value:
            case np.generic() | np.ndarray() if value.dtype.kind in "biufU" and value.dtype.type is not np.longdouble:
                return self.check(value.tolist(), depth)
            case None | bool():
                return value
            case str():
                return as_text(value, self._owner, limits.MAX_PAYLOAD_BYTES)
            case int() if -(2**63) <= value < 2**63:
                return int(value)
            case float() if math.isfinite(value):
                return float(value)
            case list() | tuple():
                return [self.check(member, depth + 1) for member in value]
            case Mapping() if all(isinstance(key, str) for key in value):
                return {self.check(key, depth): self.check(member, depth + 1) for key, member in value.items()}
        raise InputError(
            f"There is a {type(value).__name__} in {self._owner} that is not plain JSON. "
            "Use string keys, text, finite numbers, 64-bit ints, booleans, None, lists and dicts."
        )
