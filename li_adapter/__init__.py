"""Late-interaction search for Qdrant."""

from li_adapter import telemetry as telemetry
from li_adapter.errors import LateIndexError, LateIndexWarning

__all__ = ["LateIndexError", "LateIndexWarning"]
