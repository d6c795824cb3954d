"""The one place where a file's bytes become text."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from li_adapter.errors import InputError

MAX_LINE_CHARACTERS = 16_000_000

_NOT_TEXT = re.compile("[\0\udc80-\udcff]")  # undecodable bytes arrive as surrogates, so that we can name their line


def line_error(path: Path, line: int, problem: str) -> InputError:
    return InputError(f"{path}, line {line}: {problem}")


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yields each line of a UTF-8 file with its number, from 1. Any kind of line ending becomes a line feed."""
    try:
        with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
            for number, line in enumerate(iter(partial(file.readline, MAX_LINE_CHARACTERS + 1), ""), 1):
                if found := _NOT_TEXT.search(line):
                    cause = f"byte 0x{ord(found[0]) & 0xFF:02x} at column {found.end()}"
                    raise line_error(path, number, f"this is not UTF-8 text ({cause}). Remove it, or save as UTF-8.")
                if len(line) > MAX_LINE_CHARACTERS:
                    raise line_error(path, number, f"a line may have {MAX_LINE_CHARACTERS:,} characters. Split it.")
                yield number, line
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}). Check the path and its permissions.") from error
