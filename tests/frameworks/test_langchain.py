"""The LangChain wrappers, beside a running application."""

import threading

import pytest
from applications import DENSE_WIDTH, SHELVES, TEXTS, dense_vector, word_counts
from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings
from langchain_core.indexing import InMemoryRecordManager
from langchain_core.indexing import index as index_documents
from langchain_core.vectorstores import InMemoryVectorStore
from langchain_qdrant import QdrantVectorStore, RetrievalMode, SparseEmbeddings, SparseVector
from qdrant_client import models

from li_adapter import LateIndex, LateIndexError, LateIndexWarning
from li_adapter.encoders.text import TextEncoder
from li_adapter.langchain import LateReranker, LateRetriever, LateVectorStore

with_clients = pytest.mark.parametrize("store_kind", ["local", "rest", "grpc"])


class Dense(Embeddings):
    def __init__(self):
        self.query_threads = []

    def embed_documents(self, texts):
        return list(map(dense_vector, texts))

    def embed_query(self, text):
        self.query_threads.append(threading.current_thread())
        return dense_vector(text)


class Sparse(SparseEmbeddings):
    def embed_documents(self, texts):
        return list(map(self.embed_query, texts))

    def embed_query(self, text):
        indices, values = word_counts(text)
        return SparseVector(indices=indices, values=values)


def filled_store(client, name="docs", mode=RetrievalMode.DENSE, vector_name="", **keys):
    client.create_collection(
        name,
        {vector_name: models.VectorParams(size=DENSE_WIDTH, distance=models.Distance.COSINE)},
        sparse_vectors_config={"langchain-sparse": models.SparseVectorParams()},
    )
    store = QdrantVectorStore(client, name, Dense(), mode, vector_name, sparse_embedding=Sparse(), **keys)
    store.add_texts(TEXTS, [{"shelf": shelf, "score": "the application's"} for shelf in SHELVES])
    return store


def on_shelf(shelf, key="metadata.shelf"):
    return models.Filter(must=[models.FieldCondition(key=key, match=models.MatchValue(value=shelf))])


def texts_of(documents):
    return [document.page_content for document in documents]


@pytest.fixture
def store(memory_client):
    return filled_store(memory_client)


@pytest.fixture
def retriever(store, word_model):
    return LateRetriever.from_vectorstore(store, build=True, model=word_model)


@pytest.mark.parametrize(
    "layout", [{}, {"vector_name": "dense", "content_payload_key": "the.body", "metadata_payload_key": "meta"}]
)
def test_results_are_the_stores_own_with_scores_added(memory_client, word_model, layout):
    store = filled_store(memory_client, **layout)
    retriever = LateRetriever.from_vectorstore(store, build=True, model=word_model)
    documents, hits = retriever.invoke("whale ocean"), retriever.index.search("whale ocean", 4)
    own = {document.page_content: document for document in store.similarity_search("whale ocean", len(TEXTS))}

    assert documents[0].page_content == "a whale in the ocean"
    for document, hit in zip(documents, hits, strict=True):
        expected = own[document.page_content].metadata | {"_score": hit.score, "_relevance": hit.relevance}
        assert document.metadata == expected
        assert store.get_by_ids([document.id])[0].page_content == document.page_content


@with_clients
@pytest.mark.parametrize("mode", RetrievalMode)
def test_follows_the_application_without_a_sync(app_client, collection_name, word_model, mode):
    store = filled_store(app_client, collection_name, mode)
    retriever = LateRetriever.from_vectorstore(store, build=True, model=word_model)
    ids = store.add_texts(["piano music at night"], [{"shelf": "art"}])

    assert retriever.invoke("piano music")[0].page_content == "piano music at night"
    assert set(texts_of(retriever.invoke("piano music", filter=on_shelf("drink")))) == set(TEXTS[:2])
    assert len(retriever.index) == len(TEXTS)
    store.delete(ids)
    assert "piano music at night" not in texts_of(retriever.invoke("piano music"))


def test_without_prefetch_the_embedder_is_never_called(store, retriever):
    store.embeddings.query_threads.clear()
    assert LateRetriever.from_vectorstore(store, prefetch=False).invoke("oak tree")[0].page_content == TEXTS[2]
    assert retriever.invoke("oak tree", prefetch=False)[0].page_content == TEXTS[2]
    assert not store.embeddings.query_threads
    retriever.invoke("oak tree")
    assert len(store.embeddings.query_threads) == 1


def test_serves_during_a_backfill(store, word_model):
    store.add_texts([f"{'tea ' * (number % 3)}page {number}" for number in range(14)])
    retriever = LateRetriever.from_vectorstore(store, k=15, build=True, model=word_model, sync=False)
    documents = retriever.invoke("green tea")
    scores = [document.metadata["_score"] for document in documents]
    scored = scores.index(None)

    assert 0 < scored < len(documents) == 15
    assert scores == [*sorted(scores[:scored], reverse=True), *[None] * (15 - scored)]
    assert texts_of(documents)[scored:] == texts_of(store.similarity_search("green tea", 15))[scored:]
    assert retriever.invoke("green tea", min_relevance=1.0) == []
    retriever.index.sync()
    assert all(document.metadata["_score"] for document in retriever.invoke("green tea"))


