"""What the rest of the package asks of Qdrant, embedded or served.

Filters, index schemas and the application's queries are plain JSON in Qdrant's REST form, so that nothing here needs
qdrant-client. Every failure is a `LateIndexError`. Every object may be shared between threads.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from li_adapter.arrays import Floats

type PointId = int | str  # an unsigned 64-bit int, or a UUID in lower case with hyphens
type Json = dict[str, Any]
type Fields = bool | Sequence[str]  # the whole payload, none of it, or these keys
type WriteMode = Literal["upsert", "insert_only", "update_only"]

SPARSE_VECTOR = "centroids"
MULTIVECTOR = "fixed"


class Sparse(NamedTuple):
    indices: list[int]
    values: list[float]


class Point(NamedTuple):
    id: PointId
    payload: Json
    sparse: Sparse | None = None
    multivector: Floats | None = None


class Record(NamedTuple):
    id: PointId
    payload: Json


class Ranking(NamedTuple):
    """Points by falling score."""

    ids: list[PointId]
    scores: list[float]


@dataclass(frozen=True)
class MultivectorLayout:
    """How Qdrant stores and searches fixed-size rows, by dot-product MaxSim."""

    dim: int
    graph: bool = False
    datatype: Literal["float32", "float16", "turbo4"] = "float16"
    quantization: Literal["int8", "binary"] | None = None


class Collection(ABC):
    """One collection, or an alias of one. A write is visible and survives a kill once it returns."""

    name: str
    remote: bool  # whether a request costs a network round trip

    @abstractmethod
    def upsert(self, points: Sequence[Point], *, mode: WriteMode = "upsert", condition: Json | None = None) -> None:
        """Writes whole points. An existing point that fails `condition` is silently left as it is."""

    @abstractmethod
    def update_payloads(self, records: Sequence[Record], *, remove: Sequence[str] = ()) -> None:
        """Sets each record's top-level keys and deletes those of `remove` that it lacks. Skips absent points.

        The keys of `remove` end up exactly as in the record, a None as null. For any other top-level key None deletes
        it, as in Qdrant. Nulls further down are kept.
        """

    @abstractmethod
    def delete(self, filter: Json) -> None:
        """Deletes the points that pass. Select ids with `has_id`."""

    @abstractmethod
    def search(self, queries: Sequence[Sparse | Floats], limit: int, filter: Json | None = None) -> list[Ranking]:
        """Runs sparse or multivector queries in one round trip, without payloads."""

    @abstractmethod
    def query(self, prefetch: Sequence[Json], limit: int, filter: Json | None = None) -> list[PointId]:
        """Runs the application's own queries (Qdrant `Prefetch` objects), each under `filter`, in one round trip.

        A query without a limit gets `limit`. Returns the distinct ids, interleaving the queries' rankings.
        """

    @abstractmethod
    def fetch(self, ids: Sequence[PointId], fields: Fields = True, filter: Json | None = None) -> list[Record]:
        """Returns those of the points that exist and pass, in any order, in one round trip."""

    @abstractmethod
    def scroll(
        self, filter: Json | None, fields: Fields, limit: int, offset: PointId | None = None
    ) -> tuple[list[Record], PointId | None]:
        """Returns up to `limit` points in id order from `offset`, and the next page's offset or None at the end."""

    @abstractmethod
    def count(self, filter: Json | None = None) -> int:
        """Counts exactly."""

    @abstractmethod
    def payload_indexes(self) -> dict[str, Json]:
        """Returns each indexed field's schema with its parameters, such as `{"type": "keyword"}`."""

    @abstractmethod
    def create_payload_index(self, field: str, schema: Json) -> None: ...

    @abstractmethod
    def optimize(self) -> None:
        """Compacts and indexes segments where Qdrant does not do so by itself."""

    def pages(self, filter: Json | None, fields: Fields, size: int) -> Iterator[list[Record]]:
        """Yields every point that passes, a page at a time."""
        offset = None
        while True:
            records, offset = self.scroll(filter, fields, size, offset)
            if records:
                yield records
            if offset is None:
                return


class Database(ABC):
    """A folder, a server or the caller's client: the place where collections live."""

    @abstractmethod
    def exists(self, name: str) -> bool:
        """Whether a collection or an alias has this name."""

    @abstractmethod
    def open(self, name: str) -> Collection:
        """Raises `MissingCollectionError` if there is none, as does any later request once it has been dropped."""

    @abstractmethod
    def create(self, name: str, *, multivector: MultivectorLayout | None = None, like: str | None = None) -> Collection:
        """Makes a collection for our vectors, sharded and replicated like `like`. Raises `CollectionExistsError`."""

    @abstractmethod
    def drop(self, name: str) -> None:
        """Deletes a collection if it exists."""

    @abstractmethod
    def close(self) -> None:
        """Releases folders and connections. A caller's own client stays open."""
