"""Storing a null under a top-level key. Qdrant's set_payload would delete the key, so the whole point is written."""

from collections.abc import Callable, Sequence
from itertools import batched

from li_adapter.stores.base import Collection, Json, Point, PointId, Record
from li_adapter.stores.filters import has_id, key_path

_POINTS_AT_ONCE = 64
_TRIES = 3


def write_nulls(
    collection: Collection,
    read: Callable[[list[PointId]], list[Point]],
    records: Sequence[Record],
    remove: Sequence[str],
) -> list[Record]:
    """Applies those records of an `update_payloads` call that store a null, and returns the others."""
    nulled = {id: payload for id, payload in records if any(payload.get(key, True) is None for key in remove)}
    for batch in batched(nulled, _POINTS_AT_ONCE, strict=False):
        ids = list(batch)
        for _ in range(_TRIES):  # a failed condition is silent, so each try reads back the one before
            pairs = [(old, _updated(old, nulled[old.id], remove)) for old in read(ids)]
            if not (pending := [(old, new) for old, new in pairs if old.payload != new.payload]):
                break
            guard = {"should": [_unchanged(old, nulled[old.id], remove) for old, _ in pending]}
            collection.upsert([new for _, new in pending], mode="update_only", condition=guard)
            ids = [old.id for old, _ in pending]
    return [record for record in records if record.id not in nulled]


def _updated(point: Point, changes: Json, remove: Sequence[str]) -> Point:
    kept = {key: value for key, value in point.payload.items() if key not in changes and key not in remove}
    return point._replace(
        payload=kept | {key: value for key, value in changes.items() if value is not None or key in remove}
    )


def _unchanged(point: Point, changes: Json, remove: Sequence[str]) -> Json:
    """Passes while the point still has the stamps that this update replaces, such as a revision."""
    stamps = [key for key in changes if key not in remove and isinstance(point.payload.get(key), str)]
    matches = [{"key": key_path(key), "match": {"value": point.payload[key]}} for key in stamps]
    return {"must": [has_id([point.id]), *matches]}
