"""Reads payloads by Qdrant's paths, such as `metadata.tags[].name`."""

import json
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

from li_adapter.stores.base import Json


@lru_cache(maxsize=1024)
def keys_of(path: str) -> tuple[str, ...]:
    """The keys along a path, without its array marks."""
    return tuple(
        quoted or plain for quoted, plain in re.findall(r'"([^"]*)"|([^."\[\]]+)|\[\d*\]', path) if quoted or plain
    )


def value_at(payload: Any, path: str) -> Any:
    """The value at a path, or None. A string on the way is read as JSON, which is how LlamaIndex stores its text."""
    value = payload
    for key in keys_of(path):
        if isinstance(value, str):
            try:
                value = json.loads(value)
            except ValueError, RecursionError:
                return None
        if not isinstance(value, dict):
            return None
        value = value.get(key)
    return value


def values_at(payload: Json, path: str) -> list[Any]:
    """The values that a filter on the path sees: arrays are flattened, and nulls left out."""
    return list(_leaves(payload, keys_of(path)))


def _leaves(value: Any, keys: tuple[str, ...]) -> Iterator[Any]:
    if isinstance(value, list):
        for member in value:
            yield from _leaves(member, keys)
    elif keys:
        if isinstance(value, dict):
            yield from _leaves(value.get(keys[0]), keys[1:])
    elif value is not None:
        yield value


def projected(payload: Json, paths: Iterable[str]) -> Json:
    """The parts of a payload that filters on these paths read."""
    result: Json = _project(payload, [keys_of(path) for path in paths])
    return result


def _project(value: Any, paths: list[tuple[str, ...]]) -> Any:
    if () in paths or not isinstance(value, dict):  # arrays are kept whole, so positions and nested conditions hold
        return value
    wanted = {path[0] for path in paths}
    return {
        key: _project(member, [path[1:] for path in paths if path[0] == key])
        for key, member in value.items()
        if key in wanted
    }
