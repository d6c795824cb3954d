"""Qdrant filters as plain JSON: validating, combining and inspecting them, without importing qdrant-client.

A validated filter has one spelling: clauses are non-empty lists, nulls are gone, ids are canonical and times are
RFC 3339 in UTC. The stores and the other functions here rely on that.
"""

import math
import re
import reprlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from datetime import UTC, date, datetime
from numbers import Integral, Real
from typing import Any, NoReturn
from uuid import UUID

from li_adapter.errors import InputError
from li_adapter.stores.base import Json, PointId

MAX_DEPTH = 16
MAX_CONDITIONS = 10_000
MAX_VALUES = 1_000_000  # ids, values to match and polygon corners, over the whole filter

CLAUSES = ("must", "should", "must_not")
_BOUNDS = ("gt", "gte", "lt", "lte")
_KEY = r'(?:[\w-]+|"[^"\\]*")'
_PATH = re.compile(rf"{_KEY}(?:\.{_KEY}|\[[0-9]*\])*")
_SURROGATE = re.compile(r"[\ud800-\udfff]")

type _Check = Callable[[Any], Any]


def to_json(filter: Any, *, point_id: Callable[[Any], PointId] | None = None) -> Json | None:
    """Validates a `models.Filter` or a dict of the same shape. A filter without conditions gives None.

    `point_id` maps each `has_id` value to the id that is stored.
    """
    if filter is None:
        return None
    return _Validator(point_id or canonical_id).filter(filter) or None


def all_of(*filters: Json | None) -> Json | None:
    """Passes the points that pass every filter."""
    present = [each for each in filters if each]
    if len(present) <= 1:
        return present[0] if present else None
    # Flat clauses let Qdrant pick the most selective condition, and stay within its limits on nesting.
    merged: Json = {}
    for each in present:
        for clause, conditions in each.items():
            if clause in ("must", "must_not"):
                merged.setdefault(clause, []).extend(conditions)
            else:
                merged.setdefault("must", []).append({clause: conditions})
    return merged


def has_id(ids: Iterable[PointId]) -> Json:
    """Passes just these points: none, if there are no ids."""
    return {"must": [{"has_id": list(ids)}]}


def payload_keys(filter: Json | None) -> set[str] | None:
    """Returns the payload paths that a filter reads, or None if it depends on more than payloads and ids.

    Paths are spelled as a payload index would be: `size` within the nested condition on `items` is `items[].size`.
    """
    keys: set[str] = set()
    for condition in leaves(filter or {}):
        if "has_vector" in condition:
            return None
        if nested := condition.get("nested"):
            inner = payload_keys(nested["filter"])
            if inner is None:
                return None
            array = nested["key"].removesuffix("[]")
            keys |= {f"{array}[].{key}" for key in inner} or {array}
        elif "key" in condition:
            keys.add(condition["key"])
        elif field := condition.get("is_empty") or condition.get("is_null"):
            keys.add(field["key"])
    return keys


def leaves(filter: Json) -> Iterator[Json]:
    """Yields the conditions that are not filters themselves."""
    for clause, conditions in filter.items():
        for condition in conditions["conditions"] if clause == "min_should" else conditions:
            if is_filter(condition):
                yield from leaves(condition)
            else:
                yield condition


def map_clauses(filter: Json, function: Callable[[Json], Any]) -> Json:
    """Applies a function to each condition directly in a filter's clauses."""
    return {
        clause: {**members, "conditions": list(map(function, members["conditions"]))}
        if clause == "min_should"
        else list(map(function, members))
        for clause, members in filter.items()
    }


def is_filter(condition: Json) -> bool:
    return condition.keys() <= {*CLAUSES, "min_should"}


def key_path(key: str) -> str:
    """Returns the payload path of a top-level key, which may hold dots or spaces."""
    return key if re.fullmatch(r"[\w-]+", key) else f'"{key}"'


def canonical_id(id: Any) -> PointId:
    """Spells a point id as Qdrant returns it."""
    if isinstance(id, Integral) and not isinstance(id, bool) and 0 <= int(id) < 2**64:
        return int(id)
    if isinstance(id, str | UUID):
        try:
            return str(UUID(str(id)))
        except ValueError:
            pass
    raise InputError(f"{reprlib.repr(id)} is not a Qdrant point id. Give an unsigned 64-bit integer or a UUID.")


def _refuse(value: Any, expected: str) -> NoReturn:
    raise InputError(f"The filter has {reprlib.repr(value)} where Qdrant expects {expected}.")


def _members(value: Any, what: str) -> Json:
    """Returns the non-null members of a dict or of one of qdrant-client's models."""
    if fields := getattr(type(value), "model_fields", None):
        value = {field.alias or name: getattr(value, name) for name, field in fields.items()}
    if not isinstance(value, Mapping):
        _refuse(value, what)
    return {key: member for key, member in value.items() if member is not None}


def _record(value: Any, what: str, checks: Mapping[str, _Check], required: Iterable[str] = ()) -> Json:
    members = _members(value, what)
    for key in value if isinstance(value, Mapping) else members:
        if key not in checks:
            _refuse(key, f"a key of {what}: {', '.join(checks)}")
    for key in required:
        if key not in members:
            _refuse(value, f"{what} with '{key}'")
    return {key: checks[key](member) for key, member in members.items()}


def _whole(what: str, **checks: _Check) -> _Check:
    """Checks a record that needs all of its keys."""
    return lambda value: _record(value, what, checks, required=checks)


def _text(value: Any) -> str:
    if not isinstance(value, str) or _SURROGATE.search(value):
        _refuse(value, "valid Unicode text")
    return str.__str__(value)  # the value of a string enum, not its name


def _flag(value: Any) -> bool:
    return value if isinstance(value, bool) else _refuse(value, "true or false")


