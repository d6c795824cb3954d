"""A retriever, a document compressor and a vector store for LangChain. See docs/frameworks.md."""

from li_adapter.errors import needs_extra

with needs_extra("langchain"):
    from li_adapter.langchain.compressor import LateReranker
    from li_adapter.langchain.retriever import LateRetriever
    from li_adapter.langchain.vectorstore import LateVectorStore

__all__ = ["LateReranker", "LateRetriever", "LateVectorStore"]
