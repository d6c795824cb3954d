"""Brings an index up to date with files, encoding only what has changed."""

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import batched
from pathlib import Path

from li_adapter.errors import InputError
from li_adapter.files.documents import Document, Skipped
from li_adapter.files.reader import Reader, has_pages
from li_adapter.ingest.adding import _pending
from li_adapter.ingest.encoding import Outcome, Pending, encode_and_write
from li_adapter.parts import Parts
from li_adapter.progress import Advance, ignore
from li_adapter.stored import fields
from li_adapter.stored.ids import point_id
from li_adapter.stores.base import Json, PointId, Record
from li_adapter.stores.filters import has_id

PICTURE = f"{fields.PREFIX}picture"  # holds `Document.picture`

_COMPARED = 256  # documents at a time
_SWEPT = 2048


@dataclass
class FileReport:
    encoded: int = 0
    unchanged: int = 0
    refreshed: int = 0  # whose text is the same, but not their line or other fields
    removed: int = 0
    taken_over: list[int | str] = field(default_factory=list)  # ids that belonged to a file outside this run
    empty: list[Path] = field(default_factory=list)  # files without a document, as a failed export leaves
    skipped: list[Skipped] = field(default_factory=list)


class FileUpdate:
    """One run over `files`. Documents of files that have vanished from under `folders` are removed too."""

    def __init__(self, parts: Parts, reader: Reader, files: Sequence[Path], folders: Sequence[Path]) -> None:
        self._parts = parts
        self._tokens = parts.tokens
        self._reader = reader
        self._files = {str(file): file for file in files}
        self._folders = folders
        self._present: set[PointId] = set()
        self._report = FileReport(skipped=reader.skipped)
        reader.page_images = parts.reads_images

    def run(self, read: Advance = ignore, indexed: Advance = ignore) -> FileReport:
        """The documents go in as one stream, so that a large run is compressed as well as a single `add`."""
        outcome = Outcome(named=1)
        encode_and_write(self._parts, self._to_encode(read, indexed), outcome, indexed, self._skip)
        self._report.encoded = outcome.documents
        self._sweep()
        self._parts.writer.settle()  # also finishes the work of an interrupted run
        outcome.warn_of_losses()
        return self._report

    def _to_encode(self, read: Advance, indexed: Advance) -> Iterator[Pending]:
        for file in self._files.values():
            documents = self._reader.read(file, self._earlier_reading)
            met = len(self._present) + len(self._report.skipped)
            for batch in batched(documents, 1 if has_pages(file) else _COMPARED, strict=False):
                changed = self._changed(list(self._as_pending(batch)))
                read(len(batch))
                indexed(len(batch) - len(changed))
                yield from changed
            if met == len(self._present) + len(self._report.skipped):
                self._report.empty.append(file)

    def _as_pending(self, documents: Sequence[Document]) -> Iterator[Pending]:
        for document in documents:
            try:
                item = _pending(document.id, document.text, document.image, document.payload, document.image is None)
            except InputError as error:
                self._report.skipped.append(_skipped(document.payload, error))
                continue
            if document.picture:
                item.payload[PICTURE] = document.picture
            self._present.add(item.point)
            yield item

    def _changed(self, items: list[Pending]) -> list[Pending]:
        """Returns those that need encoding, and gives the others their present payloads."""
        stored = dict(self._tokens.fetch([item.point for item in items]))
        changed, refreshed = [], []
        for item in items:
            old = stored.get(item.point, {})
            if _is_file(other := old.get("file")) and other not in self._files:
                self._report.taken_over.append(item.id)
            content = fields.FINGERPRINT if item.content.image is None else PICTURE
            if old.get(content) != item.payload[content]:
                changed.append(item)
            elif _described(old) != _described(item.payload) or old.get(PICTURE) != item.payload.get(PICTURE):
                dropped = dict.fromkeys([*fields.without_ours(old), PICTURE])  # None deletes a key
                refreshed.append(Record(item.point, dropped | item.payload))
        if refreshed:
            self._parts.writer.update_copies(refreshed, remove=())
        self._report.refreshed += len(refreshed)
        self._report.unchanged += len(items) - len(changed) - len(refreshed)
        return changed

    def _skip(self, item: Pending, error: InputError) -> None:
        self._report.skipped.append(_skipped(item.payload, error))

    def _earlier_reading(self, id: str, picture: str) -> str | None:
        stored = self._tokens.fetch([point_id(id)], [PICTURE, fields.TEXT])
        return next((payload.get(fields.TEXT) for _, payload in stored if payload.get(PICTURE) == picture), None)

    def _sweep(self) -> None:
        """Removes what the files no longer hold. What could not be read this time may still be there, so it stays."""
        unread = {(str(skipped.file), skipped.page) for skipped in self._report.skipped}
        abandoned: dict[str, bool] = dict.fromkeys(self._files, True)

        def is_stale(payload: Json) -> bool:
            file, page = payload.get("file"), payload.get("page")
            if not isinstance(file, str) or not payload.keys() & {"line", "page"}:
                return False
            if file not in abandoned:
                abandoned[file] = any(map(Path(file).is_relative_to, self._folders)) and not _is_file(file)
            return abandoned[file] and unread.isdisjoint([(file, None), (file, page if type(page) is int else None)])

        # Qdrant can select files by name, but not by folder.
        named = {"must": [{"key": "file", "match": {"any": list(self._files)}}]}
        by_name = not self._folders and "file" in self._tokens.payload_indexes()
        for records in self._tokens.pages(named if by_name else fields.IS_DOCUMENT, ["file", "line", "page"], _SWEPT):
            if stale := [id for id, payload in records if id not in self._present and is_stale(payload)]:
                self._parts.writer.delete(has_id(stale))
                self._report.removed += len(stale)


def _skipped(payload: Json, error: InputError) -> Skipped:
    unit = "line" if "line" in payload else "page"
    message = f"{payload['file']}, {unit} {payload[unit]}: {error}"
    return Skipped(Path(payload["file"]), payload[unit] if unit == "page" else None, message)


def _is_file(name: object) -> bool:
    return isinstance(name, str) and os.path.isfile(name)  # noqa: PTH113 (false for names that no file can have)


def _described(payload: Json) -> str:
    """What a hit shows beside its text. Qdrant cannot set a key to null in place, so nulls do not count."""
    shown = {key: value for key, value in fields.without_ours(payload).items() if value is not None}
    return json.dumps(shown, sort_keys=True)
