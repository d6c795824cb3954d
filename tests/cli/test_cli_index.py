import random
import shutil

import pytest

from li_adapter import LateIndex
from li_adapter.files import pages
from tests import tiny_models
from tests.sample_pdfs import write_pdf


@pytest.fixture
def index(cli, model):
    return lambda *more: cli("index", "db", "docs", *more, "--model", model)


def stored():
    with LateIndex.open("db", "docs") as index:
        return {entry.id: entry for entry in index.documents()}


def texts():
    return sorted(entry.text for entry in stored().values())


def test_it_creates_the_collection_and_reads_beir_records(index, write):
    path = write("corpus.jsonl", [{"_id": "a", "title": "Tea", "text": "green tea", "year": 2020}])
    outcome = index(path)
    assert (outcome.status, outcome.out, outcome.err) == (0, "Read 1 file: 1 encoded. docs holds 1 document.\n", "")
    assert stored()["a"] == ("a", "Tea green tea", {"year": 2020, "file": str(path), "line": 1})


def test_fields_can_be_named(index, write):
    index(
        write("a.csv", "sku;name;about\nx1;Oak;a tree\n"), "--id-field=sku", "--text-field=name", "--text-field=about"
    )
    assert stored()["x1"].text == "Oak a tree"


@pytest.mark.parametrize(
    "line", ["{oops", '{"id": 1, "text": "twice"}', '{"text": "a", "_li_text": 1}', f'{{"text": "a", "n": {2**70}}}']
)
def test_a_malformed_file_stops_it_before_anything_is_written(index, write, tmp_path, line):
    write("in/a.txt", "green tea")
    write("in/b.jsonl", f'{{"id": 1, "text": "oak"}}\n{line}\n')
    assert index("in").refused("b.jsonl, line 2")
    assert not (tmp_path / "db").exists()


def test_running_again_follows_the_folder(index, write):
    write("in/kept.md", "# Tea\n\ngreen tea")
    write("in/shortened.md", "# Oak\n\noak tree\n\n# Elm\n\nelm tree")
    write("in/edited.txt", "black cat")
    deleted = write("in/deep/deleted.txt", "blue whale")
    write("in2/elsewhere.txt", "red bird")
    index("in", "in2")
    assert "0 encoded, 6 unchanged." in index("in", "in2").out

    write("in/shortened.md", "# Oak\n\noak tree")
    write("in/edited.txt", "white cat")
    write("in/new.txt", "old ship")
    shutil.rmtree(deleted.parent)
    shutil.rmtree("in2")  # it is not under the folder that is indexed next
    assert "2 encoded, 2 unchanged, 2 removed." in index("in").out
    assert texts() == ["# Oak\n\noak tree", "# Tea\n\ngreen tea", "old ship", "red bird", "white cat"]


def test_a_named_file_loses_only_its_own_documents(index, write):
    index(write("a.txt", "oak"), write("b.txt", "elm"))
    outcome = index(write("a.txt", ""))
    assert "1 removed" in outcome.out
    assert "1 file held no documents" in outcome.err
    assert texts() == ["elm"]


def test_moved_records_and_changed_fields_are_not_encoded_again(index, write, cli):
    index(write("a.jsonl", [{"id": 1, "text": "oak"}, {"id": 2, "text": "elm", "old": 1, "none": None}]))
    path = write("a.jsonl", [{"id": 2, "text": "elm", "new": 2, "none": None}])
    assert "0 encoded, 1 updated, 1 removed." in index(path).out
    (hit,) = cli("search", "db", "docs", "elm", "--json").objects
    assert hit["payload"] == {"new": 2, "file": str(path), "line": 1}
    assert "0 encoded, 1 unchanged." in index(path).out


def test_documents_added_from_python_stay(index, write):
    path = write("in/a.txt", "oak")
    index("in")
    with LateIndex.open("db", "docs") as opened:
        opened.add([1, 2], ["elm", "pine"], payloads=[{"file": str(path)}, {"file": ["odd"], "line": 1}])
    index("in")
    assert texts() == ["elm", "oak", "pine"]


