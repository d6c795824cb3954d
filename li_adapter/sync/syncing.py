"""`sync`: one pass that encodes changed texts, refreshes copied fields and removes the tokens of deleted documents."""

import threading
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import batched, takewhile
from typing import TypedDict

from li_adapter.errors import DamagedIndexError, InputError
from li_adapter.ingest.adding import warn_of_losses
from li_adapter.ingest.encoding import Pending, encode_and_write
from li_adapter.ingest.filter_indexes import index_filter_fields
from li_adapter.inputs import as_count, as_number
from li_adapter.parts import Parts
from li_adapter.payloads import keys_of
from li_adapter.progress import Advance, progress_bar
from li_adapter.results import SyncReport
from li_adapter.settings import check_names
from li_adapter.source import SourceDocuments
from li_adapter.stored import fields
from li_adapter.stores.base import Json, PointId, Record
from li_adapter.stores.filters import has_id
from li_adapter.sync.changes import ChangeTracker
from li_adapter.sync.comparing import Comparison
from li_adapter.sync.marks import MAX_PARTS, SyncMark, all_marks, read_mark, write_mark

WHOLE_SCAN_SECONDS = 6 * 3600  # with changed_field: the longest that a change without a timestamp goes unseen
_NAMED_SKIPS = 1000


class SyncOptions(TypedDict, total=False):
    part: tuple[int, int] | None  # (2, 8) takes the second eighth of the documents
    changed_field: str | None  # the application's timestamp of each document's last write
    max_rate: float | None  # points read a second
    stop: threading.Event | None  # ends the pass after the batch in hand


def check_sync_options(options: SyncOptions) -> tuple[int, int]:
    """Returns the part, and the number of parts."""
    check_names(options, SyncOptions)
    if (rate := options.get("max_rate")) is not None and as_number(rate, "max_rate") <= 0:
        raise InputError(f"max_rate must be a positive number of points a second, not {rate}.")
    match options.get("part") or (1, 1):
        case (part, parts):
            parts = as_count(parts, "The number of parts", most=MAX_PARTS)
            return as_count(part, "The part", most=parts), parts
    raise InputError("part must be a pair such as (2, 8), for the second of eight parts.")


