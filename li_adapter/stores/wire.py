"""One request at a time, in the form that each kind of client takes fastest.

Nothing here retries, splits or translates errors.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, override

from pydantic_core import to_json
from qdrant_client import QdrantClient, models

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
from li_adapter.stores.filters import has_id
from li_adapter.stores.shared import payload_changes, payload_selector, plain_id, point_of, records_of

type Ordering = Literal["medium", "strong"]
type Page = tuple[list[Record], PointId | None]

# Writes go through the leader of each shard's live replicas, so that all apply them in one order. They return once
# every replica has applied them or has been marked dead, so a read from any one replica sees them.
_CONFIRMED: Json = {"wait": True, "ordering": models.WriteOrdering.MEDIUM}
# Compressing blobs costs the server far more time than sending them.
_HEADERS = {"Content-Type": "application/json", "Accept-Encoding": "identity"}


class Search(NamedTuple):
    query: Sparse | Floats
    filter: Json | None
    limit: int
    offset: int


def confirm(status: str) -> None:
    if status != "completed":
        raise TimeoutError(f"the write was not confirmed: its status is {status}")


@dataclass(frozen=True, repr=False)
class Wire:
    """Goes through qdrant-client's models, as local mode must. Subclasses go around them on the hot paths."""

    client: QdrantClient
    name: str
    shard_key: int | str | None
    timeout: float

    def search(self, searches: Sequence[Search]) -> list[Ranking]:
        return self.query([_search_json(search) for search in searches])

    def query(self, requests: Sequence[Json]) -> list[Ranking]:
        parsed = [
            models.QueryRequest.model_validate({**request, "shard_key": self.shard_key, "with_payload": False})
            for request in requests
        ]
        answers = [answer.points for answer in self.client.query_batch_points(self.name, parsed)]
        return [Ranking([plain_id(hit.id) for hit in hits], [hit.score for hit in hits]) for hits in answers]

    def retrieve(self, ids: Sequence[PointId], fields: Fields) -> list[Record]:
        return records_of(self.client.retrieve(self.name, ids, payload_selector(fields)))

    def whole_points(self, ids: Sequence[PointId]) -> list[Point]:
        return list(map(point_of, self.client.retrieve(self.name, ids, True, True, shard_key_selector=self.shard_key)))

    def scroll(self, filter: Json | None, fields: Fields, limit: int, offset: PointId | None) -> Page:
        found, following = self.client.scroll(
            self.name, _filter(filter), limit, offset=offset, with_payload=payload_selector(fields)
        )
        return records_of(found), None if following is None else plain_id(following)

    def count(self, filter: Json | None) -> int:
        return self.client.count(self.name, _filter(filter), exact=True, shard_key_selector=self.shard_key).count

    def upsert(self, points: Sequence[Point], mode: WriteMode, condition: Json | None, ordering: Ordering) -> None:
        parsed = [models.PointStruct(**_point_json(point)) for point in points]
        self.client.upsert(self.name, parsed, update_filter=_filter(condition), update_mode=models.UpdateMode(mode))

    def update_payloads(self, records: Sequence[Record], remove: Sequence[str]) -> None:
        operations: list[models.UpdateOperation] = []
        for record in records:
            # Selected by id, an absent point would be an error.
            selected: Json = {"filter": _filter(has_id([record.id])), "shard_key": self.shard_key}
            present, absent = payload_changes(record, remove)
            if absent:
                deletion = models.DeletePayload(keys=absent, **selected)
                operations.append(models.DeletePayloadOperation(delete_payload=deletion))
            if present:
                operations.append(
                    models.SetPayloadOperation(set_payload=models.SetPayload(payload=present, **selected))
                )
        if operations:
            for result in self.client.batch_update_points(self.name, operations, **_CONFIRMED):
                confirm(result.status.value)

    def delete(self, filter: Json | None) -> None:
        selector = _filter(filter) or models.Filter()
        confirm(self.client.delete(self.name, selector, shard_key_selector=self.shard_key, **_CONFIRMED).status.value)

    def create_payload_index(self, field: str, schema: Json) -> None:
        parsed = models.CreateFieldIndex.model_validate({"field_name": field, "field_schema": schema}).field_schema
        confirm(self.client.create_payload_index(self.name, field, parsed, wait=True).status.value)


class LocalWire(Wire):
    @override
    def create_payload_index(self, field: str, schema: Json) -> None:
        self.client.get_collection(self.name)  # local mode has no payload indexes, and would warn of that


class RestWire(Wire):
    @override
    def search(self, searches: Sequence[Search]) -> list[Ranking]:
        body = {"searches": [{**_search_json(search), "shard_key": self.shard_key} for search in searches]}
        answers = [answer["points"] for answer in self._send("POST", "/query/batch", body)]
        return [Ranking([hit["id"] for hit in hits], [hit["score"] for hit in hits]) for hits in answers]

    @override
    def retrieve(self, ids: Sequence[PointId], fields: Fields) -> list[Record]:
        body = {"ids": list(ids), "with_payload": payload_selector(fields), "shard_key": self.shard_key}
        return [Record(point["id"], point.get("payload") or {}) for point in self._send("POST", "", body)]

    @override
    def scroll(self, filter: Json | None, fields: Fields, limit: int, offset: PointId | None) -> Page:
        body = {"filter": filter, "with_payload": payload_selector(fields), "limit": limit, "offset": offset}
        page = self._send("POST", "/scroll", {**body, "shard_key": self.shard_key})
        return [Record(point["id"], point.get("payload") or {}) for point in page["points"]], page["next_page_offset"]

    @override
    def upsert(self, points: Sequence[Point], mode: WriteMode, condition: Json | None, ordering: Ordering) -> None:
        body = {
            "points": [_point_json(point) for point in points],
            "update_mode": mode,
            "update_filter": condition,
            "shard_key": self.shard_key,
        }
        confirm(self._send("PUT", "", body, {"wait": "true", "ordering": ordering})["status"])

    def _send(self, method: str, path: str, body: Json, params: Json | None = None) -> Any:
        return self.client.http.client.request(
            type_=dict,
            method=method,
            url="/collections/{name}/points" + path,
            path_params={"name": self.name},
            params=params or {},
            headers=_HEADERS,
            content=to_json(body),
            timeout=self.timeout,
        )["result"]


def _filter(filter: Json | None) -> models.Filter | None:
    return models.Filter.model_validate(filter) if filter else None


def _search_json(search: Search) -> Json:
    query = search.query
    vector, using = (query._asdict(), SPARSE_VECTOR) if isinstance(query, Sparse) else (query.tolist(), MULTIVECTOR)
    return {"query": vector, "using": using, "filter": search.filter, "limit": search.limit, "offset": search.offset}


def _point_json(point: Point) -> Json:
    vectors: Json = {}
    if point.sparse is not None:
        vectors[SPARSE_VECTOR] = point.sparse._asdict()
    if point.multivector is not None:
        vectors[MULTIVECTOR] = point.multivector.tolist()
    return {"id": point.id, "vector": vectors, "payload": point.payload}
