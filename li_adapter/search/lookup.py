"""Reads and scores documents that the caller names."""

import reprlib
from collections.abc import Iterator
from itertools import batched
from typing import Any, NamedTuple

from li_adapter import limits
from li_adapter.arrays import Floats, max_sim
from li_adapter.content import Content, encode_contents
from li_adapter.errors import InputError, MissingDocumentError, warn
from li_adapter.inputs import as_list, as_text
from li_adapter.parts import Parts
from li_adapter.results import Entry, Hit, Hits
from li_adapter.search.documents import describe_own
from li_adapter.search.requests import checked_filter, point_id_of
from li_adapter.stored import fields
from li_adapter.stored.ids import DocumentId, is_ours
from li_adapter.stores.base import Collection, Json, Record
from li_adapter.stores.filters import all_of

_PAGE = 256
_PASSAGES_A_BATCH = 32


class StoredDocument(NamedTuple):
    id: DocumentId
    rows: Floats
    content: Content | None  # what the model encoded, if it did and that is still at hand
    text: str | None
    payload: Json


def stored_document(parts: Parts, id: Any, filter: Any) -> StoredDocument:
    point, condition = point_id_of(parts)(id), checked_filter(parts, filter)
    absent = MissingDocumentError(f"There is no document {reprlib.repr(id)}. Check the id, its type and the filter.")
    if is_ours(point):
        raise absent
    parts.catalog.refresh_if_stale()  # the name may have passed to another index, with other codebooks
    if (source := parts.source) is None:
        for record in parts.tokens.fetch([point], True, condition):
            own_id, text, payload = describe_own(record)
            content = Content(text) if fields.FINGERPRINT in record.payload else None
            return StoredDocument(own_id, parts.catalog.reconstruct(record), content, text, payload)
        raise absent
    for _, payload in source.collection.fetch([point], True, condition):
        if content := source.content_or_none(payload):
            current = [
                t for t in parts.tokens.fetch([point]) if t.payload.get(fields.FINGERPRINT) == content.fingerprint
            ]
            rows = parts.catalog.reconstruct(current[0]) if current else parts.stored_rows(content)
            return StoredDocument(point, rows, content, content.text, payload)
    raise absent


def entries_by_id(parts: Parts, ids: list[Any], filter: Any) -> list[Entry]:
    points = [point for point in dict.fromkeys(map(point_id_of(parts), ids)) if not is_ours(point)]
    collection, condition = _documents(parts, filter)
    found = {
        record.id: record
        for page in batched(points, _PAGE, strict=False)
        for record in collection.fetch(page, True, condition)
    }
    return [_entry(parts, found[point]) for point in points if point in found]


def all_entries(parts: Parts, filter: Any) -> Iterator[Entry]:
    collection, condition = _documents(parts, filter)
    return (_entry(parts, record) for page in collection.pages(condition, True, _PAGE) for record in page)


def _documents(parts: Parts, filter: Any) -> tuple[Collection, Json | None]:
    condition = checked_filter(parts, filter)
    return (
        (parts.source.collection, condition) if parts.source else (parts.tokens, all_of(fields.IS_DOCUMENT, condition))
    )


def _entry(parts: Parts, record: Record) -> Entry:
    return Entry(record.id, parts.source.text(record.payload), record.payload) if parts.source else describe_own(record)


def rerank_texts(parts: Parts, query: Floats, texts: Any, count: int) -> Hits:
    """Scores passages that are not stored. A hit's id is its place in `texts`."""
    passages = [
        as_text(text, f"passage {place}") for place, text in enumerate(as_list(texts, "texts", limits.MAX_HITS))
    ]
    if parts.reads_images:
        raise InputError("This index's model encodes pages, not passages. Rerank stored ids instead.")
    hits, truncated = Hits(), 0
    for batch in batched(passages, _PASSAGES_A_BATCH, strict=False):
        for text, encoded in zip(batch, encode_contents(parts.encoder, list(map(Content, batch))), strict=True):
            score = max_sim(query, encoded.rows)
            hits.append(Hit(len(hits), score, score / len(query), text, {}))
            truncated += encoded.truncated
    if truncated:
        warn(f"{truncated:,} passages were cut short. Split them, or use an index with overflow='split'.")
    hits.sort(key=lambda hit: -hit.score)
    hits.candidates = len(hits)
    del hits[count:]
    return hits
