"""What the rest of the package asks of a model."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from li_adapter.arrays import Floats, Ints
from li_adapter.errors import InputError

DEFAULT_MODEL = "colbert-ir/colbertv2.0"

type Overflow = Literal["split", "truncate"]


@dataclass(frozen=True)
class ModelSpec:
    """Everything that decides a text's vectors. The manifest stores it, and loading checks it."""

    name: str  # a hub name, or a folder's absolute path
    revision: str  # the hub's commit, or a digest of the folder's files
    kind: Literal["text", "constbert", "pages"]
    dim: int
    document_length: int
    overflow: Overflow
    tokenization: str  # a digest of the tokenizer, markers, query fill and skipped words


@dataclass(frozen=True)
class Encoded:
    """The scored rows of one query, text or page, and where each came from."""

    rows: Floats  # (n, dim)
    spans: Ints | None = None  # (n, 2) character offsets; empty (start == end) for markers and query fill
    token_ids: Ints | None = None  # (n,) vocabulary ids
    boxes: Floats | None = None  # (n, 4) left, top, right, bottom as shares of the page; empty for other rows
    truncated: bool = False  # whether some of the text has no rows
    windows: int = 1  # how many parts the model read it in, each without the others' context
    unknown_share: float = 0.0  # of the text's tokens, those that the vocabulary lacks


class Encoder(ABC):
    """A late-interaction model. Safe to share between threads; a result never depends on the rest of its batch."""

    spec: ModelSpec

    @abstractmethod
    def encode_queries(self, texts: Sequence[str]) -> list[Encoded]: ...

    @abstractmethod
    def encode_documents(self, texts: Sequence[str]) -> list[Encoded]:
        """Returns one result a text, in order. A split text's windows are joined."""

    def encode_images(self, images: Sequence[Any]) -> list[Encoded]:
        """Takes upright RGB PIL images."""
        raise InputError(f"{self.spec.name} encodes text, not images. Pass texts, or use a page model such as ColPali.")
