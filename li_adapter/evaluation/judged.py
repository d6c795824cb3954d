"""Compares an index with BM25 and dense search, against relevance judgements."""

from collections.abc import Callable
from dataclasses import dataclass

from li_adapter.errors import InputError, warn
from li_adapter.evaluation import systems
from li_adapter.evaluation.inputs import Judgements, Queries
from li_adapter.evaluation.measures import NDCG, Difference, Measures, paired_difference
from li_adapter.evaluation.runs import Run, System, run_queries
from li_adapter.index import LateIndex
from li_adapter.inputs import as_count
from li_adapter.payloads import value_at
from li_adapter.results import Entry
from li_adapter.stored.ids import DocumentId

LATE = "late"


@dataclass(frozen=True)
class Result:
    run: Run
    measures: dict[str, float]
    lead: Difference | None  # of late interaction's nDCG@10 over this system's


@dataclass(frozen=True)
class Comparison:
    queries: int
    documents: int
    results: dict[str, Result]  # by system: bm25, dense, hybrid, late, late+cross

    def table(self) -> list[list[str]]:
        rows = [["system", *self.results[LATE].measures, "median ms", "p95 ms", f"lead of late in {NDCG} (95% CI)"]]
        for name, result in self.results.items():
            measures = [f"{value:.4f}" for value in result.measures.values()]
            times = [f"{result.run.milliseconds(percentile):.1f}" for percentile in (50, 95)]
            rows.append([name, *measures, *times, _describe(result.lead)])
        return rows


def compare(
    index: LateIndex,
    queries: Queries,
    judgements: Judgements,
    *,
    k: int = 10,
    candidates: int | None = None,
    id_field: str | None = None,
    bm25_language: str | None = "english",
    embed: Callable[[str], list[float]] | None = None,
    dense_vector: str | None = None,
    cross_encoder: str | None = None,
    cross_depth: int | None = None,
    progress: bool = False,
) -> Comparison:
    """Runs the judged queries through each system.

    `id_field` is the payload path of the ids that the judgements use. `embed` turns a query into the application's
    dense vector, which is named `dense_vector`. With `bm25_language=None` no texts are held in memory.
    """
    k = as_count(k, "k", least=10)
    queries, judgements = _judged(queries, judgements)
    measures = Measures(judgements, k)
    names: dict[DocumentId, str] = {}
    texts: list[str] = []
    for entry in index.documents():
        names[entry.id] = _name(entry, id_field)
        if bm25_language:
            texts.append(entry.text or "")
    _check_documents(judgements, set(names.values()))

    rankers: dict[str, System] = {}
    if bm25_language and any(texts):
        rankers["bm25"] = systems.bm25(list(names.values()), texts, bm25_language)
    if embed:
        rankers["dense"] = systems.dense(index, names, embed, dense_vector)
    if len(rankers) == 2:
        rankers["hybrid"] = systems.fused(*rankers.values())
    rankers[LATE] = systems.late(index, names, candidates=candidates)
    if cross_encoder:
        rankers[f"{LATE}+cross"] = systems.late(
            index, names, candidates=candidates, cross_encoder=cross_encoder, cross_depth=cross_depth
        )
    for ranker in rankers.values():  # loads the models, and meets any error before the long part
        ranker(next(iter(queries.values())), k)

    runs = {name: run_queries(ranker, queries, k, name, progress) for name, ranker in rankers.items()}
    values = {name: measures.by_query(run.rankings) for name, run in runs.items()}
    results = {
        name: Result(
            run,
            {label: float(each.mean()) for label, each in values[name].items()},
            None if name == LATE else paired_difference(values[LATE][NDCG], values[name][NDCG]),
        )
        for name, run in runs.items()
    }
    return Comparison(len(queries), len(names), results)


def _judged(queries: Queries, judgements: Judgements) -> tuple[Queries, Judgements]:
    """BEIR keeps every split's queries in one file, so those without judgements are passed over."""
    shared = [id for id in queries if judgements.get(id)]
    if not shared:
        raise InputError(
            f"No query has judgements: the queries' ids are like {list(queries)[:3]!r:.100}, "
            f"and the judgements name {list(judgements)[:3]!r:.100}. Use the same ids in both."
        )
    if absent := [id for id in judgements if id not in queries]:
        warn(f"Judged queries that have no text are left out: {len(absent):,}, such as {absent[0]!r:.60}.")
    return {id: queries[id] for id in shared}, {id: judgements[id] for id in shared}


def _name(entry: Entry, id_field: str | None) -> str:
    value = entry.id if id_field is None else value_at(entry.payload, id_field)
    if type(value) not in (int, str):
        raise InputError(
            f"Document {entry.id!r:.60} has {value!r:.60} under {id_field!r}. "
            f"Name a field that gives every document's id; this one has {list(entry.payload)!r:.200}."
        )
    return str(value)


def _check_documents(judgements: Judgements, stored: set[str]) -> None:
    relevant = {document for grades in judgements.values() for document, grade in grades.items() if grade > 0}
    if not relevant:
        raise InputError("The judgements call no document relevant. Give relevant ones a grade of 1 or more.")
    if not stored:
        raise InputError("The index is empty. Add the documents first.")
    absent = relevant - stored
    if absent == relevant:
        raise InputError(
            f"No relevant document is in the index: the judgements name {min(absent)!r:.60}, and its ids are like "
            f"{min(stored)!r:.60}. Name the payload field that holds the judgements' ids with id_field (--id-field)."
        )
    if absent:
        warn(
            f"The index lacks {len(absent):,} of the {len(relevant):,} relevant documents, "
            f"such as {min(absent)!r:.60}. They count as missed by every system."
        )


def _describe(difference: Difference | None) -> str:
    if difference is None:
        return ""
    interval = "" if difference.low is None else f" ({difference.low:+.4f} to {difference.high:+.4f})"
    return f"{difference.mean:+.4f}{interval}"
