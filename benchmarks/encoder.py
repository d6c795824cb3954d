"""Compares the text encoder with sentence-transformers in float32: speed, cold start and retrieval quality.

Both cut documents at 300 tokens and keep long queries whole, so they read the same tokens. Ranking is by exact MaxSim.
Our vectors and the reference's rankings are cached.
"""

import argparse
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from corpora import DOCUMENT_LENGTH, Corpus, Vectors, add_corpus_arguments, overlap

from li_adapter.encoders.base import DEFAULT_MODEL
from li_adapter.encoders.loading import load_encoder

TIMED_QUERIES = 60
TIMED_DOCUMENTS = 32
REFERENCE_BATCH_SIZES = (1, 8, 32)  # it is timed at its best of these

OUR_START = """import sys; from li_adapter.encoders.loading import load_encoder
load_encoder(sys.argv[1], device="cpu", threads=int(sys.argv[2])).encode_queries(["why is the sky blue"])"""
THEIR_START = """import sys, torch; from sentence_transformers import MultiVectorEncoder
torch.set_num_threads(int(sys.argv[2]))
model = MultiVectorEncoder(sys.argv[1], device="cpu", local_files_only=True, model_kwargs={"use_kernels": False})
model.encode_query(["why is the sky blue"])"""


def load_reference(threads: int, device: str = "cpu") -> Any:
    import torch
    import transformers
    from sentence_transformers import MultiVectorEncoder

    transformers.utils.logging.disable_progress_bar()
    transformers.utils.logging.set_verbosity_error()
    torch.set_num_threads(threads)
    model = MultiVectorEncoder(
        DEFAULT_MODEL, device=device, model_kwargs={"dtype": torch.float32, "use_kernels": False}
    )
    model[0].document_length, model[0].query_length = DOCUMENT_LENGTH, None
    model[0].query_expansion = model[0].query_expansion | {"strategy": "min"}
    return model


def seconds(work: Callable[..., object], *arguments: Any, **options: Any) -> float:
    start = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - start


def report(measure: str, theirs: float, ours: float) -> None:
    print(f"{measure}: {theirs:.2f} in sentence-transformers, {ours:.2f} here: {theirs / ours:.2f}x", flush=True)


def compare_speed(corpus: Corpus, reference: Any, threads: int) -> None:
    encoder = load_encoder(DEFAULT_MODEL, overflow="truncate", device="cpu", threads=threads)
    query_encoders = reference.encode_query, encoder.encode_queries
    for encode in query_encoders:
        encode(corpus.query_texts[:1])  # the first call exports and loads
    times = [[seconds(encode, [text]) for text in corpus.query_texts[:TIMED_QUERIES]] for encode in query_encoders]
    report("ms a query", *(1000 * statistics.median(taken) for taken in times))
    texts = corpus.document_texts[:TIMED_DOCUMENTS]
    theirs = min(seconds(reference.encode_document, texts, batch_size=size) for size in REFERENCE_BATCH_SIZES)
    report("ms a document", 1000 * theirs / len(texts), 1000 * seconds(encoder.encode_documents, texts) / len(texts))
    commands = ([sys.executable, "-c", script, DEFAULT_MODEL, str(threads)] for script in (THEIR_START, OUR_START))
    starts = (seconds(subprocess.run, command, check=True, capture_output=True) for command in commands)
    report("s to start and encode a query", *starts)


def compare_quality(corpus: Corpus, reference: Any) -> None:
    if not (path := corpus.cache / "float32-top.npy").exists():
        documents = Vectors.of(reference.encode_document(corpus.document_texts, batch_size=8, convert_to_numpy=True))
        queries = reference.encode_query(corpus.query_texts, convert_to_numpy=True)
        corpus.cache.mkdir(parents=True, exist_ok=True)
        np.save(path, [np.argsort(-documents.max_sim(query))[:10] for query in queries])
    theirs = np.load(path).tolist()
    print(f"R@10 against its vectors: {overlap(corpus.exact_top, theirs):.4f}")
    print(f"nDCG@10: {corpus.ndcg(theirs):.4f} in sentence-transformers, {corpus.ndcg(corpus.exact_top):.4f} here")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_corpus_arguments(parser)
    parser.add_argument("--threads", type=int, default=os.process_cpu_count())
    parser.add_argument("--only", choices=["speed", "quality"])
    args = parser.parse_args()
    reference = load_reference(args.threads)
    for corpus in (Corpus(folder, args.cache) for folder in args.folders):
        print(f"{corpus.name}, {args.threads} threads")
        if args.only != "quality":
            compare_speed(corpus, reference, args.threads)
        if args.only != "speed":
            compare_quality(corpus, reference)


if __name__ == "__main__":
    main()
