import json

import pytest

from li_adapter.errors import InputError
from li_adapter.files import Reader, find_files
from li_adapter.files.lines import MAX_LINE_CHARACTERS

CLEAN = 'id,title,text,shelf\na,Tea,"Steep, then pour",top\nb,,Café noir,low\n'


@pytest.fixture
def read(tmp_path):
    def read(name, content, **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return list(Reader(**options).read(*find_files([tmp_path / name])))

    return read


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n\n,,,\n"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("id,title,text", "ID, Title ,TEXT"),
        CLEAN + "id,title,text,shelf\n",
        "Description\nExported,today\n\n" + CLEAN,
        "sep=;\nid;title;text;shelf\na;Tea;Steep, then pour;top\nb;;Café noir;low",
        "id\ttitle\ttext\tshelf\na\tTea\tSteep, then pour\ttop\nb\t\tCafé noir\tlow",
    ],
)
def test_tables_as_people_save_them(read, content):
    assert [(document.id, document.text, document.payload["shelf"]) for document in read("a.csv", content)] == [
        ("a", "Tea Steep, then pour", "top"),
        ("b", "Café noir", "low"),
    ]


def test_a_row_is_placed_at_its_first_line(read):
    documents = read("a.csv", 'Notes\n\nid,text\n1,"two\r\nlines"\n2,one\n')
    assert [(document.text, document.payload["line"]) for document in documents] == [("two\nlines", 4), ("one", 6)]


def test_tsv_quotes_are_text_unless_a_spreadsheet_wrote_them(read):
    assert [d.text for d in read("a.tsv", 'text\n"Hi" she said\n"open\nend\n')] == ['"Hi" she said', '"open', "end"]
    assert [d.text for d in read("a.tsv", 'text\n"""Hi"" she\nsaid"\n')] == ['"Hi" she\nsaid']


def test_beir_records(read, tmp_path):
    lines = [{"_id": "7", "title": "Oak", "text": "A tree.", "metadata": {"year": 0}}, {"id": 7, "contents": None}]
    first, second = read("a.jsonl", "\n\n".join(map(json.dumps, lines)))
    assert (first.id, first.text, second.id, second.text) == ("7", "Oak A tree.", 7, "")
    assert first.payload == {"metadata": {"year": 0}, "file": str(tmp_path / "a.jsonl"), "line": 1}
    assert second.payload["line"] == 3


def test_named_fields(read):
    (document,) = read("a.csv", "SKU,id,Q,A\nx,1,Why?,Because.", id_field="sku", text_fields=["q", "a"])
    assert (document.id, document.text, document.payload["id"]) == ("x", "Why? Because.", "1")


def test_a_records_own_file_is_kept_under_another_name(read, tmp_path):
    (document,) = read("a.csv", "text,file,line,record_line\nx,scan.pdf,Red,Blue")
    theirs = {"record_file": "scan.pdf", "record_record_line": "Red", "record_line": "Blue"}
    assert document.payload == theirs | {"file": str(tmp_path / "a.csv"), "line": 2}


BAD_FILES = [
    ("a.csv", "id,text\n1,one, two\n", "line 2: the header has 2 columns and this row has 3"),
    ("a.csv", "id,text\n1,a\nTotal\n", "line 3: the header has 2"),
    ("a.csv", 'id,text\n1,"open\n2,b\n', "line 2: unexpected end.*Close each"),
    ("a.csv", "Films\nname;plot\nA;b\n", "line 2: found .'name', 'plot'.*--text-field"),
    ("a.csv", "1,oak\n2,content\n3,elm\n", "line 1: found"),
    ("a.csv", "text,text\na,b\n", "line 1: two columns"),
    ("a.csv", "id,text\n,a\n", "line 2: the id"),
    ("a.csv", "body,abstract\na,b\n", "line 2: cannot tell which"),
    ("a.csv", "text\ncafé\n".encode("cp1252"), "line 2: this is not UTF-8"),
    ("a.txt", "tea".encode("utf-16-le"), "line 1: this is not UTF-8"),
    ("a.jsonl", '{"text": "a"}\n{"text": \n', "line 2: this is not JSON"),
    ("a.jsonl", '[{"text": "a"}]', "line 1: this is not a JSON object"),
    ("a.jsonl", '[\n{"text": "a"}\n]', "line 1: this is a JSON array"),
    ("a.jsonl", '{"text": "a", "text": "b"}', "given twice"),
    ("a.jsonl", '{"text": "a", "n": [NaN]}', "nan is not a JSON number"),
    ("a.jsonl", '{"text": "\\ud83d"}', "surrogate"),
    ("a.jsonl", '{"text": ["a"]}', "not a string"),
    ("a.jsonl", '{"text": "a", "id": 1.5}', "the id 'id' is 1.5"),
    ("a.jsonl", '{"text": "a", "n": ' + "[" * 32 + "]" * 32 + "}", "32 levels"),
    ("a.jsonl", "[" * 1_000_000, "32 levels"),
    ("a.txt", "a" * (MAX_LINE_CHARACTERS + 1), "16,000,000 characters"),
]


@pytest.mark.parametrize(("name", "content", "message"), BAD_FILES, ids=[case[2] for case in BAD_FILES])
def test_errors_name_file_line_and_cause(read, name, content, message):
    with pytest.raises(InputError, match=f"{name}, .*{message}"):
        read(name, content)


def test_a_cell_may_be_long_and_a_file_empty(read):
    assert len(read("a.csv", "text\n" + "a" * 500_000)[0].text) == 500_000
    assert read("a.csv", "\n") == read("a.jsonl", "") == read("a.md", " \n") == []
