"""Writes documents' tokens, and starts generations as the index grows."""

import random
import threading
from collections.abc import Callable, Iterator, Sequence
from itertools import batched, chain, islice

from li_adapter.arrays import Floats
from li_adapter.codec.training import train
from li_adapter.errors import DamagedIndexError
from li_adapter.ingest import growth
from li_adapter.ingest.growth import Tally
from li_adapter.ingest.points import Document, batches, build_points
from li_adapter.parallel import Workers
from li_adapter.stored import fields
from li_adapter.stored.catalog import Catalog
from li_adapter.stores.base import Json, Point, PointId, Record
from li_adapter.stores.filters import all_of

_ROWS_A_TASK = 16_384
_PAGE = 64  # documents with their blobs
_ID_PAGE = 4096
_SAMPLED_FROM = 200_000  # documents
_MEASURED = 512  # documents whose lengths stand for the rest

type Rewrite = Callable[[list[Record]], list[Document]]


class Writer:
    def __init__(self, catalog: Catalog, workers: Workers, multivector_of: Callable[[Floats], Floats | None]) -> None:
        self._catalog = catalog
        self._collection = catalog.collection
        self._workers = workers
        self._multivector_of = multivector_of
        self._lock = threading.RLock()
        self._tally: Tally | None = None

    def write(self, documents: Sequence[Document], progress: Callable[[int], None] = lambda _: None) -> None:
        incoming = Tally(len(documents), sum(len(document.rows) for document in documents))
        with self._lock:
            self._catalog.refresh_if_stale()
            if self._tally is None:
                self._inherit()  # in case a writer was killed while it started a generation
            bulk = False
            if self._is_due(self._current_tally() + incoming, incoming):
                self._tally = self._count()
                if self._is_due(total := self._tally + incoming, incoming):
                    bulk = growth.is_bulk(incoming.rows, total)
                    self._start_generation(documents, total, settled=bulk)
            for batch in batches(documents, _ROWS_A_TASK * self._workers.threads):
                points = self._store(batch, pack=True if bulk else None if self._is_mature() else False)
                staged = sum(point.payload[fields.ROWS] for point in points if fields.STAGED in point.payload)
                self._tally = self._current_tally() + Tally(len(batch), sum(len(d.rows) for d in batch), staged)
                progress(len(batch))

    def settle(self, rows_written: int | None = None) -> None:
        """Ends a stream of writes. If it made most of the index, its staged rows are compressed as in a bulk build."""
        with self._lock:
            if rows_written is not None and not growth.is_bulk(rows_written, self._current_tally()):
                return
            self._catalog.refresh_if_stale()
            self._inherit()
            self._tally = self._count()
            if growth.is_bulk(self._tally.staged_rows, self._tally):
                self._start_generation([], self._tally, settled=True)

    def optimize(self, encode_again: Rewrite, progress: Callable[[int], None]) -> None:
        """Compresses staged rows, and moves the older generations' documents that `encode_again` returns."""
        with self._lock:
            view = self._catalog.refresh_if_stale()
            tally = self._count()
            if view.latest and tally.staged_rows >= tally.rows / 10 > 0:
                self._start_generation([], tally, settled=True)
            if latest := self._catalog.view.latest:
                self._rewrite(fields.IS_STAGED, self._reconstructed, True, progress)
                self._rewrite(fields.before_generation(latest), encode_again, True, progress)
            self._tally = None
            self._collection.optimize()
            self._catalog.refresh()

    def _current_tally(self) -> Tally:
        self._tally = self._tally or self._count()
        return self._tally

    def _trained_rows(self) -> int:
        header = self._catalog.headers.get(self._catalog.view.latest)
        return header.index_rows if header else 0

    def _is_mature(self) -> bool:
        return self._trained_rows() >= growth.MATURE_ROWS

    def _is_due(self, total: Tally, incoming: Tally) -> bool:
        bulk = growth.is_bulk(incoming.rows, total) and (not self._is_mature() or incoming.rows > self._trained_rows())
        return bulk or growth.needs_generation(total, self._catalog.view.latest, self._trained_rows())

    def _count(self) -> Tally:
        def rows_of(filter: Json | None) -> tuple[int, int]:
            measured, _ = self._collection.scroll(filter, [fields.ROWS], _MEASURED)
            lengths = [payload.get(fields.ROWS, 0) for _, payload in measured]
            if not all(type(length) is int and 0 < length < 2**32 for length in lengths):
                raise DamagedIndexError.of(f"A document's {fields.ROWS}", "it is not a count")
            count = len(lengths) if len(lengths) < _MEASURED else self._collection.count(filter)
            return count, count * sum(lengths) // max(len(lengths), 1)

        staged, staged_rows = rows_of(fields.IS_STAGED)
        packed, packed_rows = rows_of(all_of(fields.IS_DOCUMENT, {"must_not": [fields.IS_STAGED]}))
        return Tally(staged + packed, staged_rows + packed_rows, staged_rows)

    def _start_generation(self, incoming: Sequence[Document], total: Tally, settled: bool) -> None:
        view = self._catalog.view
        rng = random.Random(view.latest)
        # The new generation will hold the staged and incoming documents. Packed ones only fill up the sample.
        unpacked = [*incoming, *self._ids(fields.IS_STAGED)]
        packed = self._ids(all_of(fields.in_generation(view.latest), {"must_not": [fields.IS_STAGED]}))
        rng.shuffle(unpacked)
        rng.shuffle(packed)
        expected_rows = total.rows if settled else 2 * total.rows
        sample = self._rows_of(list(chain(unpacked, packed)))
        codebook = train(view.latest + 1, sample, view.dim or 0, expected_rows, view.manifest.preset, self._workers)
        self._catalog.claim_generation(codebook, total.rows, packs=settled or total.rows >= growth.MATURE_ROWS)
        self._inherit()
        self._catalog.refresh()
        self._tally = self._count()

    def _ids(self, filter: Json | None) -> list[PointId]:
        records = chain.from_iterable(self._collection.pages(filter, False, _ID_PAGE))
        return [record.id for record in islice(records, _SAMPLED_FROM)]

    def _rows_of(self, sources: Sequence[Document | PointId]) -> Iterator[Floats]:
        for batch in batched(sources, _PAGE, strict=False):
            yield from (source.rows for source in batch if isinstance(source, Document))
            if stored := [source for source in batch if not isinstance(source, Document)]:
                yield from map(self._catalog.reconstruct, self._collection.fetch(stored, [fields.TOKENS, fields.ID]))

    def _inherit(self) -> None:
        """Moves the older generations' staged documents to the latest."""
        view = self._catalog.view
        if len(view.live) > 1:
            left_behind = all_of(fields.IS_STAGED, fields.before_generation(view.latest))
            self._rewrite(left_behind, self._reconstructed, self._catalog.headers[view.latest].packs)

    def _reconstructed(self, records: list[Record]) -> list[Document]:
        documents = []
        for record in records:
            rows = self._catalog.reconstruct(record)
            documents.append(Document(record.id, rows, record.payload, self._multivector_of(rows)))
        return documents

    def _rewrite(
        self, filter: Json | None, rewrite: Rewrite, pack: bool, progress: Callable[[int], None] = lambda _: None
    ) -> None:
        for records in self._collection.pages(filter, True, _PAGE):
            if documents := rewrite(records):
                self._store(documents, pack, [str(record.payload.get(fields.REVISION)) for record in records])
            progress(len(records))

    def _store(
        self, documents: Sequence[Document], pack: bool | None, replaces: list[str] | None = None
    ) -> list[Point]:
        """With `replaces`, only points that still have those revisions are written: no newer write is undone."""
        while True:
            generation = self._catalog.view.latest
            points = self._points(documents, generation, pack)
            if replaces is None:
                self._collection.upsert(points)
            else:
                self._collection.upsert(points, mode="update_only", condition=fields.has_revision(replaces))
            # Readers stop searching an old generation once it is empty, so nothing may be left in one unseen.
            if self._catalog.refresh_if_stale().latest == generation:
                return points
            replaces = [point.payload[fields.REVISION] for point in points]

    def _points(self, documents: Sequence[Document], generation: int, pack: bool | None) -> list[Point]:
        codebook = self._catalog.codebook(generation) if generation else None
        tasks = list(batches(documents, _ROWS_A_TASK))
        return list(chain.from_iterable(self._workers.map(lambda task: build_points(task, codebook, pack), tasks)))
