"""Reranks passages that come from anywhere, such as a web search. None of them is stored."""

import tempfile

from li_adapter import LateIndex

PASSAGES = [
    "The sky over the desert is famous for its stars.",
    "Blue whales are the largest animals that have ever lived.",
    "Air scatters short wavelengths of sunlight more than long ones, so the daytime sky looks blue.",
    "Sunsets are red because the light has crossed more of the atmosphere.",
]

with tempfile.TemporaryDirectory() as folder, LateIndex.create(folder, "passages") as index:
    for hit in index.rerank("why is the sky blue?", texts=PASSAGES, k=3):
        print(f"{hit.relevance:.2f}  passage {hit.id}: {hit.text}")
