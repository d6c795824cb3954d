"""Decides how many of a first stage's candidates are worth reranking."""

from collections.abc import Sequence

import numpy as np

TOLERATED_MISSES = 0.01
FIRST = 1.6
PROBES = 32
GROUPS = 16
FLAT = 16384
BUDGET = 1e9


def first_batch(hits: int) -> int:
    return round(FIRST * hits) + 8


def depth(hits: int) -> int:
    """How many ids to ask the first stage for."""
    return 8 * hits + 48


def further_candidates(first_stage: Sequence[float], max_sims: Sequence[float], threshold: float, hits: int) -> int:
    """How many more candidates to rerank, given the MaxSim of the first few and the score that a hit must beat."""
    scored = len(max_sims)
    x, y = np.array(first_stage), np.array(max_sims)
    x -= x[:scored].mean()
    centred = y - (mean := y.mean())
    spread = x[:scored] @ x[:scored]
    slope = max(x[:scored] @ centred / spread, 0.0) if spread > 0 else 0.0
    residuals = centred - slope * x[:scored]
    deviation = np.sqrt(residuals @ residuals / max(scored - 2, 1)) + 1e-12
    chances = 1 / (1 + np.exp(((threshold - mean - slope * x[scored:]) / deviation * 1.8).clip(max=50)))
    misses = chances[::-1].cumsum()
    return int(np.count_nonzero(misses > TOLERATED_MISSES * hits))
