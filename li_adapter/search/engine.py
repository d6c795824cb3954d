"""One search, from a query matrix to hits."""

from bisect import bisect_right
from collections.abc import Container, Sequence
from itertools import batched, chain, compress, takewhile
from operator import neg

from li_adapter.arrays import Floats
from li_adapter.errors import InputError
from li_adapter.reduction import within_qdrant_limit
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


class _Queue:
    """A first stage's ranking, and how much of it has been reranked."""

    def __init__(self, ranking: Ranking, depth: int, passing: set[PointId] | None, scored: Container[PointId]) -> None:
        self.complete = len(ranking.ids) < depth  # whether the first stage has no more
        self.ids, self._scores = ranking
        if passing is not None:
            self._scores = list(compress(self._scores, map(passing.__contains__, self.ids)))
            self.ids = _among(self.ids, passing)
        self.taken = len(list(takewhile(scored.__contains__, self.ids)))

    def ranks_of(self, ids: set[PointId]) -> list[int]:
        """Within a tie the order says nothing, so an id counts as the last of its equals."""
        scores = compress(self._scores, map(ids.__contains__, self.ids))
        return [bisect_right(self._scores, -score, key=neg) - 1 for score in scores]


class Search:
    def __init__(self, catalog: Catalog, query: Floats, judge: Judge, clock: Stopwatch) -> None:
        self._catalog = catalog
        self._view = catalog.view
        self._tokens = catalog.collection
        self._scans_multivectors = self._view.manifest.first_stage == "multivector"
        self._thorough = self._view.manifest.preset == "accurate"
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
        plan = self._effort(count)
        depth = quota or plan.depth
        if named:
            self._add_named(named)
        while True:
            queues = self._first_stage(depth, quota)
            while (satisfied := self._rerank(queues, count, quota)) and not self._confirm(count):
                pass
            if satisfied or self._judge.has_given_up():
                break
            if not all(queue.complete for queue in queues) and depth < _DEEPEST:
                depth *= effort.DEEPENING
            elif not self._sweep(count, quota) and self._judge.widen():
                depth = quota or plan.depth
            else:
                break
        return self._hits(count)

    def _effort(self, count: int) -> effort.Plan:
        return effort.plan(count, self._tokens.remote, self._scans_multivectors, self._thorough, self._view.documents)

    def _first_stage(self, depth: int, quota: int | None) -> list[_Queue]:
        generations = [generation for generation in self._view.live if generation]
        filter = self._judge.token_filter
        unranked: list[PointId] = []
        queries: list[Sparse | Floats]
        if self._view.dim is None:
            queries = []
        elif self._scans_multivectors:
            queries = [within_qdrant_limit(self._pool.query)]
        else:
            if 0 in self._view.live:
                self._view_checked = False  # a first codebook would empty this generation
                pages = self._tokens.pages(all_of(fields.in_generation(0), filter), False, _FETCHED)
                unranked = [record.id for page in pages for record in page]
            queries = [self._probe(generation, quota) for generation in generations]
        self._clock.lap("probe")
        rankings = self._tokens.search(queries, depth, filter) if queries else []
        passing = self._judge.sieve(list(chain(unranked, *(ranking.ids for ranking in rankings))))
        self._clock.lap("candidates")
        if unranked:
            self._add(_among(unranked, passing), filter)
        return [_Queue(ranking, depth, passing, self._pool.records) for ranking in rankings]

    def _probe(self, generation: int, quota: int | None) -> Sparse:
        codebook = self._catalog.codebook(generation)
        return effort.sparse_query(self._pool.scorer(generation), codebook, quota, self._thorough, self._view.documents)

    def _rerank(self, queues: list[_Queue], count: int, quota: int | None) -> bool:
        """Scores candidates until more are unlikely to matter. Returns false if the queues ran out first."""
        while True:
            wanted = self._wanted(queues, count, quota)
            batch: list[PointId] = []
            for queue, number in zip(queues, wanted, strict=True):
                batch += queue.ids[queue.taken : queue.taken + number]
                queue.taken = min(queue.taken + number, len(queue.ids))
            if not batch:
                # Documents that share no centroid with the query are worth a scroll only among the few of a filter.
                short = [queue for queue, number in zip(queues, wanted, strict=True) if number]
                has_more = any(not queue.complete or self._judge.token_filter for queue in short)
                return len(self._pool.scores) >= (quota or count) and not has_more
            # Skimming errs less than all but the accurate codec. A caller who fixes the effort gets it in full.
            self._add(batch, self._judge.token_filter, skim=not quota and not self._thorough)

    def _wanted(self, queues: list[_Queue], count: int, quota: int | None) -> list[int]:
        """How many more candidates each queue should give."""
        scores, plan = self._pool.scores, self._effort(count)
        if quota:
            return [max(min(quota, len(queue.ids)) - queue.taken, quota - len(scores), 0) for queue in queues]
        first = plan.first_batch // max(len(queues), 1)
        if len(scores) < count:
            return [max(first, queue.taken, 1) for queue in queues]
        if any(queue.taken < min(first, len(queue.ids)) for queue in queues):
            return [max(first - queue.taken, 0) for queue in queues]
        room = max(plan.most_candidates - len(self._pool.records), 0)
        best = self._pool.best(plan.watched_hits)
        return [min(room, plan.further_candidates(queue.ranks_of(best), queue.taken)) for queue in queues]

    def _sweep(self, count: int, quota: int | None) -> bool:
        """Scores documents that share no centroid with the query. Returns whether there are now enough hits."""
        enough = quota or self._effort(count).depth
        filter = all_of(fields.IS_DOCUMENT, self._judge.token_filter)
        all_scored = self._view.latest == 0 and not self._scans_multivectors
        for page in () if all_scored else self._tokens.pages(filter, False, _SCROLLED):
            ids = [record.id for record in page if record.id not in self._pool.records]
            passing = self._judge.sieve(ids)
            self._clock.lap("candidates")
            self._add(_among(ids, passing), self._judge.token_filter)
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

    def _add(self, ids: Sequence[PointId], filter: Json | None, skim: bool = False) -> None:
        fresh = [id for id in dict.fromkeys(ids) if id not in self._pool.records and id not in self._without_tokens]
        for batch in batched(fresh, _FETCHED, strict=False):
            records = self._fetch(batch, filter)
            self._clock.lap("fetch")
            self._pool.add(records, skim)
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


def _among(ids: list[PointId], passing: set[PointId] | None) -> list[PointId]:
    return ids if passing is None else [id for id in ids if id in passing]
