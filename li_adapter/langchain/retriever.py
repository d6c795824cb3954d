"""`LateRetriever`."""

from typing import Any, Self, override

from langchain_core.callbacks import AsyncCallbackManagerForRetrieverRun, CallbackManagerForRetrieverRun
from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import run_in_executor
from langchain_qdrant import QdrantVectorStore, RetrievalMode
from pydantic import ConfigDict, Field

from li_adapter import frameworks
from li_adapter.errors import InputError
from li_adapter.index import LateIndex
from li_adapter.langchain.documents import as_document, scores
from li_adapter.results import Entry, Hit
from li_adapter.stores.base import Json
from li_adapter.stores.filters import key_path


class LateRetriever(BaseRetriever):
    """Retrieves from any `LateIndex`. `invoke` and `search_kwargs` take `k` and the options of `LateIndex.search`."""

    model_config = ConfigDict(extra="forbid")  # a misplaced `filter=` must not be ignored

    index: LateIndex
    k: int = 4
    search_kwargs: dict[str, Any] = Field(default_factory=dict)
    vectorstore: QdrantVectorStore | None = None
    prefetch: bool = True  # whether the vector store's own query is a first stage beside ours

    @classmethod
    def from_vectorstore(
        cls,
        store: QdrantVectorStore,
        k: int = 4,
        *,
        build: bool = False,
        prefetch: bool = True,
        search_kwargs: dict[str, Any] | None = None,
        **options: Any,
    ) -> Self:
        """Searches the store's collection. `options` are those of `LateIndex.attach` with `build`, else of `open`."""
        if not isinstance(store, QdrantVectorStore):
            raise InputError(
                f"from_vectorstore takes a QdrantVectorStore, not {type(store).__name__}. "
                "Use LateReranker on another store's results."
            )
        text_field = key_path(store.content_payload_key)
        index = frameworks.index_beside(store.client, store.collection_name, text_field, build, options)
        return cls(index=index, k=k, search_kwargs=search_kwargs or {}, vectorstore=store, prefetch=prefetch)

    @override
    def _get_relevant_documents(
        self, query: str, *, run_manager: CallbackManagerForRetrieverRun, verbose: bool = False, **kwargs: Any
    ) -> list[Document]:
        options = {"k": self.k, "prefetch": self.prefetch, **self.search_kwargs, **kwargs}
        if options["prefetch"] is True:
            options["prefetch"] = self.vectorstore and _own_queries(self.vectorstore, query)
        results = frameworks.served(self.index, query, options.pop("k"), options)
        return [as_document(found, self._metadata(found)) for found in results]

    @override
    async def _aget_relevant_documents(
        self, query: str, *, run_manager: AsyncCallbackManagerForRetrieverRun, **kwargs: Any
    ) -> list[Document]:
        search = self._get_relevant_documents
        return await run_in_executor(None, search, query, run_manager=run_manager.get_sync(), **kwargs)

    def _metadata(self, found: Hit | Entry) -> Json:
        own = found.payload
        if self.vectorstore:
            own = own.get(self.vectorstore.metadata_payload_key) or {}
        elif own.keys() == {QdrantVectorStore.CONTENT_KEY, QdrantVectorStore.METADATA_KEY}:
            own = own[QdrantVectorStore.METADATA_KEY] or {}
        return {**own, "_id": found.id, "_collection_name": self.index.name, **scores(found)}


def _own_queries(store: QdrantVectorStore, query: str) -> list[Json]:
    """What the store would ask Qdrant. A hybrid's halves stay apart, since MaxSim orders them in place of fusion."""
    queries: list[Json] = []
    if store.retrieval_mode != RetrievalMode.SPARSE and store.embeddings:
        queries.append({"query": list(map(float, store.embeddings.embed_query(query))), "using": store.vector_name})
    if store.retrieval_mode != RetrievalMode.DENSE:
        queries.append(
            {"query": store.sparse_embeddings.embed_query(query).model_dump(), "using": store.sparse_vector_name}
        )
    return queries
