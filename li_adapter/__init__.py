"""Late-interaction search for Qdrant."""

from li_adapter import environment as environment
from li_adapter.errors import LateIndexError, LateIndexWarning
from li_adapter.index import LateIndex
from li_adapter.results import Hit, Hits

__all__ = ["Hit", "Hits", "LateIndex", "LateIndexError", "LateIndexWarning"]
