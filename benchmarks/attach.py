"""Attaches to a test collection that is stored with MiniLM vectors: quality, latency and bytes, before and after.

    python benchmarks/attach.py DATA_FOLDER URL STORAGE_FOLDER [--cache FOLDER] [--keep] [--reuse]

It makes two collections on the server, named `li-adapter-benchmark-*`, and drops them unless told to `--keep` them.
Documents' vectors and the cross-encoder's scores are computed once and cached. Times are wall-clock.
"""

import li_adapter  # noqa: F401  It must come first, to switch off the other libraries' telemetry.

# isort: split
import argparse
import json
import os
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path
from unittest import mock

import numpy as np
from corpora import DEFAULT_CACHE, DOCUMENT_LENGTH, Corpus
from qdrant_client import QdrantClient, models

from li_adapter import LateIndex
from li_adapter.cli.evaluate import print_table
from li_adapter.encoders.base import Encoded
from li_adapter.encoders.text import TextEncoder
from li_adapter.evaluation import compare, read_judgements, read_queries, systems, write_run
from li_adapter.evaluation.runs import run_queries

DENSE_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
CROSS_ENCODER = "cross-encoder/ms-marco-MiniLM-L6-v2"
TIMED_CROSS_QUERIES = 10


def dense_vectors(corpus: Corpus) -> np.ndarray:
    if not (path := corpus.cache / "dense.npy").exists():
        import torch
        from sentence_transformers import SentenceTransformer

        print(f"Embedding {len(corpus.document_texts):,} texts into {path}", flush=True)
        model = SentenceTransformer(DENSE_MODEL, model_kwargs={"dtype": torch.bfloat16, "use_kernels": False})
        corpus.cache.mkdir(parents=True, exist_ok=True)
        np.save(path, model.encode_document(corpus.document_texts, batch_size=4).astype(np.float32))
    return np.load(path)


def store_documents(client: QdrantClient, name: str, corpus: Corpus) -> None:
    """Lays them out as LangChain would."""
    vectors = dense_vectors(corpus)
    client.create_collection(name, models.VectorParams(size=vectors.shape[1], distance=models.Distance.COSINE))
    documents = zip(corpus.document_ids, corpus.document_texts, strict=True)
    payloads = [{"page_content": text, "metadata": {"doc_id": id}} for id, text in documents]
    ids = [str(uuid.uuid5(uuid.NAMESPACE_OID, id)) for id in corpus.document_ids]
    client.upload_collection(name, vectors, payloads, ids, wait=True)


@contextmanager
def cached_encoding(corpus: Corpus) -> Iterator[None]:
    rows = dict(zip(corpus.document_texts, corpus.documents.matrices, strict=True))
    with mock.patch.object(TextEncoder, "encode_documents", lambda _, texts: [Encoded(rows[text]) for text in texts]):
        yield


@contextmanager
def cached_cross_scores(corpus: Corpus) -> Iterator[None]:
    from li_adapter.encoders import cross

    path, compute = corpus.cache / "cross.json", cross.cross_scores
    known: dict[str, dict[str, float]] = json.loads(path.read_text()) if path.exists() else {}
    ids = dict(zip(corpus.document_texts, corpus.document_ids, strict=True))

    def scores(name: str, device: str | None, query: str, texts: Sequence[str], *others: int) -> list[float]:
        of_query = known.setdefault(query, {})
        if new := [text for text in texts if ids[text] not in of_query]:
            of_query.update(zip(map(ids.get, new), compute(name, device, query, new, *others), strict=True))
        return [of_query[ids[text]] for text in texts]

    try:
        with mock.patch.object(cross, "cross_scores", scores):
            yield
    finally:
        path.write_text(json.dumps(known))