def _integer(low: int, high: int) -> _Check:
    def check(value: Any) -> int:
        if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
            _refuse(value, f"an integer from {low} to {high}")
        return int(value)

    return check


def _number(value: Any, low: float = -1.7e308, high: float = 1.7e308) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or value < low or not value <= high or math.isnan(value):
        _refuse(value, f"a number from {low:g} to {high:g}")
    return float(value)


def _time(value: Any) -> str:
    try:
        moment = datetime.fromisoformat(value.isoformat() if isinstance(value, date) else value)
        return moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC).isoformat()
    except TypeError, ValueError, OverflowError:
        _refuse(value, "a range of numbers, or of times such as 2025-01-31T12:00:00Z")


def _path(value: Any) -> str:
    if not _PATH.fullmatch(_text(value)):
        _refuse(value, 'a payload path such as metadata.tags[] or "a key with spaces"')
    return _text(value)


_int64 = _integer(-(2**63), 2**63 - 1)
_count = _integer(0, 2**32 - 1)
_geo_point = _whole("a geo point", lon=lambda x: _number(x, -180, 180), lat=lambda y: _number(y, -90, 90))


def _match_value(value: Any) -> bool | int | str:
    if isinstance(value, bool):
        return value
    if not isinstance(value, str | Integral):
        _refuse(value, "text, an integer or a boolean to match (use a range for other numbers)")
    return _text(value) if isinstance(value, str) else int(_int64(value))


def _range(value: Any) -> Json:
    is_time = any(isinstance(bound, str | date) for bound in _members(value, "a range").values())
    return _record(value, "a range", dict.fromkeys(_BOUNDS, _time if is_time else _number))


def _slice(value: Any) -> Json:
    checked: Json = _whole("a slice", total=_count, index=_count)(value)
    return checked if checked["index"] < checked["total"] else _refuse(value, "a slice with index below total")


class _Validator:
    """Checks one filter, counting its parts against the limits."""

    def __init__(self, point_id: Callable[[Any], PointId]) -> None:
        self._depth = self._conditions = self._values = 0
        field = _whole("a payload field", key=_path)
        self._matches: dict[str, _Check] = {
            "value": _match_value,
            **dict.fromkeys(("any", "except"), self._variants),
            **dict.fromkeys(("text", "text_any", "phrase", "prefix", "substring"), _text),
        }
        self._field_checks: dict[str, _Check] = {
            "key": _path,
            "match": self._match,
            "range": _range,
            "values_count": lambda value: _record(value, "a values count", dict.fromkeys(_BOUNDS, _count)),
            "geo_bounding_box": _whole("a bounding box", top_left=_geo_point, bottom_right=_geo_point),
            "geo_radius": _whole("a geo radius", center=_geo_point, radius=lambda metres: _number(metres, 0)),
            "geo_polygon": self._polygon,
            "is_empty": _flag,
            "is_null": _flag,
        }
        self._other_checks: dict[str, _Check] = {
            "has_id": lambda ids: list(map(point_id, self._list(ids))),
            "has_vector": _text,
            "is_empty": field,
            "is_null": field,
            "nested": _whole("a nested condition", key=_path, filter=self.filter),
            "slice": _slice,
        }

    def filter(self, value: Any) -> Json:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise InputError(f"The filter is nested more than {MAX_DEPTH} deep. Flatten it.")
        min_should = _whole("min_should", conditions=self._clause, min_count=_integer(1, 2**32 - 1))
        checked = _record(value, "a filter", {**dict.fromkeys(CLAUSES, self._clause), "min_should": min_should})
        self._depth -= 1
        return {clause: conditions for clause, conditions in checked.items() if conditions}

    def _clause(self, value: Any) -> list[Json]:
        conditions = value if isinstance(value, list | tuple) else [value]
        self._conditions += len(conditions)
        if self._conditions > MAX_CONDITIONS:
            raise InputError(f"The filter has more than {MAX_CONDITIONS:,} conditions. Match lists with 'any'.")
        return [self._condition(condition) for condition in conditions]

    def _condition(self, value: Any) -> Json:
        members = _members(value, "a condition")
        if "key" in members:
            checked = _record(value, "a field condition", self._field_checks)
            return checked if len(checked) > 1 else _refuse(value, "a field condition with a match or a range")
        if members.keys() & self._other_checks.keys():
            checked = _record(value, "a condition", self._other_checks)
            return checked if len(checked) == 1 else _refuse(value, "one kind of condition")
        return self.filter(value)

    def _list(self, value: Any) -> list[Any]:
        if not isinstance(value, list | tuple | Set):
            _refuse(value, "a list")
        self._values += len(value)
        if self._values > MAX_VALUES:
            raise InputError(f"The filter lists more than {MAX_VALUES:,} values. Filter on a payload field instead.")
        return list(value)

    def _match(self, value: Any) -> Json:
        checked = _record(value, "a match", self._matches)
        return checked if len(checked) == 1 else _refuse(value, f"a match with one of {', '.join(self._matches)}")

    def _variants(self, value: Any) -> list[Any]:
        values = self._list(value)
        check: _Check = _text if values and isinstance(values[0], str) else _int64
        return [check(variant) for variant in values]

    def _polygon(self, value: Any) -> Json:
        ring = _whole("a line string", points=self._ring)
        checks = {"exterior": ring, "interiors": lambda rings: [ring(hole) for hole in self._list(rings)]}
        return _record(value, "a polygon", checks, required=["exterior"])

    def _ring(self, value: Any) -> list[Json]:
        points = [_geo_point(point) for point in self._list(value)]
        if len(points) < 4 or points[0] != points[-1]:
            _refuse(value, "a ring of at least four points that ends where it starts")
        return points
