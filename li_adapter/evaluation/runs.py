"""Runs queries through a system, and writes the result as a TREC run."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter
from urllib.parse import quote

import numpy as np

from li_adapter.evaluation.inputs import Queries
from li_adapter.limits import MAX_HITS
from li_adapter.progress import progress_bar

type Ranking = list[tuple[str, float]]  # documents and their scores, best first
type System = Callable[[str, int], Ranking]  # takes a query, and how many documents are wanted


@dataclass(frozen=True)
class Run:
    rankings: dict[str, Ranking]  # by query id
    seconds: list[float]

    def milliseconds(self, percentile: float = 50) -> float:
        return 1000 * float(np.percentile(self.seconds, percentile))


def run_queries(system: System, queries: Queries, k: int, label: str, progress: bool = False) -> Run:
    """One query at a time, as a user would wait for it."""
    rankings, seconds = {}, []
    with progress_bar(progress, label, lambda: len(queries)) as advance:
        for id, text in queries.items():
            start = perf_counter()
            ranking = distinct(system, text, k)
            seconds.append(perf_counter() - start)
            rankings[id] = _without_ties(ranking)
            advance(1)
    return Run(rankings, seconds)


def distinct(system: System, query: str, k: int) -> Ranking:
    """The best k documents, where several passages may stand for one."""
    count = k
    while True:
        ranking = system(query, count)
        best: dict[str, float] = {}
        for document, score in ranking:
            best.setdefault(document, score)
        if len(best) >= k or len(ranking) < count or count == MAX_HITS:
            return list(best.items())[:k]
        count = min(4 * count, MAX_HITS)


def _without_ties(ranking: Ranking) -> Ranking:
    """trec_eval sorts by float32 score and then by id, so only falling scores keep the system's own order."""
    ceiling = np.float32(np.inf)
    falling = []
    for document, score in ranking:
        ceiling = min(np.float32(score), np.nextafter(ceiling, np.float32(-np.inf)))
        falling.append((document, float(ceiling)))
    return falling


def write_run(path: str | Path, tag: str, rankings: Mapping[str, Ranking]) -> None:
    """The format has no quoting, so white space in an id is percent-encoded."""
    with Path(path).open("w", encoding="utf-8", newline="\n") as file:
        for query, ranking in rankings.items():
            for rank, (document, score) in enumerate(ranking, 1):
                file.write(f"{_word(query)} Q0 {_word(document)} {rank} {score:.9g} {_word(tag)}\n")


def _word(text: str) -> str:
    return re.sub(r"[\s\0-\x1f\x7f-\x9f]", lambda found: quote(found[0]), text)
