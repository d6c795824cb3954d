"""Hits as LangChain documents."""

from typing import Any

from langchain_core.documents import Document

from li_adapter.results import Entry, Hit


def as_document(found: Hit | Entry, metadata: dict[str, Any]) -> Document:
    return Document(found.text or "", id=str(found.id), metadata=metadata)


def scores(found: Hit | Entry) -> dict[str, float | None]:
    """The keys start with an underscore, like QdrantVectorStore's own, so as not to replace the application's."""
    if isinstance(found, Entry):
        return {"_score": None, "_relevance": None}
    cross = {} if found.cross_score is None else {"_cross_score": found.cross_score}
    return {"_score": found.score, "_relevance": found.relevance, **cross}
