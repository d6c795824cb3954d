"""What each part's last complete sync left behind."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from li_adapter.errors import DamagedIndexError
from li_adapter.stored import ids
from li_adapter.stored.records import RECORD, parse_record, write_record
from li_adapter.stores.base import Collection

MAX_PARTS = 1024


@dataclass(frozen=True)
class SyncMark:
    parts: int
    started: float  # Unix time: every earlier change has been seen
    scanned_whole: float
    skipped: int
    copied_fields: tuple[str, ...]
    changed_field: str | None = None
    newer_than: str | None = None  # a value of `changed_field`, from which the next scan may start

    def __post_init__(self) -> None:
        if not 1 <= self.parts <= MAX_PARTS:
            raise ValueError("the number of parts is out of range")


def write_mark(tokens: Collection, part: int, mark: SyncMark) -> None:
    write_record(tokens, ids.sync_mark(part), mark)


def read_mark(tokens: Collection, part: int) -> SyncMark | None:
    return next(iter(_read(tokens, [part])), None)


def all_marks(tokens: Collection) -> list[SyncMark]:
    """The marks of every part, or none while a part has yet to finish."""
    if (first := read_mark(tokens, 1)) is None:
        return []
    others = _read(tokens, range(2, first.parts + 1))
    marks = [first, *(mark for mark in others if mark.parts == first.parts)]
    return marks if len(marks) == first.parts else []


def _read(tokens: Collection, parts: Iterable[int]) -> list[SyncMark]:
    """A damaged mark counts as none: the next sync scans everything, and writes it again."""
    marks = []
    for _, payload in tokens.fetch(list(map(ids.sync_mark, parts)), [RECORD]):
        with suppress(DamagedIndexError):
            marks.append(parse_record(payload, SyncMark))
    return marks
