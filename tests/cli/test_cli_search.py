import os
import signal
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from li_adapter import LateIndex
from li_adapter.encoders import cross
from tests.sample_pdfs import write_pdf

HOSTILE = "whale \x1b[2J\x1b]0;title\x07 [bold]x[/] <script>café 茶"
RECORDS = [
    {"id": "tea", "text": "green tea and water", "kind": "drink"},
    {"id": "coffee", "text": "black coffee and water", "kind": "drink"},
    {"id": 7, "text": "oak tree in the forest", "kind": "plant"},
    {"id": "\x1b[31m", "text": HOSTILE, "kind": "animal"},
]


@pytest.fixture
def search(cli, model, write):
    cli("index", "db", "docs", write("a.jsonl", RECORDS), "--model", model)
    return lambda *more: cli("search", "db", "docs", *more)


def ids(outcome):
    return [hit["id"] for hit in outcome.objects]


def test_json_has_the_librarys_hits(search):
    with LateIndex.open("db", "docs") as index:
        hits = index.search("green tea", 3)
    assert search("green tea", "-k", 3, "--json").objects == [
        {"id": hit.id, "score": hit.score, "relevance": hit.relevance, "text": hit.text, "payload": hit.payload}
        for hit in hits
    ]


def test_options_narrow_the_hits(search):
    query = "green tea and water black coffee"
    every = search(query, "--json")
    first, second = ids(every)[:2]
    assert {first, second} == {"tea", "coffee"}
    assert ids(search(query, "--json", "--offset=1", "-k1", "--candidates=4")) == [second]
    assert ids(search(query, "--json", "--filter", '{"must": [{"key": "kind", "match": {"value": "plant"}}]}')) == [7]
    assert set(ids(every)) - set(ids(search(query, "--json", "--group-by=kind"))) == {second}
    assert ids(search(query, "--json", "--min-relevance", every.objects[0]["relevance"] - 1e-6)) == [first]
    nothing = search("tea", "--min-relevance=2")
    assert (nothing.status, nothing.out, nothing.err) == (0, "", "No hits.\n")


def test_hits_name_their_file_and_line_or_page(search, cli, write, tmp_path):
    notes = write("notes.md", "# Ship\n\nship\n\n# Piano\n\npiano song")
    cli("index", "db", "docs", notes, write_pdf(tmp_path / "b.pdf", [["horse"], ["king queen"]]))
    assert search("oak tree").out.startswith(" 1. 7 (a.jsonl:3)  relevance ")
    assert search("piano song").out.startswith(" 1. notes.md:5  ")
    assert search("king queen").out.startswith(" 1. b.pdf, page 2  ")


def test_a_long_text_is_shown_from_where_it_matches(search, cli, write):
    text = "The train is long. " * 100 + "A doctor has a vaccine. " + "The road is old. " * 100
    cli("index", "db", "docs", write("b.jsonl", [{"id": "long", "text": text}]))
    shown = search("doctor vaccine", "-k1").out
    assert "A doctor has a vaccine." in " ".join(shown.split())
    assert len(shown) < 400


@pytest.mark.parametrize("option", ["--timings", "--explain", "--json"])
def test_a_terminal_is_given_no_codes(search, option):
    outcome = search("whale", option)
    assert "[bold]x[/]" in outcome.out
    assert not {"\x1b", "\x07"} & set(outcome.out + outcome.err)


def test_explanations_are_shown_and_saved(search):
    assert "matched" in search("green tea", "--explain").out
    (hit,) = search("green tea", "--explain", "--json", "-k1").objects
    assert sum(term["score"] for term in hit["terms"]) == pytest.approx(hit["score"], rel=1e-4)
    search("whale", "--save", "why.html")
    assert "&lt;script&gt;" in Path("why.html").read_text(encoding="utf-8")
    search("whale", "--save", "why.png")
    assert Path("why.png").read_bytes().startswith(b"\x89PNG")


def test_a_cross_encoder_orders_the_hits(search, monkeypatch):
    monkeypatch.setattr(cross, "cross_scores", lambda *given: [float("oak" in text) for text in given[3]])
    (hit,) = search("green tea", "--cross-encoder=any", "--json", "-k1").objects
    assert (hit["id"], hit["cross_score"]) == (7, 1.0)
    assert "cross-encoder 1.00" in search("green tea", "--cross-encoder=any").out


def test_timings_leave_the_results_alone(search):
    timed = search("tea", "--json", "--timings")
    assert timed.out == search("tea", "--json").out
    assert "encode" in timed.err


def test_mistakes_get_one_line(search, cli):
    assert search("tea", "--filter", "{kind").refused("--filter", "not JSON", status=2)
    assert search("tea", "--filter", "[" * 100_000).refused("--filter", status=2)
    assert search("tea", "--filter", '{"mast": []}').refused("mast")
    assert search("tea", "--save", "why.txt").refused(".html", status=2)
    assert search("tea", "-k0").refused("k must")
    assert search(" ").refused("empty")
    assert cli("search", "db", "no\x1bthing", "tea").refused("thing")
    assert cli("search", "localhost:6333", "docs", "tea").refused("http://")
    assert cli("serch").refused("search", status=2)


def test_status_describes_the_index(search, cli):
    assert "documents     4\n" in cli("status", "db", "docs").out
    assert cli("status", "db", "docs", "--check").out == "ok: 4 documents\n"
    assert cli("status", "db", "other", "--check").refused("other")


@pytest.mark.skipif(not find_spec("onnxruntime"), reason="without ONNX Runtime, torch runs the model")
def test_an_embedded_search_imports_nothing_heavy(search):
    code = "import sys; from li_adapter.cli import main; main(['search', 'db', 'docs', 'tea']); print(*sys.modules)"
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "green tea" in printed
    assert not {"torch", "transformers", "qdrant_client", "grpc", "scipy", "onnx", "rich"} & set(printed.split())


def test_output_survives_an_ascii_locale(search, program):
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    done = subprocess.run([*program, "search", "db", "docs", "whale", "--explain"], capture_output=True, env=ascii_only)
    assert (done.returncode, done.stderr) == (0, b"")
    assert rb"caf\xe9" in done.stdout


@pytest.mark.skipif(not hasattr(signal, "SIGPIPE"), reason="needs POSIX pipes")
def test_a_closed_pipe_ends_it_quietly(search, program):
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([*program, "status", "db", "docs"], stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, b"")


def test_ctrl_c_gives_no_traceback_and_frees_the_folder(search, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(LateIndex, "search", lambda *_, **__: signal.default_int_handler(signal.SIGINT, None))
        interrupted = search("tea")
    assert (interrupted.status, interrupted.err.count("\n")) == (130, 1)
    assert search("tea").status == 0
