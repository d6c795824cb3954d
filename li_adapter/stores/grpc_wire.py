"""The hot paths as raw gRPC messages, which take a fraction of the time of qdrant-client's models."""

from collections.abc import Sequence
from typing import Any, override

from qdrant_client import grpc, models
from qdrant_client.conversions.conversion import RestToGrpc, grpc_to_payload, payload_to_grpc

from li_adapter.arrays import Floats
from li_adapter.stores.base import (
    MULTIVECTOR,
    SPARSE_VECTOR,
    Fields,
    Json,
    Point,
    PointId,
    Ranking,
    Record,
    Sparse,
    WriteMode,
)
from li_adapter.stores.filters import is_filter, map_clauses
from li_adapter.stores.shared import payload_selector
from li_adapter.stores.wire import Ordering, Page, Search, Wire, confirm

_MODES = {"upsert": grpc.Upsert, "insert_only": grpc.InsertOnly, "update_only": grpc.UpdateOnly}
_ORDERINGS = {"medium": grpc.Medium, "strong": grpc.Strong}


class GrpcWire(Wire):
    @override
    def search(self, searches: Sequence[Search]) -> list[Ranking]:
        queries: list[Any] = [
            {
                **self._target(),
                "query": {"nearest": _vector(query)},
                "using": SPARSE_VECTOR if isinstance(query, Sparse) else MULTIVECTOR,
                "filter": _filter(condition) if condition else None,
                "limit": limit,
                "offset": offset,
            }
            for query, condition, limit, offset in searches
        ]
        request = grpc.QueryBatchPoints(collection_name=self.name, query_points=queries)
        answers = [answer.result for answer in self.client.grpc_points.QueryBatch(request, timeout=self.timeout).result]
        return [Ranking([_from_id(hit.id) for hit in hits], [hit.score for hit in hits]) for hits in answers]

    @override
    def retrieve(self, ids: Sequence[PointId], fields: Fields) -> list[Record]:
        request = grpc.GetPoints(**self._target(), ids=list(map(_to_id, ids)), with_payload=_selector(fields))
        return _records(self.client.grpc_points.Get(request, timeout=self.timeout).result)

    @override
    def scroll(self, filter: Json | None, fields: Fields, limit: int, offset: PointId | None) -> Page:
        request = grpc.ScrollPoints(
            **self._target(),
            filter=_filter(filter) if filter else None,
            with_payload=_selector(fields),
            limit=min(limit, 2**31),
            offset=None if offset is None else _to_id(offset),
        )
        page = self.client.grpc_points.Scroll(request, timeout=self.timeout)
        return _records(page.result), _from_id(page.next_page_offset) if page.HasField("next_page_offset") else None

    @override
    def upsert(self, points: Sequence[Point], mode: WriteMode, condition: Json | None, ordering: Ordering) -> None:
        request = grpc.UpsertPoints(
            **self._target(),
            points=list(map(_point, points)),
            update_mode=_MODES[mode],
            update_filter=_filter(condition) if condition else None,
            wait=True,
            ordering=grpc.WriteOrdering(type=_ORDERINGS[ordering]),
        )
        status = self.client.grpc_points.Upsert(request, timeout=self.timeout).result.status
        confirm(grpc.UpdateStatus.Name(status).lower())

    def _target(self) -> Json:
        selector = None if self.shard_key is None else RestToGrpc.convert_shard_key_selector(self.shard_key)
        return {"collection_name": self.name, "shard_key_selector": selector}


def _to_id(id: PointId) -> Any:
    return {"uuid": id} if isinstance(id, str) else {"num": id}


def _from_id(id: Any) -> PointId:
    found: PointId = id.uuid or id.num
    return found


def _records(points: Any) -> list[Record]:
    return [Record(_from_id(point.id), grpc_to_payload(point.payload)) for point in points]


def _selector(fields: Fields) -> Any:
    selector = payload_selector(fields)
    return {"enable": selector} if isinstance(selector, bool) else {"include": {"fields": selector}}


def _vector(vector: Sparse | Floats) -> Json:
    if isinstance(vector, Sparse):
        return {"sparse": vector._asdict()}
    return {"multi_dense": {"vectors": [{"data": row} for row in vector.tolist()]}}


def _point(point: Point) -> Any:
    vectors = {SPARSE_VECTOR: point.sparse, MULTIVECTOR: point.multivector}
    named = {name: _vector(vector) for name, vector in vectors.items() if vector is not None}
    return {
        "id": _to_id(point.id),
        "payload": payload_to_grpc(point.payload),
        "vectors": {"vectors": {"vectors": named}},
    }


def _filter(source: Json) -> Any:
    return map_clauses(source, _condition)


def _condition(source: Json) -> Any:
    if "has_id" in source:
        return {"has_id": {"has_id": list(map(_to_id, source["has_id"]))}}
    if is_filter(source):
        return {"filter": _filter(source)}
    if "key" in source:
        return RestToGrpc.convert_condition(models.FieldCondition.model_validate(source))
    return RestToGrpc.convert_filter(models.Filter.model_validate({"must": [source]})).must[0]
