"""JSONL records and table rows as documents."""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from li_adapter.errors import InputError
from li_adapter.files.documents import Document
from li_adapter.files.lines import line_error, read_lines
from li_adapter.files.tables import field_key, read_table

MAX_JSON_DEPTH = 32
ID_NAMES = ("_id", "id", "doc_id", "docid", "document_id", "docno", "pid")
TEXT_NAMES = ("text", "content", "contents", "page_content", "body", "passage", "document", "abstract", "description")

_TOO_DEEP = f"it is nested over {MAX_JSON_DEPTH} levels deep. Flatten it."


def read_jsonl(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yields each line's number and its object, passing over blank lines."""
    for line, text in read_lines(path):
        if text.isspace():
            continue
        try:
            record = json.loads(text.rstrip(), object_pairs_hook=_without_repeats)
            if not isinstance(record, dict):
                raise InputError("this is not a JSON object. Write one object a line.")
            _check_values(record, MAX_JSON_DEPTH)
        except json.JSONDecodeError as error:
            if text.lstrip().startswith("["):
                raise line_error(path, line, "this is a JSON array. Write one object a line: jq -c '.[]'.") from error
            problem = f"this is not JSON ({error.msg.removesuffix(' at')} at column {error.colno})."
            raise line_error(path, line, f"{problem} Write one whole object a line.") from error
        except RecursionError:
            raise line_error(path, line, _TOO_DEEP) from None
        except UnicodeEncodeError as error:
            raise line_error(path, line, r"a \u escape is half of a surrogate pair. Remove it.") from error
        except ValueError as error:
            raise line_error(path, line, str(error)) from error
        yield line, record


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record: dict[str, Any] = {}
    for name, value in pairs:
        if name in record:
            raise InputError(f"the field {name!r:.60} is given twice. Remove one.")
        record[name] = value
    return record


def _check_values(value: Any, levels_left: int) -> None:
    if isinstance(value, str):
        value.encode()
    elif isinstance(value, float) and not math.isfinite(value):
        raise InputError(f"{value} is not a JSON number. Write null instead.")
    elif isinstance(value, dict | list):
        if not levels_left:
            raise InputError(_TOO_DEEP)
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            _check_values(item, levels_left - 1)


@dataclass(frozen=True)
class Fields:
    """Which of a record's fields are its id and its text. Those left unnamed are found by their usual names."""

    id: str | None = None
    texts: Sequence[str] = ()

    def read_jsonl(self, path: Path) -> Iterator[Document]:
        return self._documents(path, read_jsonl(path))

    def read_table(self, path: Path) -> Iterator[Document]:
        names = {field_key(name) for name in self.texts or TEXT_NAMES}
        wanted = f"a {self.texts[0]!r} column" if self.texts else "a 'text' column, or another named by --text-field"
        return self._documents(path, read_table(path, lambda cells: not names.isdisjoint(cells), wanted), table=True)

    def _documents(
        self, path: Path, records: Iterator[tuple[int, dict[str, Any]]], *, table: bool = False
    ) -> Iterator[Document]:
        for number, (line, record) in enumerate(records, 1):
            try:
                id_name, text_names = self._id_name(record), self._text_names(record)
                record_id = f"{path}#{number}" if id_name is None else _as_id(id_name, record[id_name])
                text = " ".join(part for name in text_names if (part := _as_text(name, record[name])))
            except InputError as error:
                raise line_error(path, line, str(error)) from None
            others = {
                name: value
                for name, value in record.items()
                if name != id_name and name not in text_names and (value or not table)
            }
            yield Document(record_id, _with_source(others, file=str(path), line=line), text=text)

    def _id_name(self, record: dict[str, Any]) -> str | None:
        if self.id is not None:
            return _named(record, self.id)
        return next(iter(_present(record, ID_NAMES)), None)

    def _text_names(self, record: dict[str, Any]) -> list[str]:
        if self.texts:
            return [_named(record, name) for name in self.texts]
        names = _present(record, ["text"]) or _present(record, TEXT_NAMES)
        if len(names) != 1:
            raise InputError(f"cannot tell which of {names or list(record)!r:.200} is the text. Name it: --text-field.")
        return _present(record, ["title"])[:1] + names


def _present(record: dict[str, Any], keys: Sequence[str]) -> list[str]:
    """The record's own spellings of `keys`, in their order."""
    return sorted((name for name in record if field_key(name) in keys), key=lambda name: keys.index(field_key(name)))


def _named(record: dict[str, Any], name: str) -> str:
    if name in record:
        return name
    if names := _present(record, [field_key(name)]):
        return names[0]
    raise InputError(f"there is no field {name!r}. Name one of {list(record)!r:.200}.")


def _as_id(name: str, value: Any) -> int | str:
    if type(value) is int or (isinstance(value, str) and value.strip()):
        return value
    raise InputError(
        f"the id {name!r} is {value!r:.60}. Give a string or an integer, or name another field: --id-field."
    )


def _as_text(name: str, value: Any) -> str:
    if isinstance(value, dict | list):
        raise InputError(f"{name!r} is not a string. Join its parts, or name another field: --text-field.")
    return "" if value is None else str(value)


def _with_source(payload: dict[str, Any], **source: str | int) -> dict[str, Any]:
    """Ours must win, since stale documents are found by `file`. The record's own is kept as `record_file`."""
    for name in source:
        spare = name
        while spare in payload:
            spare = f"record_{spare}"
        if spare != name:
            payload[spare] = payload.pop(name)
    return payload | source
