"""`LateIndex`, the public face of the package."""

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, Self, Unpack

from li_adapter import _native, limits
from li_adapter.arrays import Floats
from li_adapter.encoders.base import DEFAULT_MODEL
from li_adapter.errors import CollectionExistsError, InputError, MissingCollectionError, StoreError
from li_adapter.ingest import adding, optimizing
from li_adapter.inputs import as_count, as_list
from li_adapter.opening import attachment_to, check_options, connected
from li_adapter.parts import Parts
from li_adapter.results import AddReport, Entry, Estimate, Hits, Status, SyncReport
from li_adapter.search import lookup
from li_adapter.search.requests import Request, SearchOptions, checked_filter, encode_queries, point_id_of, with_search
from li_adapter.search.timing import Stopwatch
from li_adapter.settings import ModelName, Options, RuntimeOptions, new_encoder, plan
from li_adapter.source import SourceDocuments
from li_adapter.stored import fields, locating
from li_adapter.stores.filters import all_of, has_id, leaves
from li_adapter.sync import attaching, estimating
from li_adapter.sync.backlog import BacklogWatch, backlog
from li_adapter.sync.syncing import Sync, SyncOptions, check_sync_options

if TYPE_CHECKING:
    from li_adapter.explain import Explanation

_USUAL_DIM = 128


