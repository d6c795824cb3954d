"""`LateVectorStore`."""

import uuid
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self, override

from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings
from langchain_core.vectorstores import VectorStore

from li_adapter.errors import InputError, warn
from li_adapter.index import LateIndex
from li_adapter.inputs import as_list
from li_adapter.langchain.documents import as_document


class LateVectorStore(VectorStore):
    """A created index as a vector store. Metadata is the payload, so filters name its keys without a prefix."""

    def __init__(self, index: LateIndex) -> None:
        self.index = index

    @classmethod
    @override
    def from_texts(
        cls,
        texts: list[str],
        embedding: Embeddings | None = None,
        metadatas: list[dict[str, Any]] | None = None,
        *,
        ids: list[str] | None = None,
        location: Any = None,
        collection_name: str = "docs",
        **options: Any,
    ) -> Self:
        """Creates a collection at `location`. `options` are those of `LateIndex.create`."""
        if location is None:
            raise InputError("A new vector store needs location=: a folder, a URL or a QdrantClient.")
        if embedding is not None:
            warn("embedding is not used. Leave it out, or pass model=.")
        store = cls(LateIndex.create(location, collection_name, **options))
        store.add_texts(texts, metadatas, ids=ids)
        return store

    @classmethod
    @override
    def from_documents(cls, documents: list[Document], embedding: Embeddings | None = None, **kwargs: Any) -> Self:
        return super().from_documents(documents, embedding, **kwargs)  # type: ignore[arg-type]

    @override
    def add_texts(
        self,
        texts: Iterable[str],
        metadatas: list[dict[str, Any]] | None = None,
        *,
        ids: Sequence[str | None] | None = None,
        **kwargs: Any,  # such as the batch_size that LangChain's indexing passes; `add` batches by itself
    ) -> list[str]:
        listed = as_list(texts, "texts")
        given = [None] * len(listed) if ids is None else as_list(ids, "ids")
        filled = [str(uuid.uuid4() if id is None else id) for id in given]
        self.index.add(filled, listed, payloads=metadatas)
        return filled

    @override
    def delete(self, ids: list[str] | None = None, **kwargs: Any) -> bool:
        """Takes ids, `filter=`, or both."""
        self.index.delete(ids, **kwargs)
        return True

    @override
    def get_by_ids(self, ids: Sequence[str], /) -> list[Document]:
        return [as_document(entry, entry.payload) for entry in self.index.get(ids)]

    @override
    def similarity_search(self, query: str, k: int = 4, **kwargs: Any) -> list[Document]:
        """Takes the options of `LateIndex.search`."""
        return [document for document, _ in self.similarity_search_with_score(query, k, **kwargs)]

    @override
    def similarity_search_with_score(self, query: str, k: int = 4, **kwargs: Any) -> list[tuple[Document, float]]:
        """The score is `Hit.relevance`, which is at most 1 whatever the query's length."""
        return [(as_document(hit, hit.payload), hit.relevance) for hit in self.index.search(query, k, **kwargs)]

    @override
    def _select_relevance_score_fn(self) -> Callable[[float], float]:
        return lambda relevance: min(max(relevance, 0.0), 1.0)
