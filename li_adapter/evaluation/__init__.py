"""Measures an index on the user's own queries. See docs/evaluation.md."""

from li_adapter.evaluation.effort import EffortReport, measure_effort
from li_adapter.evaluation.inputs import read_judgements, read_queries
from li_adapter.evaluation.judged import Comparison, compare
from li_adapter.evaluation.runs import write_run

__all__ = ["Comparison", "EffortReport", "compare", "measure_effort", "read_judgements", "read_queries", "write_run"]
