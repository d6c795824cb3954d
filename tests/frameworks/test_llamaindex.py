"""The LlamaIndex wrappers, beside a running application."""

import threading

import pytest
from applications import SHELVES, TEXTS, dense_vector, word_counts
from llama_index.core import VectorStoreIndex
from llama_index.core.embeddings import BaseEmbedding
from llama_index.core.llms import MockLLM
from llama_index.core.query_engine import RetrieverQueryEngine
from llama_index.core.schema import NodeWithScore, TextNode
from llama_index.core.vector_stores import MetadataFilter, MetadataFilters
from llama_index.vector_stores.qdrant import QdrantVectorStore

from li_adapter import LateIndexError
from li_adapter.llamaindex import LateReranker, LateRetriever

pytestmark = pytest.mark.filterwarnings("ignore:Payload indexes have no effect")


class Dense(BaseEmbedding):
    query_threads: list = []  # noqa: RUF012 (pydantic copies it)

    def _get_text_embedding(self, text):
        return dense_vector(text)

    def _get_query_embedding(self, query):
        self.query_threads.append(threading.current_thread())
        return dense_vector(query)

    async def _aget_query_embedding(self, query):
        return self._get_query_embedding(query)


def sparse(texts):
    return tuple(zip(*map(word_counts, texts), strict=True))


def filled_index(client, name="docs", hybrid=False):
    store = QdrantVectorStore(name, client, enable_hybrid=hybrid, sparse_doc_fn=sparse, sparse_query_fn=sparse)
    index = VectorStoreIndex.from_vector_store(store, Dense())
    index.insert_nodes([TextNode(text=t, metadata={"shelf": shelf}) for t, shelf in zip(TEXTS, SHELVES, strict=True)])
    return index


def texts_of(nodes):
    return [node.text for node in nodes]


@pytest.fixture
def vector_index(memory_client):
    return filled_index(memory_client)


@pytest.fixture
def retriever(vector_index, word_model):
    return LateRetriever.from_index(vector_index, build=True, model=word_model)


def test_nodes_are_the_stores_own(vector_index, retriever):
    nodes, hits = retriever.retrieve("whale ocean"), retriever.index.search("whale ocean", 4)
    own = {node.node_id: node.node for node in vector_index.as_retriever(similarity_top_k=9).retrieve("whale ocean")}

    assert nodes[0].text == "a whale in the ocean"
    assert [(node.node, node.score) for node in nodes] == [(own[hit.id], hit.relevance) for hit in hits]


@pytest.mark.parametrize("store_kind", ["local", "rest", "grpc"])
@pytest.mark.parametrize("hybrid", [False, True])
def test_finds_a_new_node_without_a_sync(app_client, collection_name, word_model, hybrid):
    index = filled_index(app_client, collection_name, hybrid)
    retriever = LateRetriever.from_index(index, build=True, model=word_model)
    index.insert_nodes([TextNode(text="piano music at night")])
    assert retriever.retrieve("piano music")[0].text == "piano music at night"


def test_both_kinds_of_filter_apply(vector_index, retriever):
    filters = MetadataFilters(filters=[MetadataFilter(key="shelf", value=["drink", "work"], operator="in")])
    not_work = {"filter": {"must_not": [{"key": "shelf", "match": {"value": "work"}}]}}
    filtered = LateRetriever.from_index(vector_index, filters=filters)
    both = LateRetriever.from_index(vector_index, filters=filters, search_kwargs=not_work)

    assert set(texts_of(filtered.retrieve("whale"))) == {*TEXTS[:2], TEXTS[4]}
    assert set(texts_of(both.retrieve("whale"))) == set(TEXTS[:2])


@pytest.mark.anyio
async def test_the_embedder_runs_off_the_event_loop_or_not_at_all(vector_index, retriever):
    threads = vector_index._embed_model.query_threads
    expected = LateRetriever.from_index(vector_index, prefetch=False).retrieve("oak tree")
    assert not threads
    assert await retriever.aretrieve("oak tree") == expected
    assert len(threads) == 1
    assert threads[0] is not threading.current_thread()


def test_serves_during_a_backfill(vector_index, word_model):
    vector_index.insert_nodes([TextNode(text=f"page {number}") for number in range(14)])
    nodes = LateRetriever.from_index(vector_index, 15, build=True, model=word_model, sync=False).retrieve("green tea")
    assert (len(nodes), nodes[0].text, nodes[-1].score) == (15, TEXTS[0], None)


def test_any_index_feeds_a_query_engine(created_index):
    created_index.add(range(len(TEXTS)), TEXTS, payloads=[{"shelf": shelf} for shelf in SHELVES])
    engine = RetrieverQueryEngine.from_args(
        LateRetriever(created_index), MockLLM(), node_postprocessors=[LateReranker(index=created_index, top_n=1)]
    )
    (node,) = engine.query("the king").source_nodes
    assert (node.node_id, node.text, node.metadata) == ("5", TEXTS[5], {"shelf": "history"})


def test_reranker_orders_any_nodes(word_model):
    nodes = [NodeWithScore(node=TextNode(text=text), score=0.5) for text in TEXTS]
    reranker = LateReranker.from_model(word_model, top_n=2)
    best, hits = reranker.postprocess_nodes(nodes, query_str="oak"), reranker.index.rerank("oak", texts=TEXTS, k=2)

    assert best[0].node is nodes[2].node
    assert [node.score for node in best] == pytest.approx([hit.relevance for hit in hits])
    assert {node.score for node in nodes} == {0.5}
    with pytest.raises(LateIndexError, match="needs the query"):
        reranker.postprocess_nodes(nodes)


def test_mistakes_are_refused(created_index):
    with pytest.raises(LateIndexError, match="QdrantVectorStore"):
        LateRetriever.from_index(VectorStoreIndex([], embed_model=Dense()))
    with pytest.raises(LateIndexError, match="Unknown option 'filters'"):
        LateRetriever(created_index, filters=None)
