"""The settings that an index was made with."""

import json
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from li_adapter.encoders.base import ModelSpec
from li_adapter.errors import LateIndexError
from li_adapter.limits import MAX_DIM
from li_adapter.stored.records import RECORD, StoredBytes, parse_record
from li_adapter.stores.base import Json

SMALL_INDEX = 10_000  # documents
FORMAT = 1

type Preset = Literal["compact", "balanced", "accurate"]
type FirstStage = Literal["sparse", "multivector"]


@dataclass(frozen=True)
class Reduction:
    """How a document's rows are cut down before they are stored."""

    pool_factor: int | None = None
    fixed: int | None = None  # rows that find candidates
    fixed_only: bool = False  # store those rows alone
    selector: StoredBytes | None = None

    def __post_init__(self) -> None:
        if any(count is not None and count < 1 for count in (self.pool_factor, self.fixed)):
            raise ValueError("pool_factor and fixed must be at least 1")
        if self.fixed_only and not self.fixed:
            raise ValueError("fixed_only needs fixed")


@dataclass(frozen=True)
class Source:
    """The application's collection that an attached index follows."""

    collection: str
    field: str  # the payload path of the text or the image
    copied_fields: tuple[str, ...] = ()  # whose copies a sync has completed, so filters can use them
    epoch: int = 0  # rises with each replacement
    serving: bool = True  # false while a replacement is being built


@dataclass(frozen=True)
class Manifest:
    format: int
    identity: str  # random: tells an index from a later one of the same name
    preset: Preset
    model: ModelSpec | None
    first_stage: FirstStage
    reduction: Reduction
    filter_fields: tuple[str, ...] = ()
    source: Source | None = None

    @classmethod
    def parse(cls, payload: Json) -> Manifest:
        # A newer format may have any other shape, so its number is read first.
        with suppress(KeyError, TypeError, ValueError, RecursionError):
            if (version := json.loads(payload[RECORD])["format"]) > FORMAT:
                raise LateIndexError(
                    f"The index has format {version}, and this li-adapter reads up to {FORMAT}. Upgrade li-adapter."
                )
        return parse_record(payload, cls)


@dataclass(frozen=True)
class Width:
    """Claimed apart from the manifest, because an index without a model learns it from its first document."""

    dim: int

    def __post_init__(self) -> None:
        if not 1 <= self.dim <= MAX_DIM:
            raise ValueError(f"the vector width must be from 1 to {MAX_DIM}")


@dataclass(frozen=True)
class Size:
    """Roughly how many documents there are, which sets a search's effort. A small index does not say."""

    documents: int = SMALL_INDEX

    def __post_init__(self) -> None:
        if not 0 < self.documents < 2**40:
            raise ValueError("the number of documents is out of range")
