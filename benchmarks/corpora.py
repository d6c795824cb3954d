"""Loads a test collection in BEIR's layout with its token vectors, which are encoded once and cached."""

import argparse
import json
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

MOST_QUERIES = 500  # more are thinned evenly
DOCUMENT_LENGTH = 300
DEFAULT_CACHE = Path.home() / ".cache" / "li-adapter-benchmarks"


@dataclass(frozen=True)
class Vectors:
    vectors: np.ndarray  # every token, in order
    token_ids: np.ndarray
    lengths: np.ndarray

    @classmethod
    def of(cls, matrices: Sequence[np.ndarray], token_ids: Sequence[np.ndarray] = ((),)) -> Vectors:
        lengths = np.array([len(rows) for rows in matrices], np.int32)
        return cls(np.concatenate(matrices), np.concatenate(token_ids).astype(np.uint32), lengths)

    @classmethod
    def load(cls, path: Path) -> Vectors:
        return cls(**np.load(path))

    def save(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(draft := path.with_suffix(".draft.npz"), **asdict(self))
        draft.rename(path)

    @cached_property
    def starts(self) -> np.ndarray:
        return np.cumsum(self.lengths) - self.lengths

    @cached_property
    def matrices(self) -> list[np.ndarray]:
        return np.split(self.vectors, self.starts[1:])

    def max_sim(self, query: np.ndarray) -> np.ndarray:
        """Exhaustive float32 MaxSim against every matrix."""
        return np.maximum.reduceat(query @ self.vectors.T, self.starts, axis=1).sum(axis=0)


class Corpus:
    """Documents and queries are numbered by their place in the files."""

    def __init__(self, folder: Path, cache: Path) -> None:
        self.name = folder.resolve().name
        self.cache = cache / self.name
        self._folder = folder
        self.document_ids, self.document_texts = _read(folder / "corpus.jsonl")
        ids, texts = _read(folder / "queries.jsonl")
        step = len(ids) // MOST_QUERIES if len(ids) > 2 * MOST_QUERIES else 1
        kept = slice(0, step * MOST_QUERIES if step > 1 else None, step)
        self.query_ids, self.query_texts = ids[kept], texts[kept]

    @cached_property
    def documents(self) -> Vectors:
        return self._vectors("corpus", self.document_texts)

    @cached_property
    def queries(self) -> Vectors:
        return self._vectors("queries", self.query_texts)

    @cached_property
    def exact_scores(self) -> np.ndarray:
        """One row a query."""
        if not (path := self.cache / "exact.npy").exists():
            np.save(path, np.array([self.documents.max_sim(query) for query in self.queries.matrices]))
        return np.load(path)

    @cached_property
    def exact_top(self) -> list[list[int]]:
        return np.argsort(-self.exact_scores, axis=1)[:, :10].tolist()

    @cached_property
    def grades(self) -> list[dict[int, int]]:
        """For each query, its judged documents' grades."""
        places = {id: place for place, id in enumerate(self.document_ids)}
        grades = defaultdict(dict)
        for line in (self._folder / "qrels.tsv").read_text(encoding="utf-8").splitlines()[1:]:
            query, document, grade = line.split("\t")
            if int(grade) > 0 and document in places:
                grades[query][places[document]] = int(grade)
        return [grades[id] for id in self.query_ids]

    def recall(self, rankings: Sequence[Sequence[int]]) -> float:
        """R@10 of the first queries: the share of the exact top 10 in each ranking's top 10."""
        return overlap(rankings, self.exact_top)

    def ndcg(self, rankings: Sequence[Sequence[int]]) -> float:
        return ndcg(rankings, self.grades)

    def _vectors(self, name: str, texts: list[str]) -> Vectors:
        if not (path := self.cache / f"{name}.npz").exists():
            from li_adapter.encoders.base import DEFAULT_MODEL
            from li_adapter.encoders.loading import load_encoder

            encoder = load_encoder(DEFAULT_MODEL, document_length=DOCUMENT_LENGTH, overflow="truncate")
            print(f"Encoding {len(texts):,} texts into {path}", flush=True)
            encoded = encoder.encode_queries(texts) if name == "queries" else encoder.encode_documents(texts)
            Vectors.of([each.rows for each in encoded], [each.token_ids for each in encoded]).save(path)
        return Vectors.load(path)


def add_corpus_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folders", type=Path, nargs="+", help="each with corpus.jsonl, queries.jsonl and qrels.tsv")
    parser.add_argument("--cache", type=Path, default=DEFAULT_CACHE, help="where encoded vectors are kept")


def overlap(rankings: Sequence[Sequence[int]], truths: Sequence[Sequence[int]]) -> float:
    return float(np.mean([len({*a[:10]} & {*b[:10]}) / len(b[:10]) for a, b in zip(rankings, truths, strict=False)]))


def ndcg(rankings: Sequence[Sequence[int]], grades: Sequence[dict[int, int]]) -> float:
    """nDCG@10 with linear gains, as trec_eval has it, over the queries that have judgements."""

    def gain(values: Sequence[int]) -> float:
        return sum(value / math.log2(rank + 2) for rank, value in enumerate(values[:10]))

    scores = [
        gain([judged.get(document, 0) for document in ranking]) / gain(sorted(judged.values(), reverse=True))
        for ranking, judged in zip(rankings, grades, strict=False)
        if judged
    ]
    return float(np.mean(scores))


def _read(path: Path) -> tuple[list[str], list[str]]:
    with path.open(encoding="utf-8") as lines:
        rows = [json.loads(line) for line in lines]
    return [row["_id"] for row in rows], [f"{row.get('title', '')} {row['text']}".strip() for row in rows]
