"""Fitting requests into the caps of a collection's strict mode."""

import heapq
import sys
from collections.abc import Iterator, Sequence
from itertools import batched
from typing import NamedTuple, Self

from qdrant_client import models

from li_adapter.errors import warn
from li_adapter.stores.base import SPARSE_VECTOR, Json, Point, Sparse
from li_adapter.stores.filters import is_filter, leaves, map_clauses

_UNLIMITED = sys.maxsize


class Limits(NamedTuple):
    page: int = _UNLIMITED
    queries: int = _UNLIMITED
    points: int = _UNLIMITED
    conditions: int = _UNLIMITED
    condition_size: int = _UNLIMITED
    sparse_length: int = _UNLIMITED

    @classmethod
    def of(cls, info: models.CollectionInfo) -> Self:
        strict = info.config.strict_mode_config
        if strict is None or not strict.enabled:
            return cls()
        sparse = (strict.sparse_config or {}).get(SPARSE_VECTOR)
        caps = (
            strict.max_query_limit,
            strict.search_max_batchsize,
            strict.upsert_max_batchsize,
            strict.filter_max_conditions,
            strict.condition_max_size,
            sparse.max_length if sparse else None,
        )
        return cls(*(cap or _UNLIMITED for cap in caps))

    def split(self, filter: Json | None) -> Sequence[Json | None]:
        """Returns filters within the caps that no point passes twice, and whose union is `filter`.

        One that cannot be made to fit is returned all the same, for the server to name its fault.
        """
        if not filter or self.condition_size == _UNLIMITED:
            return [filter]
        shortened = self._shorten_lists(filter)
        must = filter.get("must", [])
        id_lists = [condition for condition in must if len(condition.get("has_id", ())) > self.condition_size]
        if not id_lists or sum(1 for _ in leaves(shortened)) <= self.conditions:
            return [shortened]
        longest = max(id_lists, key=lambda condition: len(condition["has_id"]))
        others = [condition for condition in must if condition is not longest]
        ids = list(dict.fromkeys(longest["has_id"]))
        halves = ids[: len(ids) // 2], ids[len(ids) // 2 :]
        return [part for half in halves for part in self.split({**filter, "must": [{"has_id": half}, *others]})]

    def _shorten_lists(self, source: Json) -> Json:
        """Rewrites each overlong list of ids or values as a choice between shorter ones."""
        match source:
            case {"has_id": ids} if len(ids) > self.condition_size:
                return {"should": [{"has_id": part} for part in self._parts(ids)]}
            case {"match": {"any": values}} if len(values) > self.condition_size:
                return {"should": [{**source, "match": {"any": part}} for part in self._parts(values)]}
            case {"nested": nested}:
                return {"nested": {**nested, "filter": self._shorten_lists(nested["filter"])}}
        return map_clauses(source, self._shorten_lists) if is_filter(source) else source

    def _parts[T](self, values: list[T]) -> Iterator[list[T]]:
        return map(list, batched(values, self.condition_size, strict=False))

    def trim(self, point: Point) -> Point:
        """Keeps the heaviest entries of an overlong sparse vector, which only serves to find candidates."""
        if point.sparse is None or len(point.sparse.indices) <= self.sparse_length:
            return point
        warn(
            f"Strict mode caps sparse vectors at {self.sparse_length} entries, so long documents are harder to find. "
            f"Raise max_length for the vector {SPARSE_VECTOR!r}."
        )
        kept = heapq.nlargest(self.sparse_length, zip(*point.sparse, strict=True), key=lambda entry: entry[1])
        return point._replace(sparse=Sparse([index for index, _ in kept], [value for _, value in kept]))
