"""What the LangChain and LlamaIndex wrappers share."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from li_adapter.encoders.base import DEFAULT_MODEL
from li_adapter.errors import InputError, MissingCollectionError
from li_adapter.index import LateIndex
from li_adapter.results import Entry, Hit
from li_adapter.settings import ModelName


def index_beside(
    client: Any, collection: str, text_field: str | None, build: bool, options: Mapping[str, Any]
) -> LateIndex:
    """The index of an application's collection. Only `build` writes."""
    if build:
        return LateIndex.attach(client, collection, **{"text_field": text_field, **options})
    try:
        return LateIndex.open(client, collection, **options)
    except MissingCollectionError as error:
        raise MissingCollectionError(f"{error} With build=True the retriever attaches by itself.") from error


def empty_index(model: ModelName = DEFAULT_MODEL, **options: Any) -> LateIndex:
    """An index in memory, for reranking passages that are stored elsewhere."""
    from qdrant_client import QdrantClient

    return LateIndex.create(QdrantClient(":memory:"), "passages", model, **options)


def served(index: LateIndex, query: str, k: int, options: Mapping[str, Any]) -> list[Hit | Entry]:
    """The hits, and then, if there are fewer than k, the candidates that await a sync."""
    hits = index.search(query, k, **options)
    needs_scores = options.get("min_relevance") is not None or options.get("offset") or options.get("group_by")
    return [*hits, *(() if needs_scores else hits.unscored[: k - len(hits)])]


def reranked(index: LateIndex, query: str, texts: Sequence[str], ids: Sequence[Any]) -> list[Hit]:
    """Hits whose ids are places in `texts`. A text that the index holds under its id is not encoded again."""
    if not texts:
        return []
    (rows,) = index.encode_queries([query])
    stored = {}
    if named := [id for id in ids if id is not None]:
        with suppress(InputError):  # ids from another kind of store
            stored = {hit.text: hit for hit in index.rerank(rows, named)}
    if others := [text for text in dict.fromkeys(texts) if text not in stored]:
        stored |= {hit.text: hit for hit in index.rerank(rows, texts=others)}
    return sorted((replace(stored[text], id=place) for place, text in enumerate(texts)), key=lambda hit: -hit.score)
