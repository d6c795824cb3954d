"""How hard a search looks: the centroids that it probes, and the candidates that it reranks.

The constants were tuned on the training queries of SciFact and NFCorpus, to stay about 0.01 of R@10 below an
exhaustive search. Those for size were tuned on the index of benchmarks/scale.py.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from li_adapter import _native
from li_adapter.codec.codebook import Codebook
from li_adapter.stored.manifest import SMALL_INDEX
from li_adapter.stores.base import Sparse

DEEPENING = 8  # how much longer a first stage's ranking is when it is asked for again

_PROBES = 48  # centroids a query row
_FLAT_CENTROIDS = 24_000  # past this, only the groups nearest to the query are scored
_GROUPS = 48
_POSTINGS_A_DOCUMENT = 5.0  # Qdrant's time follows the postings that it reads
_THINNING = 0.35  # the power of the size by which they fall
_MARGIN = 4.0
_THOROUGH = 3  # times the effort, for the accurate preset
# Powers of the size. The ranking deepens faster than the rerank, since asking a large index twice is slow.
_MARGIN_GROWTH, _DEPTH_GROWTH = 1 / 16, 1 / 8
_FIRST_BATCH_GROWTH = 1 / 3  # the head of a large ranking is full of near-ties, which a short batch would stop within
_SMALLEST_STEP = 6
_ROUND_TRIP = 20  # the candidates that one costs as much as
_FEWEST_HITS = 7


def sparse_query(
    scorer: _native.Query, codebook: Codebook, candidates: int | None, thorough: bool, documents: int
) -> Sparse:
    """A caller who asks for many candidates gets more probes too."""
    boost = min(max(math.sqrt((candidates or 0) / 128), _THOROUGH if thorough else 1), 4)
    centroids = len(codebook.centroids)
    groups = round(_GROUPS * boost) if centroids > _FLAT_CENTROIDS else centroids
    budget = boost * _POSTINGS_A_DOCUMENT * (SMALL_INDEX / documents) ** _THINNING
    probes = min(round(_PROBES * boost), max(centroids // 4, 1))
    return Sparse(*scorer.probe(probes, groups, codebook.frequencies, budget, codebook.first_index))


@dataclass(frozen=True)
class Plan:
    watched_hits: int  # whose ranks decide the effort; one or two would say too little
    first_batch: int
    depth: int  # of the ranking to ask a first stage for
    most_candidates: int
    margin: float
    remote: bool

    def further_candidates(self, hit_ranks: Sequence[int], reranked: int) -> int:
        """How many more to rerank from a ranking, given the rising ranks at which it held the best so far.

        Hits that come from deep in the ranking show that its order is poor for this query, so the rerank goes on to
        a multiple of the deepest hits' rank.
        """
        deepest = hit_ranks[-math.ceil(0.3 * len(hit_ranks)) :]
        more = round(self.margin * (sum(deepest) / len(deepest) + 1)) - reranked if deepest else 0
        if self.remote:
            return more if more >= _ROUND_TRIP else 0
        return min(more, max(reranked, self.first_batch)) if more >= _SMALLEST_STEP else 0


@lru_cache(maxsize=256)
def plan(hits: int, remote: bool, multivector: bool, thorough: bool, documents: int) -> Plan:
    hits = max(hits, _FEWEST_HITS)
    scale, size = _THOROUGH if thorough else 1, documents / SMALL_INDEX
    most, margin = 3 * hits + 1000 * scale, _MARGIN * scale * size**_MARGIN_GROWTH
    if multivector:  # a scan: its order is poor, and its depth is free
        return Plan(hits, 3 * hits + 170, most, most, margin, remote)
    smallest_batch = 3 * hits + 10
    first_batch = round(smallest_batch * max(size, 1) ** _FIRST_BATCH_GROWTH)
    if remote:  # large enough to be most searches' only one
        first_batch = max(first_batch, smallest_batch + min(4 * hits, 100))
    depth = round(scale * (14 * hits + 40) * size**_DEPTH_GROWTH)
    return Plan(hits, first_batch, min(depth, most), most, margin, remote)
