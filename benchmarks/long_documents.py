"""Searches page-sized documents: our sparse stage, pooled rows as the first stage, and Qdrant's own multivectors.

    python benchmarks/long_documents.py DATA_FOLDER... [--cache FOLDER] [--pages N]

A page is 1,030 consecutive token vectors of the folders' texts, as many as ColPali makes of an image. Indexes are
cached; delete CACHE/long-documents to make them again.
"""

import argparse
import shutil
import statistics
import time
from functools import cached_property
from pathlib import Path

import numpy as np
import qdrant_edge as edge
from corpora import Corpus, Vectors, add_corpus_arguments, overlap
from reduction import DIM, built, disk_bytes, measure

from li_adapter.arrays import Floats

PAGE_ROWS = 1030
QUERIES = 120
QDRANT_QUERIES = 8
SETTINGS = {
    "sparse": {},
    "fixed=32, reranked": {"fixed": 32},
    "sparse, pool_factor=3": {"pool_factor": 3},
    "sparse, pool_factor=3, compact": {"pool_factor": 3, "preset": "compact"},
}


class Pages:
    def __init__(self, corpora: list[Corpus], count: int, cache: Path) -> None:
        self._corpora, self.count = corpora, count
        self.cache = cache / "long-documents" / "-".join([*(corpus.name for corpus in corpora), str(count)])
        self.cache.mkdir(parents=True, exist_ok=True)
        each = QUERIES // len(corpora)
        spread = [corpus.queries.matrices[:: max(1, len(corpus.query_ids) // each)][:each] for corpus in corpora]
        self.queries = [query for turn in zip(*spread, strict=False) for query in turn]

    @cached_property
    def vectors(self) -> Vectors:
        """Each corpus gives the same share of its tokens."""
        sources = [corpus.documents.vectors for corpus in self._corpora]
        wanted, held = self.count * PAGE_ROWS, sum(map(len, sources))
        if held < wanted:
            raise SystemExit(f"The folders fill only {held // PAGE_ROWS:,} pages. Add one, or lower --pages.")
        rows = np.concatenate([source[: len(source) * wanted // held + 1] for source in sources])[:wanted]
        return Vectors.of(np.split(rows, self.count))

    @cached_property
    def exact_top(self) -> list[list[int]]:
        if not (path := self.cache / "exact.npy").exists():
            np.save(path, [np.argsort(-self.vectors.max_sim(query))[:10] for query in self.queries])
        return np.load(path).tolist()


def qdrant_multivectors(pages: Pages) -> Path:
    """Float32 and without a graph, as Qdrant advises for late interaction."""
    if not (folder := pages.cache / "qdrant").exists():
        shutil.rmtree(draft := folder.with_suffix(".draft"), ignore_errors=True)
        draft.mkdir()
        params = edge.EdgeVectorParams(
            DIM,
            edge.Distance.Dot,
            multivector_config=edge.MultiVectorConfig(edge.MultiVectorComparator.MaxSim),
            hnsw_config=edge.HnswIndexConfig(0, ef_construct=100, full_scan_threshold=10_000),
        )
        shard = edge.EdgeShard.create(str(draft), edge.EdgeConfig(vectors={"tokens": params}))
        for id, rows in enumerate(pages.vectors.matrices):
            shard.update(edge.UpdateOperation.upsert_points([edge.Point(id, {"tokens": rows.tolist()}, {})]))
        shard.close()
        draft.rename(folder)
    return folder


def search_qdrant(folder: Path, queries: list[Floats]) -> tuple[list[list[int]], float]:
    shard = edge.EdgeShard.load(str(folder))
    rankings, seconds = [], []
    for query in [queries[0], *queries]:  # the first warms the page cache
        request = edge.SearchRequest(edge.Query.Nearest(query.tolist(), "tokens"), 10)
        start = time.perf_counter()
        rankings.append([hit.id for hit in shard.search(request)])
        seconds.append(time.perf_counter() - start)
    shard.close()
    return rankings[1:], 1000 * statistics.median(seconds[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add_corpus_arguments(parser)
    parser.add_argument("--pages", type=int, default=2000)
    args = parser.parse_args()
    pages = Pages([Corpus(folder, args.cache) for folder in args.folders], args.pages, args.cache)

    print("| index | vector bytes | on disk | ms | times faster | candidates | R@10 |\n" + "|---" * 7 + "|")
    folder = qdrant_multivectors(pages)
    rankings, baseline = search_qdrant(folder, pages.queries[:QDRANT_QUERIES])
    print(
        f"| Qdrant's multivectors | {4 * DIM * PAGE_ROWS:,} | {disk_bytes(folder / 'segments') / pages.count:,.0f} "
        f"| {baseline:.0f} | 1 | all | {overlap(rankings, pages.exact_top):.3f} |",
        flush=True,
    )
    for name, settings in SETTINGS.items():
        folder = built(pages.cache / name.replace(", ", "-"), lambda: pages.vectors.matrices, **settings)
        result = measure(folder, pages.queries)
        print(
            f"| {name} | {result.vector_bytes:,.0f} | {result.disk_bytes:,.0f} | {result.milliseconds:.1f} "
            f"| {baseline / result.milliseconds:.0f} | {result.candidates:.0f} "
            f"| {overlap(result.rankings, pages.exact_top):.3f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
