"""Hybrid search: an application's dense and keyword queries find candidates, and MaxSim orders them.

Qdrant runs in memory here; an application would pass its URL.
"""

import re
import zlib
from collections import Counter

from li_adapter import LateIndex  # first, since it switches off Hugging Face's telemetry

# isort: split
from qdrant_client import QdrantClient, models
from sentence_transformers import SentenceTransformer

TEXTS = [
    "Error E4012 means that the drain pump is blocked. Clean the filter behind the lower panel.",
    "Error E4021 means that the door is not locked. Close it firmly and start again.",
    "If water stays in the drum after a wash, check the drain hose for kinks.",
    "A loud spin cycle usually means an unbalanced load, or that the transit bolts are still in.",
    "Run an empty wash at 90 degrees once a month to prevent smells.",
]

dense = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")


def keywords(text: str) -> models.SparseVector:
    """Word counts, which Qdrant weights by rarity."""
    counts = Counter(zlib.crc32(word.encode()) for word in re.findall(r"\w+", text.lower()))
    return models.SparseVector(indices=list(counts), values=list(counts.values()))


# The application's collection.
client = QdrantClient(":memory:")
client.create_collection(
    "manual",
    {"dense": models.VectorParams(size=384, distance=models.Distance.COSINE)},
    sparse_vectors_config={"keywords": models.SparseVectorParams(modifier=models.Modifier.IDF)},
)
for id, text in enumerate(TEXTS):
    vectors = {"dense": dense.encode(text).tolist(), "keywords": keywords(text)}
    client.upsert("manual", [models.PointStruct(id=id, vector=vectors, payload={"text": text})])

query = "E4012 and the water does not drain"
prefetch = [
    models.Prefetch(query=dense.encode(query).tolist(), using="dense", limit=2),
    models.Prefetch(query=keywords(query), using="keywords", limit=2),
]
with LateIndex.attach(client, "manual") as index:
    print("The application's candidates beside li-adapter's:")
    for hit in index.search(query, k=3, prefetch=prefetch):
        print(f"  {hit.relevance:.2f}  {hit.text}")

    print("The application's alone, with a cross-encoder as the last stage:")
    reranker = "cross-encoder/ms-marco-MiniLM-L6-v2"
    for hit in index.search(query, k=3, prefetch=prefetch, prefetch_only=True, cross_encoder=reranker):
        print(f"  {hit.relevance:.2f}  {hit.cross_score:+6.2f}  {hit.text}")
