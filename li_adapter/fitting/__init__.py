"""Learns, on a frozen encoder, how to store a corpus in fewer vectors. See docs/sizes.md."""

from li_adapter.fitting.fits import FitReport, fit_projection, fit_selector
from li_adapter.fitting.mining import mine
from li_adapter.fitting.questions import Question, given_questions, made_questions

__all__ = ["FitReport", "Question", "fit_projection", "fit_selector", "given_questions", "made_questions", "mine"]
