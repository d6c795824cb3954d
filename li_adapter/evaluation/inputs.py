"""Reads queries and judgements in BEIR's and TREC's formats, and from spreadsheets."""

import html
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from li_adapter import limits
from li_adapter.errors import InputError
from li_adapter.files import read_jsonl, read_lines, read_table
from li_adapter.files.lines import line_error
from li_adapter.files.tables import DELIMITERS, HEADER_SEARCH_ROWS, field_key

type Queries = dict[str, str]  # texts by id
type Judgements = dict[str, dict[str, int]]  # grades by query id and document id

type _Records = Iterator[tuple[int, dict[str, Any]]]

MAX_GRADE = 1000  # trec_eval's memory grows with the highest grade

# Each column's usual names, the likeliest first.
_QUERY_ID = ("query_id", "qid", "_id", "id", "topic", "topic_id", "question_id")
_TEXT = ("text", "query", "question", "title")
_DOCUMENT_ID = ("corpus_id", "doc_id", "docid", "document_id", "docno", "pid")
_GRADE = ("score", "relevance", "rel", "grade", "label")

_TOPIC_FIELD = re.compile(r"<(num|title)>\s*(?:Number:|Topic:)?([^<]*)", re.IGNORECASE)


def read_queries(path: str | Path) -> Queries:
    """Takes JSONL, a table with a header, TREC topics, lines of `id<TAB>text`, or one query a line."""
    path = Path(path)
    queries: Queries = {}
    for line, record in _query_records(path):
        has_id = any(field_key(name) in _QUERY_ID for name in record)
        # A bare line number could match a judgement's id by chance.
        id = _id(path, line, record, _QUERY_ID) if has_id else f"line-{line}"
        text = _field(path, line, record, _TEXT)
        if not isinstance(text, str) or not 0 < len(text.strip()) <= limits.MAX_QUERY_CHARACTERS:
            most = limits.MAX_QUERY_CHARACTERS
            raise line_error(path, line, f"the query is {text!r:.60}. Give a text of 1 to {most:,} characters.")
        if queries.setdefault(id, text.strip()) != text.strip():
            raise line_error(path, line, f"another query has the id {id!r:.60}. Give each its own.")
    if not queries:
        raise InputError(f"{path} holds no queries. Write one a line.")
    return queries


def read_judgements(path: str | Path) -> Judgements:
    """Takes JSONL, a table with a header, or TREC's `query 0 document grade` lines, with or without the 0."""
    path = Path(path)
    judgements: Judgements = {}
    for line, record in _judgement_records(path):
        query, document = _id(path, line, record, _QUERY_ID), _id(path, line, record, _DOCUMENT_ID)
        grade = _grade(path, line, _field(path, line, record, _GRADE))
        if judgements.setdefault(query, {}).setdefault(document, grade) != grade:
            problem = f"document {document!r:.60} has another grade for query {query!r:.60}. Remove one."
            raise line_error(path, line, problem)
    if not judgements:
        raise InputError(f"{path} holds no judgements. Write a query id, a document id and a grade on each line.")
    return judgements


def _query_records(path: Path) -> _Records:
    top = _top_lines(path)
    if _is_jsonl(path, top):
        return read_jsonl(path)
    if top and top[0].lstrip().startswith("<"):
        return _topics(path)
    if path.suffix.lower() == ".csv" or _has_header(top, _QUERY_ID, _TEXT):
        return read_table(path, lambda cells: not cells.isdisjoint(_TEXT), "'id' and 'text' columns")
    if path.suffix.lower() == ".tsv" or (top and "\t" in top[0].strip()):
        return _columns(path, "\t", {2: ("id", "text")}, "Write an id, a tab and the query, or add a header row.")
    return ((line, {"text": text}) for line, text in read_lines(path) if text.strip())


def _judgement_records(path: Path) -> _Records:
    top = _top_lines(path)
    if _is_jsonl(path, top):
        return read_jsonl(path)
    if path.suffix.lower() == ".csv" or _has_header(top, _DOCUMENT_ID, _GRADE):
        wanted = "'query-id', 'corpus-id' and 'score' columns"
        return read_table(path, lambda cells: not cells.isdisjoint(_DOCUMENT_ID), wanted)
    layouts = {4: ("qid", "iteration", "docid", "rel"), 3: ("qid", "docid", "rel")}
    return _columns(path, None, layouts, "Write a query id, 0, a document id and a grade on every line.")


def _top_lines(path: Path) -> list[str]:
    return list(islice((text for _, text in read_lines(path) if text.strip()), HEADER_SEARCH_ROWS))


def _is_jsonl(path: Path, top: list[str]) -> bool:
    return path.suffix.lower() in (".json", ".jsonl") or (bool(top) and top[0].lstrip().startswith("{"))


def _has_header(top: list[str], *columns: Sequence[str]) -> bool:
    rows = ({field_key(cell.strip().strip('"')) for cell in re.split(f"[{DELIMITERS}]", line)} for line in top)
    return any(not any(map(row.isdisjoint, columns)) for row in rows)


def _columns(path: Path, separator: str | None, layouts: dict[int, tuple[str, ...]], fix: str) -> _Records:
    """The first row picks the layout, so that a later one that lacks a cell is an error."""
    names = None
    for line, text in read_lines(path):
        if text.strip():
            cells = text.strip().split(separator)
            names = names or layouts.get(len(cells))
            if names is None or len(cells) != len(names):
                raise line_error(path, line, f"cannot read {text.strip()!r:.80}. {fix}")
            yield line, dict(zip(names, map(_unquoted, cells), strict=True))


def _unquoted(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if re.fullmatch(r'"([^"]|"")*+"', cell) else cell


def _topics(path: Path) -> _Records:
    """TREC's topics, whose closing tags are optional. The query is the title."""
    line = 1
    for block in re.split(r"(?=<top>)", "".join(text for _, text in read_lines(path)), flags=re.IGNORECASE):
        if block[:5].lower() == "<top>":
            fields = {name.lower(): " ".join(html.unescape(text).split()) for name, text in _TOPIC_FIELD.findall(block)}
            if len(fields) < 2:
                raise line_error(path, line, "this topic lacks <num> or <title>. Give it both.")
            yield line, {"id": fields["num"], "text": fields["title"]}
        line += block.count("\n")


def _field(path: Path, line: int, record: dict[str, Any], names: Sequence[str]) -> Any:
    by_key = {field_key(name): value for name, value in record.items()}
    for name in names:
        if name in by_key:
            return by_key[name]
    raise line_error(path, line, f"there is no {names[0]!r} among {list(record)!r:.200}. Add it, or rename one.")


def _id(path: Path, line: int, record: dict[str, Any], names: Sequence[str]) -> str:
    value = _field(path, line, record, names)
    if type(value) not in (int, str) or not (id := str(value).strip()) or "\0" in id:
        raise line_error(path, line, f"the {names[0]} is {value!r:.60}. Give a string or an integer.")
    return id


def _grade(path: Path, line: int, value: Any) -> int:
    """TREC's negative grades, for spam, count as 0."""
    found = re.fullmatch(r"([+-]?[0-9]{1,4})([.,]0{1,2})?", str(value).strip())
    if not found or int(found[1]) > MAX_GRADE:
        raise line_error(path, line, f"the grade is {value!r:.60}. Give a whole number up to {MAX_GRADE}, such as 1.")
    return max(int(found[1]), 0)
