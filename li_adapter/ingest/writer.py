"""Writes documents' tokens, and starts generations as the index grows."""

import random
import threading
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import batched, chain, islice

from li_adapter.arrays import Floats
from li_adapter.codec.training import train
from li_adapter.errors import DamagedIndexError
from li_adapter.ingest import growth
from li_adapter.ingest.filter_indexes import index_filter_fields
from li_adapter.ingest.growth import Tally
from li_adapter.ingest.points import Document, batches, build_points
from li_adapter.limits import MAX_DOCUMENT_ROWS
from li_adapter.parallel import Workers
from li_adapter.stored import fields
from li_adapter.stored.catalog import Catalog
from li_adapter.stored.manifest import SMALL_INDEX
from li_adapter.stored.records import new_revision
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
        self.indexed_elsewhere: Container[str] = ()  # filter fields whose index a sync copies from the application

    def write(self, documents: Sequence[Document], progress: Callable[[int], None], streaming: bool = False) -> None:
        """One batch of a stream is never a bulk build, however large: `settle` judges the stream as a whole."""
        incoming = Tally(len(documents), sum(len(document.rows) for document in documents))
        with self._writing():
            self._index_filter_fields([document.payload for document in documents])
            if self._tally is None:
                self._inherit()  # in case a writer was killed while it started a generation
            bulk = False
            together = 0 if streaming else incoming.rows
            if self._is_due(self._current_tally() + incoming, together):
                self._tally = self._count()
                if self._is_due(total := self._tally + incoming, together):
                    bulk = growth.is_bulk(together, total)
                    bulk &= self._start_generation(documents, total, settled=bulk)  # a rival's may not suit them
            for batch in batches(documents, _ROWS_A_TASK * self._workers.threads):
                points = self._store(batch, pack=True if bulk else None if self._is_mature() else False)
                staged = sum(point.payload[fields.ROWS] for point in points if fields.STAGED in point.payload)
                self._add_to_tally(Tally(len(batch), sum(len(document.rows) for document in batch), staged))
                progress(len(batch))

    def delete(self, filter: Json) -> None:
        if self._catalog.view.documents <= SMALL_INDEX:  # searched alike however far it shrinks
            self._collection.delete(filter)
            return
        with self._writing():
            self._current_tally()
            deleted = self._collection.count(filter)
            self._collection.delete(filter)
            self._add_to_tally(Tally(-deleted))

    def update_copies(self, records: Sequence[Record], remove: Sequence[str]) -> None:
        """Changes payloads alone. The new revision stops a rewrite that read the old ones from restoring them."""
        with self._writing():
            self._index_filter_fields([record.payload for record in records])
            stamped = [Record(id, payload | {fields.REVISION: new_revision()}) for id, payload in records]
            self._collection.update_payloads(stamped, remove=remove)

    def settle(self, rows_written: int | None = None) -> None:
        """Ends a stream of writes. If it made most of the index, its staged rows are compressed as in a bulk build."""
        with self._writing():
            if self._tally is None:
                self._inherit()
            if rows_written is None or growth.is_bulk(rows_written, self._current_tally()):
                self._tally = self._count()
                if growth.is_bulk(self._tally.staged_rows, self._tally):
                    self._start_generation([], self._tally, settled=True)

    def optimize(self, encode_again: Rewrite, progress: Callable[[int], None]) -> None:
        """Compresses staged rows, and moves the older generations' documents that `encode_again` returns."""
        with self._writing():
            view = self._catalog.view
            tally = self._count()
            if view.latest and tally.staged_rows >= tally.rows / 10 > 0:
                self._start_generation([], tally, settled=True)
            if latest := self._catalog.view.latest:
                self._rewrite(fields.IS_STAGED, self._reconstructed, True, progress)
                self._rewrite(fields.in_generations(0, latest), encode_again, True, progress)
            self._tally = None
            self._collection.optimize()
            self._catalog.announce_emptied()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        with self._lock:
            try:
                self._catalog.refresh_if_stale()
                yield
            except BaseException:
                self._tally = None  # so the next write counts again, and finishes what this one began
                raise

    def _index_filter_fields(self, payloads: Sequence[Json]) -> None:
        paths = [path for path in self._catalog.manifest.filter_fields if path not in self.indexed_elsewhere]
        index_filter_fields(self._collection, paths, payloads)

    def _current_tally(self) -> Tally:
        self._tally = self._tally or self._count()
        return self._tally

    def _add_to_tally(self, change: Tally) -> None:
        self._tally = self._current_tally() + change
        if self._catalog.view.misjudges(self._tally.documents):
            self._tally = self._count()

    def _trained_rows(self) -> int:
        header = self._catalog.headers.get(self._catalog.view.latest)
        return header.index_rows if header else 0

    def _is_mature(self) -> bool:
        return self._trained_rows() >= growth.MATURE_ROWS

    def _is_due(self, total: Tally, together: int) -> bool:
        bulk = growth.is_bulk(together, total) and (not self._is_mature() or together > self._trained_rows())
        return bulk or growth.needs_generation(total, self._catalog.view.latest, self._trained_rows())

    def _count(self) -> Tally:
        """Also tells searches the size, if theirs is far off."""

        def rows_of(filter: Json | None) -> tuple[int, int]:
            measured, _ = self._collection.scroll(filter, [fields.ROWS], _MEASURED)
            stated = (payload.get(fields.ROWS) for _, payload in measured)
            lengths = [rows if type(rows) is int and 0 < rows <= MAX_DOCUMENT_ROWS else 1 for rows in stated]
            count = len(lengths) if len(lengths) < _MEASURED else self._collection.count(filter)
            return count, count * sum(lengths) // max(len(lengths), 1)

        staged, staged_rows = rows_of(fields.IS_STAGED)
        packed, packed_rows = rows_of(all_of(fields.IS_DOCUMENT, {"must_not": [fields.IS_STAGED]}))
        self._catalog.announce_size(staged + packed)
        return Tally(staged + packed, staged_rows + packed_rows, staged_rows)

    def _start_generation(self, incoming: Sequence[Document], total: Tally, settled: bool) -> bool:
        """Returns whether ours is the codebook that stands."""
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
        won = self._catalog.claim_generation(codebook, total.rows, packs=settled or total.rows >= growth.MATURE_ROWS)
        self._inherit()
        self._tally = self._count()
        return won

    def _ids(self, filter: Json | None) -> list[PointId]:
        records = chain.from_iterable(self._collection.pages(filter, False, _ID_PAGE))
        return [record.id for record in islice(records, _SAMPLED_FROM)]

    def _rows_of(self, sources: Sequence[Document | PointId]) -> Iterator[Floats]:
        for batch in batched(sources, _PAGE, strict=False):
            yield from (source.rows for source in batch if isinstance(source, Document))
            if stored := [source for source in batch if not isinstance(source, Document)]:
                yield from (rows for _, rows in self._readable(self._collection.fetch(stored, [fields.TOKENS])))

    def _readable(self, records: Sequence[Record]) -> Iterator[tuple[Record, Floats]]:
        """A damaged document stays as it is, for a search to name. It must not block the write that repairs it."""
        for record in records:
            with suppress(DamagedIndexError):
                yield record, self._catalog.reconstruct(record)

    def _inherit(self) -> None:
        """Moves the older generations' staged documents to the latest."""
        view = self._catalog.view
        if len(view.live) > 1:
            left_behind = all_of(fields.IS_STAGED, fields.in_generations(0, view.latest))
            self._rewrite(left_behind, self._reconstructed, self._catalog.headers[view.latest].packs)
            self._catalog.announce_emptied()

    def _reconstructed(self, records: list[Record]) -> list[Document]:
        return [
            Document(id, rows, payload, self._multivector_of(rows)) for (id, payload), rows in self._readable(records)
        ]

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
        built = self._workers.map(lambda task: build_points(task, codebook, pack, self._workers.device), tasks)
        return list(chain.from_iterable(built))
