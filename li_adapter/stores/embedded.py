"""Collections in a folder, served in this process by Qdrant Edge: one shard in each subfolder."""

import functools
import os
import shutil
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import batched
from pathlib import Path
from typing import Concatenate, override

import qdrant_edge as edge

from li_adapter.arrays import Floats
from li_adapter.errors import DamagedIndexError, InputError, LateIndexError, StoreError
from li_adapter.stores import edge_types, shard_files
from li_adapter.stores.base import (
    MULTIVECTOR,
    SPARSE_VECTOR,
    Collection,
    Database,
    Fields,
    Json,
    MultivectorLayout,
    Point,
    PointId,
    Ranking,
    Record,
    Sparse,
    WriteMode,
)
from li_adapter.stores.edge_types import optional_filter, to_filter
from li_adapter.stores.filters import all_of, has_id, to_json
from li_adapter.stores.nulls import write_nulls
from li_adapter.stores.shared import (
    check_name,
    interleave,
    missing,
    payload_changes,
    payload_selector,
    plain_id,
    point_of,
    records_of,
    taken,
    unusable,
)

# Unindexed points search as fast as indexed ones, but opening a shard reads them all.
MAX_UNINDEXED = 50_000
# Edge keeps its last two log files, each at least one entry long, and drops the others at a flush.
_POINTS_PER_LOG_ENTRY = 32
_LOG_ENTRIES_PER_FLUSH = 256

_MODES = {
    "upsert": edge.UpdateMode.Upsert,
    "insert_only": edge.UpdateMode.InsertOnly,
    "update_only": edge.UpdateMode.UpdateOnly,
}


