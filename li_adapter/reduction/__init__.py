"""Cuts a document's rows down before they are stored."""

from li_adapter.arrays import Floats
from li_adapter.reduction.pooling import pool
from li_adapter.stored.catalog import Catalog


class Reducer:
    def __init__(self, catalog: Catalog) -> None:
        self._settings = catalog.manifest.reduction
        self._has_multivectors = catalog.manifest.first_stage == "multivector"

    def stored_rows(self, rows: Floats) -> Floats:
        settings = self._settings
        if settings.pool_factor:
            rows = pool(rows, max(1, len(rows) // settings.pool_factor))
        return pool(rows, settings.fixed) if settings.fixed and settings.fixed_only else rows

    def multivector(self, stored_rows: Floats) -> Floats | None:
        """The rows by which Qdrant's own MaxSim finds the document, if it does."""
        if not self._has_multivectors:
            return None
        return pool(stored_rows, self._settings.fixed) if self._settings.fixed else stored_rows
