"""Checks candidates against the application's collection, which may have changed since the last sync."""

from collections.abc import Sequence
from itertools import chain
from typing import override

from li_adapter.arrays import max_sim
from li_adapter.results import Entry
from li_adapter.search.documents import Judge
from li_adapter.search.pool import Pool
from li_adapter.source import FreshRows, SourceDocuments
from li_adapter.stored import fields
from li_adapter.stores.base import Json, PointId
from li_adapter.stores.filters import all_of, has_id, payload_keys

ENCODED_A_SEARCH = 8
_FEW = 1000  # documents that pass a filter, whose ids are then quicker to list than to search for
_SELECTIVE = 0.125  # a filter that passes a smaller share of the candidates may well pass so few
_MOST_UNSCORED = 256  # past this, most of the index awaits a sync, and widening would read all of it


class AttachedDocuments(Judge):
    def __init__(
        self, source: SourceDocuments, fresh_rows: FreshRows, filter: Json | None, copied_fields: Sequence[str]
    ) -> None:
        self._source = source
        self._fresh_rows = fresh_rows
        self._filter = filter
        self.token_filter, self._needs_sieve = _split(filter, set(copied_fields))
        self._widened = filter is None
        self._has_listed = self._passes_few = False
        self._payloads: dict[PointId, Json] = {}
        self._judged: set[PointId] = set()
        self._encodings_left = ENCODED_A_SEARCH
        self.unscored: list[Entry] = []

    @override
    def sieve(self, ids: Sequence[PointId]) -> set[PointId] | None:
        if not self._needs_sieve or not ids:
            return None
        passing = {record.id for record in self._source.collection.fetch(ids, False, self._filter)}
        if len(passing) < _SELECTIVE * len(ids):
            self._list_if_few()  # or the search would deepen until it had read the whole index
        return passing

    @override
    def widen(self) -> bool:
        """The copied fields may be stale, so the documents alone decide from here on."""
        if self._widened:
            return False
        self._widened = True
        self._list_if_few()
        if not self._passes_few:
            self.token_filter, self._needs_sieve = None, True
        return True

    def _list_if_few(self) -> None:
        if not self._has_listed:
            self._has_listed = True
            passing, more = self._source.collection.scroll(self._filter, False, _FEW)
            if more is None:
                self.token_filter = has_id(record.id for record in passing)
                self._passes_few, self._needs_sieve = True, False

    @override
    def has_given_up(self) -> bool:
        return len(self.unscored) >= _MOST_UNSCORED

    @override
    def confirm(self, pool: Pool, finalists: Sequence[PointId], without_tokens: Sequence[PointId]) -> bool:
        best_first = sorted(finalists, key=pool.scores.__getitem__, reverse=True)
        pending = [id for id in dict.fromkeys(chain(best_first, without_tokens)) if id not in self._judged]
        if not pending:
            return True
        self._judged.update(pending)
        self._payloads.update(self._source.collection.fetch(pending, True, self._filter))
        return all([self._judge(pool, id) for id in pending])  # noqa: C419 (every one must be judged)

    def _judge(self, pool: Pool, id: PointId) -> bool:
        payload = self._payloads.get(id)
        content = None if payload is None else self._source.content_or_none(payload)
        tokens = pool.records.get(id)
        if content and tokens and tokens.payload.get(fields.FINGERPRINT) == content.fingerprint:
            return True
        was_scored = pool.scores.pop(id, None) is not None
        if payload is None or content is None:
            return not was_scored
        rows = self._fresh_rows.remembered(content)
        if rows is None and self._encodings_left:
            self._encodings_left -= 1
            rows = self._fresh_rows.encode(content)
        if rows is None:
            self.unscored.append(Entry(id, content.text, payload))
            return not was_scored
        pool.set_exact(id, max_sim(pool.query, rows))
        return False

    @override
    def describe(self, pool: Pool, id: PointId) -> Entry:
        payload = self._payloads[id]
        return Entry(id, self._source.text(payload), payload)


def _split(filter: Json | None, copied: set[str]) -> tuple[Json | None, bool]:
    """The conditions that read only copied fields, and whether there are others."""
    parts: list[Json] = []
    for clause, conditions in (filter or {}).items():
        parts += [{clause: [one]} for one in conditions] if clause in ("must", "must_not") else [{clause: conditions}]
    usable = [part for part in parts if (keys := payload_keys(part)) is not None and keys <= copied]
    return all_of(*usable), len(usable) < len(parts)