def test_only_build_writes(store):
    with pytest.raises(LateIndexError, match="build=True"):
        LateRetriever.from_vectorstore(store)
    assert [collection.name for collection in store.client.get_collections().collections] == ["docs"]


@pytest.mark.anyio
async def test_options_apply_to_every_way_of_calling(store, retriever):
    retriever.search_kwargs = {"filter": on_shelf("nature"), "k": 1}
    queries, options = ["coffee", "tea"], {"filter": on_shelf("drink"), "k": 2}
    expected = [retriever.invoke(query, **options) for query in queries]

    assert texts_of(retriever.invoke("whale", verbose=True)) == [TEXTS[3]]
    assert list(map(texts_of, expected)) == [TEXTS[1::-1], TEXTS[:2]]
    assert retriever.batch(queries, **options) == expected
    assert await retriever.abatch(queries, **options) == expected
    assert await retriever.ainvoke("tea", **options) == expected[1]
    assert store.embeddings.query_threads[-1] is not threading.current_thread()


def test_mistakes_are_refused(retriever):
    with pytest.raises(LateIndexError, match="Unknown option 'filters'"):
        retriever.invoke("tea", filters=on_shelf("drink"))
    with pytest.raises(ValueError, match="filter"):
        LateRetriever(index=retriever.index, filter=on_shelf("drink"))
    with pytest.raises(LateIndexError, match="not InMemoryVectorStore"):
        LateRetriever.from_vectorstore(InMemoryVectorStore(Dense()))


def test_retrieves_from_any_index(created_index, retriever):
    created_index.add([7, "b"], TEXTS[:2], payloads=[{"shelf": "drink"}, None])
    first, second = LateRetriever(index=created_index).invoke("green tea")
    assert (first.id, first.metadata["_id"], first.metadata["shelf"], second.id) == ("7", 7, "drink", "b")
    assert LateRetriever(index=retriever.index).invoke("green tea") == retriever.invoke("green tea")


def test_reranker_orders_any_documents(word_model):
    documents = [Document(text, id=f"d{n}", metadata={"n": n}) for n, text in enumerate([*TEXTS, TEXTS[3]])]
    reranker = LateReranker.from_model(word_model, top_n=3)
    best = reranker.compress_documents(documents, "whale ocean")
    hits = reranker.index.rerank("whale ocean", texts=texts_of(documents), k=3)

    assert [document.id for document in best[:2]] == ["d3", "d6"]
    assert [document.metadata for document in best] == [
        {"n": hit.id, "_score": pytest.approx(hit.score), "_relevance": pytest.approx(hit.relevance)} for hit in hits
    ]
    assert documents[3].metadata == {"n": 3}
    assert reranker.compress_documents([], "whale") == []


def test_reranker_encodes_only_texts_that_the_index_lacks(store, retriever, monkeypatch):
    encoded, encode = [], TextEncoder.encode_documents
    monkeypatch.setattr(TextEncoder, "encode_documents", lambda *args: encoded.extend(args[1]) or encode(*args))
    documents = store.similarity_search("green tea", len(TEXTS))
    documents[-1].page_content = "piano music"  # an earlier compressor has rewritten it
    reranker = LateReranker(index=retriever.index, top_n=None)
    best = reranker.compress_documents(documents, "piano music")

    assert (encoded, best[0].page_content, len(best)) == (["piano music"], "piano music", len(TEXTS))
    assert texts_of(reranker.compress_documents([Document("tea", id="not a point id")], "tea")) == ["tea"]


def test_vector_store_from_documents(tmp_path, word_model):
    documents = [Document(text, metadata={"shelf": shelf}) for text, shelf in zip(TEXTS, SHELVES, strict=True)]
    LateVectorStore.from_documents(documents, location=tmp_path, model=word_model).index.close()
    with pytest.raises(LateIndexError, match="exists"), pytest.warns(LateIndexWarning, match="embedding is not used"):
        LateVectorStore.from_texts(["tea"], Dense(), location=tmp_path, model=word_model)

    with LateIndex.open(tmp_path, "docs") as index:
        store = LateVectorStore(index)
        (_, best), (_, second) = store.similarity_search_with_relevance_scores("green tea with milk", 2)
        threshold = {"score_threshold": (best + second) / 2}
        strict = store.as_retriever(search_type="similarity_score_threshold", search_kwargs=threshold)
        assert texts_of(strict.invoke("green tea with milk")) == TEXTS[:1]
        assert texts_of(store.similarity_search("tea", filter=on_shelf("work", "shelf"))) == [TEXTS[4]]
        with pytest.raises(LateIndexError, match="needs ids"):
            store.delete()
        store.delete(filter=on_shelf("drink", "shelf"))
        assert len(index) == 4


def test_vector_store_serves_langchains_indexing(created_index):
    store, records = LateVectorStore(created_index), InMemoryRecordManager("docs")
    for texts in (TEXTS, TEXTS[:2]):
        index_documents(list(map(Document, texts)), records, store, cleanup="full", key_encoder="sha256")
    assert {entry.text for entry in created_index.documents()} == set(TEXTS[:2])
