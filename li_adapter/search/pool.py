"""The candidates that one search has scored."""

import math
from collections.abc import Iterable, Sequence
from operator import itemgetter

from li_adapter import _native
from li_adapter.arrays import Floats
from li_adapter.stored.catalog import BLOB_ERRORS, Catalog, blob_of, damaged_tokens, generation_of
from li_adapter.stores.base import PointId, Record

# Estimates use the query in int8. Any within this share of the last hit's score could really be better than it.
_ESTIMATE_SLACK = 0.003
_USUAL_QUERY_VALUES = 32 * 128  # rounding errors average out less in a shorter or narrower query


class Pool:
    def __init__(self, catalog: Catalog, query: Floats) -> None:
        self.query = query
        self.scores: dict[PointId, float] = {}
        self.records: dict[PointId, Record] = {}
        self._catalog = catalog
        self._blobs: dict[PointId, bytes] = {}  # of the candidates whose score is still an estimate
        self._scorers: dict[int, _native.Query] = {}
        self._slack = _ESTIMATE_SLACK * math.sqrt(max(_USUAL_QUERY_VALUES / query.size, 1))

    def scorer(self, generation: int) -> _native.Query:
        if generation not in self._scorers:
            self._scorers[generation] = _native.Query(self.query, self._catalog.native_codebook(generation))
        return self._scorers[generation]

    def add(self, records: Sequence[Record], skim: bool = False) -> None:
        ids = list(map(itemgetter(0), records))
        self.records.update(zip(ids, records, strict=True))
        try:
            self._blobs.update(zip(ids, map(blob_of, map(itemgetter(1), records)), strict=True))
            self._score(ids, exact=False, skim=skim)
        except BLOB_ERRORS as error:
            self._name_the_damaged(records)
            raise damaged_tokens(records[0], error) from error

    def make_exact(self, ids: Iterable[PointId]) -> None:
        estimated = [id for id in ids if id in self._blobs]
        self._score(estimated, exact=True)
        for id in estimated:
            del self._blobs[id]

    def set_exact(self, id: PointId, score: float) -> None:
        self._blobs.pop(id, None)
        self.scores[id] = score

    def best(self, count: int) -> set[PointId]:
        return set(sorted(self.scores, key=self.scores.__getitem__)[-count:])

    def threshold(self, count: int) -> float:
        """The score to beat for a place among the best `count`."""
        return sorted(self.scores.values())[-count] if len(self.scores) >= count else float("-inf")

    def finalists(self, count: int) -> list[PointId]:
        threshold = self.threshold(count)
        threshold -= self._slack * abs(threshold)
        return [id for id, score in self.scores.items() if score >= threshold]

    def _score(self, ids: Sequence[PointId], exact: bool, skim: bool = False) -> None:
        blobs = self._blobs
        generations = list(map(generation_of, map(blobs.__getitem__, ids)))
        distinct = set(generations)
        for generation in distinct:
            own = ids if len(distinct) == 1 else [id for id, g in zip(ids, generations, strict=True) if g == generation]
            scores = self.scorer(generation).score(list(map(blobs.__getitem__, own)), exact, skim)
            self.scores.update(zip(own, scores.tolist(), strict=True))

    def _name_the_damaged(self, records: Sequence[Record]) -> None:
        for record in records:
            self._catalog.reconstruct(record)