class Sync:
    def __init__(self, parts: Parts, source: SourceDocuments, options: SyncOptions) -> None:
        self._part, self._part_count = check_sync_options(options)
        self._parts = parts
        self._tokens = parts.tokens
        self._documents = source.collection
        self._rate = options.get("max_rate")
        self._stop = options.get("stop") or threading.Event()
        self._tracker = ChangeTracker(field) if (field := options.get("changed_field")) else None
        self._started = time.time()
        parts.catalog.refresh_if_stale()
        self._comparison = Comparison(parts, source)
        self._page = max(1, min(self._comparison.page, int(self._rate or self._comparison.page)))
        self._report = SyncReport()

    def of_ids(self, ids: Sequence[PointId]) -> SyncReport:
        self._copy_indexes()
        batches = list(batched(ids, self._page, strict=False))
        for batch in batches:
            stored = self._tokens.fetch(batch, [fields.TOKENS], fields.IS_DOCUMENT)
            self._remove(self._comparison.orphans([record.id for record in stored]))
            if damaged := [record.id for record in stored if self._is_damaged(record)]:
                self._tokens.delete(has_id(damaged))
        selectors = self._comparison.selectors()
        self._update((self._documents.fetch(batch, selectors) for batch in batches), lambda: len(ids))
        return self._report

    def of_all(self) -> SyncReport:
        self._copy_indexes()
        mark = read_mark(self._tokens, self._part)
        recent = self._recent_changes(mark)
        selectors = self._comparison.selectors(*([self._tracker.field] if self._tracker else []))
        pages = self._documents.pages(recent, selectors, self._page)
        rows = self._update(pages, lambda: self._documents.count(recent) // self._part_count)
        # A scan of recent changes sees no deletions, but the counts show whether there were any.
        skipped = mark.skipped if mark and recent else self._report.skipped_count
        if not recent or self._has_orphans():
            for ids in takewhile(lambda _: not self._stop.is_set(), self._comparison.token_ids()):
                self._remove(self._comparison.orphans([id for id in ids if self._is_mine(id)]))
                self._pace(len(ids))
        self._report.complete = not self._stop.is_set()
        if self._report.complete:
            # The first pass may be the rest of an interrupted one, so it answers for every staged row.
            self._parts.writer.settle(rows if mark else None)
            self._leave_mark(mark if recent else None, skipped)
        return self._report

    def _recent_changes(self, mark: SyncMark | None) -> Json | None:
        """A filter for what changed since the last pass, or None if this one must scan everything."""
        if not (self._tracker and mark and mark.newer_than) or self._started - mark.scanned_whole > WHOLE_SCAN_SECONDS:
            return None
        this_pass = (self._tracker.field, self._part_count, self._comparison.copied)
        return (
            self._tracker.filter(mark.newer_than)
            if (mark.changed_field, mark.parts, mark.copied_fields) == this_pass
            else None
        )

    def _has_orphans(self) -> bool:
        skipped = sum(mark.skipped for mark in all_marks(self._tokens))
        return self._tokens.count(fields.IS_DOCUMENT) != self._documents.count() - skipped

    def _update(self, pages: Iterable[list[Record]], total: Callable[[], int]) -> int:
        with progress_bar(self._parts.shows_progress, "Syncing", total) as advance:
            pending = takewhile(lambda _: not self._stop.is_set(), self._pending(pages, advance))
            outcome = encode_and_write(self._parts, pending, advance)
        report = self._report
        report.encoded, report.truncated, report.mostly_unknown = (
            outcome.documents,
            outcome.truncated,
            outcome.mostly_unknown,
        )
        warn_of_losses(outcome)
        return outcome.rows

    def _pending(self, pages: Iterable[list[Record]], advance: Advance) -> Iterator[Pending]:
        report = self._report
        for page in takewhile(lambda _: not self._stop.is_set(), pages):
            mine = [record for record in page if self._is_mine(record.id)]
            if self._tracker:
                for record in mine:
                    self._tracker.see(record.payload)
            differences = self._comparison.compare(mine)
            self._remove(differences.unwanted)
            self._refresh(differences.stale_copies)
            report.checked += len(mine)
            report.skipped_count += len(differences.skipped)
            report.skipped.update(list(differences.skipped.items())[: _NAMED_SKIPS - len(report.skipped)])
            advance(len(mine) - len(differences.new) - len(differences.changed))
            yield from differences.changed
            yield from differences.new
            self._pace(len(page))

    def _is_mine(self, id: PointId) -> bool:
        return self._part_count == 1 or zlib.crc32(str(id).encode()) % self._part_count == self._part - 1

    def _is_damaged(self, record: Record) -> bool:
        try:
            self._parts.catalog.reconstruct(record)
        except DamagedIndexError:
            return True
        return False

    def _pace(self, points: int) -> None:
        if self._rate:
            self._stop.wait(points / self._rate)

    def _remove(self, ids: Sequence[PointId]) -> None:
        if ids:
            self._tokens.delete(has_id(ids))
            self._report.removed += len(ids)

    def _refresh(self, records: Sequence[Record]) -> None:
        if records:
            manifest = self._parts.catalog.manifest
            index_filter_fields(self._tokens, manifest.filter_fields, [record.payload for record in records])
            self._tokens.update_payloads(records, remove=sorted({keys_of(path)[0] for path in self._comparison.copied}))
            self._report.refreshed += len(records)

    def _copy_indexes(self) -> None:
        """Mirrors the application's payload indexes, and stops filtering on copies that are no longer kept."""
        present = self._tokens.payload_indexes()
        for path in self._comparison.copied:
            if (schema := self._comparison.indexes.get(path)) and present.get(path) != schema:
                self._tokens.create_payload_index(path, schema)
        if self._tokens.scroll(fields.IS_DOCUMENT, False, 1)[0]:
            source = self._parts.catalog.manifest.source
            self._trust(set(self._comparison.copied) & set(source.copied_fields if source else ()))
        else:
            self._trust(set(self._comparison.copied))

    def _leave_mark(self, continued: SyncMark | None, skipped: int) -> None:
        newer_than = self._tracker and self._tracker.next_start(time.time() - self._started)
        mark = SyncMark(
            parts=self._part_count,
            started=self._started,
            scanned_whole=continued.scanned_whole if continued else self._started,
            skipped=skipped,
            copied_fields=self._comparison.copied,
            changed_field=self._tracker.field if self._tracker else None,
            newer_than=newer_than or (continued.newer_than if continued else None),
        )
        write_mark(self._tokens, self._part, mark)
        if marks := all_marks(self._tokens):
            self._trust(set.intersection(*(set(mark.copied_fields) for mark in marks)))

    def _trust(self, copied_fields: set[str]) -> None:
        manifest = self._parts.catalog.refresh_if_stale().manifest
        if manifest.source and set(manifest.source.copied_fields) != copied_fields:
            source = replace(manifest.source, copied_fields=tuple(sorted(copied_fields)))
            self._parts.catalog.update_manifest(replace(manifest, source=source))
