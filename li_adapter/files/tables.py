"""CSV and TSV files as spreadsheets and scripts save them."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from li_adapter.errors import InputError
from li_adapter.files.lines import MAX_LINE_CHARACTERS, line_error, read_lines

DELIMITERS = ",;\t|"
HEADER_SEARCH_ROWS = 20


class _QuoteError(InputError):
    """A row breaks the rules of quoting, or has a cell past the limit."""


def field_key(name: str) -> str:
    """The form in which names are compared: "Doc ID", "doc-id" and "doc_id" are one name."""
    return re.sub(r"[\s-]+", "_", name.strip().casefold())


def read_table(path: Path, is_header: Callable[[set[str]], bool], wanted: str) -> Iterator[tuple[int, dict[str, str]]]:
    """Yields each row's line and its stripped cells by column name, passing over empty rows and titles.

    `is_header` gets the `field_key`s of a row near the top. If it accepts none, the error quotes `wanted`, such as
    "a 'text' column".
    """
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))
    if not any(line.strip() for _, line in read_lines(path)):
        return
    delimiter, header_line, header = _find_header(path, is_header, wanted)
    if repeated := [name for name, count in Counter(header).items() if name and count > 1]:
        raise line_error(path, header_line, f"two columns are named {repeated[0]!r:.60}. Rename one.")
    while not header[-1]:
        header.pop()
    names = [name or f"column_{number}" for number, name in enumerate(header, 1)]
    for line, cells in _rows(path, delimiter, quoted=delimiter != "\t" or _is_quoted_tsv(path)):
        if line <= header_line or cells[: len(header)] == header:  # joined files repeat their header
            continue
        if len(cells) < len(names) or any(cells[len(names) :]):
            raise line_error(
                path,
                line,
                f"the header has {len(names)} columns and this row has {len(cells)}. Give each row one cell a column, "
                f"with double quotes around a cell that holds {delimiter!r} or a line break.",
            )
        yield line, dict(zip(names, cells, strict=False))


def _rows(path: Path, delimiter: str, *, quoted: bool) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(
        (text for _, text in read_lines(path)),
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )
    line = 1
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        fix = 'Close each quoted cell, and write a quote inside one as "".'
        raise _QuoteError(*line_error(path, line, f"{error}. {fix}").args) from error


def _is_quoted_tsv(path: Path) -> bool:
    """Spreadsheets quote a TSV's cells. Scripts do not, and then a quotation mark is only text."""
    with suppress(_QuoteError):
        for _ in _rows(path, "\t", quoted=True):
            pass
        return True
    return False


def _find_header(path: Path, is_header: Callable[[set[str]], bool], wanted: str) -> tuple[str, int, list[str]]:
    """Of the accepted rows that are wider than every row above them, takes the widest."""
    wider_rows = []
    for delimiter in sorted(DELIMITERS, key=lambda mark: mark != "\t" or path.suffix.lower() != ".tsv"):
        widest = 0
        with suppress(_QuoteError):  # perhaps the wrong delimiter; the right one's errors are raised on reading
            for line, cells in islice(_rows(path, delimiter, quoted=True), HEADER_SEARCH_ROWS):
                if (width := sum(map(bool, cells))) > widest:
                    widest = width
                    wider_rows.append((width, delimiter, line, cells))
    if headers := [row for row in wider_rows if is_header({field_key(cell) for cell in row[3]})]:
        return max(headers, key=lambda row: row[0])[1:]
    _, _, line, cells = min(wider_rows, key=lambda row: (row[0] == 1, row[2], -row[0]), default=(0, "", 1, []))
    raise line_error(path, line, f"found {cells!r:.200} where a header row should be. The table needs {wanted}.")
