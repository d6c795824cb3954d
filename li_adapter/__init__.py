"""Late-interaction search for Qdrant."""

from li_adapter import telemetry as telemetry
from li_adapter.errors import LateIndexError, LateIndexWarning
from li_adapter.index import LateIndex
from li_adapter.results import Hit, Hits

__all__ = ["Hit", "Hits", "LateIndex", "LateIndexError", "LateIndexWarning"]