def test_taking_an_id_from_another_file_is_reported(index, write):
    index(write("a.jsonl", [{"id": 1, "text": "oak"}]))
    assert "1 document from other files" in index(write("b.jsonl", [{"id": 1, "text": "elm"}])).err


def test_unreadable_files_set_the_status_and_keep_their_documents(index, write, tmp_path):
    write("in/a.txt", "oak")
    broken = write_pdf(tmp_path / "in/broken.pdf", [["green tea"], ["black tea"]])
    write_pdf(tmp_path / "in/blanked.pdf", [["red bird"], ["blue bird"], ["old bird"]])
    assert index("in").status == 0
    broken.write_bytes(b"%PDF-1.4 and no more")
    write_pdf(tmp_path / "in/blanked.pdf", [["red bird"], []])
    outcome = index("in")
    assert outcome.status == 3
    assert "broken.pdf" in outcome.err
    assert "blanked.pdf, page 2" in outcome.err
    assert texts() == ["black tea", "blue bird", "green tea", "oak", "red bird"]


@pytest.mark.skipif(not shutil.which("tesseract"), reason="Tesseract is not installed")
def test_ocr_reads_a_scan_once(index, tmp_path, monkeypatch):
    def scan(words):
        pages.read_page(write_pdf(tmp_path / "a.pdf", [[words]]), 1).image.save("scan.png")

    readings = []
    recognise = pages.recognise
    monkeypatch.setattr(pages, "recognise", lambda *given: readings.append(1) or recognise(*given))
    scan("Barn owls hunt voles")
    assert index("scan.png").status == 3
    assert index("scan.png", "--ocr-language", "klingon").refused("klingon")
    assert "1 encoded" in index("scan.png", "--ocr").out
    assert "1 unchanged" in index("scan.png", "--ocr").out
    assert (texts(), len(readings)) == (["Barn owls hunt voles"], 1)
    scan("Herons wait by rivers")
    index("scan.png", "--ocr")
    assert texts() == ["Herons wait by rivers"]


def test_settings_are_stored_and_cannot_change(index, write, cli, tmp_path):
    path = write("a.txt", "oak tree " * 50)
    settings = (
        "--preset=compact",
        "--document-length=32",
        "--overflow=truncate",
        "--pool-factor=2",
        "--filter-field=x",
    )
    assert "cut short" in index(path, *settings).err
    assert index(path, *settings).status == 0
    (status,) = cli("status", "db", "docs", "--json").objects
    assert (status["preset"], status["truncated"]) == ("compact", 1)
    assert index(path, "--preset=accurate").refused("'compact'", "'accurate'")
    assert index(path, "--filter-field=y").refused("'y'")
    other = tiny_models.write_stanford(tmp_path / "other", seed=1)
    assert cli("index", "db", "docs", path, "--model", other).refused("other")


def test_a_large_run_over_many_files_ends_compressed(index, write, cli):
    words, rng = tiny_models.VOCABULARY[-150:], random.Random(0)
    for file in range(20):
        write(f"in/{file}.jsonl", [{"text": " ".join(rng.choices(words, k=55))} for _ in range(50)])
    index("in")
    (status,) = cli("status", "db", "docs", "--json").objects
    assert (status["documents"], status["staged"]) == (1000, 0)
    assert cli("optimize", "db", "docs").out == "Optimized docs: 1,000 documents in 1 generation.\n"


def test_the_demo_answers_each_question(cli, model, monkeypatch):
    from li_adapter.cli import demo

    monkeypatch.setattr(demo, "_LONGEST_TOPIC", 600)
    outcome = cli("demo", "--model", model, "--keep", "kept")
    assert all(question in outcome.out for question in demo.QUESTIONS)
    assert outcome.out.count(".txt:") == 2 * len(demo.QUESTIONS)
    assert cli("search", "kept/qdrant", "python", "loop", "--json").objects
