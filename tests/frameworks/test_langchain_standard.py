"""LangChain's own suites, with nothing switched off."""

import pytest
from applications import TEXTS
from langchain_core.embeddings import DeterministicFakeEmbedding
from langchain_qdrant import QdrantVectorStore
from langchain_tests.integration_tests import RetrieversIntegrationTests, VectorStoreIntegrationTests

from li_adapter.langchain import LateRetriever, LateVectorStore

pytestmark = pytest.mark.anyio


class TestVectorStore(VectorStoreIntegrationTests):
    @pytest.fixture
    def vectorstore(self, created_index):
        return LateVectorStore(created_index)


class TestRetriever(RetrieversIntegrationTests):
    retriever_constructor = LateRetriever
    retriever_query_example = "green tea"

    @pytest.fixture(autouse=True, params=["created", "attached"])
    def _parameters(self, request, word_model):
        if request.param == "created":
            index = request.getfixturevalue("created_index")
            index.add(range(len(TEXTS)), TEXTS)
            self.parameters = {"index": index}
        else:
            store = QdrantVectorStore.from_texts(TEXTS, DeterministicFakeEmbedding(size=8), location=":memory:")
            index = LateRetriever.from_vectorstore(store, build=True, model=word_model).index
            self.parameters = {"index": index, "vectorstore": store}

    @property
    def retriever_constructor_params(self):
        return self.parameters
