"""`sync`: one pass that encodes changed texts, refreshes copied fields and removes the tokens of deleted documents."""

import threading
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import batched, islice, takewhile
from typing import TypedDict

from li_adapter.errors import DamagedIndexError, InputError, warn
from li_adapter.ingest.encoding import Outcome, Pending, encode_and_write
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
_NAMED = 1000
_BLOBS_A_PAGE = 128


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
    if field := options.get("changed_field"):
        ChangeTracker(field)  # checks the path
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
        if self._rate:
            self._comparison.page = max(1, min(self._comparison.page, int(self._rate)))
        self._report = SyncReport()
        self._outcome = Outcome(_NAMED)
        self._copied_keys: list[str] = []

    def of_ids(self, ids: Sequence[PointId]) -> SyncReport:
        self._copy_indexes()
        batches = list(batched(ids, min(self._comparison.page, _BLOBS_A_PAGE), strict=False))
        for batch in batches:
            stored = self._tokens.fetch(batch, [fields.TOKENS], fields.IS_DOCUMENT)
            self._remove(self._comparison.orphans([record.id for record in stored]))
            if damaged := [record.id for record in stored if self._is_damaged(record)]:
                self._tokens.delete(has_id(damaged))
        selectors = self._comparison.selectors()
        self._update((self._documents.fetch(batch, selectors) for batch in batches), lambda: len(ids))
        return self._finish(known_skips=0)

    def of_all(self) -> SyncReport:
        self._copy_indexes()
        mark = read_mark(self._tokens, self._part)
        recent = self._recent_changes(mark)
        selectors = self._comparison.selectors(*([self._tracker.field] if self._tracker else []))
        pages = self._comparison.pages(recent, selectors)
        self._update(pages, lambda: self._documents.count(recent) // self._part_count)
        if not self._stop.is_set() and self._may_have_orphans(whole_scan=not recent):
            for ids in takewhile(lambda _: not self._stop.is_set(), self._comparison.token_ids()):
                self._remove(self._comparison.orphans([id for id in ids if self._is_mine(id)]))
                self._pace(len(ids))
        if not self._stop.is_set():
            # The first pass may be the rest of an interrupted one, so it answers for every staged row.
            self._parts.writer.settle(self._outcome.rows if mark else None)
            self._leave_mark(mark if recent else None)
        return self._finish(known_skips=mark.skipped if mark else 0)

    def _finish(self, known_skips: int) -> SyncReport:
        """Warns last, so that a caller who turns warnings into errors still gets the work done."""
        report, outcome = self._report, self._outcome
        report.encoded, report.complete = outcome.documents, not self._stop.is_set()
        report.truncated, report.truncated_count = outcome.truncated.ids, outcome.truncated.count
        report.mostly_unknown, report.mostly_unknown_count = outcome.mostly_unknown.ids, outcome.mostly_unknown.count
        outcome.warn_of_losses()
        if report.skipped_count > known_skips:
            id, cause = next(iter(report.skipped.items()))
            warn(f"{report.skipped_count:,} documents were skipped and cannot be found, such as {id!r}: {cause}")
        return report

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

    def _may_have_orphans(self, whole_scan: bool) -> bool:
        """A scan of the documents sees no deletions, but the counts show whether there were any."""
        if not whole_scan:
            return self._without_tokens() != sum(mark.skipped for mark in all_marks(self._tokens))
        indexed = self._report.checked - self._report.skipped_count
        return self._part_count > 1 or self._tokens.count(fields.IS_DOCUMENT) != indexed

    def _without_tokens(self) -> int:
        return self._documents.count() - self._tokens.count(fields.IS_DOCUMENT)

    def _update(self, pages: Iterable[list[Record]], total: Callable[[], int]) -> None:
        def skip(item: Pending, error: InputError) -> None:
            self._skip({item.point: str(error)})
            self._tokens.delete(has_id([item.point]))

        with progress_bar(self._parts.shows_progress, "Syncing", total) as advance:
            pending = takewhile(lambda _: not self._stop.is_set(), self._pending(pages, advance))
            encode_and_write(self._parts, pending, self._outcome, advance, skip)

    def _skip(self, causes: dict[PointId, str]) -> None:
        self._report.skipped_count += len(causes)
        self._report.skipped.update(islice(causes.items(), _NAMED - len(self._report.skipped)))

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
            self._skip(differences.skipped)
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
            self._parts.writer.delete(has_id(ids))
            self._report.removed += len(ids)

    def _refresh(self, records: Sequence[Record]) -> None:
        if records:
            self._parts.writer.update_copies(records, remove=self._copied_keys)
            self._report.refreshed += len(records)

    def _copy_indexes(self) -> None:
        """Mirrors the application's payload indexes, and stops filtering on copies that are no longer kept."""
        present = self._tokens.payload_indexes()
        # A field that was copied once keeps its index, and may have left values that would mislead if it came back.
        self._copied_keys = sorted(
            {keys_of(path)[0] for path in {*self._comparison.copied, *present} - fields.INDEXES.keys()}
        )
        self._parts.writer.indexed_elsewhere = self._comparison.indexes
        for path in self._comparison.copied:
            if (schema := self._comparison.indexes.get(path)) and present.get(path) != schema:
                self._tokens.create_payload_index(path, schema)
        if self._tokens.scroll(fields.IS_DOCUMENT, False, 1)[0]:
            source = self._parts.catalog.manifest.source
            self._trust(set(self._comparison.copied) & set(source.copied_fields if source else ()))
        else:
            self._trust(set(self._comparison.copied))

    def _leave_mark(self, continued: SyncMark | None) -> None:
        skipped = self._report.skipped_count
        if continued:  # which of this pass's skips are new is unknown, but the counts bound their number
            others = sum(mark.skipped for mark in all_marks(self._tokens) or [continued]) - continued.skipped
            skipped = max(0, min(continued.skipped + skipped, self._without_tokens() - others))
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
