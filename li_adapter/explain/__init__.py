"""Shows why a document scored as it did."""

from li_adapter.explain.explanation import Explanation, build_explanation
from li_adapter.explain.terms import Match, Term

__all__ = ["Explanation", "Match", "Term", "build_explanation"]
