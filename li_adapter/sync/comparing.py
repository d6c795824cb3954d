"""Compares documents with their tokens. Nothing here writes."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from li_adapter.errors import InputError
from li_adapter.ingest.encoding import Pending
from li_adapter.parts import Parts
from li_adapter.payloads import keys_of, projected
from li_adapter.source import SourceDocuments
from li_adapter.stored import fields
from li_adapter.stored.ids import is_ours
from li_adapter.stores.base import Json, PointId, Record
from li_adapter.stores.filters import key_path

PAGE = 1000
_IMAGE_PAGE = 16
_FIRST_PAGE = 64
_CHARACTERS_A_PAGE = 16_000_000


@dataclass
class Differences:
    new: list[Pending] = field(default_factory=list)
    changed: list[Pending] = field(default_factory=list)
    stale_copies: list[Record] = field(default_factory=list)
    skipped: dict[PointId, str] = field(default_factory=dict)
    unwanted: list[PointId] = field(default_factory=list)  # tokens of documents that lost their content


class Comparison:
    def __init__(self, parts: Parts, source: SourceDocuments) -> None:
        self._tokens = parts.tokens
        self._source = source
        self.page = _IMAGE_PAGE if parts.reads_images else PAGE
        # Copying the text for its full-text index would double the index's size; the documents answer such filters.
        self.indexes = {
            path: schema
            for path, schema in source.collection.payload_indexes().items()
            if keys_of(path) != keys_of(source.field)
        }
        paths = {*self.indexes, *parts.catalog.manifest.filter_fields}
        self.copied = tuple(sorted(path for path in paths if not keys_of(path)[0].startswith(fields.PREFIX)))

    def selectors(self, *others: str) -> list[str]:
        return sorted({self._source.selector, *(key_path(keys_of(path)[0]) for path in (*self.copied, *others))})

    def pages(self, filter: Json | None, selectors: list[str]) -> Iterator[list[Record]]:
        """The documents, in pages that shrink when the texts are long."""
        size, offset = min(self.page, _FIRST_PAGE), None
        while True:
            page, offset = self._source.collection.scroll(filter, selectors, size, offset)
            yield page
            if offset is None:
                return
            characters = sum(len(self._source.text(record.payload) or "") for record in page)
            size = max(1, min(self.page, _CHARACTERS_A_PAGE * len(page) // (characters + 1)))

    def compare(self, documents: Sequence[Record]) -> Differences:
        differences = Differences()
        stored = dict(self._tokens.fetch([record.id for record in documents], [fields.FINGERPRINT, fields.COPIES]))
        for id, payload in documents:
            if is_ours(id):
                differences.skipped[id] = "Its id is reserved for li-adapter's own records."
                continue
            tokens = stored.get(id)
            try:
                content = self._source.content(payload)
                fingerprint = content.fingerprint
                if needs_encoding := tokens is None or tokens.get(fields.FINGERPRINT) != fingerprint:
                    content.check()
            except InputError as error:
                differences.skipped[id] = str(error)
                differences.unwanted += [id] * (tokens is not None)
                continue
            copies = self._copies(payload)
            if needs_encoding:
                pending = Pending(id, id, content, copies | {fields.FINGERPRINT: fingerprint})
                (differences.new if tokens is None else differences.changed).append(pending)
            elif tokens and tokens.get(fields.COPIES, "") != copies[fields.COPIES]:
                differences.stale_copies.append(Record(id, copies))
        return differences

    def orphans(self, ids: Sequence[PointId]) -> list[PointId]:
        """Those of the ids that have no document."""
        present = {record.id for record in self._source.collection.fetch(ids, False)}
        return [id for id in ids if id not in present]

    def token_ids(self) -> Iterator[list[PointId]]:
        for page in self._tokens.pages(fields.IS_DOCUMENT, False, PAGE):
            yield [record.id for record in page]

    def _copies(self, payload: Json) -> Json:
        copies = projected(payload, self.copied) if self.copied else {}
        digest = (
            hashlib.blake2b(json.dumps(copies, sort_keys=True).encode(), digest_size=8).hexdigest() if copies else ""
        )
        return copies | {fields.COPIES: digest}
