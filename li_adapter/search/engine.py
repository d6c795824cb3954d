"""One search, from a query matrix to hits."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import batched

from li_adapter.arrays import Floats
from li_adapter.errors import InputError
from li_adapter.results import Hit, Hits
from li_adapter.search import effort
from li_adapter.search.documents import Judge
from li_adapter.search.pool import Pool
from li_adapter.search.timing import Stopwatch
from li_adapter.stored import fields
from li_adapter.stored.catalog import Catalog
from li_adapter.stored.ids import is_ours
from li_adapter.stores.base import Json, PointId, Ranking, Record, Sparse
from li_adapter.stores.filters import all_of

_FETCHED = 512  # blobs in one request
_SCROLLED = 256
_DEEPEST = 16_384


class StaleViewError(Exception):
    """The index has a generation or a manifest that the search did not know of. It must start again."""


@dataclass(slots=True)
class _Queue:
    """A first stage's ranking, and how much of it has been reranked."""

    ids: list[PointId]
    scores: list[float]
    complete: bool  # whether the first stage has no more
    taken: int = 0


class Search:
    def __init__(self, catalog: Catalog, query: Floats, judge: Judge, clock: Stopwatch) -> None:
        self._catalog = catalog
        self._view = catalog.view
        self._tokens = catalog.collection
        self._judge = judge
        self._clock = clock
        self._pool = Pool(catalog, query)
        self._without_tokens: dict[PointId, None] = {}  # an ordered set
        self._finalists: list[PointId] | None = None  # exact and confirmed; None once the pool has changed
        self._view_checked = False
        if self._view.dim not in (None, query.shape[1]):
            raise InputError(
                f"The vectors of the query have width {query.shape[1]}, but the index has width {self._view.dim}. "
                "Use the model that made the index."
            )

    def rerank(self, ids: Sequence[PointId], count: int) -> Hits:
        self._add_named(ids)
        return self._hits(count)

    def run(self, count: int, candidates: int | None, named: Sequence[PointId] = ()) -> Hits:
        """Finds the best `count`. `candidates` fixes the effort, and `named` are reranked whatever we find."""
        quota = candidates and max(candidates, count)
        depth = quota or effort.depth(count)
        if named:
            self._add_named(named)
        while True:
            queues = self._first_stage(depth, quota)
            while (satisfied := self._rerank(queues, count, quota)) and not self._confirm(count):
                pass
            if satisfied or self._judge.has_given_up():
                break
            if not all(queue.complete for queue in queues) and depth < _DEEPEST:
                depth *= 4
            elif not self._sweep(count, quota) and self._judge.widen():
                depth = quota or effort.depth(count)
            else:
                break
        return self._hits(count)

    def _first_stage(self, depth: int, quota: int | None) -> list[_Queue]:
        generations = [generation for generation in self._view.live if generation]
        filter = self._judge.token_filter
        unranked: list[PointId] = []
        queries: list[Sparse | Floats]
        if self._view.dim is None:
            queries = []
        elif self._view.manifest.first_stage == "multivector":
            queries = [self._pool.query]
        else:
            if 0 in self._view.live:
                pages = self._tokens.pages(all_of(fields.in_generation(0), filter), False, _FETCHED)
                unranked = [record.id for page in pages for record in page]
            queries = [self._probe(generation, quota) for generation in generations]
        self._clock.lap("probe")
        rankings = self._tokens.search(queries, depth, filter) if queries else []
        passing = self._judge.sieve([*unranked, *(id for ranking in rankings for id in ranking.ids)])
        self._clock.lap("candidates")
        if unranked:
            self._add(unranked if passing is None else [id for id in unranked if id in passing], filter)
        return [_Queue(*_among(ranking, passing), complete=len(ranking.ids) < depth) for ranking in rankings]

    def _probe(self, generation: int, quota: int | None) -> Sparse:
        codebook = self._catalog.codebook(generation)
        groups = effort.GROUPS if len(codebook.centroids) > effort.FLAT else len(codebook.centroids)
        scorer = self._pool.scorer(generation)
        return Sparse(*scorer.probe(effort.PROBES, groups, codebook.frequencies, effort.BUDGET, codebook.first_index))

    def _rerank(self, queues: list[_Queue], count: int, quota: int | None) -> bool:
        """Scores candidates until more are unlikely to matter. Returns false if the queues ran out first."""
        while True:
            threshold = self._pool.threshold(count)
            wanted = [self._wanted(queue, threshold, count, quota) for queue in queues]
            batch: list[PointId] = []
            for queue, number in zip(queues, wanted, strict=True):
                batch += queue.ids[queue.taken : queue.taken + number]
                queue.taken = min(queue.taken + number, len(queue.ids))
            if not batch:
                break
            self._add(batch, self._judge.token_filter)
        if len(self._pool.scores) < (quota or count):
            return False
        short = [queue for queue, number in zip(queues, wanted, strict=True) if number]
        return bool(quota) or not short or len(self._pool.records) >= effort.depth(count)

    def _wanted(self, queue: _Queue, threshold: float, count: int, quota: int | None) -> int:
        if quota:
            return max(quota - queue.taken, quota - len(self._pool.scores), 0)
        known = self._pool.scores
        reranked = [rank for rank in range(queue.taken) if queue.ids[rank] in known]
        if len(known) < count or len(reranked) < 3:
            return effort.first_batch(count) if len(known) < count or queue.taken < len(queue.ids) else 0
        if queue.taken == len(queue.ids):
            # The ranking is used up. Look further if its tail still gave hits, or if it held little to choose from.
            last_hit = max((rank for rank in reranked if known[queue.ids[rank]] >= threshold), default=-1)
            return int(2 * last_hit >= queue.taken)
        first_stage = [queue.scores[rank] for rank in reranked] + queue.scores[queue.taken :]
        return effort.further_candidates(first_stage, [known[queue.ids[rank]] for rank in reranked], threshold, count)

    def _sweep(self, count: int, quota: int | None) -> bool:
        """Scores documents that share no centroid with the query. Returns whether there are now enough hits."""
        enough = quota or effort.depth(count)
        filter = all_of(fields.IS_DOCUMENT, self._judge.token_filter)
        all_scored = self._view.latest == 0 and self._view.manifest.first_stage == "sparse"
        for page in () if all_scored else self._tokens.pages(filter, False, _SCROLLED):
            ids = [record.id for record in page if record.id not in self._pool.records]
            passing = self._judge.sieve(ids)
            self._clock.lap("candidates")
            self._add(ids if passing is None else [id for id in ids if id in passing], self._judge.token_filter)
            if len(self._pool.scores) >= enough:
                self._confirm_all(count)
                if len(self._pool.scores) >= count or self._judge.has_given_up():
                    return True
        self._confirm_all(count)
        return len(self._pool.scores) >= count

    def _add_named(self, ids: Sequence[PointId]) -> None:
        ids = [id for id in dict.fromkeys(ids) if not is_ours(id)]
        # An attached index's copies may be stale, and the documents will be asked anyway.
        self._add(ids, self._judge.token_filter if self._view.manifest.source is None else None)
        self._without_tokens = dict.fromkeys(id for id in ids if id not in self._pool.records)

    def _add(self, ids: Sequence[PointId], filter: Json | None) -> None:
        fresh = [id for id in dict.fromkeys(ids) if id not in self._pool.records and id not in self._without_tokens]
        for batch in batched(fresh, _FETCHED, strict=False):
            records = self._fetch(batch, filter)
            self._clock.lap("fetch")
            self._pool.add(records)
            self._finalists = None
            self._clock.lap("rerank")

    def _fetch(self, ids: Sequence[PointId], filter: Json | None) -> list[Record]:
        """The first fetch also reads the points that show whether the view is current."""
        if self._view_checked:
            return self._tokens.fetch(ids, True, filter)
        watched = self._view.watched
        records = self._tokens.fetch([*ids, *watched], True, filter and {"should": [{"has_id": watched}, filter]})
        if not self._view.is_current([record for record in records if record.id in watched]):
            raise StaleViewError
        self._view_checked = True
        return [record for record in records if record.id not in watched]

    def _confirm(self, count: int) -> bool:
        finalists = self._pool.finalists(count)
        self._pool.make_exact(finalists)
        self._clock.lap("rerank")
        unchanged = self._judge.confirm(self._pool, finalists, list(self._without_tokens))
        self._finalists = finalists if unchanged else None
        self._clock.lap("documents")
        return unchanged

    def _confirm_all(self, count: int) -> None:
        while not self._confirm(count):
            pass

    def _hits(self, count: int) -> Hits:
        if not self._view_checked:
            self._fetch((), None)
        pool = self._pool
        if self._finalists is None:
            self._confirm_all(count)
        hits = Hits()
        for id in sorted(self._finalists or (), key=pool.scores.__getitem__, reverse=True)[:count]:
            document_id, text, payload = self._judge.describe(pool, id)
            hits.append(Hit(document_id, pool.scores[id], pool.scores[id] / len(pool.query), text, payload))
        hits.unscored = list(self._judge.unscored)
        hits.candidates = len(pool.records)
        self._clock.lap("documents")
        hits.timings = self._clock.seconds
        return hits


def _among(ranking: Ranking, passing: set[PointId] | None) -> tuple[list[PointId], list[float]]:
    if passing is None:
        return ranking
    kept = [rank for rank, id in enumerate(ranking.ids) if id in passing]
    return [ranking.ids[rank] for rank in kept], [ranking.scores[rank] for rank in kept]
