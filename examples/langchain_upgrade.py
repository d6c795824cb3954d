"""Upgrades a LangChain application from dense search to late interaction, in one line.

Needs `pip install ".[langchain]"`. Qdrant runs in memory here; an application would pass `url=`.
"""

import os

from li_adapter.langchain import LateRetriever  # first, since it switches off Hugging Face's telemetry

# isort: split
from langchain_core.embeddings import Embeddings
from langchain_qdrant import QdrantVectorStore
from qdrant_client import models
from sentence_transformers import SentenceTransformer

os.environ["LANGSMITH_TRACING_V2"] = "false"

ARTICLES = [
    ("account", "Reset a forgotten password from the sign-in page. The link in the email lasts one hour."),
    ("account", "Change the email address of your account under Settings, then confirm it from the new inbox."),
    ("billing", "Invoices are issued on the first of each month and sent to the billing contact."),
    ("billing", "Refunds go back to the card that paid, and take five to ten working days."),
    ("hardware", "To return a damaged router for a refund, print the label and take the parcel to a post office."),
    (
        "hardware",
        "The router ships with a stand, a cable and a power supply. Put it upright, away from microwave ovens. "
        "If it arrives without the cable, we post one within two days.",
    ),
]


class MiniLM(Embeddings):
    def __init__(self) -> None:
        self.model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        return self.model.encode(texts).tolist()

    def embed_query(self, text: str) -> list[float]:
        return self.embed_documents([text])[0]


# The application as it is.
store = QdrantVectorStore.from_texts(
    [text for _, text in ARTICLES], MiniLM(), [{"topic": topic} for topic, _ in ARTICLES], location=":memory:"
)
question = "my parcel came with no cable"
print("Dense:   ", store.as_retriever().invoke(question)[0].page_content)

# The upgrade. The store's collection is only read.
retriever = LateRetriever.from_vectorstore(store, k=4, build=True)
best = retriever.invoke(question)[0]
print("Late:    ", best.page_content, f"(relevance {best.metadata['_relevance']:.2f})")

# Filters are the store's own.
billing = models.Filter(must=[models.FieldCondition(key="metadata.topic", match=models.MatchValue(value="billing"))])
print("Filtered:", retriever.invoke("when do I get my money back", k=1, filter=billing)[0].page_content)

# The application writes as before, and its new documents are found at once. A sync stores their tokens.
store.add_texts(["Two-factor codes come from an authenticator app. Keep the recovery codes safe."])
print("New:     ", retriever.invoke("two-factor authentication")[0].page_content)
print("Synced:  ", retriever.index.sync().encoded, "document")
