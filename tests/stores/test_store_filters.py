import datetime
import uuid

import numpy as np
import pytest
from qdrant_client import models

from li_adapter.errors import InputError
from li_adapter.stores import filters
from li_adapter.stores.filters import all_of, has_id, payload_keys, to_json

OAK = {"key": "tag", "match": {"value": "oak"}}
ID = uuid.UUID(int=0xABCDEF << 64)


def test_models_and_dicts_get_one_spelling():
    model = models.Filter(
        must=models.HasIdCondition(has_id=[1, ID.hex.upper()]),
        should=[],
        must_not=[
            models.FieldCondition(key="a", match=models.MatchExcept(**{"except": ["x"]})),
            models.FieldCondition(key="b", range=models.DatetimeRange(gt=datetime.date(2020, 1, 2))),
        ],
    )
    expected = {
        "must": [{"has_id": [1, str(ID)]}],
        "must_not": [
            {"key": "a", "match": {"except": ["x"]}},
            {"key": "b", "range": {"gt": "2020-01-02T00:00:00+00:00"}},
        ],
    }
    assert to_json(model) == to_json(model.model_dump(mode="json", by_alias=True)) == to_json(expected) == expected
    assert to_json(None) is to_json({}) is to_json(models.Filter()) is None


def test_numpy_integers_become_plain():
    [point_id] = to_json({"must": {"has_id": [np.uint64(3)]}})["must"][0]["has_id"]
    assert type(point_id) is int


def test_ids_are_mapped_at_every_depth():
    source = {"must_not": {"min_should": {"conditions": [{"has_id": ["abc"]}], "min_count": 1}}}
    assert next(filters.leaves(to_json(source, point_id=len))) == {"has_id": [3]}


@pytest.mark.parametrize(
    ("condition", "named"),
    [
        ({"tag": "oak"}, "tag"),
        ({"mustt": None}, "mustt"),
        ("oak", "oak"),
        (None, "None"),
        ({"key": "tag"}, "match or a range"),
        ({"key": "a b", "match": {"value": 1}}, "payload path"),
        (OAK | {"rnge": {}}, "rnge"),
        (OAK | {"has_id": [1]}, "has_id"),
        ({"has_id": [1], "has_vector": "v"}, "one kind"),
        ({"key": "a", "match": {"value": 1.5}}, "use a range"),
        ({"key": "a", "match": {"value": 2**63}}, "integer from"),
        ({"key": "a", "match": {"value": "\ud800"}}, "Unicode"),
        ({"key": "a", "match": {"value": 1, "text": "x"}}, "one of"),
        ({"key": "a", "match": {"any": ["x", 1]}}, "text"),
        ({"key": "a", "match": {"any": "oak"}}, "a list"),
        ({"key": "a", "range": {"gt": float("nan")}}, "a number"),
        ({"key": "a", "range": {"gt": 10**400}}, "a number"),
        ({"key": "a", "range": {"gt": "soon"}}, "times such as"),
        ({"key": "a", "range": {"gt": 1, "lt": "2020-01-01"}}, "times such as"),
        ({"key": "a", "geo_radius": {"center": {"lon": 0, "lat": 91}, "radius": 1}}, "91"),
        ({"key": "a", "geo_polygon": {"exterior": {"points": []}}}, "ring"),
        ({"has_id": ["12"]}, "point id"),
        ({"has_id": [-1]}, "point id"),
        ({"has_id": [True]}, "point id"),
        ({"slice": {"total": 2, "index": 2}}, "below total"),
        ({"nested": {"key": "a"}}, "'filter'"),
    ],
)
def test_a_mistake_is_named_and_never_ignored(condition, named):
    with pytest.raises(InputError, match=named):
        to_json({"must": [condition]})


def test_limits(monkeypatch):
    endless = {}
    endless["must"] = [endless]
    with pytest.raises(InputError, match="nested more than"):
        to_json(endless)
    with pytest.raises(InputError, match="conditions"):
        to_json({"should": [OAK] * (filters.MAX_CONDITIONS + 1)})
    monkeypatch.setattr(filters, "MAX_VALUES", 5)
    with pytest.raises(InputError, match="values"):
        to_json({"should": [{"has_id": [1, 2, 3]}] * 2})


def test_all_of_keeps_each_should_apart_and_its_inputs_unchanged():
    ids, either = has_id([1]), {"should": [OAK], "must_not": [OAK]}
    assert all_of(None, {}) is None
    assert all_of(ids, None, either, either) == {
        "must": [{"has_id": [1]}, {"should": [OAK]}, {"should": [OAK]}],
        "must_not": [OAK, OAK],
    }
    assert (ids, either) == (has_id([1]), {"should": [OAK], "must_not": [OAK]})


def test_payload_keys():
    source = {
        "must": [OAK, {"has_id": [1]}, {"should": [{"is_empty": {"key": "meta.a"}}, {"key": "b", "is_null": True}]}],
        "min_should": {"conditions": [{"nested": {"key": "items", "filter": {"must": [OAK]}}}], "min_count": 1},
    }
    assert payload_keys(to_json(source)) == {"tag", "meta.a", "b", "items[].tag"}
    assert payload_keys(None) == set()
    assert payload_keys(all_of(source, {"must_not": [{"has_vector": "v"}]})) is None
