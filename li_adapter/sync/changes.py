"""Uses the application's own timestamps to scan only what has changed."""

import math
import time
from contextlib import suppress
from datetime import UTC, datetime

from li_adapter.errors import InputError
from li_adapter.payloads import value_at
from li_adapter.stores.base import Json
from li_adapter.stores.filters import to_json

_CLOCK_SKEW = 60  # seconds by which a document may be stamped before it is written


class ChangeTracker:
    """Follows a field of RFC 3339 times, or of Unix times in seconds, milliseconds, microseconds or nanoseconds."""

    def __init__(self, field: str) -> None:
        to_json({"must": [{"is_empty": {"key": field}}]})  # checks the path
        self.field = field
        self._newest = -math.inf  # in seconds
        self._ticks: int | None = None  # a second's, for numbers

    def filter(self, newer_than: str) -> Json | None:
        """None, which scans everything, if the stored bound is unusable."""
        bound: float | str = newer_than
        with suppress(ValueError):
            bound = float(newer_than)
        try:
            return to_json(
                {"should": [{"key": self.field, "range": {"gte": bound}}, {"is_empty": {"key": self.field}}]}
            )
        except InputError:
            return None

    def see(self, payload: Json) -> None:
        value = value_at(payload, self.field)
        seconds, ticks = -math.inf, None
        if isinstance(value, str):
            with suppress(ValueError, OverflowError):
                moment = datetime.fromisoformat(value)
                seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        elif isinstance(value, int | float):
            ticks = next((ticks for ticks in (1, 10**3, 10**6) if value / ticks < 1e11), 10**9)
            seconds = value / ticks
        if seconds > self._newest:
            self._newest, self._ticks = seconds, ticks

    def next_start(self, scan_seconds: float) -> str | None:
        """Reaches back past the scan's start, since the application may have written behind it meanwhile."""
        if self._newest <= 0:
            return None
        start = min(self._newest, time.time()) - scan_seconds - _CLOCK_SKEW
        return repr(start * self._ticks) if self._ticks else datetime.fromtimestamp(max(start, 0), UTC).isoformat()
