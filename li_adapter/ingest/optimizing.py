"""`optimize`: gathers documents into the latest generation."""

from itertools import chain

from li_adapter.content import Content
from li_adapter.ingest.encoding import Outcome, Pending, encode
from li_adapter.ingest.points import Document
from li_adapter.parts import Parts
from li_adapter.progress import progress_bar
from li_adapter.stored import fields
from li_adapter.stores.base import PointId, Record


def optimize(parts: Parts) -> None:
    def encode_again(records: list[Record]) -> list[Document]:
        """Only content can be encoded again. Supplied vectors stay where they are: their rows are lossy."""
        contents = _contents(parts, records)
        pending = [
            Pending(id, id, content, payload)
            for id, payload in records
            if (content := contents.get(id)) and content.fingerprint == payload.get(fields.FINGERPRINT)
        ]
        return list(chain.from_iterable(encode(parts, pending, Outcome())))

    with progress_bar(parts.shows_progress, "Optimizing", lambda: None) as advance:
        parts.writer.optimize(encode_again, advance)


def _contents(parts: Parts, records: list[Record]) -> dict[PointId, Content | None]:
    if source := parts.source:
        documents = source.collection.fetch([record.id for record in records], [source.selector])
        return {id: source.content_or_none(payload) for id, payload in documents}
    return {id: Content(text) for id, payload in records if isinstance(text := payload.get(fields.TEXT), str)}
