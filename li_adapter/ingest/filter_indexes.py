"""Indexes the payload fields named in `filter_fields`, with the type of their values."""

from collections.abc import Sequence

from li_adapter.payloads import values_at
from li_adapter.stores.base import Collection, Json

_TYPES = {float: "float", int: "integer", str: "keyword", bool: "bool"}


def index_filter_fields(collection: Collection, paths: Sequence[str], payloads: Sequence[Json]) -> None:
    """Call it before writing the payloads."""
    indexes = collection.payload_indexes() if paths else {}
    for path in paths:
        found = {type(value) for payload in payloads for value in values_at(payload, path)}
        wanted = next((name for kind, name in _TYPES.items() if kind in found), None)
        present = indexes.get(path, {}).get("type")
        # A range over an integer index would miss every fraction.
        if wanted and (present is None or (present, wanted) == ("integer", "float")):
            collection.create_payload_index(path, {"type": wanted})
