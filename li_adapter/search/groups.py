"""`group_by`: keeps the best hit for each value of a payload field."""

import json
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

from li_adapter.payloads import values_at
from li_adapter.results import Hit
from li_adapter.stores.base import Collection, Json, PointId


class Groups:
    """A hit is left out if it shares a value with a better one. One without a value is a group of its own."""

    def __init__(self, path: str, documents: Collection) -> None:
        self.best: list[Hit] = []
        self._path = path
        self._documents = documents
        self._values: dict[str, Any] = {}  # by their JSON, which tells 1 from true
        self._seen: list[PointId] = []

    def add(self, hits: Iterable[Hit], point_id: Callable[[Any], PointId]) -> None:
        for hit in hits:
            self._seen.append(point_id(hit.id))
            values = {json.dumps(value, sort_keys=True): value for value in values_at(hit.payload, self._path)}
            if self._values.keys().isdisjoint(values):
                self._values |= values
                self.best.append(hit)

    def exclusions(self) -> Json:
        """A filter for the documents that could still start a group."""
        conditions: list[Json] = [{"has_id": list(self._seen)}]
        for kind in self._matched_kinds:
            if values := [value for value in self._values.values() if type(value) is kind]:
                conditions.append({"key": self._path, "match": {"any": values}})
        return {"must_not": conditions}

    @cached_property
    def _matched_kinds(self) -> tuple[type, ...]:
        """Strict mode refuses to match a field that has no index for it."""
        if "[" in self._path:  # a filter would heed the positions, which `values_at` does not
            return ()
        if not self._documents.remote:
            return str, int
        index = self._documents.payload_indexes().get(self._path, {})
        kinds = {"keyword": (str,), "uuid": (str,), "integer": (int,) if index.get("lookup", True) else ()}
        return kinds.get(index.get("type", ""), ())
