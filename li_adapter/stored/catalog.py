"""Knows an index's manifest, generations and codebooks, and notices when they change."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass

import pybase64

from li_adapter import _native
from li_adapter.arrays import Floats
from li_adapter.codec.blobs import HEADER
from li_adapter.codec.codebook import MAX_GENERATION, Codebook
from li_adapter.errors import DamagedIndexError, MissingCollectionError
from li_adapter.stored import fields, ids
from li_adapter.stored.manifest import SMALL_INDEX, Manifest, Size, Width
from li_adapter.stored.records import StoredBytes, claim_record, new_revision, read_records, write_record
from li_adapter.stores.base import Collection, Json, PointId, Record
from li_adapter.stores.filters import has_id

_HEADERS_A_REQUEST = 16
_SIZE_SLACK = 1.25


@dataclass(frozen=True)
class GenerationHeader:
    codebook: StoredBytes
    index_rows: int  # in the index when it was trained
    packs: bool  # whether the staged documents that it inherits are compressed for good


@dataclass(frozen=True)
class View:
    """The index as last seen. Searches read it without a lock."""

    manifest: Manifest
    revision: object
    dim: int | None
    latest: int
    live: tuple[int, ...]  # the latest generation and the older ones that hold documents, oldest first
    documents: int = SMALL_INDEX  # as last announced

    def misjudges(self, documents: int) -> bool:
        return not 1 / _SIZE_SLACK < max(documents, SMALL_INDEX) / self.documents < _SIZE_SLACK

    @property
    def watched(self) -> list[PointId]:
        """Points to add to a request, whose records `is_current` then judges."""
        return [ids.MANIFEST, ids.generation_header(self.latest + 1), *([] if self.dim else [ids.WIDTH])]

    def is_current(self, watched: Sequence[Record]) -> bool:
        return [(id, payload.get(fields.REVISION)) for id, payload in watched] == [(ids.MANIFEST, self.revision)]


class Catalog:
    def __init__(self, collection: Collection, manifest: Manifest) -> None:
        self.collection = collection
        self.headers: dict[int, GenerationHeader] = {}
        self.view = View(manifest, None, None, 0, (0,))
        self._codebooks: dict[int, Codebook] = {}
        self._lock = threading.RLock()
        self.refresh()

    @property
    def manifest(self) -> Manifest:
        return self.view.manifest

    def refresh(self) -> None:
        with self._lock:
            found = self.collection.fetch([ids.MANIFEST])
            manifest = Manifest.parse(found[0].payload) if found else None
            if manifest is None or manifest.identity != self.manifest.identity:
                raise MissingCollectionError(f"The index in {self.collection.name!r} was dropped. Open it again.")
            self._read_new_headers()
            newer = self._held(len(self.headers) + 1, MAX_GENERATION + 1)
            if newer:  # a writer has just started a generation, unless a header is lost
                self._read_new_headers()
            latest = len(self.headers)
            if newer and newer[-1] > latest:
                raise DamagedIndexError.of(f"Codebook {latest + 1}", "it is missing")
            width = read_records(self.collection, [ids.WIDTH], Width).get(ids.WIDTH)
            # A writer that finds its generation superseded moves its documents on, so an old one never fills again.
            live = (*self._held(0, latest), latest)
            revision = found[0].payload.get(fields.REVISION)
            size = read_records(self.collection, [ids.SIZE], Size).get(ids.SIZE, Size())
            self.view = View(manifest, revision, width.dim if width else None, latest, live, size.documents)
            self._codebooks = {number: codebook for number, codebook in self._codebooks.items() if number in live}

    def announce_emptied(self) -> None:
        """Makes every handle refresh if a generation has emptied, so that none keeps searching it."""
        view = self.view
        if self._held(0, view.latest) != list(view.live[:-1]):
            self._announce()

    def announce_size(self, documents: int) -> None:
        if self.view.misjudges(documents):
            write_record(self.collection, ids.SIZE, Size(max(documents, SMALL_INDEX)))
            self._announce()

    def refresh_if_stale(self) -> View:
        view = self.view
        if not view.is_current(self.collection.fetch(view.watched, [fields.REVISION])):
            self.refresh()
        return self.view

    def update_manifest(self, manifest: Manifest) -> None:
        write_record(self.collection, ids.MANIFEST, manifest, "update_only")
        self.refresh()

    def claim_width(self, dim: int) -> int:
        """Returns the index's width, which is `dim` if it had none."""
        if self.view.dim is None:
            claim_record(self.collection, ids.WIDTH, Width(dim))
            self.refresh()
        return self.view.dim or dim

    def claim_generation(self, codebook: Codebook, index_rows: int, packs: bool) -> bool:
        """Publishes a codebook. Returns false if another writer took its number first, and that writer's stands."""
        ours = GenerationHeader(StoredBytes.write(self.collection, codebook.to_bytes()), index_rows, packs)
        standing = claim_record(self.collection, ids.generation_header(codebook.generation), ours)
        with self._lock:
            self.refresh()
            if all(header.codebook != ours.codebook for header in self.headers.values()):
                self.collection.delete(has_id(ours.codebook.ids))
        return standing == ours

    def codebook(self, generation: int) -> Codebook:
        if codebook := self._codebooks.get(generation):
            return codebook
        with self._lock:
            if generation not in self.headers:
                self.refresh()
            if generation not in self.headers:
                raise ValueError(f"it names generation {generation}, which does not exist")
            if generation not in self._codebooks:
                what = f"Codebook {generation}"
                codebook = Codebook.from_bytes(
                    generation, self.headers[generation].codebook.read(self.collection, what)
                )
                if len(codebook.mean) != self.view.dim:
                    raise DamagedIndexError.of(what, "its width is not the index's")
                self._codebooks[generation] = codebook
            return self._codebooks[generation]

    def native_codebook(self, generation: int) -> _native.Codebook | None:
        return self.codebook(generation).native if generation else None

    def reconstruct(self, record: Record) -> Floats:
        try:
            blob = blob_of(record.payload)
            dim = self.view.dim or self.refresh_if_stale().dim or 0
            return _native.reconstruct(blob, dim, self.native_codebook(generation_of(blob)))
        except BLOB_ERRORS as error:
            raise damaged_tokens(record, error) from error

    def _announce(self) -> None:
        self.collection.update_payloads([Record(ids.MANIFEST, {fields.REVISION: new_revision()})])
        self.refresh()

    def _read_new_headers(self) -> None:
        while len(self.headers) < MAX_GENERATION:
            numbers = range(len(self.headers) + 1, len(self.headers) + 1 + _HEADERS_A_REQUEST)
            found = read_records(self.collection, [ids.generation_header(n) for n in numbers], GenerationHeader)
            for number in numbers:
                if (header := found.get(ids.generation_header(number))) is None:
                    return
                self.headers[number] = header

    def _held(self, first: int, end: int) -> list[int]:
        """The generations in a range that hold documents, in as many requests as they cut it into pieces."""
        held, ranges = [], [(first, end)]
        while ranges:
            first, end = ranges.pop()
            if first >= end:
                continue
            for record in self.collection.scroll(fields.in_generations(first, end), [fields.GENERATION], 1)[0]:
                if type(generation := record.payload.get(fields.GENERATION)) is not int:
                    raise DamagedIndexError.of(f"The point {record.id}", "its generation is not a whole number")
                held.append(generation)
                ranges += [(first, generation), (generation + 1, end)]
        return sorted(held)


BLOB_ERRORS = (KeyError, TypeError, ValueError)


def blob_of(payload: Json) -> bytes:
    return pybase64.b64decode(payload[fields.TOKENS], None, True)


def generation_of(blob: bytes) -> int:
    """The codebook that a blob names: 0 if it is staged."""
    return int.from_bytes(blob[: HEADER.size // 2], "little")


def damaged_tokens(record: Record, cause: Exception) -> DamagedIndexError:
    id = record.payload.get(fields.ID, record.id)
    return DamagedIndexError(
        f"The stored tokens of document {id!r:.200} are damaged ({cause!s:.200}). "
        "Add the document again, or for an attached index run sync with its id."
    )
