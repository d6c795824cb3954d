"""Compares the text encoder with sentence-transformers in float32: speed, cold start and retrieval quality.

    python benchmarks/encoder.py DATA_FOLDER [--documents N] [--queries N] [--threads N] [--cache FOLDER]

DATA_FOLDER holds corpus.jsonl, queries.jsonl and qrels.tsv. Both sides truncate documents at the same length and keep
long queries whole, so they read the same tokens. Ranking is by exact MaxSim. Times are wall-clock.
"""

import argparse
import hashlib
import json
import os
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from li_adapter.arrays import Floats, Ints
from li_adapter.encoders.base import DEFAULT_MODEL, ModelSpec
from li_adapter.encoders.loading import load_encoder

type Encode = Callable[[list[str]], list[Floats]]

TIMED_QUERIES = 100
TIMED_DOCUMENTS = 64
REFERENCE_BATCH_SIZES = (1, 8, 32)  # it is timed at its best of these

OUR_START = """import sys; from li_adapter.encoders.loading import load_encoder
load_encoder(sys.argv[1], device="cpu", threads=int(sys.argv[2])).encode_queries(["why is the sky blue"])"""
THEIR_START = """import sys, torch; from sentence_transformers import MultiVectorEncoder
torch.set_num_threads(int(sys.argv[2]))
MultiVectorEncoder(sys.argv[1], device="cpu", local_files_only=True).encode_query(["why is the sky blue"])"""


def read_collection(
    folder: Path, document_limit: int | None, query_limit: int | None
) -> tuple[list[str], list[str], list[dict[int, int]]]:
    """Returns documents, queries, and each query's grades by document position. A sample favours judged documents."""

    def texts(name: str) -> dict[str, str]:
        with (folder / name).open(encoding="utf-8") as lines:
            return {row["_id"]: f"{row.get('title', '')} {row['text']}".strip() for row in map(json.loads, lines)}

    corpus, queries = texts("corpus.jsonl"), texts("queries.jsonl")
    grades: defaultdict[str, dict[str, int]] = defaultdict(dict)
    for line in (folder / "qrels.tsv").read_text(encoding="utf-8").splitlines()[1:]:
        query, document, grade = line.split("\t")
        if int(grade) > 0 and query in queries and document in corpus:
            grades[query][document] = int(grade)
    random = np.random.default_rng(0)
    asked = random.permutation(list(grades))[:query_limit].tolist()
    judged = [document for query in asked for document in grades[query]]
    kept = list(dict.fromkeys(judged + random.permutation(list(corpus)).tolist()))[:document_limit]
    positions = {document: position for position, document in enumerate(kept)}
    labels = [{positions[key]: grade for key, grade in grades[query].items() if key in positions} for query in asked]
    return [corpus[document] for document in kept], [queries[query] for query in asked], labels


def load_reference(spec: ModelSpec, threads: int) -> Any:
    import torch
    import transformers
    from sentence_transformers import MultiVectorEncoder

    transformers.utils.logging.disable_progress_bar()
    transformers.utils.logging.set_verbosity_error()
    torch.set_num_threads(threads)
    model = MultiVectorEncoder(spec.name, device="cpu", model_kwargs={"dtype": torch.float32})
    model[0].document_length, model[0].query_length = spec.document_length, None
    if model[0].query_expansion:
        model[0].query_expansion = model[0].query_expansion | {"strategy": "min"}
    return model


def cached_rows(encode: Encode, texts: list[str], spec: ModelSpec, folder: Path | None) -> list[Floats]:
    if folder is None:
        return encode(texts)
    key = hashlib.sha256(json.dumps([spec.revision, spec.document_length, texts]).encode()).hexdigest()
    path = folder / f"{key[:16]}.npz"
    if not path.exists():
        rows = encode(texts)
        folder.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(".draft.npz")
        np.savez(draft, vectors=np.concatenate(rows), lengths=[len(matrix) for matrix in rows])
        draft.rename(path)
    with np.load(path) as stored:
        return np.split(stored["vectors"], np.cumsum(stored["lengths"])[:-1])


def seconds(work: Callable[..., object], *arguments: Any, **options: Any) -> float:
    start = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - start


