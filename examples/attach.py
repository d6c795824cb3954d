"""Adds late interaction to an application's collection, follows its changes, and leaves without a trace.

It uses qdrant-client's in-memory mode. With a server, pass its URL or your own client instead.
"""

from qdrant_client import QdrantClient, models

from li_adapter import LateIndex

ANSWERS = {
    1: "To reset your password, follow the link on the sign-in page.",
    2: "Refunds reach your card within five working days of our receiving the parcel.",
    3: "We ship to Canada and Mexico, but not yet overseas.",
}

# The application, with its own collection and dense vectors.
client = QdrantClient(":memory:")
client.create_collection("help", vectors_config=models.VectorParams(size=2, distance=models.Distance.COSINE))


def store(id: int, text: str) -> None:
    client.upsert("help", [models.PointStruct(id=id, vector=[1.0, 0.0], payload={"body": text})])


for id, text in ANSWERS.items():
    store(id, text)

# attach finds the text field and encodes every document. It writes only to help__li.
with LateIndex.attach(client, "help") as index:
    print(index.search("When do I get my money back?", k=1)[0].text)

    store(4, "Gift cards never expire and can be spent in several orders.")
    print(f"Behind by {index.status().backlog.behind}; a sync encodes {index.sync().encoded}.")
    print(index.search("How long is a gift card valid?", k=1)[0].text)

    index.drop_tokens()

print([collection.name for collection in client.get_collections().collections])
