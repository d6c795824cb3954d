"""A collection reached through qdrant-client. Calls are split into requests that the server will take."""

import functools
import json
from collections.abc import Callable, Iterator, Sequence
from itertools import batched
from typing import Concatenate, override

from li_adapter.arrays import Floats
from li_adapter.stores.base import Collection, Fields, Json, Point, PointId, Ranking, Record, Sparse, WriteMode
from li_adapter.stores.filters import all_of, has_id, to_json
from li_adapter.stores.limits import Limits
from li_adapter.stores.nulls import write_nulls
from li_adapter.stores.retries import Access, OverLimitError, Requester, TooLargeError
from li_adapter.stores.shared import inner_queries, interleave, unusable
from li_adapter.stores.wire import LocalWire, Ordering, Page, Search, Wire

MAX_REQUEST_BYTES = 8 << 20  # a quarter of Qdrant's default limit, and quick enough to retry
_BYTES_PER_NUMBER = 22  # in JSON, at most
_UPDATES_PER_REQUEST = 256  # the server applies them one by one, within one timeout


def _following_limits[**P, R](
    method: Callable[Concatenate[ServerCollection, P], R],
) -> Callable[Concatenate[ServerCollection, P], R]:
    """Runs a method once more if it broke caps that changed since we read them, or came with an alias's new target."""

    @functools.wraps(method)
    def call(self: ServerCollection, /, *args: P.args, **kwargs: P.kwargs) -> R:
        assumed = self._limits
        try:
            return method(self, *args, **kwargs)
        except OverLimitError:
            self._limits = self._read_limits()
            if self._limits == assumed:
                raise
        return method(self, *args, **kwargs)

    return call


