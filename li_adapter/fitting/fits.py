"""`fit`: learns from an index of full tokens, and judges the result on queries that it did not learn from."""

import os
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import batched, chain, islice, zip_longest
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple, TypedDict, Unpack

import numpy as np
from numpy.typing import NDArray

from li_adapter.errors import InputError
from li_adapter.evaluation.measures import NDCG, Difference, Measures, paired_difference
from li_adapter.fitting.questions import Question
from li_adapter.fitting.rounds import ROUNDS, STEPS, Example, Learner, rank, train
from li_adapter.index import LateIndex
from li_adapter.inputs import as_count, as_number
from li_adapter.progress import progress_bar
from li_adapter.reduction.pooling import pool
from li_adapter.settings import check_names
from li_adapter.stored.ids import DocumentId

DOCUMENTS = 5000
FEWEST_QUERIES = 10
MOST_QUERIES = 5000

_HELD_OUT_SHARE = 0.2
_DEPTH = 50  # of each query's hits, which become the documents to learn from
_TEXTS_A_BATCH = 16


class FitOptions(TypedDict, total=False):
    documents: int  # the most to hold in memory
    rounds: int
    steps: int


class Quality(NamedTuple):
    rows: float  # a document
    ndcg: float
    recall: float  # the share of the full tokens' top 10


@dataclass(frozen=True)
class FitReport:
    documents: int
    trained_queries: int
    held_out_queries: int
    full: Quality
    fitted: Quality
    pooled: Quality  # to the same size as `fitted`
    lead: Difference  # in nDCG@10, of `fitted` over `pooled`


def fit_selector(
    index: LateIndex,
    questions: Sequence[Question],
    output: str | os.PathLike[str],
    factor: float = 3,
    **options: Unpack[FitOptions],
) -> FitReport:
    """Writes a file for `selector=`, which keeps one token in `factor`. No document is encoded."""
    from li_adapter.fitting.selection import SelectorLearner

    if not 1 <= as_number(factor, "factor") <= 1000:
        raise InputError(f"factor must be from 1 to 1,000, not {factor}.")
    path = _unused(output)
    course = _Course(index, questions, options)
    learner = SelectorLearner(course.rows, factor)
    return course.run(learner, lambda: path.write_bytes(learner.selector.to_bytes()))


def fit_projection(
    index: LateIndex,
    questions: Sequence[Question],
    output: str | os.PathLike[str],
    rows: int = 32,
    **options: Unpack[FitOptions],
) -> FitReport:
    """Writes a folder for `model=`, in ConstBERT's layout. The documents learnt from are encoded once more."""
    from li_adapter.encoders.constbert import save_constbert
    from li_adapter.encoders.text import TextEncoder
    from li_adapter.fitting.projection import ProjectionLearner

    path, parts = _unused(output), index._parts
    if not isinstance(encoder := parts.encoder, TextEncoder):
        raise InputError(f"A projection needs a text model, and {encoder.spec.name} encodes pages. Fit a selector.")
    spec = encoder.spec
    rows = as_count(rows, "rows", most=spec.document_length)
    with TemporaryDirectory(dir=path.parent) as trial:  # a model that cannot be saved should fail before the long part
        save_constbert(spec.name, np.ones((rows, spec.document_length)), trial)

    course = _Course(index, questions, options)
    texts = {entry.id: entry.text for entry in index.get(course.ids)}
    if textless := [id for id in course.ids if texts.get(id) is None]:
        raise InputError(f"Document {textless[0]!r:.200} has no text to encode. Add it with one, or fit a selector.")
    padded = np.empty((len(texts), spec.document_length, spec.dim), np.float32)
    with progress_bar(parts.shows_progress, "Encoding", lambda: len(texts)) as advance:
        for places in batched(range(len(texts)), _TEXTS_A_BATCH, strict=False):
            padded[list(places)] = encoder.padded_rows([texts[course.ids[place]] or "" for place in places])
            advance(len(places))
    learner = ProjectionLearner(course.rows, padded, rows)
    return course.run(learner, lambda: save_constbert(spec.name, learner.projection, path))


def _unused(output: str | os.PathLike[str]) -> Path:
    path = Path(output).expanduser()
    if path.exists():
        raise InputError(f"{path} exists. Remove it, or give a new path.")
    if not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise InputError(f"{path.parent} is not a folder that can be written to. Make it, or give another path.")
    return path


