"""A retriever and a node postprocessor for LlamaIndex. See docs/frameworks.md."""

import asyncio
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Self, Unpack, override

from li_adapter import frameworks
from li_adapter.errors import InputError, needs_extra
from li_adapter.index import LateIndex
from li_adapter.results import Entry, Hit
from li_adapter.search.requests import SearchOptions
from li_adapter.settings import ModelName, check_names
from li_adapter.stores.base import Json
from li_adapter.stores.filters import all_of, to_json

with needs_extra("llamaindex"):
    from llama_index.core import VectorStoreIndex
    from llama_index.core.embeddings import BaseEmbedding
    from llama_index.core.postprocessor.types import BaseNodePostprocessor
    from llama_index.core.retrievers import BaseRetriever
    from llama_index.core.schema import BaseNode, MetadataMode, NodeWithScore, QueryBundle, TextNode
    from llama_index.core.vector_stores import MetadataFilters
    from llama_index.core.vector_stores.utils import metadata_dict_to_node
    from llama_index.vector_stores.qdrant import QdrantVectorStore
    from pydantic import ConfigDict, Field, PositiveInt

__all__ = ["LateReranker", "LateRetriever"]


class LateRetriever(BaseRetriever):
    """Retrieves from any `LateIndex`, with the options of its `search`. A node's score is `Hit.relevance`."""

    def __init__(self, index: LateIndex, similarity_top_k: int = 4, **options: Unpack[SearchOptions]) -> None:
        check_names(options, SearchOptions)
        super().__init__()
        self.index = index
        self.similarity_top_k = similarity_top_k
        self.search_kwargs = options
        self._own_queries: Callable[[QueryBundle], list[Json]] | None = None

    @classmethod
    def from_index(
        cls,
        vector_index: VectorStoreIndex,
        similarity_top_k: int = 4,
        *,
        build: bool = False,
        prefetch: bool = True,
        filters: MetadataFilters | None = None,
        search_kwargs: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> Self:
        """Searches the index's collection. `options` are those of `LateIndex.attach` with `build`, else of `open`."""
        store = getattr(vector_index, "vector_store", None)
        if not isinstance(store, QdrantVectorStore) or store.client is None:
            raise InputError(
                "from_index takes a VectorStoreIndex over a QdrantVectorStore that was given client=. "
                "Use LateReranker on another store's results."
            )
        search = dict(search_kwargs or {})
        if filters and filters.filters:
            search["filter"] = all_of(to_json(store._build_subfilter(filters)), to_json(search.get("filter")))
        index = frameworks.index_beside(store.client, store.collection_name, None, build, options)
        retriever = cls(index, similarity_top_k, **search)
        if prefetch and "prefetch" not in search:
            retriever._own_queries = partial(_own_queries, store, vector_index._embed_model)
        return retriever

    @override
    def _retrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        own = {"prefetch": self._own_queries(query_bundle)} if self._own_queries else {}
        options = {**self.search_kwargs, **own}
        return [
            NodeWithScore(node=_node(found), score=found.relevance if isinstance(found, Hit) else None)
            for found in frameworks.served(self.index, query_bundle.query_str, self.similarity_top_k, options)
        ]

    @override
    async def _aretrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        return await asyncio.to_thread(self._retrieve, query_bundle)


class LateReranker(BaseNodePostprocessor):
    """Orders any retriever's nodes by MaxSim, and keeps the best. Those that `index` holds are not encoded."""

    model_config = ConfigDict(extra="forbid")

    index: LateIndex = Field(default_factory=frameworks.empty_index, exclude=True)
    top_n: PositiveInt | None = 4

    @classmethod
    def from_model(cls, model: ModelName, top_n: int | None = 4, **options: Any) -> Self:
        """`options` are those of `LateIndex.create`."""
        return cls(index=frameworks.empty_index(model, **options), top_n=top_n)

    @classmethod
    @override
    def class_name(cls) -> str:
        return "LateReranker"

    @override
    def _postprocess_nodes(
        self, nodes: list[NodeWithScore], query_bundle: QueryBundle | None = None
    ) -> list[NodeWithScore]:
        if query_bundle is None:
            raise InputError("Reranking needs the query. Pass query_str= or query_bundle=.")
        texts = [node.get_content(MetadataMode.NONE) for node in nodes]
        hits = frameworks.reranked(self.index, query_bundle.query_str, texts, [node.node_id for node in nodes])
        return [NodeWithScore(node=nodes[int(hit.id)].node, score=hit.relevance) for hit in hits[: self.top_n]]


def _own_queries(store: QdrantVectorStore, embed_model: BaseEmbedding, query: QueryBundle) -> list[Json]:
    dense = query.embedding or embed_model.get_agg_embedding_from_queries(query.embedding_strs or [query.query_str])
    queries: list[Json] = [{"query": list(map(float, dense)), "using": store.dense_vector_name}]
    if store.enable_hybrid and store._sparse_query_fn:
        (indices,), (values,) = store._sparse_query_fn([query.query_str])
        sparse = {"indices": list(map(int, indices)), "values": list(map(float, values))}
        queries.append({"query": sparse, "using": store.sparse_vector_name})
    return queries


def _node(found: Hit | Entry) -> BaseNode:
    if "_node_content" in found.payload:
        return metadata_dict_to_node(found.payload)
    metadata = {key: value for key, value in found.payload.items() if value != found.text}  # or prompts would repeat it
    return TextNode(id_=str(found.id), text=found.text or "", metadata=metadata)
