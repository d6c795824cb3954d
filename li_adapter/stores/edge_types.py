"""Conversions between Qdrant's JSON and Qdrant Edge's own types."""

from typing import Any

import numpy as np
import qdrant_edge as edge

from li_adapter.errors import InputError
from li_adapter.stores.base import MULTIVECTOR, SPARSE_VECTOR, Json, MultivectorLayout, Point
from li_adapter.stores.filters import CLAUSES, to_json
from li_adapter.stores.shared import inner_queries

_MATCHES: dict[str, Any] = {
    "value": edge.MatchValue,
    "any": edge.MatchAny,
    "except": edge.MatchExcept,
    "text": edge.MatchText,
    "text_any": edge.MatchTextAny,
    "phrase": edge.MatchPhrase,
    "prefix": edge.MatchPrefix,
    "substring": edge.MatchSubstring,
}


def config(multivector: MultivectorLayout | None) -> edge.EdgeConfig:
    return edge.EdgeConfig(
        vectors={MULTIVECTOR: _multivector_params(multivector)} if multivector else None,
        sparse_vectors={SPARSE_VECTOR: edge.EdgeSparseVectorParams(datatype=edge.VectorStorageDatatype.Uint8)},
        # Index however few points there are. Full segments are left alone, which bounds the work of one optimization.
        optimizers=edge.EdgeOptimizersConfig(
            deleted_threshold=0.05,
            vacuum_min_vector_number=100,
            default_segment_number=1,
            indexing_threshold=1,
            max_segment_size=32 * 1024,
        ),
        max_search_threads=1,  # handing segments to a pool costs more than it saves
    )


def _multivector_params(layout: MultivectorLayout) -> edge.EdgeVectorParams:
    quantizations: dict[str | None, Any] = {
        None: None,
        "int8": edge.ScalarQuantizationConfig(edge.ScalarType.Int8),
        "binary": edge.BinaryQuantizationConfig(),
    }
    return edge.EdgeVectorParams(
        layout.dim,
        edge.Distance.Dot,
        multivector_config=edge.MultiVectorConfig(edge.MultiVectorComparator.MaxSim),
        datatype=_member(edge.VectorStorageDatatype, layout.datatype),
        quantization_config=quantizations[layout.quantization],
        hnsw_config=edge.HnswIndexConfig(16 if layout.graph else 0, ef_construct=100, full_scan_threshold=10_000),
    )


def point(source: Point) -> edge.Point:
    vectors: Json = {}
    if source.sparse is not None:
        vectors[SPARSE_VECTOR] = edge.SparseVector(*source.sparse)
    if source.multivector is not None:
        vectors[MULTIVECTOR] = source.multivector.tolist()
    return edge.Point(source.id, vectors, source.payload)


def point_bytes(source: Point) -> int:
    """Roughly what a point takes on disk. Its long texts are not copied to find out."""
    payload = sum(
        len(value) if isinstance(value, str) and value.isascii() else len(ascii(value))
        for value in source.payload.values()
    )
    sparse = 0 if source.sparse is None else 8 * len(source.sparse.indices)
    return 256 + payload + sparse + (0 if source.multivector is None else source.multivector.nbytes)


def optional_filter(source: Json | None) -> edge.Filter | None:
    return to_filter(source) if source else None


def to_filter(source: Json) -> edge.Filter:
    clauses: Json = {clause: [_condition(each) for each in source[clause]] for clause in CLAUSES if clause in source}
    if some := source.get("min_should"):
        clauses["min_should"] = edge.MinShould([_condition(each) for each in some["conditions"]], some["min_count"])
    return edge.Filter(**clauses)


def _condition(source: Json) -> Any:
    match source:
        case {"has_id": ids}:
            return edge.HasIdCondition(set(ids))
        case {"key": _}:
            return edge.FieldCondition(**{name: _field_test(name, test) for name, test in source.items()})
        case {"is_empty": field}:
            return edge.IsEmptyCondition(field["key"])
        case {"is_null": field}:
            return edge.IsNullCondition(field["key"])
        case {"has_vector": name}:
            return edge.HasVectorCondition(name)
        case {"nested": nested}:
            return edge.NestedCondition(nested["key"], to_filter(nested["filter"]))
        case {"slice": part}:
            return edge.SliceCondition(**part)  # type: ignore[attr-defined]
    return to_filter(source)


