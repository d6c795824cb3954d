"""Encodes documents on one thread while the last batch is written on another."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import batched
from typing import NamedTuple

from li_adapter.arrays import Floats
from li_adapter.content import MOSTLY_UNKNOWN, Content, encode_contents
from li_adapter.ingest.filter_indexes import index_filter_fields
from li_adapter.ingest.points import Document
from li_adapter.inputs import as_rows
from li_adapter.parallel import in_background
from li_adapter.parts import Parts
from li_adapter.progress import Advance
from li_adapter.stored import fields
from li_adapter.stored.ids import DocumentId
from li_adapter.stores.base import Json, PointId

_TEXTS_A_BATCH = 64  # enough to group by length, and little to lose in a kill
_IMAGES_A_BATCH = 4


class Pending(NamedTuple):
    """A document that has yet to be encoded."""

    id: DocumentId
    point: PointId
    content: Content
    payload: Json


@dataclass
class Outcome:
    documents: int = 0
    rows: int = 0
    truncated: list[DocumentId] = field(default_factory=list)
    mostly_unknown: list[DocumentId] = field(default_factory=list)


def document_of(parts: Parts, point: PointId, rows: Floats, payload: Json) -> Document:
    stored = parts.reducer.stored_rows(rows)
    return Document(point, stored, payload, parts.reducer.multivector(stored))


def encode(parts: Parts, pending: Iterable[Pending], outcome: Outcome) -> Iterator[list[Document]]:
    for batch in batched(pending, _IMAGES_A_BATCH if parts.reads_images else _TEXTS_A_BATCH, strict=False):
        documents = []
        for item, encoded in zip(batch, encode_contents(parts.encoder, [item.content for item in batch]), strict=True):
            rows = as_rows(encoded.rows, f"document {item.id!r}", parts.catalog.view.dim)
            payload = item.payload | ({fields.TRUNCATED: True} if encoded.truncated else {})
            documents.append(document_of(parts, item.point, rows, payload))
            outcome.truncated += [item.id] * encoded.truncated
            outcome.mostly_unknown += [item.id] * (encoded.unknown_share >= MOSTLY_UNKNOWN)
        outcome.documents += len(documents)
        outcome.rows += sum(len(document.rows) for document in documents)
        yield documents


def write(parts: Parts, documents: list[Document], advance: Advance) -> None:
    index_filter_fields(parts.tokens, parts.catalog.manifest.filter_fields, [d.payload for d in documents])
    parts.writer.write(documents, advance)


def encode_and_write(parts: Parts, pending: Iterable[Pending], advance: Advance) -> Outcome:
    outcome = Outcome()

    def store(documents: list[Document]) -> None:
        write(parts, documents, advance)

    with in_background(store) as submit:
        for documents in encode(parts, pending, outcome):
            submit(documents)
    return outcome
