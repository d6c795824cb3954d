"""Quality, latency, size and build time of each preset, on one core, with embedded Qdrant.

Documents are cut at 300 tokens. The first run encodes them with ColBERTv2, and later runs read the cache.
"""

import measuring  # isort: skip

import argparse
import shutil
from pathlib import Path

import numpy as np
from corpora import Corpus, add_corpus_arguments

from li_adapter import LateIndex, _native
from li_adapter.codec.training import PRESET_BITS
from li_adapter.stored.catalog import blob_of
from li_adapter.stored.fields import IS_DOCUMENT

RERANKED = 200


def built(corpus: Corpus, preset: str, reuse: bool) -> tuple[Path, float]:
    """The folder of an index of the corpus, and the CPU seconds of its build."""
    folder = corpus.cache / "indexes" / preset
    if not (reuse and (folder / "seconds").exists()):
        shutil.rmtree(folder, ignore_errors=True)
        with LateIndex.create(folder, "docs", model=None, preset=preset, threads=1) as index:
            (folder / "seconds").write_text(str(measuring.build(index, corpus.documents.matrices)))
    return folder, float((folder / "seconds").read_text())


def exhaustive_rankings(corpus: Corpus, index: LateIndex) -> list[list[int]]:
    """The top 10 by the stored tokens, from every document."""
    catalog = index._parts.catalog
    records = [record for page in catalog.collection.pages(IS_DOCUMENT, True, 512) for record in page]
    blobs, codebook = [blob_of(record.payload) for record in records], catalog.native_codebook(catalog.view.latest)
    rankings = []
    for query in corpus.queries.matrices:
        near = np.argsort(-_native.Query(query, codebook).score(blobs, False))[: RERANKED // 4]
        rankings.append([hit.id for hit in index.rerank(query, [records[place].id for place in near], k=10)])
    return rankings


def kernel_nanoseconds(corpus: Corpus, index: LateIndex) -> dict[str, float]:
    """A token's cost in each kernel."""
    catalog, usual = index._parts.catalog, _native.active_kernel()
    blobs = [blob_of(record.payload) for record in catalog.collection.fetch(range(RERANKED))]
    scorer = _native.Query(corpus.queries.matrices[0][:32], catalog.native_codebook(catalog.view.latest))
    costs = {}
    for kernel in _native.kernels():
        _native.use_kernel(kernel)
        run = measuring.timed(lambda _: scorer.score(blobs, False).tolist(), range(5))
        costs[kernel] = run.milliseconds * 1e6 / corpus.documents.lengths[:RERANKED].sum()
    _native.use_kernel(usual)
    return costs


def report(corpus: Corpus, presets: list[str], reuse: bool) -> None:
    tokens, queries = len(corpus.documents.vectors), corpus.queries.matrices
    print(f"{corpus.name}: {len(corpus.document_ids):,} documents, {tokens:,} tokens, {len(queries)} queries\n")
    numpy = measuring.timed(lambda query: np.argsort(-corpus.documents.max_sim(query))[:10].tolist(), queries[:10])
    rows = [
        ["exact, NumPy", f"{corpus.ndcg(corpus.exact_top):.4f}", 1, 1, f"{numpy.milliseconds:.0f}", "", 512, "", ""]
    ]
    for preset in presets:
        folder, seconds = built(corpus, preset, reuse)
        with LateIndex.open(folder, "docs", threads=1) as index:
            measuring.searched(index, queries)  # brings the index into the page cache
            run, codebooks = measuring.searched(index, queries), measuring.codebook_bytes(index)
            rows.append(
                [
                    preset,
                    f"{corpus.ndcg(run.rankings):.4f}",
                    f"{corpus.recall(run.rankings):.3f}",
                    f"{corpus.recall(exhaustive_rankings(corpus, index)):.3f}",
                    f"{run.milliseconds:.2f} ({numpy.milliseconds / run.milliseconds:.0f}x)",
                    f"{1000 * np.mean(run.seconds):.2f}",
                    f"{(measuring.disk_bytes(folder / 'docs' / 'segments') - codebooks) / tokens:.2f}",
                    f"{codebooks / 1e6:.1f} + {measuring.disk_bytes(folder / 'docs' / 'wal') / 1e6:.1f}",
                    f"{seconds:.0f}",
                ]
            )
            if preset == presets[0]:
                costs = kernel_nanoseconds(corpus, index)
    header = ["", "nDCG@10", "R@10", "R@10, exhaustive", "median ms", "mean ms", "bytes a token", "codebook + log, MB"]
    measuring.print_table([*header, "build, s"], rows)
    print(f"Kernels on {presets[0]}:", ", ".join(f"{name} {cost:.0f} ns a token" for name, cost in costs.items()), "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_corpus_arguments(parser)
    parser.add_argument("--presets", nargs="+", choices=PRESET_BITS, default=["balanced", "compact", "accurate"])
    parser.add_argument("--reuse", action="store_true", help="keep the indexes of the last run")
    args = parser.parse_args()
    measuring.pin_to_one_core()
    for folder in args.folders:
        report(Corpus(folder, args.cache), args.presets, args.reuse)


if __name__ == "__main__":
    main()
