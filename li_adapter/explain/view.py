"""What the terminal, the web page and the picture all show: one heading, one marked text and one table.

Every string that leaves here has been through `printable`.
"""

from dataclasses import dataclass
from itertools import cycle
from typing import TYPE_CHECKING, NamedTuple

from li_adapter.explain.terms import Match, Term
from li_adapter.terminal import printable

if TYPE_CHECKING:
    from li_adapter.explain.explanation import Explanation

INK, MUTED, RULE = "#1c2330", "#687284", "#e3e7ee"
GREY = "#d9dde4"
# Light enough for dark letters, on a light or a dark terminal.
COLOURS = ("#ffd666", "#8fd3ff", "#9be3a8", "#ffadc6", "#cdb8ff", "#ffbb85", "#86e3d8", "#dbe87c", "#f0b0f0", "#aebfff")

_WHOLE_TEXT = 1_500  # characters; of a longer text only the surroundings of its matches are shown
_CONTEXT = 120
_MATCHES_LISTED = 4


class Run(NamedTuple):
    text: str
    colour: str | None = None
    hint: str = ""


class Mark(NamedTuple):
    start: int
    end: int
    colour: str
    hint: str


class Row(NamedTuple):
    term: Term
    label: Run
    matched: str
    bar: float  # from 0 to 1


@dataclass(frozen=True)
class View:
    title: str
    summary: str
    query: list[Run]
    passage: list[Run]
    marks: list[Mark]  # in the document's text
    rows: list[Row]


def view_of(explanation: Explanation) -> View:
    terms = explanation.terms
    colours = [colour if term.is_content else GREY for term, colour in zip(terms, cycle(COLOURS))]
    # The fill often outweighs every word, and must not flatten their bars.
    longest = max([term.score for term in terms if term.is_content] + [1e-9])
    rows = [
        Row(term, Run(_one_line(term.text), colour), _matched(term, explanation), min(1, max(0, term.score / longest)))
        for term, colour in zip(terms, colours, strict=True)
    ]
    query_marks = [
        Mark(term.start, term.end, colour, f"{term.share:.1%} of the score")
        for term, colour in zip(terms, colours, strict=True)
        if term.start is not None and term.end is not None
    ]
    query, text, marks = explanation.query or "", explanation.text or "", _marks(rows)
    return View(
        _one_line(str(explanation.id)),
        f"score {explanation.score:.2f} · relevance {explanation.relevance:.2f}",
        _runs(query, query_marks, whole=True),
        _runs(text, marks, whole=len(text) <= _WHOLE_TEXT),
        marks,
        rows,
    )


def _one_line(text: str) -> str:
    return " ".join(printable(text).split())


def _matched(term: Term, explanation: Explanation) -> str:
    def describe(match: Match) -> str:
        if match.text is not None:
            return _one_line(match.text)
        if match.box is not None:
            left, top, right, bottom = match.box
            return f"({(left + right) / 2:.0%} across, {(top + bottom) / 2:.0%} down)"
        return f"(row {match.rows[0]})" if explanation.boxes is None and not has_words else "(marker)"

    has_words = any(match.text is not None for other in explanation.terms for match in other.matches)
    names = list(dict.fromkeys(map(describe, term.matches)))
    listed = _MATCHES_LISTED if explanation.boxes is None else 1
    return ", ".join(names[:listed]) + (f" and {len(names) - listed} more" if len(names) > listed else "")


def _marks(rows: list[Row]) -> list[Mark]:
    """A word that several query words matched takes the colour of the closest."""
    claims: dict[tuple[int, int], list[tuple[Row, Match]]] = {}
    for row in rows:
        for match in row.term.matches if row.term.is_content else ():
            if match.start is not None and match.end is not None:
                claims.setdefault((match.start, match.end), []).append((row, match))
    marks: list[Mark] = []
    for (start, end), rivals in sorted(claims.items()):
        winner, _ = max(rivals, key=lambda rival: rival[1].score / len(rival[0].term.rows))
        hint = ", ".join(f"{row.label.text} {match.score:.2f}" for row, match in rivals)
        if (start := max(start, marks[-1].end if marks else 0)) < end:
            marks.append(Mark(start, end, winner.label.colour or GREY, hint))
    return marks


def _runs(text: str, marks: list[Mark], *, whole: bool) -> list[Run]:
    runs = []
    done = 0
    for mark in [*marks, None]:
        gap = text[done : mark.start if mark else None]
        if not whole and len(gap) > 3 * _CONTEXT:
            after = gap[: _CONTEXT if marks else _WHOLE_TEXT].rsplit(" ", 1)[0] if done or not marks else ""
            before = gap[-_CONTEXT:].split(" ", 1)[-1] if mark else ""
            gap = f"{after}{' ' if after else ''}[…]{' ' if mark else ''}{before}"
        runs.append(Run(printable(gap)))
        if mark:
            runs.append(Run(printable(text[mark.start : mark.end]), mark.colour, mark.hint))
            done = mark.end
    return [run for run in runs if run.text]
