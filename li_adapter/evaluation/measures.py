"""trec_eval's measures, and how sure a difference between two systems is."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from li_adapter.errors import needs_extra
from li_adapter.evaluation.inputs import Judgements
from li_adapter.evaluation.runs import Ranking

NDCG = "nDCG@10"
CONFIDENCE = 0.95


class Difference(NamedTuple):
    mean: float
    low: float | None  # one query gives no interval
    high: float | None


class Measures:
    def __init__(self, judgements: Judgements, k: int) -> None:
        with needs_extra("eval"):
            from pytrec_eval import RelevanceEvaluator

        self._queries = list(judgements)
        wanted = {NDCG: ("ndcg_cut_10", 10), "MRR@10": ("recip_rank", 10), f"Recall@{k}": (f"recall_{k}", k)}
        self._measures = {
            label: (RelevanceEvaluator(judgements, {name}), name, depth) for label, (name, depth) in wanted.items()
        }

    def by_query(self, rankings: Mapping[str, Ranking]) -> dict[str, NDArray[np.float64]]:
        """Each measure's value for each judged query. One without hits scores 0, as with `trec_eval -c`."""
        values = {}
        for label, (evaluator, name, depth) in self._measures.items():
            found = evaluator.evaluate({query: dict(ranking[:depth]) for query, ranking in rankings.items() if ranking})
            values[label] = np.array([found[query][name] if query in found else 0.0 for query in self._queries])
        return values


def paired_difference(ours: NDArray[np.float64], theirs: NDArray[np.float64]) -> Difference:
    """The mean of the queries' differences, with Student's interval."""
    from scipy.special import stdtrit

    differences = ours - theirs
    mean, count = float(differences.mean()), len(differences)
    if count < 2:
        return Difference(mean, None, None)
    margin = float(stdtrit(count - 1, (1 + CONFIDENCE) / 2) * differences.std(ddof=1) / count**0.5)
    return Difference(mean, mean - margin, mean + margin)