class ServerCollection(Collection):
    def __init__(self, wire: Wire, request: Requester, limits: Limits) -> None:
        self.name = wire.name
        self.remote = not isinstance(wire, LocalWire)
        self._wire = wire
        self._request = request
        self._limits = limits

    @override
    @_following_limits
    def upsert(self, points: Sequence[Point], *, mode: WriteMode = "upsert", condition: Json | None = None) -> None:
        # A claim needs the one permanent leader: in a partition, two nodes can each take itself for the live one.
        is_claim = mode == "insert_only" and all(point.sparse is None and point.multivector is None for point in points)
        ordering: Ordering = "strong" if is_claim else "medium"
        for batch in self._batches([self._limits.trim(point) for point in points], self._limits.points):
            self._halving("write", lambda part: self._wire.upsert(part, mode, condition, ordering), batch)

    @override
    def update_payloads(self, records: Sequence[Record], *, remove: Sequence[str] = ()) -> None:
        def read(ids: list[PointId]) -> list[Point]:
            return [point for part in self._halving("read", self._wire.whole_points, ids) for point in part]

        for batch in self._batches(write_nulls(self, read, records, remove), _UPDATES_PER_REQUEST):
            self._halving("write", lambda part: self._wire.update_payloads(part, remove), batch)

    @override
    @_following_limits
    def delete(self, filter: Json) -> None:
        for part in self._limits.split(filter):
            try:
                self._request("write", self.name, self._wire.delete, part)
            except TooLargeError:  # it passes more points than the rate limit allows at once
                self._delete_by_pages(part)

    def _delete_by_pages(self, filter: Json | None) -> None:
        def delete(records: Sequence[Record]) -> None:
            self._wire.delete(all_of(has_id(record.id for record in records), filter))

        for page in self.pages(filter, False, min(_UPDATES_PER_REQUEST, self._limits.condition_size)):
            self._halving("write", delete, page)

    @override
    @_following_limits
    def search(self, queries: Sequence[Sparse | Floats], limit: int, filter: Json | None = None) -> list[Ranking]:
        filters = self._limits.split(filter)
        searches = [(query, part) for query in queries for part in filters]
        rankings = self._ranked(
            self._wire.search,
            lambda which, size, offset: Search(*searches[which], size, offset),
            [limit] * len(searches),
        )
        return [_merged(parts, limit) for parts in batched(rankings, len(filters), strict=True)]

    @override
    @_following_limits
    def query(self, prefetch: Sequence[Json], limit: int, filter: Json | None = None) -> list[PointId]:
        requests = [
            {**self._with_limits(query, limit), "filter": part, "limit": query.get("limit") or limit}
            for query in prefetch
            for part in self._limits.split(all_of(filter, to_json(query.get("filter"))))
        ]
        rankings = self._ranked(
            self._wire.query,
            lambda which, size, offset: {**requests[which], "limit": size, "offset": offset},
            [request["limit"] for request in requests],
        )
        return interleave(ranking.ids for ranking in rankings)

    def _with_limits(self, query: Json, limit: int) -> Json:
        """Gives a query and those inside it a limit that the server allows."""
        limited = [self._with_limits(each, limit) for each in inner_queries(query)]
        return {**query, "prefetch": limited or None, "limit": min(query.get("limit") or limit, self._limits.page)}

    def _ranked[T](
        self, send: Callable[[Sequence[T]], list[Ranking]], page: Callable[[int, int, int], T], limits: list[int]
    ) -> list[Ranking]:
        """Runs queries side by side, a page at a time. `page(which, size, offset)` makes one's request."""
        rankings = [Ranking([], []) for _ in limits]
        pending = [which for which, limit in enumerate(limits) if limit > 0]
        offset, size = 0, self._limits.page
        while pending:
            requests = [page(which, min(size, limits[which] - offset), offset) for which in pending]
            batches = batched(requests, min(self._limits.queries, len(requests)), strict=False)
            answers = [answer for batch in batches for part in self._halving("read", send, batch) for answer in part]
            for which, answer in zip(pending, answers, strict=True):
                rankings[which] = _merged([rankings[which], answer], limits[which], sort=False) if offset else answer
            offset += size
            full = (which for which, answer in zip(pending, answers, strict=True) if len(answer.ids) == size)
            pending = [which for which in full if limits[which] > offset]
        return rankings

    @override
    def fetch(self, ids: Sequence[PointId], fields: Fields = True, filter: Json | None = None) -> list[Record]:
        if not ids:
            return []
        if filter:
            return self.scroll(all_of(has_id(ids), filter), fields, len(ids))[0]
        parts = self._halving("read", lambda part: self._wire.retrieve(part, fields), list(dict.fromkeys(ids)))
        return [record for part in parts for record in part]

    @override
    @_following_limits
    def scroll(self, filter: Json | None, fields: Fields, limit: int, offset: PointId | None = None) -> Page:
        pages = [self._scroll(part, fields, limit, offset) for part in self._limits.split(filter)]
        if len(pages) == 1:
            return pages[0]
        records = sorted((record for found, _ in pages for record in found), key=lambda record: _id_order(record.id))
        following = [record.id for record in records[limit:]] + [start for _, start in pages if start is not None]
        return records[:limit], min(following, key=_id_order, default=None)

    def _scroll(self, filter: Json | None, fields: Fields, limit: int, offset: PointId | None) -> Page:
        records: list[Record] = []
        size = min(limit, self._limits.page)
        while True:
            try:
                found, offset = self._request(
                    "read", self.name, self._wire.scroll, filter, fields, min(size, limit - len(records)), offset
                )
            except TooLargeError:
                if size == 1:
                    raise
                size //= 2
                continue
            records += found
            if offset is None or len(records) >= limit:
                return records, offset

    @override
    @_following_limits
    def count(self, filter: Json | None = None) -> int:
        return sum(self._request("read", self.name, self._wire.count, part) for part in self._limits.split(filter))

    @override
    def payload_indexes(self) -> dict[str, Json]:
        info = self._request("read", self.name, self._wire.client.get_collection, self.name)
        return {
            field: index.params.model_dump(mode="json", exclude_none=True)
            if index.params
            else {"type": index.data_type.value}
            for field, index in info.payload_schema.items()
        }

    @override
    def create_payload_index(self, field: str, schema: Json) -> None:
        self._request("write", self.name, self._wire.create_payload_index, field, schema)

    @override
    def optimize(self) -> None:
        """A server optimizes by itself."""

    def _read_limits(self) -> Limits:
        return Limits.of(self._request("read", self.name, self._wire.client.get_collection, self.name))

    def _halving[T, R](self, access: Access, send: Callable[[Sequence[T]], R], items: Sequence[T]) -> list[R]:
        """Sends the items in one request, or in smaller ones if a size or rate limit that we cannot read refuses it."""
        answers: list[R] = []
        start, size = 0, len(items)
        while start < len(items):
            try:
                answers.append(self._request(access, self.name, send, items[start : start + size]))
                start += size
            except TooLargeError:
                if size == 1:
                    raise
                size = (size + 1) // 2
        return answers

    def _batches[T: (Point, Record)](self, items: Sequence[T], most: int) -> Iterator[Sequence[T]]:
        """Splits by count and by bytes. Sizing every item first also refuses a bad one before anything is written."""
        try:
            sizes = [_request_bytes(item) for item in items]
        except (TypeError, ValueError, RecursionError) as error:
            raise unusable(self.name, error) from error
        start = total = 0
        for end, size in enumerate(sizes):
            if end > start and (end - start == most or total + size > MAX_REQUEST_BYTES):
                yield items[start:end]
                start, total = end, 0
            total += size
        if items:
            yield items[start:]


def _request_bytes(item: Point | Record) -> int:
    numbers = 4  # for the id and the punctuation
    if isinstance(item, Point):
        numbers += 2 * len(item.sparse.indices) if item.sparse else 0
        numbers += 0 if item.multivector is None else item.multivector.size
    return numbers * _BYTES_PER_NUMBER + len(json.dumps(item.payload, ensure_ascii=False, allow_nan=False).encode())


def _merged(rankings: Sequence[Ranking], limit: int, *, sort: bool = True) -> Ranking:
    if len(rankings) == 1:
        return rankings[0]
    # Tied points can come on two pages.
    scores = {found: score for ranking in rankings for found, score in zip(*ranking, strict=True)}
    ids = (sorted(scores, key=scores.__getitem__, reverse=True) if sort else list(scores))[:limit]
    return Ranking(ids, [scores[found] for found in ids])


def _id_order(id: PointId) -> tuple[bool, PointId]:
    return isinstance(id, str), id
