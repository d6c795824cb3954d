"""Measures each way to store fewer vectors: bytes a document, latency and nDCG@10.

    python benchmarks/reduction.py DATA_FOLDER... [--cache FOLDER] [--chart FILE] [--stages] [--only TEXT]

Besides what corpora.py reads, a folder needs queries-train.jsonl and qrels-train.tsv, on which alone fits are made.
Indexes and fits are cached; delete CACHE/NAME/reduction to make them again. The chart needs matplotlib.

The cache lacks the un-normalised rows, padding included, that ConstBERT's projection really mixes. So the projection is
fitted to and applied on the cached unit rows, by their position, padded with zeros.
"""

import argparse
import dataclasses
import shutil
import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from corpora import DOCUMENT_LENGTH, Corpus, Vectors, add_corpus_arguments, overlap

from li_adapter import LateIndex
from li_adapter.arrays import Floats, unit_rows
from li_adapter.evaluation import read_judgements, read_queries
from li_adapter.fitting.rounds import NEGATIVES, Example, train
from li_adapter.reduction.pooling import pool
from li_adapter.reduction.selector import Selector
from li_adapter.stored import fields
from li_adapter.stores import connect
from li_adapter.stores.base import MultivectorLayout

COLLECTION = "docs"
DIM = 128
TRAINING_QUERIES = 800
STAGE_QUERIES = 100
FULL = "full tokens"
LAYOUTS = {
    "multivector, float16": MultivectorLayout(DIM),
    "multivector, int8": MultivectorLayout(DIM, quantization="int8"),
    "multivector, binary": MultivectorLayout(DIM, quantization="binary"),
    "multivector, graph": MultivectorLayout(DIM, graph=True),
}

type Documents = Callable[[], Sequence[Floats]]


class Result(NamedTuple):
    rankings: list[list[int]]
    milliseconds: float
    candidates: float
    rows: float  # this and the rest are means over documents
    vector_bytes: float  # the blob as stored, in base64
    disk_bytes: float  # the whole collection: first stage, codebook, ids and Qdrant's log too


def built(folder: Path, documents: Documents, layout: MultivectorLayout | None = None, **settings: Any) -> Path:
    """Makes an index without texts, unless it is cached."""
    if not folder.exists():
        draft = folder.with_name(f"{folder.name}.draft")
        shutil.rmtree(draft, ignore_errors=True)
        if layout:
            with closing(connect(draft)) as database:
                database.create(COLLECTION, multivector=layout)  # `create` adopts an empty collection
        with LateIndex.create(draft, COLLECTION, **settings) as index:
            matrices = documents()
            index.add(range(len(matrices)), vectors=matrices)
            index.optimize()
        draft.rename(folder)
    return folder


def measure(folder: Path, queries: Sequence[Floats], **options: Any) -> Result:
    """Times are medians on one thread, without encoding."""
    with closing(connect(folder)) as database:
        pages = database.open(COLLECTION).pages(fields.IS_DOCUMENT, [fields.TOKENS, fields.ROWS], 256)
        sizes = [(payload[fields.ROWS], len(payload[fields.TOKENS])) for page in pages for _, payload in page]
        index = LateIndex.open(database, COLLECTION, threads=1)
        index.search(queries[0])
        results, seconds = [], []
        for query in queries:
            start = time.perf_counter()
            results.append(index.search(query, **options))
            seconds.append(time.perf_counter() - start)
    return Result(
        [[hit.id for hit in hits] for hits in results],
        1000 * statistics.median(seconds),
        statistics.mean(hits.candidates for hits in results),
        *np.mean(sizes, axis=0),
        disk_bytes(folder) / len(sizes),
    )


def disk_bytes(folder: Path) -> int:
    return sum(512 * path.stat().st_blocks for path in folder.rglob("*"))


