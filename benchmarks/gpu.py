"""Encoding and building on a GPU: against sentence-transformers on the same GPU, and our own build on the CPU.

Give it a cache of its own, so that the vectors whose quality it reports were encoded on the GPU.
"""

import argparse
import os
import tempfile

from corpora import Corpus, add_corpus_arguments
from encoder import compare_quality, load_reference, report, seconds

from li_adapter import LateIndex
from li_adapter.encoders.base import DEFAULT_MODEL
from li_adapter.encoders.loading import load_encoder

REFERENCE_BATCH_SIZES = (32, 128)  # it is timed at its best of these


def compare_encoding(corpus: Corpus, device: str) -> None:
    texts, reference = corpus.document_texts, load_reference(os.process_cpu_count(), device)
    compare_quality(corpus, reference)
    encoder = load_encoder(DEFAULT_MODEL, overflow="truncate", device=device)
    ours = min(seconds(encoder.encode_documents, texts) for _ in range(2))
    for precision, model in (("float32", reference.float), ("float16", reference.half)):
        encode = model().encode_document
        theirs = min(seconds(encode, texts, batch_size=size, convert_to_numpy=True) for size in REFERENCE_BATCH_SIZES)
        report(f"ms a document, against {precision}", 1000 * theirs / len(texts), 1000 * ours / len(texts))


def time_build(corpus: Corpus, source: str, device: str) -> None:
    texts = source == "texts"
    options = {"overflow": "truncate"} if texts else {"model": None}
    content = {source: corpus.document_texts if texts else corpus.documents.matrices}
    with tempfile.TemporaryDirectory() as folder, LateIndex.create(folder, "docs", device=device, **options) as index:
        taken = seconds(index.add, range(len(corpus.document_ids)), **content) + seconds(index.optimize)
        rankings = [[hit.id for hit in index.search(query, 10)] for query in corpus.queries.matrices]
    print(f"Build from {source} on {device}: {taken:.1f} s, R@10 {corpus.recall(rankings):.3f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_corpus_arguments(parser)
    parser.add_argument("--device", default="cuda")
    args = parser.parse_args()
    for corpus in (Corpus(folder, args.cache) for folder in args.folders):
        print(corpus.name)
        compare_encoding(corpus, args.device)
        for source, device in (("vectors", "cpu"), ("vectors", args.device), ("texts", args.device)):
            time_build(corpus, source, device)


if __name__ == "__main__":
    main()
