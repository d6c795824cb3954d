"""Checks a search's options, and runs the searches that they call for."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import batched
from time import perf_counter
from typing import Any, NamedTuple, TypedDict

from li_adapter import limits
from li_adapter.arrays import Floats
from li_adapter.content import MOSTLY_UNKNOWN
from li_adapter.encoders.base import Encoded
from li_adapter.errors import InputError, warn
from li_adapter.inputs import as_count, as_number, as_rows, as_text
from li_adapter.parts import Parts
from li_adapter.results import Hits
from li_adapter.search.attached import AttachedDocuments
from li_adapter.search.documents import Judge, OwnDocuments
from li_adapter.search.engine import Search, StaleViewError
from li_adapter.search.groups import Groups
from li_adapter.search.timing import Stopwatch
from li_adapter.settings import check_names
from li_adapter.stored.ids import point_id
from li_adapter.stores.base import Json, PointId
from li_adapter.stores.filters import all_of, canonical_id, to_json

_PREFETCHED = 50  # ids from an application's query that has no limit of its own
_CROSS_ENCODED = 20
_HITS_A_GROUP = 3
_QUERIES_A_BATCH = 512


class SearchOptions(TypedDict, total=False):
    filter: Any  # a `models.Filter`, or a dict of the same shape
    min_relevance: float | None
    offset: int
    group_by: str | None  # a payload path: only the best hit of each value comes back
    candidates: int | None  # how many documents to rerank; by default as many as the query needs
    prefetch: Any  # the application's own first stage: a `models.Prefetch`, or a list of them
    prefetch_only: bool  # leave our first stage out
    cross_encoder: str | None  # a model that orders the best hits
    cross_depth: int | None  # how many of them


class Query(NamedTuple):
    text: str | None
    encoded: Encoded


def encode_queries(parts: Parts, queries: Sequence[Any]) -> list[Query]:
    texts = [as_text(query, "the query", limits.MAX_QUERY_CHARACTERS) for query in queries if isinstance(query, str)]
    encoded = iter(_encode_texts(parts, texts) if texts else ())
    dim = parts.catalog.view.dim
    return [
        Query(query, next(encoded))
        if isinstance(query, str)
        else Query(None, Encoded(as_rows(query, "the query", dim, limits.MAX_QUERY_ROWS)))
        for query in queries
    ]


def _encode_texts(parts: Parts, texts: list[str]) -> list[Encoded]:
    queries = parts.encoder.encode_queries(texts)
    for query in queries:
        if len(query.rows) > limits.MAX_QUERY_ROWS:
            raise InputError(
                f"The query has {len(query.rows):,} tokens, over the limit of {limits.MAX_QUERY_ROWS:,}. Shorten it."
            )
        if query.truncated:
            warn("The query is longer than the model reads, and its end was left out. Shorten it.")
        elif query.windows > 1:
            warn(f"The query is too long for the model, so it was read in {query.windows} parts. Shorten it.")
        if query.unknown_share >= MOSTLY_UNKNOWN:
            warn("Most of the query's tokens are unknown to the model. Use a model for its language.")
    return queries


def point_id_of(parts: Parts) -> Callable[[Any], PointId]:
    """An attached index has the application's ids, and a created one takes any."""
    return canonical_id if parts.source else point_id


def checked_filter(parts: Parts, filter: Any) -> Json | None:
    return to_json(filter, point_id=point_id_of(parts))


def with_search[T](parts: Parts, rows: Floats, filter: Json | None, clock: Stopwatch, run: Callable[[Search], T]) -> T:
    while True:
        attachment = parts.catalog.manifest.source
        judge: Judge = OwnDocuments(filter)
        if parts.source and attachment:
            judge = AttachedDocuments(parts.source, parts.fresh_rows, filter, attachment.copied_fields)
        try:
            return run(Search(parts.catalog, rows, judge, clock))
        except StaleViewError:
            parts.catalog.refresh()


