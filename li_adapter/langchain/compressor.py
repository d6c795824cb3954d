"""`LateReranker`."""

from collections.abc import Sequence
from typing import Any, Self, override

from langchain_core.callbacks import Callbacks
from langchain_core.documents import BaseDocumentCompressor, Document
from pydantic import ConfigDict, Field, PositiveInt

from li_adapter import frameworks
from li_adapter.index import LateIndex
from li_adapter.langchain.documents import scores
from li_adapter.settings import ModelName


class LateReranker(BaseDocumentCompressor):
    """Orders any retriever's documents by MaxSim, and keeps the best. Those that `index` holds are not encoded."""

    model_config = ConfigDict(arbitrary_types_allowed=True, extra="forbid")

    index: LateIndex = Field(default_factory=frameworks.empty_index)
    top_n: PositiveInt | None = 4

    @classmethod
    def from_model(cls, model: ModelName, top_n: int | None = 4, **options: Any) -> Self:
        """`options` are those of `LateIndex.create`."""
        return cls(index=frameworks.empty_index(model, **options), top_n=top_n)

    @override
    def compress_documents(
        self, documents: Sequence[Document], query: str, callbacks: Callbacks | None = None
    ) -> Sequence[Document]:
        ids = [document.metadata.get("_id", document.id) for document in documents]
        hits = frameworks.reranked(self.index, query, [document.page_content for document in documents], ids)
        best = [(documents[int(hit.id)], hit) for hit in hits[: self.top_n]]
        return [document.model_copy(update={"metadata": document.metadata | scores(hit)}) for document, hit in best]
