"""Encodes documents on one thread while the last batch is written on another."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from li_adapter.arrays import Floats
from li_adapter.content import MOSTLY_UNKNOWN, Content, encode_contents
from li_adapter.encoders.base import Encoded
from li_adapter.errors import InputError, warn
from li_adapter.ingest.points import Document
from li_adapter.inputs import as_rows
from li_adapter.limits import MAX_BATCH
from li_adapter.parallel import in_background
from li_adapter.parts import Parts
from li_adapter.progress import Advance
from li_adapter.stored import fields
from li_adapter.stored.ids import DocumentId
from li_adapter.stores.base import Json, PointId

_TEXTS_A_BATCH = 64  # enough to group by length, and little to lose in a kill
_CHARACTERS_A_BATCH = 250_000  # so that long texts do not fill the memory with rows
_IMAGES_A_BATCH = 4


class Pending(NamedTuple):
    """A document that has yet to be encoded."""

    id: DocumentId
    point: PointId
    content: Content
    payload: Json


@dataclass
class Noted:
    """Documents with something in common: how many, and the first of their ids."""

    most: int
    count: int = 0
    ids: list[DocumentId] = field(default_factory=list)

    def add(self, id: DocumentId) -> None:
        self.count += 1
        if len(self.ids) < self.most:
            self.ids.append(id)


class Outcome:
    def __init__(self, named: int = MAX_BATCH) -> None:
        self.documents = self.rows = 0
        self.truncated, self.mostly_unknown = Noted(named), Noted(named)

    def warn_of_losses(self) -> None:
        for noted, problem in (
            (self.truncated, "were cut short. Split them, or index with overflow='split' if that is off"),
            (self.mostly_unknown, "consist mostly of tokens unknown to the model. Use a model for their language"),
        ):
            if noted.count:
                warn(f"{noted.count:,} documents, such as {noted.ids[0]!r}, {problem}.")


type Skip = Callable[[Pending, InputError], None]


def document_of(parts: Parts, point: PointId, rows: Floats, payload: Json) -> Document:
    stored = parts.reducer.stored_rows(rows)
    return Document(point, stored, payload, parts.reducer.multivector(stored))


def encode(
    parts: Parts, pending: Iterable[Pending], outcome: Outcome, skip: Skip | None = None
) -> Iterator[list[Document]]:
    """A document that the model refuses is an error, unless there is a `skip` to hand it to."""
    for batch in _batches(pending, _IMAGES_A_BATCH if parts.reads_images else _TEXTS_A_BATCH):
        documents = []
        for item, encoded in _encoded(parts, batch, skip):
            payload = item.payload | ({fields.TRUNCATED: True} if encoded.truncated else {})
            documents.append(document_of(parts, item.point, encoded.rows, payload))
            if encoded.truncated:
                outcome.truncated.add(item.id)
            if encoded.unknown_share >= MOSTLY_UNKNOWN:
                outcome.mostly_unknown.add(item.id)
        outcome.documents += len(documents)
        outcome.rows += sum(len(document.rows) for document in documents)
        yield documents


def encode_and_write(
    parts: Parts, pending: Iterable[Pending], outcome: Outcome, advance: Advance, skip: Skip | None = None
) -> None:
    def write(documents: list[Document]) -> None:
        parts.writer.write(documents, advance, streaming=True)

    with in_background(write) as submit:
        for documents in filter(None, encode(parts, pending, outcome, skip)):
            submit(documents)


def _batches(pending: Iterable[Pending], size: int) -> Iterator[list[Pending]]:
    batch, characters = [], 0
    for item in pending:
        batch.append(item)
        characters += len(item.content.text or "")
        if len(batch) == size or characters >= _CHARACTERS_A_BATCH:
            yield batch
            batch, characters = [], 0
    if batch:
        yield batch


def _encoded(parts: Parts, batch: list[Pending], skip: Skip | None) -> list[tuple[Pending, Encoded]]:
    encoder, dim = parts.encoder, parts.catalog.view.dim
    try:
        return [
            (item, replace(encoded, rows=as_rows(encoded.rows, f"document {item.id!r}", dim)))
            for item, encoded in zip(batch, encode_contents(encoder, [item.content for item in batch]), strict=True)
        ]
    except InputError as error:
        if skip is None:
            raise
        if len(batch) > 1:
            return [pair for item in batch for pair in _encoded(parts, [item], skip)]
        # Raises if the fault is not this document's, such as a wrong device.
        encoder.encode_documents(["probe"])
        skip(batch[0], error)
        return []
