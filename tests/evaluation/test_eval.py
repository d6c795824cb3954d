"""`li-adapter eval`, against the measures' definitions."""

import json
import math
import sys
from collections import defaultdict
from contextlib import closing

import numpy as np
import pytest
import tiny_models
from qdrant_client import QdrantClient, models
from scipy import stats

from li_adapter import LateIndex, LateIndexError, LateIndexWarning
from li_adapter.cli import main
from li_adapter.evaluation import compare, effort, measure_effort, systems, write_run
from li_adapter.evaluation.effort import EffortReport, Level


@pytest.fixture(scope="module")
def folder(tmp_path_factory, late_model, judged):
    path = tmp_path_factory.mktemp("index")
    with LateIndex.create(path, "docs", late_model) as index:
        index.add(list(judged.texts), list(judged.texts.values()))
    return str(path)


@pytest.fixture
def index(folder):
    with LateIndex.open(folder, "docs") as opened:
        yield opened


def read_run(path):
    """Orders each query's documents as trec_eval does: by float32 score, then by id, both falling."""
    scored = defaultdict(list)
    for query, _, document, _, score, _ in map(str.split, path.read_text(encoding="utf-8").splitlines()):
        scored[query].append((np.float32(score), document))
    return defaultdict(list, {query: [id for _, id in sorted(pairs)[::-1]] for query, pairs in scored.items()})


def by_definition(ranking, grades):
    def gain(values):
        return sum(value / math.log2(rank + 1) for rank, value in enumerate(values[:10], 1))

    found = [grades.get(document, 0) for document in ranking]
    return [
        gain(found) / gain(sorted(grades.values(), reverse=True)),
        next((1 / rank for rank, grade in enumerate(found[:10], 1) if grade), 0),
        np.count_nonzero(found) / np.count_nonzero(list(grades.values())),
    ]


@pytest.mark.parametrize("k", [10, 30])
def test_figures_follow_from_the_written_runs(folder, judged, cross_model, tmp_path, capsys, k):
    options = ["--json", "--runs", str(tmp_path / "runs"), "-k", str(k), "--cross-encoder", cross_model]
    assert main(["eval", folder, "docs", *judged.files, *options]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["queries"], report["documents"], list(report["systems"])) == (12, 61, ["bm25", "late", "late+cross"])

    runs = {name: read_run(tmp_path / "runs" / f"{name}.run") for name in report["systems"]}
    values = {
        name: np.array([by_definition(run[query], grades) for query, grades in judged.grades.items()])
        for name, run in runs.items()
    }
    for name, figures in report["systems"].items():
        assert [figures["nDCG@10"], figures["MRR@10"], figures[f"Recall@{k}"]] == pytest.approx(values[name].mean(0))
        assert 0 < figures["median_ms"] <= figures["p95_ms"]
    interval = stats.ttest_rel(values["late"][:, 0], values["bm25"][:, 0]).confidence_interval()
    lead = report["systems"]["bm25"]["lead"]
    assert [lead["low"], lead["high"], lead["mean"]] == pytest.approx([*interval, np.mean(interval)])
    assert runs["bm25"]["q11"] == []
    with LateIndex.open(folder, "docs") as index:  # q0's best two tie
        assert runs["late"] == {id: [hit.id for hit in index.search(text, k)] for id, text in judged.queries.items()}


def test_bm25_stems_and_prefers_rare_words():
    texts = ["the running dog", "the dog and the cat", "a dog", "a bird"]
    english, plain = (systems.bm25("abcd", texts, language) for language in ("english", "none"))
    assert [name for name, _ in english("the dog runs", 10)] == ["a", "c", "b"]
    assert english("the", 10) == plain("runs", 10) == []
    with pytest.raises(LateIndexError, match="no stemmer for 'klingon'"):
        systems.bm25("abcd", texts, "klingon")


def test_dense_vectors_and_passages_of_an_attached_collection(tmp_path, late_model, judged):
    embed = systems.embedder(tiny_models.write_plain_bert(tmp_path), "cpu")
    passages = [(id, " ".join(text.split()[start:])) for id, text in judged.texts.items() for start in (0, 2)]
    vectors = np.array([embed(text) for _, text in passages])
    with closing(QdrantClient(":memory:")) as client:
        client.create_collection("docs", {"dense": models.VectorParams(size=tiny_models.HIDDEN, distance="Dot")})
        payloads = [{"text": text, "meta": {"source": id}} for id, text in passages]
        client.upload_collection("docs", {"dense": vectors}, payloads, range(len(passages)))
        index = LateIndex.attach(client, "docs", model=late_model)
        with pytest.raises(LateIndexError, match="--id-field"):
            compare(index, judged.queries, judged.grades)
        options = {"id_field": "meta.source", "embed": embed, "dense_vector": "dense"}
        results = compare(index, judged.queries, judged.grades, **options).results

    assert list(results) == ["bm25", "dense", "hybrid", "late"]
    order = np.argsort(-vectors @ embed(judged.queries["q3"]))
    expected = list(dict.fromkeys(passages[place][0] for place in order))[:10]
    assert [id for id, _ in results["dense"].run.rankings["q3"]] == expected
    assert all(len(dict(ranking)) == 10 for ranking in results["late"].run.rankings.values())