class LateIndex:
    """Late-interaction search over one Qdrant collection. Get one from `create`, `attach` or `open`.

    A location is a folder (embedded Qdrant), a URL, or a `QdrantClient`. A query is a text, or a matrix with one row a
    token. An index may be shared between threads.
    """

    def __init__(self, name: str, parts: Parts) -> None:
        self.name = name
        self._current: Parts | None = parts
        self._backlog_watch = BacklogWatch()

    @classmethod
    def create(
        cls,
        location: Any,
        collection: str,
        model: ModelName | None = DEFAULT_MODEL,
        *,
        dim: int | None = None,
        **options: Unpack[Options],
    ) -> Self:
        """Makes a new collection. With `model=None` you bring the vectors, and the first ones set `dim`."""
        check_options(options, Options)
        encoder = None if model is None else new_encoder(model, options)
        wanted = plan(encoder.spec if encoder else None, options)
        if dim is not None:
            dim = as_count(dim, "dim", most=limits.MAX_DIM)
        if encoder and dim not in (None, encoder.spec.dim):
            raise InputError(f"{model} makes vectors of width {encoder.spec.dim}, not {dim}. Leave dim out.")
        # Qdrant must know a multivector's width from the start.
        dim = encoder.spec.dim if encoder else dim or (_USUAL_DIM if wanted.manifest.first_stage != "sparse" else None)
        with connected(location, options) as database:
            catalog = locating.make(database, collection, wanted.manifest, dim, wanted.indexes, wanted.selector)
            if catalog is None:
                raise CollectionExistsError(
                    f"The collection {collection!r} exists. Use open if it is a late-interaction index, "
                    "attach if it is your application's, or another name."
                )
            return cls(collection, Parts(database, catalog, options, encoder))

    @classmethod
    def attach(
        cls,
        location: Any,
        collection: str,
        text_field: str | None = None,
        *,
        image_field: str | None = None,
        model: ModelName | None = None,
        replace: bool = False,
        sync: bool | SyncOptions = True,
        **options: Unpack[Options],
    ) -> Self:
        """Indexes an application's collection, which is only read. Run again, it resumes.

        `model` and the settings default to the present index's, or else as in `create`. Others are an error, unless
        `replace` builds a new index beside the present one and swaps it in. `sync` may hold the first sync's options.
        """
        sync_options: SyncOptions = sync if isinstance(sync, dict) else {}
        check_sync_options(sync_options)
        with attachment_to(location, collection, text_field, image_field, model, options) as attachment:
            index = cls(collection, attachment.open(replace))
            if sync or sync == {}:
                index.sync(**sync_options)
            return index

    @staticmethod
    def estimate(
        location: Any,
        collection: str,
        text_field: str | None = None,
        *,
        image_field: str | None = None,
        model: ModelName | None = None,
        **options: Unpack[Options],
    ) -> Estimate:
        """Estimates from a sample the hours, disk and memory that `attach` would take. Writes nothing."""
        with attachment_to(location, collection, text_field, image_field, model, options) as attachment:
            found = estimating.estimate(attachment)
        attachment.database.close()
        return found

    @classmethod
    def open(
        cls, location: Any, collection: str, *, model: ModelName | None = None, **options: Unpack[RuntimeOptions]
    ) -> Self:
        """Opens a created or attached index. `model` is only for a model folder that has moved."""
        check_options(options, RuntimeOptions)
        with connected(location, options) as database:
            parts = Parts(database, locating.find(database, collection), options, model)
            if model is not None:
                _ = parts.encoder  # checks it against the manifest
            return cls(collection, parts)

    def add(
        self,
        ids: Iterable[Any],
        texts: Iterable[str | None] | None = None,
        *,
        images: Iterable[Any] | None = None,
        vectors: Iterable[Any] | None = None,
        payloads: Iterable[Any] | None = None,
    ) -> AddReport:
        """Adds or replaces documents. Texts given beside `images` or `vectors` are stored, not encoded."""
        return adding.add(self._own("add"), ids, texts, images, vectors, payloads)

    def delete(self, ids: Iterable[Any] | None = None, *, filter: Any = None) -> None:
        """Deletes the documents that have one of the ids and pass the filter. Absent ids are ignored."""
        parts = self._own("delete")
        condition = checked_filter(parts, filter)
        if ids is None and not any(leaves(condition or {})):
            raise InputError("delete needs ids, or a filter with at least one condition.")
        named = None if ids is None else has_id(map(point_id_of(parts), as_list(ids, "ids")))
        parts.writer.delete(all_of(named or fields.IS_DOCUMENT, condition) or has_id([]))

    def search(self, query: Any, k: int = 10, **options: Unpack[SearchOptions]) -> Hits:
        return self._following(lambda parts: self._search(parts, [query], k, options))[0]

    def search_batch(self, queries: Iterable[Any], k: int = 10, **options: Unpack[SearchOptions]) -> list[Hits]:
        """Gives each query the hits that `search` would, using every core."""
        listed = as_list(queries, "queries")
        return self._following(lambda parts: self._search(parts, listed, k, options))

    async def asearch(self, query: Any, k: int = 10, **options: Unpack[SearchOptions]) -> Hits:
        """`search` on a worker thread."""
        import asyncio

        return await asyncio.to_thread(self.search, query, k, **options)

    def rerank(
        self,
        query: Any,
        ids: Iterable[Any] | None = None,
        *,
        texts: Iterable[str] | None = None,
        k: int | None = None,
        filter: Any = None,
    ) -> Hits:
        """Orders stored documents, leaving out absent ones, or `texts` that are not stored, whose ids are 0, 1, ..."""
        if (ids is None) == (texts is None) or (texts is not None and filter is not None):
            raise InputError("Pass ids, with a filter if you like, or texts=.")
        listed = None if ids is None else as_list(ids, "ids", limits.MAX_HITS)
        count = limits.MAX_HITS if k is None else as_count(k, "k")

        def run(parts: Parts) -> Hits:
            clock = Stopwatch()
            rows = encode_queries(parts, [query])[0].encoded.rows
            clock.lap("encode")
            if listed is None:
                return lookup.rerank_texts(parts, rows, texts, count)
            points = list(map(point_id_of(parts), listed))
            return with_search(parts, rows, checked_filter(parts, filter), clock, lambda s: s.rerank(points, count))

        return self._following(run)

    def explain(
        self, query: Any, id: Any, *, filter: Any = None, image: Any = None, open_file: bool = False
    ) -> Explanation:
        """Shows what each query word matched, and its share of the score.

        A page's picture is not stored. Pass it as `image`, or let `open_file` read the payload's `file` and `page`.
        """
        from li_adapter.search.explaining import explain

        return self._following(lambda parts: explain(parts, query, id, filter, image, open_file))

    def reconstruct(self, id: Any, *, filter: Any = None) -> Floats:
        """The rows that the document is scored by."""
        return self._following(lambda parts: lookup.stored_document(parts, id, filter).rows)

    def get(self, ids: Iterable[Any], *, filter: Any = None) -> list[Entry]:
        """The documents that have these ids, in the same order, without absent ones."""
        return lookup.entries_by_id(self._parts, as_list(ids, "ids"), filter)

    def documents(self, filter: Any = None) -> Iterator[Entry]:
        """Streams every document that passes the filter."""
        return lookup.all_entries(self._parts, filter)

    def encode_queries(self, queries: Iterable[str]) -> list[Floats]:
        """The matrices that `search` would make of these texts."""
        return [query.encoded.rows for query in encode_queries(self._parts, as_list(queries, "queries"))]

    def sync(self, ids: Iterable[Any] | None = None, **options: Unpack[SyncOptions]) -> SyncReport:
        """Brings an attached index up to date: all of it, or the documents with these ids."""
        listed = None if ids is None else as_list(ids, "ids")

        def run(parts: Parts) -> SyncReport:
            sync = Sync(parts, self._source(parts, "sync"), options)
            report = (
                sync.of_all() if listed is None else sync.of_ids(list(dict.fromkeys(map(point_id_of(parts), listed))))
            )
            attaching.promote(parts)
            self._backlog_watch = BacklogWatch()
            return report

        return self._following(run)

    def drop_tokens(self) -> None:
        """Deletes everything that `attach` made, and closes the index. The application's collection stays."""
        self._source(self._parts, "drop_tokens")
        attaching.drop_tokens(self._parts.database, self.name)
        self.close()

    def optimize(self) -> None:
        """Compresses staged documents, encodes older generations' texts again, and compacts embedded storage."""
        self._following(optimizing.optimize)

    def status(self, *, scan: bool = False) -> Status:
        """With `scan`, an attached index reads every document to find the stale ones; without, it compares counts."""

        def run(parts: Parts) -> Status:
            view, count = parts.catalog.refresh_if_stale(), parts.tokens.count
            generations = {generation: count(fields.in_generation(generation)) for generation in view.live}
            return Status(
                collection=self.name,
                model=view.manifest.model.name if view.manifest.model else None,
                encodes="images" if parts.reads_images else "texts" if view.manifest.model else None,
                preset=view.manifest.preset,
                dim=view.dim,
                documents=count(fields.IS_DOCUMENT),
                staged=count(fields.IS_STAGED),
                truncated=count(fields.IS_TRUNCATED),
                generations={generation: held for generation, held in generations.items() if held},
                kernel=_native.active_kernel(),
                backlog=backlog(parts, parts.source, scan) if parts.source else None,
            )

        return self._following(run)

    def close(self) -> None:
        parts, self._current = self._current, None
        if parts:
            parts.database.close()

    def __len__(self) -> int:
        return self._following(lambda parts: parts.tokens.count(fields.IS_DOCUMENT))

    def __bool__(self) -> bool:
        return True  # even when empty, and without a request

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<LateIndex {self.name!r}>"

    @property
    def _parts(self) -> Parts:
        if self._current is None:
            raise StoreError(f"The index {self.name!r} is closed. Open it again.")
        return self._current

    def _search(self, parts: Parts, queries: list[Any], k: int, options: SearchOptions) -> list[Hits]:
        request = Request.of(parts, k, options)
        if parts.source and not request.prefetch:
            self._backlog_watch.warn(parts, parts.source)
        return request.run_all(queries)

    def _following[T](self, action: Callable[[Parts], T]) -> T:
        """Runs an action, and again on the index that has replaced this one, if one has."""
        parts = self._parts
        try:
            return action(parts)
        except MissingCollectionError:
            catalog = locating.find(parts.database, self.name)
            if catalog.manifest.identity != self._parts.catalog.manifest.identity:
                self._current = parts.successor(catalog)
            return action(self._parts)

    def _own(self, action: str) -> Parts:
        if self._parts.source:
            raise InputError(f"An attached index cannot {action}. Write to {self.name!r} with your client, then sync.")
        return self._parts

    def _source(self, parts: Parts, action: str) -> SourceDocuments:
        if parts.source is None:
            raise InputError(f"{action} is for attached indexes, and {self.name!r} was created. Use add and delete.")
        return parts.source