def _translated[**P, R](
    method: Callable[Concatenate[EmbeddedCollection, P], R],
) -> Callable[Concatenate[EmbeddedCollection, P], R]:
    """Turns Edge's errors, which are bare `Exception`s, into ours."""

    @functools.wraps(method)
    def call(self: EmbeddedCollection, /, *args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return method(self, *args, **kwargs)
        except LateIndexError:
            raise
        except Exception as error:
            self.load()  # names the cause if another thread has dropped or closed the collection meanwhile
            if isinstance(error, TypeError | ValueError | OverflowError | AttributeError):
                raise unusable(self.name, error) from error
            raise StoreError(f"Qdrant refused a request to {self.name!r}: {str(error).partition('\n')[0]}") from error

    return call


class EmbeddedCollection(Collection):
    remote = False

    def __init__(self, database: EmbeddedDatabase, path: Path) -> None:
        self.name = path.name
        self._database = database
        self._path = path
        self._loaded: edge.EdgeShard | None = None
        self._log_entries = self._unindexed = 0

    @property
    def _shard(self) -> edge.EdgeShard:
        return self._loaded or self.load()

    def load(self) -> edge.EdgeShard:
        """Returns the shard, reading it from disk unless that has been done."""
        with self._database.lock:
            if not self._loaded:
                if not self._database.exists(self.name):
                    raise missing(self.name, self._database.place)
                self._loaded = shard_files.load(self._path)
                self._unindexed = shard_files.unindexed_points(self._path)
            return self._loaded

    def unload(self) -> None:
        """Waits for other threads' requests. Their next ones wait for the database's lock, which the caller holds."""
        shard, self._loaded = self._loaded, None
        while shard:
            try:
                shard.close()
                break
            except RuntimeError as error:
                if "borrowed" not in str(error):  # Edge's only sign of a request in progress
                    raise
                time.sleep(0.001)

    @override
    @_translated
    def upsert(self, points: Sequence[Point], *, mode: WriteMode = "upsert", condition: Json | None = None) -> None:
        converted = [edge_types.point(point) for point in points]
        shard, guard = self._shard, optional_filter(condition)
        self._require_space(sum(map(edge_types.point_bytes, points)))
        for batch in batched(converted, _POINTS_PER_LOG_ENTRY, strict=False):
            shard.update(edge.UpdateOperation.upsert_points(list(batch), guard, _MODES[mode]))
            self._log_entries += 1
            if self._log_entries % _LOG_ENTRIES_PER_FLUSH == 0:
                shard.flush()
        self._unindexed += len(points)
        if self._unindexed >= MAX_UNINDEXED:
            self._unindexed = 0
            with suppress(shard_files.DiskFullError):  # the write itself stands, and indexing can wait
                self.optimize()

    @override
    @_translated
    def update_payloads(self, records: Sequence[Record], *, remove: Sequence[str] = ()) -> None:
        def read(ids: list[PointId]) -> list[Point]:
            return list(map(point_of, self._shard.retrieve(list(ids), True, True)))

        operations = []
        for record in write_nulls(self, read, records, remove):
            # Selected by id, an absent point would be an error.
            selected = to_filter(has_id([record.id]))
            present, absent = payload_changes(record, remove)
            if absent:
                operations.append(edge.UpdateOperation.delete_payload_by_filter(selected, absent))
            if present:
                operations.append(edge.UpdateOperation.set_payload_by_filter(selected, present))
        for operation in operations:
            self._require_space(0)  # each writes a whole payload anew
            self._shard.update(operation)

    @override
    @_translated
    def delete(self, filter: Json) -> None:
        self._require_space(0, shard_files.SPARE_BYTES // 4)  # so that it still works once adding has been refused
        self._shard.update(edge.UpdateOperation.delete_points_by_filter(to_filter(filter)))

    @override
    @_translated
    def search(self, queries: Sequence[Sparse | Floats], limit: int, filter: Json | None = None) -> list[Ranking]:
        shard, condition = self._shard, optional_filter(filter)
        rankings = []
        for query in queries:
            if isinstance(query, Sparse):
                nearest = edge.Query.Nearest(edge.SparseVector(*query), SPARSE_VECTOR)
            else:
                nearest = edge.Query.Nearest(query.tolist(), MULTIVECTOR)
            hits = shard.search(edge.SearchRequest(nearest, limit, filter=condition))
            rankings.append(Ranking([plain_id(hit.id) for hit in hits], [hit.score for hit in hits]))
        return rankings

    @override
    @_translated
    def query(self, prefetch: Sequence[Json], limit: int, filter: Json | None = None) -> list[PointId]:
        requests = [
            edge.QueryRequest(
                **edge_types.query_arguments(query, limit),
                filter=optional_filter(all_of(filter, to_json(query.get("filter")))),
            )
            for query in prefetch
        ]
        return interleave([plain_id(hit.id) for hit in self._shard.query(request)] for request in requests)

    @override
    @_translated
    def fetch(self, ids: Sequence[PointId], fields: Fields = True, filter: Json | None = None) -> list[Record]:
        if filter and ids:
            return self.scroll(all_of(has_id(ids), filter), fields, len(ids))[0]
        return records_of(self._shard.retrieve(list(ids), payload_selector(fields), False))

    @override
    @_translated
    def scroll(
        self, filter: Json | None, fields: Fields, limit: int, offset: PointId | None = None
    ) -> tuple[list[Record], PointId | None]:
        request = edge.ScrollRequest(offset, limit, optional_filter(filter), payload_selector(fields), False)
        found, following = self._shard.scroll(request)
        return records_of(found), None if following is None else plain_id(following)

    @override
    @_translated
    def count(self, filter: Json | None = None) -> int:
        return self._shard.count(edge.CountRequest(True, optional_filter(filter)))

    @override
    @_translated
    def payload_indexes(self) -> dict[str, Json]:
        return {field: edge_types.index_schema(info) for field, info in self._shard.info().payload_schema.items()}

    @override
    @_translated
    def create_payload_index(self, field: str, schema: Json) -> None:
        self._require_space(0)
        self._shard.update(edge.UpdateOperation.create_field_index(field, edge_types.index_params(schema)))

    @override
    @_translated
    def optimize(self) -> None:
        self._require_space(0, shard_files.SPARE_BYTES + 2 * shard_files.allocated_bytes(self._path))
        self._shard.optimize()
        self._shard.flush()
        self._unindexed = 0
        shard_files.warm(self._path)

    def _require_space(self, written: int, spare: int = shard_files.SPARE_BYTES) -> None:
        self.load()  # names a collection that has been dropped
        shard_files.require_space(self._path, spare + 3 * written)  # in the log, the storage and an index


class EmbeddedDatabase(Database):
    def __init__(self, folder: Path) -> None:
        self._folder = folder.expanduser().absolute()
        self.place = f"the folder {str(self._folder)!r}"
        self._collections: dict[str, EmbeddedCollection] = {}
        self.lock = threading.RLock()
        self._closed = False
        if self._folder.exists() and not self._folder.is_dir():
            raise InputError(f"{str(folder)!r} is a file. Give a folder, or the URL of a Qdrant server.")
        if (self._folder / "meta.json").is_file() and (self._folder / ".lock").is_file():
            raise InputError(
                f"{str(folder)!r} was made by qdrant-client's local mode, which embedded Qdrant cannot read. "
                "Pass QdrantClient(path=...) as the location, or pick another folder."
            )

    @override
    def exists(self, name: str) -> bool:
        return shard_files.is_shard(self._path(name))

    @override
    def open(self, name: str) -> Collection:
        with self.lock:
            path = self._path(name)
            collection = self._collections.setdefault(name, EmbeddedCollection(self, path))
            collection.load()
            return collection

    @override
    def create(self, name: str, *, multivector: MultivectorLayout | None = None, like: str | None = None) -> Collection:
        path = self._path(name)
        with self._staging(f"create {name!r}") as staging:
            if self.exists(name):
                raise taken(name, self.place)
            if path.exists():
                raise StoreError(f"{str(path)!r} exists and is not a collection. Pick another name or folder.")
            shard_files.create(staging, edge_types.config(multivector))
            staging.rename(path)
            return self.open(name)

    @override
    def drop(self, name: str) -> None:
        if not self.exists(name):
            return
        with self._staging(f"drop {name!r}") as staging:
            with suppress(DamagedIndexError):
                self.open(name)  # fails if someone else has it open
            self._collections[name].unload()
            self._path(name).rename(staging)

    @override
    def close(self) -> None:
        with self.lock:
            self._closed = True
            for collection in self._collections.values():
                collection.unload()

    def _path(self, name: str) -> Path:
        if self._closed:
            raise StoreError(f"The index in {self.place} is closed. Open it again.")
        if check_name(name).startswith(".") or len(os.fsencode(name)) > 255:
            raise InputError(f"{name!r} cannot name a folder. Use at most 255 bytes, and no leading dot.")
        return self._folder / name

    @contextmanager
    def _staging(self, action: str) -> Iterator[Path]:
        """Yields a scratch path. Shards are built and deleted there, so a kill leaves no half collection."""
        from filelock import FileLock  # slow to import, and searching does without it

        staging = self._folder / ".li-adapter-staging"
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            with self.lock, FileLock(self._folder / ".li-adapter-lock"):
                shutil.rmtree(staging, ignore_errors=True)
                try:
                    yield staging
                finally:
                    shutil.rmtree(staging, ignore_errors=True)
        except LateIndexError:
            raise
        except Exception as error:
            raise StoreError(f"Cannot {action} in {self.place}: {error}. Check its permissions and space.") from error
