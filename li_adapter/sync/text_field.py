"""Finds where an application keeps its text."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from statistics import mean
from typing import Any

from li_adapter.errors import InputError
from li_adapter.payloads import keys_of, value_at
from li_adapter.stores.base import Collection, Json
from li_adapter.stores.filters import key_path

_SAMPLED = 200
_SEARCHED_PAGES = 500  # for a named field that the first documents lack
_DEEPEST = 4
_DOMINANCE = 4  # a field this many times longer than any other is the text


def checked_field(collection: Collection, given: str | None, holds_images: bool) -> str:
    if given is not None and not (isinstance(given, str) and keys_of(given)):
        raise InputError(f"{given!r:.50} is not a payload path. Name the field to index, such as 'body.en'.")
    if given is not None and holds_images:
        return given
    payloads = [record.payload for record in collection.scroll(None, True, _SAMPLED)[0]]
    if given is not None and (not payloads or _occurs(collection, given)):
        return given
    lengths = _prose_lengths(payloads)
    if given is None and not holds_images and (found := _framework_field(payloads) or _plain_field(lengths)):
        return found
    option = "image_field" if holds_images else "text_field"
    likely = ", ".join(map(repr, list(lengths)[:8]))
    if given is not None:
        problem = f"No document of {collection.name!r} was found with text under {given!r}."
    elif not payloads:
        problem = f"{collection.name!r} is empty, so the field to index cannot be found."
    else:
        problem = f"The field to index in {collection.name!r} is {'ambiguous' if likely else 'not evident'}."
    raise InputError(f"{problem} Name it with {option}{f'; likely fields: {likely}' if likely else ''}.")


def _occurs(collection: Collection, path: str) -> bool:
    pages = islice(collection.pages(None, [key_path(keys_of(path)[0])], _SAMPLED), _SEARCHED_PAGES)
    return any(isinstance(value_at(record.payload, path), str) for page in pages for record in page)


def _share_with(payloads: list[Json], path: str) -> float:
    values = (value_at(payload, path) for payload in payloads)
    return sum(isinstance(value, str) and value != "" for value in values) / max(len(payloads), 1)


def _framework_field(payloads: list[Json]) -> str | None:
    paths = ["page_content", "_node_content.text", "_node_content.text_resource.text"]  # LangChain, LlamaIndex
    if any("_node_content" in payload for payload in payloads):
        paths.append("text")  # LlamaIndex, when it keeps the text out of the node
    if any("meta" in payload and "id" in payload for payload in payloads):
        paths.append("content")  # Haystack
    return next((path for path in paths if _share_with(payloads, path) >= 0.5), None)


def _plain_field(lengths: dict[str, float]) -> str | None:
    if not lengths:
        return None
    longest, *others = lengths
    if longest == "text" and not {"content", "body"} & set(others):
        return longest
    return longest if not others or lengths[longest] >= _DOMINANCE * lengths[others[0]] else None


def _prose_lengths(payloads: list[Json]) -> dict[str, float]:
    """The mean length of each field that holds words, not identifiers; longest first."""
    values = defaultdict(list)
    for payload in payloads:
        for path, text in _strings(payload, "", _DEEPEST):
            values[path].append(text)
    lengths = {
        path: sum(map(len, texts)) / len(payloads)
        for path, texts in values.items()
        if path != "_node_content"
        and (path == "text" or mean(" " in text or not text.isascii() for text in texts) >= 0.5)
    }
    return dict(sorted(lengths.items(), key=lambda item: -item[1]))


def _strings(value: Any, path: str, depth: int) -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, dict) and depth:
        for key, member in value.items():
            yield from _strings(member, f"{path}.{key_path(key)}" if path else key_path(key), depth - 1)
