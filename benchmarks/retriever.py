"""Times LangChain's `LateRetriever.invoke` against `LateIndex.search` with the same text and prefetch.

    python benchmarks/retriever.py DATA_FOLDER URL [--cache FOLDER] [--keep] [--reuse]

It uses the collections of attach.py. The application's embedder is left out: its vectors are computed beforehand.
The exit status is 1 if the retriever adds over 10%.
"""

import os
import sys
import time
from collections.abc import Callable
from statistics import median

from attach import DENSE_MODEL, argument_parser, attached
from corpora import Corpus
from langchain_core.embeddings import Embeddings
from langchain_qdrant import QdrantVectorStore

from li_adapter.evaluation.systems import embedder
from li_adapter.langchain import LateRetriever

os.environ["LANGSMITH_TRACING_V2"] = "false"

K = 4
QUERIES = 100
ROUNDS = 2
MOST_ADDED = 0.10


class Precomputed(Embeddings):
    def __init__(self, vectors: dict[str, list[float]]) -> None:
        self.vectors = vectors

    def embed_query(self, text: str) -> list[float]:
        return self.vectors[text]

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        return [self.vectors[text] for text in texts]


def median_seconds(calls: list[Callable[[str], list[str]]], queries: list[str]) -> list[float]:
    """The calls take turns at going first, so that neither gains from the caches that the other warms."""
    seconds = {call: [] for call in calls}
    for turn in range(ROUNDS):
        for number, query in enumerate(queries):
            results = []
            for call in calls[:: 1 if (number + turn) % 2 else -1]:
                start = time.perf_counter()
                results.append(call(query))
                seconds[call].append(time.perf_counter() - start)
            if results[0] != results[1]:
                sys.exit(f"The two give different hits for {query!r}.")
    return [median(each) for each in seconds.values()]


def main() -> int:
    args = argument_parser(__doc__).parse_args()
    corpus = Corpus(args.folder, args.cache)
    queries, embed = corpus.query_texts[:QUERIES], embedder(DENSE_MODEL, threads=args.threads)
    vectors = {query: embed(query) for query in queries}
    added = []
    with attached(args, corpus) as (client, index):
        store = QdrantVectorStore(client, index.name, Precomputed(vectors), validate_collection_config=False)
        retriever = LateRetriever(index=index, vectorstore=store, k=K)
        retriever.invoke(queries[0])
        for prefetch in (True, False):

            def search(query: str, prefetch: bool = prefetch) -> list[str]:
                own = {"query": vectors[query]} if prefetch else None
                return [hit.id for hit in index.search(query, K, prefetch=own)]

            def invoke(query: str, prefetch: bool = prefetch) -> list[str]:
                return [document.id for document in retriever.invoke(query, prefetch=prefetch)]

            bare, wrapped = median_seconds([search, invoke], queries)
            added.append(wrapped / bare - 1)
            print(f"{prefetch=}: search {1000 * bare:.2f} ms, invoke {1000 * wrapped:.2f} ms, {added[-1]:+.1%}")
    return int(max(added) > MOST_ADDED)


if __name__ == "__main__":
    sys.exit(main())