@dataclass(frozen=True, slots=True)
class Request:
    parts: Parts
    k: int
    offset: int
    filter: Json | None
    min_relevance: float
    group_by: str | None
    candidates: int | None
    prefetch: list[Json]
    prefetch_only: bool
    cross_encoder: str | None
    depth: int  # hits needed before they are paged

    @classmethod
    def of(cls, parts: Parts, k: int, options: SearchOptions) -> Request:
        check_names(options, SearchOptions)
        k = as_count(k, "k")
        offset = as_count(options.get("offset", 0), "offset", 0, limits.MAX_HITS - k)
        floor, candidates, group_by = options.get("min_relevance"), options.get("candidates"), options.get("group_by")
        if group_by is not None:
            to_json({"must": [{"is_empty": {"key": group_by}}]})  # checks the path
        prefetch = _prefetch(parts, options.get("prefetch"))
        if options.get("prefetch_only") and not prefetch:
            raise InputError("prefetch_only=True needs prefetch=, the application's own Qdrant query.")
        cross_depth = (
            as_count(options.get("cross_depth") or _CROSS_ENCODED, "cross_depth") if options.get("cross_encoder") else 0
        )
        return cls(
            parts,
            k,
            offset,
            checked_filter(parts, options.get("filter")),
            float("-inf") if floor is None else as_number(floor, "min_relevance"),
            group_by,
            None if candidates is None else as_count(candidates, "candidates"),
            prefetch,
            bool(options.get("prefetch_only")),
            options.get("cross_encoder"),
            max(k + offset, cross_depth),
        )

    def run_all(self, queries: Sequence[Any]) -> list[Hits]:
        results: list[Hits] = []
        for batch in batched(queries, _QUERIES_A_BATCH, strict=False):
            start = perf_counter()
            encoded = encode_queries(self.parts, batch)
            results += self.parts.workers.map(partial(self._run, (perf_counter() - start) / len(batch)), encoded)
        return results

    def _run(self, encoding_seconds: float, query: Query) -> Hits:
        clock = Stopwatch()
        clock.seconds["encode"] = encoding_seconds
        rows = query.encoded.rows
        hits = self._grouped(rows, self.group_by, clock) if self.group_by else self._best(rows, self.depth, None, clock)
        hits[:] = [hit for hit in hits if hit.relevance >= self.min_relevance]
        if self.cross_encoder:
            self._cross_encode(self.cross_encoder, query.text, hits)
            clock.lap("cross_encoder")
        hits[:] = hits[self.offset : self.offset + self.k]
        return hits

    def _best(self, rows: Floats, count: int, exclusions: Json | None, clock: Stopwatch) -> Hits:
        filter = all_of(self.filter, exclusions)
        named: list[PointId] = []
        if self.prefetch and self.parts.source:
            named = self.parts.source.collection.query(self.prefetch, max(_PREFETCHED, count), filter)
            clock.lap("prefetch")
        if self.prefetch_only:
            return with_search(self.parts, rows, filter, clock, lambda search: search.rerank(named, count))
        return with_search(self.parts, rows, filter, clock, lambda search: search.run(count, self.candidates, named))

    def _grouped(self, rows: Floats, path: str, clock: Stopwatch) -> Hits:
        """Searches again without the documents and groups found so far, until there are enough."""
        count = _HITS_A_GROUP * self.depth
        groups = Groups(path, self.parts.source.collection if self.parts.source else self.parts.tokens)
        exclusions = None
        while True:
            hits = self._best(rows, count, exclusions, clock)
            groups.add(hits, point_id_of(self.parts))
            if len(groups.best) >= self.depth or len(hits) < count or hits[-1].relevance < self.min_relevance:
                hits[:] = sorted(groups.best, key=lambda hit: -hit.score)[: self.depth]
                return hits
            exclusions, count = groups.exclusions(), min(2 * count, limits.MAX_HITS)

    def _cross_encode(self, name: str, text: str | None, hits: Hits) -> None:
        from li_adapter.encoders.cross import cross_scores

        if text is None or any(hit.text is None for hit in hits):
            raise InputError("A cross-encoder reads text. Search with a text query, in an index that stores texts.")
        device, threads = self.parts.options.get("device"), self.parts.options.get("threads")
        scores = cross_scores(name, device, text, [hit.text or "" for hit in hits], threads)
        for hit, score in zip(hits, scores, strict=True):
            hit.cross_score = score
        hits.sort(key=lambda hit: -(hit.cross_score or 0))


def _prefetch(parts: Parts, given: Any) -> list[Json]:
    queries = [] if given is None or given is False else given if isinstance(given, list | tuple) else [given]
    if queries and not parts.source:
        raise InputError("prefetch= queries an application's vectors, and a created index has none. Use rerank().")
    if not all(isinstance(query, Mapping) or hasattr(query, "model_dump") for query in queries):
        raise InputError("prefetch= takes a models.Prefetch, a dict of the same shape, or a list of them.")
    return [
        dict(query) if isinstance(query, Mapping) else query.model_dump(mode="json", by_alias=True, exclude_none=True)
        for query in queries
    ]
