"""Queries and judgements, in each format."""

import pytest

from li_adapter import LateIndexError
from li_adapter.evaluation import read_judgements, read_queries

QUERIES = {"1": "green tea, hot", "02": 'the "café" & more'}
GRADES = {"1": {"d1": 2, "007": 0}, "02": {"é": 1}}
TOPICS = """<top>
<num> Number: 1
<title> green tea,
hot

<desc> Description:
Not the query.
</top>
<TOP><NUM>02</NUM><TITLE>the "café" &amp; more</TITLE></TOP>
"""


def written(folder, name, text):
    (path := folder / name).write_text(text, encoding="utf-8")
    return path


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("q.jsonl", '{"_id": 1, "text": "green tea, hot"}\n\n{"qid": "02", "query": "the \\"café\\" & more"}'),
        ("q.tsv", '1\tgreen tea, hot\r\n\r\n02\tthe "café" & more\r\n'),
        ("q.tsv", '"1"\t"green tea, hot"\n"02"\t"the ""café"" & more"\n'),
        ("q.txt", '1\tgreen tea, hot\n02\tthe "café" & more\n'),
        ("q.tsv", 'text\tid\ngreen tea, hot\t1\nthe "café" & more\t02\n'),
        ("q.csv", '\ufeffOur queries;\nQuery ID;Question\n1;green tea, hot\n02;"the ""café"" & more"\n'),
        ("topics.301", TOPICS),
    ],
)
def test_queries(tmp_path, name, text):
    assert read_queries(written(tmp_path, name, text)) == QUERIES


def test_queries_without_ids_are_numbered_by_line(tmp_path):
    assert read_queries(written(tmp_path, "q.txt", "green tea\n\n2024 taxes\n")) == {
        "line-1": "green tea",
        "line-3": "2024 taxes",
    }


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("test.tsv", "query-id\tcorpus-id\tscore\n1\td1\t2\n1\t007\t0\n02\té\t1\n"),
        ("qrels", "1 0 d1 2\n1  Q0  007  -2\n\n02\t0\té\t1\n1 0 d1 2\n"),
        ("qrels.tsv", "1\td1\t2\n1\t007\t0\n02\té\t1\n"),
        ("qrels.csv", "doc_id,relevance,qid\nd1,2.0,1\n007,0,1\né,1,02\n"),
        (
            "qrels.jsonl",
            '{"query-id": 1, "corpus-id": "d1", "score": 2.0}\n{"query-id": "1", "corpus-id": "007", "score": 0}\n'
            '{"query-id": "02", "corpus-id": "é", "score": 1}\n',
        ),
    ],
)
def test_judgements(tmp_path, name, text):
    assert read_judgements(written(tmp_path, name, text)) == GRADES


@pytest.mark.parametrize(
    ("read", "name", "text", "message"),
    [
        (read_queries, "q.jsonl", '{"_id": 1, "text": "a"}\n{"_id": 2, "text": "b"', "line 2: this is not JSON"),
        (read_queries, "q.jsonl", '{"_id": 1, "text": "a"}\n{"_id": 2}', "line 2: there is no 'text'"),
        (read_queries, "q.jsonl", '{"_id": null, "text": "a"}', "line 1: the query_id is None"),
        (read_queries, "q.jsonl", '\n{"_id": 1, "text": " "}', "line 2: the query is ' '"),
        (read_queries, "q.tsv", "1\ta\n2 b\n", "line 2: cannot read '2 b'"),
        (read_queries, "q.txt", "1\ta\n2 b\n", "line 2: cannot read '2 b'"),
        (read_queries, "q.tsv", "1\ta\n1\tb\n", "line 2: another query has the id '1'"),
        (read_queries, "q.csv", "1,a\n", "line 1: .* header"),
        (read_queries, "topics", TOPICS + "<top>\n<num> 3\n</top>", "line 10: this topic lacks"),
        (read_queries, "q.txt", "\n", "holds no queries"),
        (read_judgements, "qrels", "1 0 d1 1\n1 0 12\n", "line 2: cannot read '1 0 12'"),
        (read_judgements, "a.run", "1 Q0 d1 1 9.5 late\n", "line 1: cannot read"),
        (read_judgements, "qrels", "1 0 d1 1\n1 0 d2 0.5\n", "line 2: the grade is '0.5'"),
        (read_judgements, "qrels", "1 0 d1 2000\n", "line 1: the grade is '2000'"),
        (read_judgements, "qrels", "1 0 d1 1\n\n1 0 d1 0\n", "line 3: document 'd1' has another grade"),
        (read_judgements, "test.tsv", "query-id\tcorpus-id\tscore\n1\td1\n", "line 2: the header has 3 columns"),
        (read_judgements, "qrels", "", "holds no judgements"),
    ],
)
def test_a_malformed_file_gives_its_line(tmp_path, read, name, text, message):
    with pytest.raises(LateIndexError, match=message):
        read(written(tmp_path, name, text))