def argument_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="with corpus.jsonl, queries.jsonl and qrels.tsv")
    parser.add_argument("url", help="of a Qdrant server, 1.19 or later; its key is read from QDRANT_API_KEY")
    parser.add_argument("--cache", type=Path, default=DEFAULT_CACHE, help="where vectors and scores are kept")
    parser.add_argument("--keep", action="store_true", help="leave the collections on the server")
    parser.add_argument("--reuse", action="store_true", help="use the collections that --keep left, and keep them")
    parser.add_argument("--grpc-port", type=int, default=6334)
    parser.add_argument("--threads", type=int)
    return parser


@contextmanager
def attached(args: argparse.Namespace, corpus: Corpus) -> Iterator[tuple[QdrantClient, LateIndex]]:
    name = f"li-adapter-benchmark-{corpus.name}"
    key = os.environ.get("QDRANT_API_KEY")
    client = QdrantClient(
        args.url, grpc_port=args.grpc_port, prefer_grpc=True, api_key=key, timeout=120, check_compatibility=False
    )

    def drop() -> None:
        for each in (name, f"{name}__li"):
            client.delete_collection(each)

    with closing(client):
        if args.reuse:
            index = LateIndex.open(client, name, threads=args.threads)
        else:
            drop()
            store_documents(client, name, corpus)
            with cached_encoding(corpus):
                start = time.perf_counter()
                index = LateIndex.attach(
                    client, name, document_length=DOCUMENT_LENGTH, overflow="truncate", threads=args.threads
                )
            print(f"Attached in {time.perf_counter() - start:.0f} s, not counting the model: its vectors were cached.")
        for each in (name, f"{name}__li"):
            while client.get_collection(each).status == models.CollectionStatus.YELLOW:
                time.sleep(0.5)
        try:
            yield client, index
        finally:
            if not (args.keep or args.reuse):
                drop()


def megabytes(storage: Path, collection: str) -> float:
    """What its segments take on disk. Qdrant's own report gives file sizes, which count space reserved but unused."""
    if not (files := list((storage / "collections" / collection).glob("*/segments/**/*"))):
        raise SystemExit(f"{storage} does not hold {collection}. Give the server's storage folder.")
    return sum(file.stat().st_blocks for file in files) * 512 / 1e6


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("storage", type=Path, help="the server's storage folder, to count bytes in")
    args = parser.parse_args()
    corpus = Corpus(args.folder, args.cache)
    queries, judgements = read_queries(args.folder / "queries.jsonl"), read_judgements(args.folder / "qrels.tsv")
    embed = systems.embedder(DENSE_MODEL, threads=args.threads)
    with attached(args, corpus) as (_, index):
        with cached_cross_scores(corpus):
            options = {"id_field": "metadata.doc_id", "embed": embed, "cross_encoder": CROSS_ENCODER}
            comparison = compare(index, queries, judgements, **options)
        uncached = systems.late(index, {}, cross_encoder=CROSS_ENCODER)
        uncached(corpus.query_texts[0], 1)
        timed = run_queries(uncached, dict(islice(queries.items(), TIMED_CROSS_QUERIES)), 10, "")
        before, tokens = (megabytes(args.storage, name) for name in (index.name, f"{index.name}__li"))

    results = comparison.results
    cross = results["late+cross"]
    results["late+cross"] = replace(cross, run=replace(cross.run, seconds=timed.seconds))
    for name, result in results.items():
        write_run(corpus.cache / f"{name}.run", name, result.run.rankings)
    print(f"{comparison.documents:,} documents, {comparison.queries} queries. TREC runs are in {corpus.cache}.")
    print(f"Times include encoding the query. late+cross is timed on {len(timed.seconds)} queries, without the cache.")
    rows = [["", "nDCG@10", "median ms", "disk MB"]]
    for label, result, size in (("before", results["dense"], before), ("after", results["late"], before + tokens)):
        figures = (result.run.milliseconds(), size)
        rows.append([label, f"{result.measures['nDCG@10']:.4f}", *(f"{figure:.1f}" for figure in figures)])
    print_table(rows)
    print_table(comparison.table())


if __name__ == "__main__":
    main()