class Study(Corpus):
    """A corpus with its training queries, and what is fitted on them."""

    def run(self, name: str, queries: int | None, documents: Documents | None = None, **settings: Any) -> Result:
        return measure(self.index(name, documents, **settings), self.queries.matrices[:queries])

    def index(self, name: str, documents: Documents | None = None, **settings: Any) -> Path:
        folder = self.cache / "reduction" / name.replace(",", "").replace(" ", "-")
        return built(folder, documents or (lambda: self.documents.matrices), **settings)

    def variants(self) -> dict[str, Callable[[], dict[str, Any]]]:
        """Each setting's arguments for `run`, made only when they are needed."""
        return {
            FULL: dict,
            **{f"pool_factor={factor}": partial(dict, pool_factor=factor) for factor in (2, 3)},
            **{f"fixed={count}, reranked": partial(dict, fixed=count) for count in (16, 32, 64)},
            **{f"fixed={count}, alone": partial(dict, fixed=count, fixed_only=True) for count in (16, 32, 64)},
            "projection to 32": partial(dict, documents=self.projected),
            "selector, 1 in 3": lambda: {"selector": self.selector},
            "selector, 1 in 5, compact": lambda: {
                "selector": dataclasses.replace(self.selector, factor=5),
                "preset": "compact",
            },
            "first third": partial(dict, documents=lambda: [third(rows) for rows in self.documents.matrices]),
            "rarest third": partial(dict, documents=self.rarest),
        }

    @cached_property
    def examples(self) -> list[Example]:
        texts = read_queries(self._folder / "queries-train.jsonl")
        judgements = read_judgements(self._folder / "qrels-train.tsv")
        ids = list(texts)[:: max(1, len(texts) // TRAINING_QUERIES)][:TRAINING_QUERIES]
        queries = self._vectors("queries-train", [texts[id] for id in ids]).matrices
        places = {id: place for place, id in enumerate(self.document_ids)}
        with LateIndex.open(self.index(FULL), COLLECTION) as index:
            found = index.search_batch(queries, 2 * NEGATIVES)
        return [
            Example(query, grades).with_negatives([hit.id for hit in hits])
            for id, query, hits in zip(ids, queries, found, strict=True)
            if (grades := {places[name]: grade for name, grade in judgements.get(id, {}).items() if grade > 0})
        ]

    @cached_property
    def selector(self) -> Selector:
        if not (path := self.cache / "reduction" / "selector.safetensors").exists():
            from li_adapter.fitting.selection import SelectorLearner

            train(learner := SelectorLearner(self.documents.matrices, 3), self.examples)
            path.write_bytes(learner.selector.to_bytes())
        return Selector.read(path)

    def projected(self) -> list[Floats]:
        documents = self.documents.matrices
        if not (path := self.cache / "reduction" / "projection.npy").exists():
            from li_adapter.fitting.projection import ProjectionLearner

            padded = np.zeros((len(documents), DOCUMENT_LENGTH, DIM), np.float32)
            for slot, rows in zip(padded, documents, strict=True):
                slot[: len(rows)] = rows
            train(learner := ProjectionLearner(documents, padded, 32), self.examples)
            np.save(path, learner.projection)
        projection = np.load(path)
        return [unit_rows(projection[:, : len(rows)] @ rows) for rows in documents]

    def rarest(self) -> list[Floats]:
        """Each document's rarest tokens, by their count in the corpus."""
        documents = self.documents
        counts = np.split(np.bincount(documents.token_ids)[documents.token_ids], documents.starts[1:])
        return [third(rows[own.argsort(kind="stable")]) for rows, own in zip(documents.matrices, counts, strict=True)]


def third(rows: Floats) -> Floats:
    return rows[: max(1, len(rows) // 3)]


def compare_settings(study: Study, only: str) -> dict[str, tuple[Result, float]]:
    exact = study.ndcg(study.exact_top)
    print(f"\n{study.name}: exact MaxSim has nDCG@10 {exact:.4f}\n")
    print(
        "| setting | vectors | their bytes | on disk | ms | candidates | nDCG@10 | kept | R@10 |\n" + "|---" * 9 + "|"
    )
    results = {}
    for name, arguments in study.variants().items():
        if only in name:
            result = study.run(name, None, **arguments())
            ndcg = study.ndcg(result.rankings)
            results[name] = result, ndcg / exact
            print(
                f"| {name} | {result.rows:.0f} | {result.vector_bytes:,.0f} | {result.disk_bytes:,.0f} "
                f"| {result.milliseconds:.1f} | {result.candidates:.0f} | {ndcg:.4f} | {ndcg / exact:.1%} "
                f"| {study.recall(result.rankings):.3f} |",
                flush=True,
            )
    return results


def compare_stages(study: Study) -> None:
    """R@10 here is against exact MaxSim over the same 32 vectors, so it shows what the first stage and codec lose."""
    print(f"\n{study.name}: first stages over 32 vectors a document\n")
    print("| vectors | first stage | on disk | ms | R@10 |\n" + "|---" * 5 + "|")
    pooled = [pool(rows, 32) for rows in study.documents.matrices]
    for kind, matrices in {"projected": study.projected(), "pooled": pooled}.items():
        rows = Vectors.of(matrices)
        truths = [np.argsort(-rows.max_sim(query))[:10].tolist() for query in study.queries.matrices[:STAGE_QUERIES]]
        for stage, layout in {"sparse": None, **LAYOUTS}.items():
            settings = {"fixed": 32, "fixed_only": True, "first_stage": "multivector" if layout else "sparse"}
            result = study.run(f"{kind} {stage}", STAGE_QUERIES, matrices.copy, layout=layout, **settings)
            recall = overlap(result.rankings, truths)
            print(
                f"| {kind} | {stage} | {result.disk_bytes:,.0f} | {result.milliseconds:.1f} | {recall:.3f} |",
                flush=True,
            )


def time_reductions(study: Study) -> None:
    sample = study.documents.matrices[:200]
    print()
    for name, reduce in {
        "Pooling": lambda rows: pool(rows, len(rows) // 2),
        "Selecting": study.selector.select,
    }.items():
        reduce(sample[0])
        start = time.process_time()
        for rows in sample:
            reduce(rows)
        print(f"{name} takes {1000 * (time.process_time() - start) / sum(map(len, sample)):.4f} ms a token.")


def draw(results: dict[str, dict[str, tuple[Result, float]]], path: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogLocator

    families = {
        "full tokens, pooled by 2 and 3": ("o", lambda name: name == FULL or name.startswith("pool")),
        "fixed 16, 32, 64, reranked": ("s", lambda name: name.endswith("reranked")),
        "fixed 16, 32, 64, alone": ("D", lambda name: name.endswith("alone")),
        "selector: 1 in 3; 1 in 5, compact": ("^", lambda name: name.startswith("selector")),
        "projection to 32": ("P", lambda name: name.startswith("projection")),
    }
    axes = {"bytes a document on disk": "disk_bytes", "ms a search": "milliseconds"}
    figure = Figure((9, 3.2 * len(results) + 0.6), layout="constrained")
    grid = figure.subplots(len(results), len(axes), sharex="col", sharey="row", squeeze=False)
    for panels, (corpus, measured) in zip(grid, results.items(), strict=True):
        for panel, (label, field) in zip(panels, axes.items(), strict=True):
            for family, (marker, belongs) in families.items():
                points = [(getattr(r, field), 100 * kept) for name, (r, kept) in measured.items() if belongs(name)]
                panel.plot(*zip(*points, strict=True), marker=marker, label=family, linewidth=1)
            panel.set(xscale="log", xlabel=label, ylabel=f"{corpus}: % of exact nDCG@10")
            panel.xaxis.set_major_formatter("{x:,.0f}" if field == "disk_bytes" else "{x:g}")
            panel.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            panel.minorticks_off()
            panel.grid(alpha=0.3)
            panel.label_outer()
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add_corpus_arguments(parser)
    parser.add_argument("--chart", type=Path, help="a PNG file to draw")
    parser.add_argument("--stages", action="store_true", help="compare first stages on fixed-size vectors instead")
    parser.add_argument("--only", default="", help="measure the settings whose names hold this text")
    args = parser.parse_args()
    results = {}
    for folder in args.folders:
        study = Study(folder, args.cache)
        if args.stages:
            compare_stages(study)
        else:
            results[study.name] = compare_settings(study, args.only)
    if results and not args.only:
        time_reductions(study)
    if results and args.chart:
        draw(results, args.chart)


if __name__ == "__main__":
    main()