class _Course:
    """The documents and queries of one fit, in memory."""

    def __init__(self, index: LateIndex, questions: Sequence[Question], options: FitOptions) -> None:
        check_names(options, FitOptions)
        most = as_count(options.get("documents", DOCUMENTS), "documents", least=20)
        self._rounds = as_count(options.get("rounds", ROUNDS), "rounds", most=100)
        self._steps = as_count(options.get("steps", STEPS), "steps")
        self._shows_progress = index._parts.shows_progress
        _check_full_tokens(index)

        # One question a text, so that no held-out query is also learnt from.
        distinct = list({question.text: question for question in questions}.values())
        chosen = random.Random(0).sample(distinct, min(len(distinct), MOST_QUERIES, most // 2))
        queries = index.encode_queries(question.text for question in chosen)
        rankings = [[hit.id for hit in hits] for hits in index.search_batch(queries, _DEPTH)]
        self.ids = _most_useful(chosen, rankings, most)
        self.rows = [index.reconstruct(id) for id in self.ids]

        places = {id: place for place, id in enumerate(self.ids)}
        examples = [
            Example(query, grades).with_negatives([places[id] for id in ranking if id in places])
            for question, query, ranking in zip(chosen, queries, rankings, strict=True)
            if (grades := {places[id]: grade for id, grade in question.grades.items() if id in places})
        ]
        if len(examples) < FEWEST_QUERIES:
            raise InputError(
                f"A fit needs {FEWEST_QUERIES} different queries, and has {len(examples)}. Add queries or documents."
            )
        held_out = round(_HELD_OUT_SHARE * len(examples))
        self._held_out, self._training = examples[:held_out], examples[held_out:]
        judgements = {
            str(number): {str(place): grade for place, grade in example.grades.items()}
            for number, example in enumerate(self._held_out)
        }
        self._measures = Measures(judgements, 10)

    def run(self, learner: Learner, save: Callable[[], object]) -> FitReport:
        with progress_bar(self._shows_progress, "Fitting", lambda: None):
            train(learner, self._training, self._rounds, self._steps)
            save()
            fitted = learner.reduced()
            pooled = [pool(rows, len(kept)) for rows, kept in zip(self.rows, fitted, strict=True)]
            versions = (self.rows, fitted, pooled)
            rankings = [rank(version, [example.query for example in self._held_out], 10) for version in versions]
        ndcgs = list(map(self._ndcgs, rankings))
        full, ours, theirs = (
            Quality(float(np.mean(list(map(len, version)))), float(ndcg.mean()), _overlap(ranked, rankings[0]))
            for version, ndcg, ranked in zip(versions, ndcgs, rankings, strict=True)
        )
        lead = paired_difference(ndcgs[1], ndcgs[2])
        return FitReport(len(self.ids), len(self._training), len(self._held_out), full, ours, theirs, lead)

    def _ndcgs(self, rankings: list[list[int]]) -> NDArray[np.float64]:
        runs = {
            str(number): [(str(place), -float(position)) for position, place in enumerate(ranking)]
            for number, ranking in enumerate(rankings)
        }
        return self._measures.by_query(runs)[NDCG]


def _check_full_tokens(index: LateIndex) -> None:
    manifest = index._parts.catalog.manifest
    reduction, is_constbert = manifest.reduction, manifest.model and manifest.model.kind == "constbert"
    if reduction.pool_factor or reduction.fixed_only or reduction.selector or is_constbert:
        raise InputError(
            f"{index.name!r} does not hold full tokens to learn from. "
            "Index a sample with a ColBERT model, and without pool_factor, fixed_only or selector."
        )


def _most_useful(questions: Sequence[Question], rankings: list[list[DocumentId]], count: int) -> list[DocumentId]:
    """Takes turns among the queries, each of which names its best answer, then hits and other answers by turns."""
    wishes = [
        chain.from_iterable(zip_longest(sorted(question.grades, key=question.grades.__getitem__, reverse=True), hits))
        for question, hits in zip(questions, rankings, strict=True)
    ]
    in_turn = (id for turn in zip_longest(*wishes) for id in turn if id is not None)
    return list(islice(dict.fromkeys(in_turn), count))


def _overlap(rankings: list[list[int]], truths: list[list[int]]) -> float:
    return float(np.mean([len({*ours} & {*truth}) / len(truth) for ours, truth in zip(rankings, truths, strict=True)]))
