"""Cuts a document's rows down before they are stored."""

from functools import cached_property

from li_adapter.arrays import Floats
from li_adapter.errors import DamagedIndexError
from li_adapter.reduction.pooling import pool
from li_adapter.reduction.selector import Selector
from li_adapter.stored.catalog import Catalog

_QDRANT_VALUES = 2**20 - 1  # the most in one multivector, stored or queried


class Reducer:
    """Selects, then pools, then fixes the size, as far as the index asks for each."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._settings = catalog.manifest.reduction
        self._has_multivectors = catalog.manifest.first_stage == "multivector"

    @cached_property
    def _selector(self) -> Selector | None:
        return stored_selector(self._catalog)

    def stored_rows(self, rows: Floats) -> Floats:
        settings = self._settings
        if self._selector:
            rows = self._selector.select(rows)
        count = max(1, len(rows) // (settings.pool_factor or 1))
        return pool(rows, min(count, settings.fixed) if settings.fixed and settings.fixed_only else count)

    def multivector(self, stored_rows: Floats) -> Floats | None:
        """The rows by which Qdrant's own MaxSim finds the document, if it does."""
        if not self._has_multivectors:
            return None
        return within_qdrant_limit(pool(stored_rows, self._settings.fixed or len(stored_rows)))


def within_qdrant_limit(rows: Floats) -> Floats:
    """Pools a matrix that Qdrant would refuse as too long. It only finds candidates, so no score changes."""
    return pool(rows, _QDRANT_VALUES // rows.shape[1])


def stored_selector(catalog: Catalog) -> Selector | None:
    if (stored := catalog.manifest.reduction.selector) is None:
        return None
    try:
        selector = Selector.from_bytes(stored.read(catalog.collection, "The selector"))
    except ValueError as error:
        raise DamagedIndexError.of("The selector", error) from error
    if selector.dim != catalog.view.dim:
        raise DamagedIndexError.of("The selector", "its width is not the index's")
    return selector
