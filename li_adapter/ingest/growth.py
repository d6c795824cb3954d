"""Decides when an index needs a new generation, and when rows can be compressed for good.

Compressed rows are never compressed again, so they must not meet a codebook that is too young or made for another
topic. Until a fitting one exists they are staged: stored near-lossless, and found through the current centroids.
"""

from dataclasses import dataclass

from li_adapter.codec.codebook import MAX_GENERATION

EXHAUSTIVE_ROWS = 16_384  # generation 0 has no centroids, and every search reads all of it
EXHAUSTIVE_DOCUMENTS = 256
SETTLED_ROWS = 50_000  # below this, staged rows take too little room to be worth a lasting generation
MATURE_ROWS = 400_000  # a codebook from this many suits later documents as well as a bulk build's does
FINAL_ROWS = 2_000_000  # a codebook from this many is near its largest, so a later one would only split the index
DRIFT = 1.3  # rows whose residuals have this many times the expected energy are off topic


@dataclass
class Tally:
    """An index's size. Replacements and other writers make it drift, so it is recounted before it is acted on."""

    documents: int = 0
    rows: int = 0
    staged_rows: int = 0

    def __add__(self, other: Tally) -> Tally:
        return Tally(self.documents + other.documents, self.rows + other.rows, self.staged_rows + other.staged_rows)


def needs_generation(tally: Tally, latest: int, trained_rows: int) -> bool:
    if latest == 0:
        return tally.rows > EXHAUSTIVE_ROWS or tally.documents > EXHAUSTIVE_DOCUMENTS
    if latest == MAX_GENERATION:
        return False
    if trained_rows < MATURE_ROWS:
        return tally.rows >= max(min(3 * trained_rows, MATURE_ROWS), 1.25 * trained_rows)
    outgrown = trained_rows < FINAL_ROWS and tally.rows >= 8 * trained_rows
    return outgrown or tally.staged_rows >= max(2 * SETTLED_ROWS, tally.rows / 10)


def is_bulk(rows: int, tally: Tally) -> bool:
    """Whether rows that arrive together are most of the index, so that a codebook made for them will do."""
    return rows >= max(SETTLED_ROWS, tally.rows / 2)
