"""Hits as people read them."""

import os
import re
import shutil
import sys
import textwrap
from pathlib import PurePath

from li_adapter.cli.output import one_line
from li_adapter.results import Hit

_WIDEST = 110
_EXCERPT_LINES = 3
_SEARCHED_CHARACTERS = 50_000
_INDENT = "    "
_BOLD, _DIM = 1, 2


def show_heading(rank: int, hit: Hit, base: PurePath) -> None:
    scores = f"relevance {hit.relevance:.3f}, score {hit.score:.2f}"
    if hit.cross_score is not None:
        scores += f", cross-encoder {hit.cross_score:.2f}"
    sys.stdout.write(f"{rank:2}. {_styled(one_line(_place(hit, base)), _BOLD)}  {_styled(scores, _DIM)}\n")


def show_excerpt(hit: Hit, query: str, lines: int = _EXCERPT_LINES) -> None:
    width = max(30, min(shutil.get_terminal_size().columns, _WIDEST))
    text = _excerpt(one_line((hit.text or "")[:_SEARCHED_CHARACTERS]), query, lines * (width - len(_INDENT)))
    wrapped = textwrap.wrap(
        text, width, initial_indent=_INDENT, subsequent_indent=_INDENT, max_lines=lines, placeholder=" ..."
    )
    sys.stdout.writelines(f"{line}\n" for line in wrapped)


def _place(hit: Hit, base: PurePath) -> str:
    """The file with its line or page, and the id unless it only repeats them."""
    match hit.payload:
        case {"file": str(file), "line": int(line)}:
            within = f":{line}"
        case {"file": str(file), "page": int(page)}:
            within = f", page {page}"
        case _:
            return str(hit.id)
    path = PurePath(file)
    place = f"{path.relative_to(base) if path.is_relative_to(base) else path}{within}"
    return place if str(hit.id).startswith(f"{file}#") else f"{hit.id} ({place})"


def _excerpt(text: str, query: str, length: int) -> str:
    """Starts at the sentence after which the most of the query's longer words can be seen."""
    stems = {word[:5] for word in re.findall(r"\w{3,}", query.casefold())}

    def shown(start: int) -> int:
        window = text[start : start + length * 3 // 4].casefold()
        return sum(len(stem) - 2 for stem in stems if stem in window)

    sentences = [found.end() for found in re.finditer(r"[.!?] ", text)] if len(text) > length else []
    start = max([0, *sentences], key=shown)
    return f"{'... ' if start else ''}{text[start : start + 2 * length]}"


def _styled(text: str, code: int) -> str:
    plain = not sys.stdout.isatty() or os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    return text if plain else f"\x1b[{code}m{text}\x1b[0m"
