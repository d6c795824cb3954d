"""What commands print, and their exit statuses. Results go to standard output, and the rest to standard error."""

import json
import re
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from li_adapter.terminal import printable

FAILED = 1
USAGE = 2
SKIPPED = 3
INTERRUPTED = 130
BROKEN_PIPE = 141

_PATIENCE_SECONDS = 1

# The library's messages name Python's options. Words in quotes or paths are the user's own.
_SPELLINGS = {
    "api_key": "QDRANT_API_KEY",
    "replace=True (--replace)": "--replace",
    "fixed_only=True": "--fixed-only",
    "first_stage='multivector'": "--first-stage multivector",
    "overflow='split'": "--overflow split",
    "fixed=": "--fixed",
    "Run sync, or pass prefetch=": "Run sync",
} | {
    name: f"--{name.replace('_', '-')}"
    for name in ("text_field", "image_field", "grpc_port", "shard_key", "document_length", "pool_factor", "max_rate")
}
_OPTION = re.compile(rf"(?<!\S)({'|'.join(map(re.escape, _SPELLINGS))})(?=[.,;]?(\s|$))")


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
    note(f"warning: {_with_flags(message)}")


def error(message: str) -> None:
    note(f"error: {_with_flags(message)}")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def tally(counts: Mapping[str, int]) -> str:
    """Such as "3 encoded, 1 removed". Of the zeros, only the first count's is shown."""
    shown = [(label, count) for place, (label, count) in enumerate(counts.items()) if count or not place]
    return ", ".join(f"{count:,} {label}" for label, count in shown)


@contextmanager
def spinner(label: str) -> Iterator[None]:
    """Shows a terminal that work of unknown length is going on. Quick work shows nothing, and imports nothing."""
    done = threading.Event()

    def spin() -> None:
        if sys.stderr.isatty() and not done.wait(_PATIENCE_SECONDS):
            from rich.console import Console

            with Console(stderr=True).status(label, spinner="line"):
                done.wait()

    thread = threading.Thread(target=spin, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def _with_flags(message: str) -> str:
    return _OPTION.sub(lambda found: _SPELLINGS[found[1]], message)
