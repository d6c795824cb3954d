import random
from pathlib import Path

import pytest

from li_adapter.errors import InputError
from li_adapter.files import Reader, find_files
from li_adapter.files.passages import PASSAGE_CHARACTERS


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content, encoding="utf-8")


def read(*paths):
    reader = Reader()
    return [document for file in find_files(paths) for document in reader.read(file)]


def test_folders_are_sorted_without_hidden_or_unknown_files(tmp_path):
    write(tmp_path, dict.fromkeys(["z.txt", "a/b.MD", ".git/c.txt", ".d.txt", "e.docx"], "x"))
    (tmp_path / "loop").symlink_to(tmp_path)
    assert find_files([tmp_path, tmp_path / "loop/z.txt"]) == [tmp_path / "a/b.MD", tmp_path / "z.txt"]


@pytest.mark.parametrize(("name", "message"), [("no.txt", "no file"), ("a/e.docx", "unknown type"), ("a", "no files")])
def test_a_named_path_is_never_passed_over(tmp_path, name, message):
    write(tmp_path, {"a/e.docx": "x"})
    with pytest.raises(InputError, match=message):
        find_files([tmp_path / name])


def test_made_ids_differ_between_files_and_not_between_directories(tmp_path, monkeypatch):
    write(tmp_path, {f"{folder}/{name}": "text\nx" for folder in "ab" for name in ("n.csv", "n.md")})
    ids = [document.id for document in read(tmp_path)]
    monkeypatch.chdir(tmp_path / "a")
    assert [document.id for document in read(Path(), "../b")] == ids
    assert len(set(ids)) == 4


def test_a_duplicate_id_names_both_places(tmp_path):
    write(tmp_path, {"a.csv": "id,text\nx,oak", "b.jsonl": '\n\n{"id": "x", "text": "elm"}'})
    reader, files = Reader(), find_files([tmp_path])
    assert reader.check(files[:1]) == len(list(reader.read(files[0]))) == 1
    with pytest.raises(InputError, match=r"'x' is in .*a.csv, line 2 and again in .*b.jsonl, line 3"):
        reader.check(files)


def test_markdown_is_cut_at_headings_but_not_in_code(tmp_path):
    first = "# Guide\n\n## Install\n\nRun:\n\n```sh\n\n# a comment\nmake\n```"
    write(tmp_path, {"a.md": f"{first}\n## Use\nCall it.\n\nLimits\n------\nFew.\n"})
    assert [(document.payload["line"], document.text) for document in read(tmp_path)] == [
        (1, first),
        (12, "## Use\n\nCall it."),
        (15, "Limits\n------\n\nFew."),
    ]


@pytest.mark.parametrize("seed", range(5))
def test_passages_keep_every_character_and_know_their_lines(tmp_path, seed):
    gaps = [" ", ". ", "\n", "\n\n", "\n# ", "語" * 1500, " " * 2500]
    chosen = random.Random(seed).choices(gaps, [400, 30, 20, 2, 1, 0.3, 0.3], k=5_000)
    text = "".join(f"w{number}{gap}" for number, gap in enumerate(chosen))
    write(tmp_path, {"a.md": text})
    documents, lines = read(tmp_path), text.split("\n")
    assert "".join("".join(document.text.split()) for document in documents) == "".join(text.split())
    for document in documents:
        assert 0 < len(document.text.strip()) <= PASSAGE_CHARACTERS * 1.25
        assert document.text.split("\n")[0] in lines[document.payload["line"] - 1]