def _field_test(name: str, test: Any) -> Any:
    match name:
        case "match":
            [(kind, value)] = test.items()
            # Edge would take Python's True for the integer 1.
            return _MATCHES[kind](np.bool_(value) if isinstance(value, bool) else value)
        case "range":
            is_time = any(isinstance(bound, str) for bound in test.values())
            return edge.RangeDateTime(**test) if is_time else edge.RangeFloat(**test)
        case "values_count":
            return edge.ValuesCount(**test)
        case "geo_bounding_box":
            return edge.GeoBoundingBox(edge.GeoPoint(**test["top_left"]), edge.GeoPoint(**test["bottom_right"]))
        case "geo_radius":
            return edge.GeoRadius(edge.GeoPoint(**test["center"]), test["radius"])
        case "geo_polygon":
            rings = [test["exterior"], *test.get("interiors", ())]
            exterior, *interiors = ([edge.GeoPoint(**corner) for corner in ring["points"]] for ring in rings)
            return edge.GeoPolygon(exterior, interiors or None)
    return test


def query_arguments(prefetch: Json, limit: int) -> Json:
    """Returns the arguments of a `QueryRequest` or a `Prefetch`, but for the filter."""
    if prefetch.get("lookup_from"):
        raise InputError("An embedded collection cannot look vectors up in another. Pass the vector itself.")
    return {
        "limit": prefetch.get("limit") or limit,
        "query": _query(prefetch.get("query"), prefetch.get("using")),
        "score_threshold": prefetch.get("score_threshold"),
        "params": _search_params(prefetch.get("params") or {}),
        "prefetches": [
            edge.Prefetch(**query_arguments(each, limit), filter=optional_filter(to_json(each.get("filter"))))
            for each in inner_queries(prefetch)
        ],
    }


def _search_params(params: Json) -> edge.SearchParams:
    nested: Json = {"quantization": edge.QuantizationSearchParams, "acorn": edge.AcornSearchParams}
    return edge.SearchParams(**{key: nested[key](**value) if key in nested else value for key, value in params.items()})


def _query(query: Any, using: str | None) -> Any:
    match query:
        case None:
            return None
        case {"nearest": vector, "mmr": dict(mmr)}:
            return edge.Mmr(_vector(vector), 1 - mmr.get("diversity", 0.5), mmr.get("candidates_limit", 100), using)
        case {"nearest": vector}:
            return edge.Query.Nearest(_vector(vector), using)
        case {"fusion": "dbsf"}:
            return edge.Fusion.Dbsf()
        case {"fusion": "rrf"} | {"rrf": _}:
            return edge.Fusion.Rrf(**{"k": 2, **query.get("rrf", {})})
        case {"order_by": str(key)}:
            return edge.OrderBy(key)
        case {"order_by": dict(order)}:
            direction = _member(edge.Direction, order.get("direction", "asc"))
            return edge.OrderBy(order["key"], direction, order.get("start_from"))
        case {"sample": "random"}:
            return edge.Sample.Random
    return edge.Query.Nearest(_vector(query), using)


def _vector(vector: Any) -> Any:
    match vector:
        case list():
            return vector
        case {"indices": indices, "values": values}:
            return edge.SparseVector(indices, values)
    raise InputError(
        "On an embedded collection, a prefetch query is a vector, MMR, a fusion, order_by or a sample. "
        "Use a Qdrant server for other kinds."
    )


def index_params(schema: Json) -> Any:
    """Converts a payload index's schema."""
    options = {name: _index_option(name, value) for name, value in schema.items() if name != "type"}
    return getattr(edge, f"{schema['type'].capitalize()}IndexParams")(**options)


def _index_option(name: str, value: Any) -> Any:
    match name, value:
        case "tokenizer", str():
            return _member(edge.TokenizerType, value)
        case "memory", str():
            return _member(edge.Memory, value)
        case "stopwords", str():
            return _member(edge.Language, value)
        case "stopwords", dict():
            languages = {_member(edge.Language, language) for language in value.get("languages", ())}
            return edge.StopwordsSet(languages or None, set(value.get("custom", ())) or None)
        case "stemmer", {"language": language}:
            return edge.SnowballParams(_member(edge.SnowballLanguage, language))
        case "stemmer", dict():
            return edge.DisabledStemmer()
        case "scoring", dict():
            return edge.TextScoringParams()
    return value


def index_schema(info: edge.PayloadIndexInfo) -> Json:
    """The inverse of `index_params`."""
    return {"type": _plain(info.data_type), **(_plain(info.params) or {})}


def _plain(value: Any) -> Any:
    match value:
        case None | int() | str():
            return value
        case set() | list():
            return sorted(map(_plain, value))
        case edge.SnowballParams():
            return {"type": "snowball", "language": _plain(value.language)}
        case edge.DisabledStemmer():
            return {"type": "none"}
    if hasattr(value, "__int__"):  # an enum, which prints as Type.Member
        return str(value).rpartition(".")[2].lower()
    members = {name: getattr(value, name) for name in dir(value) if not name.startswith("_")}
    return {name: _plain(member) for name, member in members.items() if member is not None}


def _member(enum: Any, name: str) -> Any:
    return getattr(enum, name.capitalize())
