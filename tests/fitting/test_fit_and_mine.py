"""The two commands, from an index of a tiny real checkpoint."""

import json
import random

import numpy as np
import pytest

from li_adapter import LateIndex
from li_adapter.cli import main
from tests import tiny_models

_random = random.Random(0)
TEXTS = [" ".join(_random.sample(tiny_models.VOCABULARY[-140:], 24)) for _ in range(60)]
IDS = [f"d{number}" for number in range(len(TEXTS))]
QUERIES = [" ".join(text.split()[:4]) for text in TEXTS[:40]]
QUICK = ("--steps", "20")


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("fit")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LI_ADAPTER_RUNTIME", "float32")  # saves exporting each checkpoint
        patch.setenv("LI_ADAPTER_CACHE", str(home / "cache"))
        patch.chdir(home)
        model = tiny_models.write_stanford(home / "model")
        with LateIndex.create("qdrant", "docs", model) as index:
            index.add([*IDS, "copy"], [*TEXTS, TEXTS[0]], payloads=[{"name": f"n-{id}"} for id in [*IDS, "copy"]])
        with LateIndex.create("qdrant", "pooled", model, pool_factor=2) as index:
            index.add(IDS, TEXTS)
        (home / "queries.tsv").write_text("".join(f"q{n}\t{query}\n" for n, query in enumerate(QUERIES)))
        (home / "qrels.txt").write_text("".join(f"q{n} 0 d{n} 1\n" for n in range(len(QUERIES))))
        (home / "named.txt").write_text("q1 0 n-d1 1\nq1 0 n-d2 2\nq1 0 n-d3 0\n")
        yield home


@pytest.fixture
def run(home, capsys):
    def run(command, *arguments, collection="docs"):
        status = main([command, "qdrant", collection, *map(str, arguments)])
        return status, *capsys.readouterr()

    return run


def table_of(report):
    rows = (line.rsplit(maxsplit=3) for line in report.splitlines()[3:6])
    return {name: [float(cell) for cell in cells] for name, *cells in rows}


@pytest.mark.parametrize(
    "source",
    [("--make-queries", 40), ("--queries", "queries.tsv"), ("--queries", "queries.tsv", "--qrels", "qrels.txt")],
    ids=["made", "unjudged", "judged"],
)
def test_a_fitted_selector_indexes(run, source, tmp_path):
    status, report, _ = run("fit", tmp_path / "selector", *source, *QUICK)
    assert status == 0
    assert "from 32 queries" in report
    assert "On 8 other queries" in report
    table = table_of(report)
    assert [table[name][0] for name in ("full tokens", "selector", "pooling")] == [27, 9, 9]
    assert table["full tokens"][2] == 1 > table["pooling"][2]
    with LateIndex.create(tmp_path / "qdrant", "docs", "model", selector=tmp_path / "selector") as index:
        index.add(IDS, TEXTS)
        assert len(index.reconstruct("d5")) == 9
        assert index.search(TEXTS[5], 1)[0].id == "d5"


@pytest.mark.parametrize("first_stage", ["sparse", "multivector"])
def test_a_fitted_projection_loads_as_constbert(run, tmp_path, first_stage):
    status, report, _ = run("fit", tmp_path / "fitted", "--projection", 16, "--documents", 50, *QUICK)
    assert status == 0
    assert "and 50 documents" in report
    assert table_of(report)["projection"][0] == table_of(report)["pooling"][0] == 16
    with LateIndex.create(tmp_path / "qdrant", "docs", tmp_path / "fitted", first_stage=first_stage) as index:
        index.add(IDS, TEXTS)
        assert index.reconstruct("d5").shape == (16, 32)
        assert np.mean([index.search(text, 1)[0].text == text for text in TEXTS]) > 0.9
        assert "no word" in str(index.explain(TEXTS[5], "d5"))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["fitted", "qdrant"]


@pytest.mark.parametrize(
    ("collection", "arguments", "message"),
    [
        ("pooled", ["new"], "does not hold full tokens"),
        ("docs", ["queries.tsv"], "exists"),
        ("docs", ["absent/new"], "not a folder"),
        ("docs", ["new", "--factor", "0.5"], "factor"),
        ("docs", ["new", "--projection", "65"], "from 1 to 64"),
        ("docs", ["new", "--rounds", "0"], "rounds"),
        ("docs", ["new", "--make-queries", "9"], "needs 10 different queries"),
        ("docs", ["new", "--qrels", "qrels.txt"], "needs --queries"),
        ("docs", ["new", "--queries", "queries.tsv", "--qrels", "named.txt"], "--id-field"),
    ],
)
def test_fit_refuses_in_one_line_and_writes_nothing(run, home, collection, arguments, message):
    status, report, error = run("fit", *arguments, collection=collection)
    assert (status, report, error.count("\n")) == (1, "", 1)
    assert message in error
    assert not (home / "new").exists()


def test_mine_gives_the_best_hits_that_are_not_answers(run):
    status, lines, _ = run("mine", "--queries", "queries.tsv", "--qrels", "qrels.txt", "--negatives", 2, "--skip", 1)
    assert status == 0
    with LateIndex.open("qdrant", "docs") as index:
        for line, query, answer in zip(lines.splitlines(), QUERIES, TEXTS[:40], strict=True):
            others = list(dict.fromkeys(hit.text for hit in index.search(query, 61) if hit.text != answer))
            expected = {"query": query, "positive": answer, "negative_1": others[1], "negative_2": others[2]}
            assert list(json.loads(line).items()) == list(expected.items())


def test_mine_gives_a_row_for_each_answer_and_counts_queries_left_out(run):
    _, lines, notes = run("mine", "--queries", "queries.tsv", "--qrels", "named.txt", "--id-field", "name")
    assert [json.loads(line)["positive"] for line in lines.splitlines()] == TEXTS[1:3]
    assert "39 of 40 queries" in notes


def test_made_queries_come_from_their_answers(run):
    rows = list(map(json.loads, run("mine", "--make-queries", 15)[1].splitlines()))
    assert len(rows) == 15
    assert all(set(row["query"].split()) < set(row["positive"].split()) for row in rows)


def test_mine_says_when_there_are_too_few_negatives(run):
    status, lines, error = run("mine", "--make-queries", 2, "--negatives", 60)
    assert (status, lines) == (1, "")
    assert "lower --negatives" in error