def test_fusion_adds_reciprocal_ranks():
    fused = systems.fused(lambda *_: [("a", 9), ("b", 8)], lambda *_: [("c", 1), ("d", 0.7), ("b", 0.5)])
    assert fused("", 2) == [("b", pytest.approx(1 / 62 + 1 / 63)), ("a", pytest.approx(1 / 61))]


def test_what_cannot_be_matched_is_reported(index, judged):
    with pytest.raises(LateIndexError, match="No query has judgements"):
        compare(index, {"other": "tea"}, judged.grades)
    with pytest.warns(LateIndexWarning, match="no text are left out: 11"):
        assert compare(index, {"q1": "tea"}, judged.grades).results["bm25"].lead.low is None
    with pytest.warns(LateIndexWarning, match="lacks 1 of the 2 relevant"):
        comparison = compare(index, {"é 1": judged.texts["d5"]}, {"é 1": {"d5": 1, "gone é": 1}}, bm25_language=None)
    assert {name: result.measures["Recall@10"] for name, result in comparison.results.items()} == {"late": 0.5}


def test_ids_with_spaces_keep_a_run_readable(tmp_path):
    write_run(tmp_path / "run", "late", {"q 1": [("my notes\n.md#é", 2.5)]})
    assert (tmp_path / "run").read_text(encoding="utf-8") == "q%201 Q0 my%20notes%0A.md#é 1 2.5 late\n"


@pytest.mark.parametrize("most_exhaustive", [61, 60])
def test_effort_is_measured_against_exact_max_sim(index, judged, monkeypatch, most_exhaustive):
    search = index.search

    def careless(query, k, candidates):
        """Misses the third-best hit unless it is given 50 candidates."""
        hits = search(query, k + 1)
        del hits[k if (candidates or 0) >= 50 else 2]
        return hits

    monkeypatch.setattr(index, "search", careless)
    monkeypatch.setattr(effort, "_RERANKED", 16)
    monkeypatch.setattr(effort, "MOST_EXHAUSTIVE", most_exhaustive)
    report = measure_effort(index, judged.queries, sample=5)

    assert (report.queries, report.exhaustive, report.advised.candidates) == (5, most_exhaustive == 61, 50)
    assert [(level.candidates, round(level.recall, 6)) for level in report.levels] == [(None, 0.9), (20, 0.9), (50, 1)]
    assert EffortReport(5, 61, True, 0.95, [Level(None, 0.9, None)]).advised is None


def test_tables(folder, judged, capsys):
    assert main(["eval", folder, "docs", *judged.files, "--no-bm25"]) == 0
    *_, header, row = capsys.readouterr().out.splitlines()
    assert (header.split()[:4], row.split()[0]) == (["system", "nDCG@10", "MRR@10", "Recall@10"], "late")
    assert main(["eval", folder, "docs", *judged.files[:2]]) == 0
    assert capsys.readouterr().out.splitlines()[-1].startswith("Use the default: its R@10 of 1.000")
    assert main(["eval", folder, "docs", *judged.files[:2], "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["advised"] == {"candidates": None}


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        (2, ["--candidates", "50"], "--candidates is for use with --qrels"),
        (2, ["--target", "98"], "at most 1"),
        (4, ["--sample", "5"], "--sample is for use without --qrels"),
        (4, ["--dense-vector", "v"], "needs --dense-model"),
        (4, ["-k", "5"], "k must be a whole number from 10"),
        (4, ["--id-field", "absent"], "under 'absent'"),
        (2, ["--qrels", "absent.tsv"], "absent.tsv cannot be read"),
    ],
)
def test_mistakes_give_one_line(folder, judged, capsys, files, options, message):
    assert main(["eval", folder, "docs", *judged.files[:files], *options]) == 1
    out, error = capsys.readouterr()
    assert (out, error.count("\n")) == ("", 1)
    assert message in error


@pytest.mark.parametrize("package", ["pytrec_eval", "bm25s"])
def test_a_missing_extra_gives_its_install_command(folder, judged, monkeypatch, capsys, package):
    monkeypatch.setitem(sys.modules, package, None)
    assert main(["eval", folder, "docs", *judged.files]) == 1
    assert 'pip install ".[eval]"' in capsys.readouterr().err
