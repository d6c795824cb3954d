"""The last word on a candidate: whether it is a hit, and with which text and payload."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import override

from li_adapter.results import Entry
from li_adapter.search.pool import Pool
from li_adapter.stored import fields
from li_adapter.stored.catalog import damaged_tokens
from li_adapter.stored.ids import id_from_json
from li_adapter.stores.base import Json, PointId, Record


class Judge(ABC):
    """Serves one search, under one filter."""

    token_filter: Json | None  # the part of the filter that the tokens' collection can apply
    unscored: Sequence[Entry] = ()

    def sieve(self, ids: Sequence[PointId]) -> set[PointId] | None:
        """Those of the first stage's ids that pass the rest of the filter, or None if there is no rest."""
        return None

    def widen(self) -> bool:
        """Loosens `token_filter` after too few hits. Returns whether that could find more."""
        return False

    def has_given_up(self) -> bool:
        return False

    @abstractmethod
    def confirm(self, pool: Pool, finalists: Sequence[PointId], without_tokens: Sequence[PointId]) -> bool:
        """Drops or rescores finalists that are not what their tokens say. Returns whether the pool is unchanged."""

    @abstractmethod
    def describe(self, pool: Pool, id: PointId) -> Entry:
        """A confirmed finalist's id, text and payload."""


class OwnDocuments(Judge):
    """A created index reads tokens, text and payload together, under the filter, so there is nothing left to check."""

    def __init__(self, filter: Json | None) -> None:
        self.token_filter = filter

    @override
    def confirm(self, pool: Pool, finalists: Sequence[PointId], without_tokens: Sequence[PointId]) -> bool:
        return True

    @override
    def describe(self, pool: Pool, id: PointId) -> Entry:
        return describe_own(pool.records[id])


def describe_own(record: Record) -> Entry:
    id, payload = record
    text = payload.get(fields.TEXT)
    try:
        if not isinstance(text, str | None):
            raise TypeError("its text is not a string")
        return Entry(
            id_from_json(payload[fields.ID]) if fields.ID in payload else id, text, fields.without_ours(payload)
        )
    except (KeyError, TypeError, ValueError) as error:
        raise damaged_tokens(record, error) from error
