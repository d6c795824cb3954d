"""What `LateIndex` returns."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from li_adapter.stored.ids import DocumentId
from li_adapter.stores.base import Json


@dataclass(slots=True)
class Hit:
    id: DocumentId
    score: float  # MaxSim
    relevance: float  # the score's mean over the query's rows
    text: str | None
    payload: Json
    cross_score: float | None = None  # a cross-encoder's, if one ordered the hits


class Entry(NamedTuple):
    """A document without a score."""

    id: DocumentId
    text: str | None
    payload: Json


class Hits(list[Hit]):
    """The hits, best first, and how the search went."""

    def __init__(self, hits: Iterable[Hit] = ()) -> None:
        super().__init__(hits)
        self.unscored: list[Entry] = []  # candidates that await a sync, in first-stage order
        self.candidates = 0  # documents scored by MaxSim
        self.timings: dict[str, float] = {}  # seconds by stage

    @property
    def left_out(self) -> int:
        return len(self.unscored)


@dataclass
class AddReport:
    added: int = 0
    rows: int = 0
    truncated: list[DocumentId] = field(default_factory=list)  # cut at the document length
    mostly_unknown: list[DocumentId] = field(default_factory=list)  # in a language that the model lacks


@dataclass
class SyncReport:
    checked: int = 0
    encoded: int = 0
    refreshed: int = 0  # whose filter fields were copied again, without encoding
    removed: int = 0
    # Each of these three names the first thousand.
    skipped: dict[DocumentId, str] = field(default_factory=dict)  # with the cause
    truncated: list[DocumentId] = field(default_factory=list)
    mostly_unknown: list[DocumentId] = field(default_factory=list)
    skipped_count: int = 0
    truncated_count: int = 0
    mostly_unknown_count: int = 0
    complete: bool = True  # false if it was asked to stop early


@dataclass(frozen=True)
class Backlog:
    """How far an attached index's tokens are behind its documents."""

    source_documents: int
    not_indexed: int
    stale: int | None  # known only after a scan
    orphaned: int  # tokens of deleted documents
    skipped: int  # documents without usable content, which do not count as behind
    seconds_since_sync: float | None

    @property
    def behind(self) -> int:
        return self.not_indexed + (self.stale or 0) + self.orphaned


@dataclass(frozen=True)
class Status:
    collection: str
    model: str | None
    encodes: Literal["texts", "images"] | None
    preset: str
    dim: int | None
    documents: int
    staged: int  # stored near-lossless, at several times the size, until a codebook suits them
    truncated: int
    generations: dict[int, int]  # documents in each
    kernel: str
    backlog: Backlog | None = None  # for attached indexes


@dataclass(frozen=True)
class Estimate:
    """What attaching would take, for one replica."""

    field: str
    documents: int
    sampled: int
    rows: int
    hours: float  # of encoding, on this machine
    disk_bytes: int
    memory_bytes: int  # that Qdrant must hold; searches are quickest when the disk bytes are cached too
