"""Splits a MaxSim score among the query's words, and finds what each one matched."""

import math
import unicodedata
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from li_adapter.encoders.base import Encoded
from li_adapter.files.pages import Box

_LONGEST_WORD = 40  # how far a word piece is widened on each side
_UNSPACED_SCRIPTS = ("CJK", "HIRAGANA", "KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR")

type Span = tuple[int, int]
type Kind = Literal["word", "row", "markers", "fill"]


@dataclass(frozen=True)
class Match:
    """A place that won some of a term's rows: a word, a patch, or neither (a marker, or a row with no source)."""

    score: float
    rows: list[int]  # the document's
    text: str | None = None
    start: int | None = None  # character offsets into the document's text
    end: int | None = None
    box: Box | None = None


@dataclass(frozen=True)
class Term:
    """A query word, a row that has no words, the model's markers, or the fill that pads a query."""

    kind: Kind
    text: str
    start: int | None  # character offsets into the query
    end: int | None
    rows: list[int]  # the query's
    score: float
    share: float  # of the document's score
    matches: list[Match]  # the best first

    @property
    def is_content(self) -> bool:
        return self.kind in ("word", "row")


def find_terms(
    query_text: str | None, query: Encoded, text: str | None, document: Encoded, similarity: NDArray[np.float64]
) -> list[Term]:
    """`similarity` is (query rows, document rows). The terms' scores add up to MaxSim."""
    winners, best = similarity.argmax(axis=1), similarity.max(axis=1)
    total = math.fsum(best[query.rows.any(axis=1)])
    terms = []
    for kind, label, span, rows in _group_rows(query_text, query):
        places: dict[tuple[Span | None, Box | None], list[int]] = defaultdict(list)
        for row in rows:
            places[_word_at(text, document, winners[row]), _box_at(document, winners[row])].append(row)
        matches = []
        for (word, box), won in places.items():
            start, end = word or (None, None)
            matched = text[start:end] if text and word else None
            matches.append(Match(math.fsum(best[won]), sorted(set(winners[won].tolist())), matched, start, end, box))
        matches.sort(key=lambda match: -match.score)
        score = math.fsum(best[rows])
        start, end = span or (None, None)
        terms.append(Term(kind, label, start, end, rows, score, score / total if total else 0.0, matches))
    return terms


def _group_rows(text: str | None, query: Encoded) -> list[tuple[Kind, str, Span | None, list[int]]]:
    rows = np.flatnonzero(query.rows.any(axis=1)).tolist()  # zero rows are padding
    if text is None or query.spans is None:
        return [("row", f"row {row}", None, [row]) for row in rows]
    words: list[tuple[Span, list[int]]] = []
    others = []
    for row in rows:
        if (span := _word_at(text, query, row)) is None:
            others.append(row)
        elif words and span[0] < words[-1][0][1]:
            (start, end), pieces = words.pop()
            words.append(((start, max(end, span[1])), [*pieces, row]))
        else:
            words.append((span, [row]))
    fill = _fill_rows(query, [row for row in others if not words or row > words[-1][1][-1]])
    groups: list[tuple[Kind, str, Span | None, list[int]]] = [
        *(("word", text[slice(*span)], span, pieces) for span, pieces in words),
        ("markers", "(markers)", None, [row for row in others if row not in fill]),
        ("fill", "(query fill)", None, fill),
    ]
    return [group for group in groups if group[3]]


def _fill_rows(query: Encoded, trailing: list[int]) -> list[int]:
    """The fill is the token that repeats after the last word, or else the one that follows the closing marker."""
    if query.token_ids is None or len(trailing) < 2:
        return trailing[1:]
    ((fill_id, _),) = Counter(query.token_ids[trailing[::-1]].tolist()).most_common(1)
    return [row for row in trailing if query.token_ids[row] == fill_id]


def _word_at(text: str | None, encoded: Encoded, row: int) -> Span | None:
    if text is None or encoded.spans is None:
        return None
    start, end = encoded.spans[row].tolist()
    piece = text[start:end]
    if not piece.strip():
        return None
    start += len(piece) - len(piece.lstrip())
    end = start + len(piece.strip())
    first, last = max(0, start - _LONGEST_WORD), min(len(text), end + _LONGEST_WORD)
    while start > first and _joined(text[start - 1], text[start]):
        start -= 1
    while end < last and _joined(text[end - 1], text[end]):
        end += 1
    return start, end


def _joined(before: str, after: str) -> bool:
    """Whether two characters are of one word. In scripts without spaces, the model's tokens stand for words."""
    return unicodedata.category(after)[0] == "M" or all(
        unicodedata.category(character)[0] in "LNM"
        and not unicodedata.name(character, "").startswith(_UNSPACED_SCRIPTS)
        for character in (before, after)
    )


def _box_at(document: Encoded, row: int) -> Box | None:
    if document.boxes is None:
        return None
    left, top, right, bottom = document.boxes[row].tolist()
    return (left, top, right, bottom) if left < right and top < bottom else None
