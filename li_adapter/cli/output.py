"""What commands print, and their exit statuses. Results go to standard output, and the rest to standard error."""

import json
import sys
from collections.abc import Mapping
from typing import Any

from li_adapter.terminal import printable

FAILED = 1
USAGE = 2
SKIPPED = 3
INTERRUPTED = 130
BROKEN_PIPE = 141


def one_line(text: str) -> str:
    return printable(" ".join(text.split()))


def result(text: str = "") -> None:
    sys.stdout.write(f"{printable(text)}\n")


def result_json(value: Any) -> None:
    """One line of ASCII, which no terminal obeys and any locale can carry."""
    sys.stdout.write(f"{json.dumps(value)}\n")


def result_table(rows: Mapping[str, object]) -> None:
    width = max(map(len, rows))
    for label, value in rows.items():
        result(f"{label:{width}}  {one_line(str(value))}")


def note(message: str) -> None:
    sys.stderr.write(f"{one_line(message)}\n")


def warning(message: str) -> None:
    note(f"warning: {message}")


def error(message: str) -> None:
    note(f"error: {message}")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
