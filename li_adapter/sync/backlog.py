"""Measures how far the tokens are behind the documents."""

import math
import time

from li_adapter.errors import warn
from li_adapter.parts import Parts
from li_adapter.results import Backlog
from li_adapter.source import SourceDocuments
from li_adapter.stored import fields
from li_adapter.sync.comparing import Comparison
from li_adapter.sync.marks import all_marks

_CACHED_SECONDS = 10
_COUNTING_SHARE = 0.01  # of the time, at most, on a collection so large that counting is slow


def backlog(parts: Parts, source: SourceDocuments, scan: bool) -> Backlog:
    """Without `scan` it compares counts, which misses edits and insertions that deletions balance."""
    marks = all_marks(parts.tokens)
    age = max(0.0, time.time() - min(mark.started for mark in marks)) if marks else None
    if not scan:
        documents, skipped = source.collection.count(), sum(mark.skipped for mark in marks)
        surplus = parts.tokens.count(fields.IS_DOCUMENT) + skipped - documents
        return Backlog(documents, max(0, -surplus), None, max(0, surplus), skipped, age)
    comparison = Comparison(parts, source)
    documents = not_indexed = stale = skipped = 0
    for page in comparison.pages(None, comparison.selectors()):
        differences = comparison.compare(page)
        documents += len(page)
        not_indexed += len(differences.new)
        stale += len(differences.changed) + len(differences.stale_copies) + len(differences.unwanted)
        skipped += len(differences.skipped)
    orphaned = sum(len(comparison.orphans(ids)) for ids in comparison.token_ids())
    return Backlog(documents, not_indexed, stale, orphaned, skipped, age)


class BacklogWatch:
    """Warns searches of documents that they cannot find."""

    def __init__(self) -> None:
        self._expires = -math.inf
        self._not_indexed = 0

    def warn(self, parts: Parts, source: SourceDocuments) -> None:
        if (start := time.monotonic()) > self._expires:
            self._expires = start + _CACHED_SECONDS
            self._not_indexed = backlog(parts, source, scan=False).not_indexed
            self._expires += (time.monotonic() - start) / _COUNTING_SHARE
        if self._not_indexed:
            warn(
                f"{self._not_indexed:,} documents of {source.collection.name!r} are not indexed yet, and cannot be "
                "found. Run sync, or pass prefetch=."
            )