def query_seconds(encode: Encode, queries: list[str]) -> float:
    return statistics.median(seconds(encode, [query]) for query in queries[:TIMED_QUERIES])


def start_seconds(script: str, model: str, threads: int) -> float:
    return seconds(subprocess.run, [sys.executable, "-c", script, model, str(threads)], check=True, capture_output=True)


def top_ten(queries: list[Floats], documents: list[Floats]) -> list[Ints]:
    tokens = np.concatenate(documents)
    starts = np.cumsum([0, *map(len, documents[:-1])])
    return [np.argsort(-np.maximum.reduceat(query @ tokens.T, starts, axis=1).sum(axis=0))[:10] for query in queries]


def recall(found: list[Ints], exact: list[Ints]) -> float:
    return statistics.fmean(np.isin(best, ours).mean() for ours, best in zip(found, exact, strict=True))


def ndcg(found: list[Ints], labels: list[dict[int, int]]) -> float:
    def gain(grades: list[int]) -> float:
        return sum(grade / np.log2(rank + 2) for rank, grade in enumerate(grades[:10]))

    return statistics.fmean(
        gain([grades.get(position, 0) for position in ranking]) / gain(sorted(grades.values(), reverse=True))
        for ranking, grades in zip(found, labels, strict=True)
        if grades
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, metavar="DATA_FOLDER")
    parser.add_argument("--documents", type=int, help="rank only this many documents")
    parser.add_argument("--queries", type=int, help="ask only this many queries")
    parser.add_argument("--threads", type=int, default=os.process_cpu_count())
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--cache", type=Path, help="keeps the float32 document vectors between runs")
    options = parser.parse_args()

    documents, queries, labels = read_collection(options.data, options.documents, options.queries)
    encoder = load_encoder(options.model, overflow="truncate", device="cpu", threads=options.threads)
    reference = load_reference(encoder.spec, options.threads)
    their_queries = partial(reference.encode_query, convert_to_numpy=True)
    their_documents = partial(reference.encode_document, convert_to_numpy=True)

    def our_queries(texts: list[str]) -> list[Floats]:
        return [query.rows for query in encoder.encode_queries(texts)]

    def our_documents(texts: list[str]) -> list[Floats]:
        return [document.rows for document in encoder.encode_documents(texts)]

    def report(measure: str, theirs: float, ours: float, digits: int = 1, *, is_time: bool = True) -> None:
        change = f"{theirs / ours:.2f}x faster" if is_time else f"{ours - theirs:+.4f}"
        print(f"{measure:<26}{theirs:>22.{digits}f}{ours:>12.{digits}f}   {change}", flush=True)

    print(f"{options.model}: {len(documents)} documents, {len(queries)} queries, {options.threads} threads")
    print(f"{'':<26}{'sentence-transformers':>22}{'li-adapter':>12}")
    for encode in (their_queries, our_queries):
        encode(queries[:1])  # the first call exports and loads
    report("ms a query", *(1000 * query_seconds(encode, queries) for encode in (their_queries, our_queries)))
    timed = documents[:TIMED_DOCUMENTS]
    times = {size: seconds(their_documents, timed, batch_size=size) for size in REFERENCE_BATCH_SIZES}
    report(
        "ms a document", *(1000 * taken / len(timed) for taken in (min(times.values()), seconds(our_documents, timed)))
    )
    starts = [start_seconds(script, options.model, options.threads) for script in (THEIR_START, OUR_START)]
    report("s to start and encode one", *starts, digits=2)

    quickest = partial(their_documents, batch_size=min(times, key=times.__getitem__))
    exact_documents, query_rows = cached_rows(quickest, documents, encoder.spec, options.cache), our_queries(queries)
    exact = top_ten(their_queries(queries), exact_documents)
    report("R@10, our queries only", 1, recall(top_ten(query_rows, exact_documents), exact), 4, is_time=False)
    found = top_ten(query_rows, our_documents(documents))
    report("R@10", 1, recall(found, exact), 4, is_time=False)
    report("nDCG@10", ndcg(exact, labels), ndcg(found, labels), 4, is_time=False)


if __name__ == "__main__":
    main()
