"""Finds how much effort a search needs to match exhaustive MaxSim, which takes no judgements."""

import math
import random
from dataclasses import dataclass
from itertools import batched
from statistics import mean

from li_adapter.errors import InputError
from li_adapter.evaluation import systems
from li_adapter.evaluation.inputs import Queries
from li_adapter.evaluation.runs import Ranking, Run, run_queries
from li_adapter.index import LateIndex
from li_adapter.inputs import as_count, as_number
from li_adapter.progress import progress_bar

K = 10
EFFORTS = (None, 20, 50, 100, 200, 500, 1000, 2000)  # values of `candidates`
MOST_EXHAUSTIVE = 20_000  # documents; a larger index is held against as many candidates

_RERANKED = 2048  # documents in memory at once
_TIED = 1e-5  # the relative difference within which two scores are one


@dataclass(frozen=True)
class Level:
    candidates: int | None  # None is the default, which adapts to each query
    recall: float
    run: Run


@dataclass(frozen=True)
class EffortReport:
    queries: int
    documents: int
    exhaustive: bool  # whether the reference scored every document
    target: float
    levels: list[Level]

    @property
    def advised(self) -> Level | None:
        """The default if it reaches the target, or else the least effort that does."""
        return next((level for level in self.levels if level.recall >= self.target), None)

    def table(self) -> list[list[str]]:
        rows = [["candidates", f"R@{K}", "median ms", "p95 ms"]]
        for level in self.levels:
            times = [f"{level.run.milliseconds(percentile):.1f}" for percentile in (50, 95)]
            rows.append([str(level.candidates or "default"), f"{level.recall:.3f}", *times])
        return rows


def measure_effort(
    index: LateIndex, queries: Queries, *, sample: int = 50, target: float = 0.98, progress: bool = False
) -> EffortReport:
    """Measures R@10 at rising effort on a seeded sample of the queries, until nothing is missed."""
    if not 0 < as_number(target, "target") <= 1:
        raise InputError(f"target is a recall above 0 and at most 1, not {target}.")
    if not queries or not (documents := len(index)):
        raise InputError("There is nothing to measure. Give at least one query, and an index that holds documents.")
    chosen = dict(random.Random(0).sample(list(queries.items()), min(as_count(sample, "sample"), len(queries))))
    exhaustive = documents <= MOST_EXHAUSTIVE
    best = _best_scores(index, chosen, exhaustive, progress)
    levels: list[Level] = []
    for candidates in EFFORTS:
        system = systems.late(index, {}, candidates=candidates)
        run = run_queries(system, chosen, K, f"candidates={candidates}", progress)
        levels.append(Level(candidates, mean(_recall(run.rankings[id], best[id]) for id in chosen), run))
        if candidates and levels[-1].recall == 1:
            break
    return EffortReport(len(chosen), documents, exhaustive, target, levels)


def _best_scores(index: LateIndex, queries: Queries, exhaustive: bool, progress: bool) -> dict[str, list[float]]:
    ids = [entry.id for entry in index.documents()] if exhaustive else []
    best = {}
    with progress_bar(progress, "Exhaustive search", lambda: len(queries)) as advance:
        for id, text in queries.items():
            (rows,) = index.encode_queries([text])
            if exhaustive:
                hits = [hit for part in batched(ids, _RERANKED, strict=False) for hit in index.rerank(rows, part, k=K)]
            else:
                hits = index.search(rows, K, candidates=MOST_EXHAUSTIVE)
            best[id] = sorted((hit.score for hit in hits), reverse=True)[:K]
            advance(1)
    return best


def _recall(ranking: Ranking, best: list[float]) -> float:
    """Matches scores, not ids, so that any one of several identical documents will do."""
    unmatched = list(best)
    for _, score in ranking:
        if equals := [each for each in unmatched if math.isclose(each, score, rel_tol=_TIED)]:
            unmatched.remove(min(equals, key=lambda each: abs(each - score)))
    return 1 - len(unmatched) / max(len(best), 1)
