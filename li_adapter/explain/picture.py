"""An explanation as one picture."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from itertools import batched
from typing import TYPE_CHECKING

from PIL import Image, ImageDraw, ImageFont

from li_adapter.explain.overlays import figures
from li_adapter.explain.view import INK, MUTED, RULE, Row, Run, view_of

if TYPE_CHECKING:
    from li_adapter.explain.explanation import Explanation

_WIDTH, _MARGIN = 1_400, 48
_INNER = _WIDTH - 2 * _MARGIN
_SMALL, _BODY, _LARGE = 20, 24, 30
_MATCHED_X, _SCORE_X, _SHARE_X, _BAR_X = 330, 900, 1_020, 1_060  # the numbers end at theirs
_MAPS_ACROSS, _GAP = 3, 24


def draw_picture(explanation: Explanation) -> Image.Image:
    view = view_of(explanation)
    sheet = _Sheet()
    sheet.cell(view.title, _MARGIN, _INNER - 420, _SMALL, MUTED)
    sheet.cell(view.summary, _WIDTH - _MARGIN, 400, _SMALL, MUTED, right=True)
    sheet.y += 50
    sheet.paragraph(view.query, _LARGE)
    if explanation.page is None:
        sheet.paragraph(view.passage, _BODY)
    sheet.columns("query", "matched", "score", "share", size=_SMALL, colour=MUTED)
    for row in view.rows:
        sheet.table_row(row)
    sheet.y += _GAP
    for note in explanation.notes:
        sheet.paragraph([Run(note)], _SMALL, MUTED)
    if explanation.image is not None:
        whole, words = figures(explanation, view)
        sheet.y += sheet.figure(whole, _MARGIN, _INNER) + _GAP
        for shelf in batched(words, _MAPS_ACROSS, strict=False):
            sheet.shelf(shelf)
    return sheet.finish()


@cache
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    for name in "DejaVuSans.ttf", "Arial Unicode.ttf", "arial.ttf":  # Linux, macOS, Windows
        with suppress(OSError):
            return ImageFont.truetype(name, size)
    return ImageFont.load_default(size)


def _fitting(text: str, size: int, width: float) -> int:
    """How many of the text's first characters fit, and at least one."""
    count = min(len(text), int(width) // 4)
    while count > 1 and (length := _font(size).getlength(text[:count])) > width:
        count = min(count - 1, int(count * width / length) + 1)
    return count


def _words(runs: list[Run], size: int) -> Iterator[Run]:
    for text, colour, _ in runs:
        for word in re.findall(r"\n|[^\S\n]|\S{1,200}", text.replace("\t", "  ")):
            while word:
                count = _fitting(word, size, _INNER)
                yield Run(word[:count], colour)
                word = word[count:]


class _Sheet:
    """Lays things out from the top down, and paints them once the height is known."""

    def __init__(self) -> None:
        self.y = _MARGIN - 8
        self._marks: list[Callable[[ImageDraw.ImageDraw], None]] = []
        self._letters: list[Callable[[ImageDraw.ImageDraw], None]] = []
        self._figures: list[tuple[Image.Image, tuple[int, int]]] = []

    def finish(self) -> Image.Image:
        picture = Image.new("RGB", (_WIDTH, self.y + _MARGIN - _GAP), "white")
        for image, corner in self._figures:
            picture.paste(image, corner)
        for step in self._marks + self._letters:
            step(ImageDraw.Draw(picture))
        return picture

    def paragraph(self, runs: list[Run], size: int, colour: str = INK) -> None:
        x: float = _MARGIN
        for word, highlight, _ in _words(runs, size):
            width = 0 if word == "\n" else _font(size).getlength(word)
            if word == "\n" or (x + width > _WIDTH - _MARGIN and not word.isspace()):
                x, self.y = _MARGIN, self.y + round(size * 1.65)
            if not word.isspace():
                self._write(word, x, size, colour, highlight)
            x += width
        if runs:
            self.y += round(size * 1.65) + _GAP

    def cell(
        self, text: str, x: int, width: int, size: int, colour: str, mark: str | None = None, *, right: bool = False
    ) -> None:
        if (count := _fitting(text, size, width)) < len(text):
            text = text[: count - 1] + "…"
        self._write(text, x - _font(size).getlength(text) if right else x, size, colour, mark)

    def columns(self, *texts: str, size: int, colour: str, mark: str | None = None) -> None:
        label, matched, score, share = texts
        self.cell(label, _MARGIN, _MATCHED_X - _MARGIN - _GAP, size, colour, mark)
        self.cell(matched, _MATCHED_X, _SCORE_X - _MATCHED_X - 100, size, colour)
        self.cell(score, _SCORE_X, 100, size, colour, right=True)
        self.cell(share, _SHARE_X, 110, size, colour, right=True)
        self.y += size + 24

    def table_row(self, row: Row) -> None:
        term, label, matched, bar = row
        texts = label.text, matched, f"{term.score:.2f}", f"{term.share:.1%}"
        self._box(_MARGIN, self.y - 10, _INNER, 0, RULE)
        if term.is_content and label.colour:
            self._box(_BAR_X, self.y + 7, bar * (_WIDTH - _MARGIN - _BAR_X), 14, label.colour)
            self.columns(*texts, size=_BODY, colour=INK, mark=label.colour)
        else:
            self.columns(*texts, size=_SMALL, colour=MUTED)

    def figure(self, image: Image.Image, x: int, width: int) -> int:
        """Returns the height taken."""
        scale = min(width / image.width, 2 * width / image.height)
        image = image.resize((max(1, round(image.width * scale)), max(1, round(image.height * scale))))
        self._figures.append((image, (x, self.y)))
        frame = (x, self.y, x + image.width, self.y + image.height)
        self._marks.append(lambda pen: pen.rectangle(frame, outline=RULE, width=2))
        return image.height

    def shelf(self, maps: tuple[tuple[Run, Image.Image], ...]) -> None:
        step = (_INNER + _GAP) // _MAPS_ACROSS
        for place, (label, _) in enumerate(maps):
            self.cell(label.text, _MARGIN + place * step, step - _GAP, _BODY, INK, label.colour)
        self.y += 42
        heights = [self.figure(image, _MARGIN + place * step, step - _GAP) for place, (_, image) in enumerate(maps)]
        self.y += max(heights) + _GAP

    def _write(self, text: str, x: float, size: int, colour: str, mark: str | None) -> None:
        corner = x, self.y
        if mark:
            self._box(x - 2, self.y - 2, _font(size).getlength(text) + 4, size * 1.2 + 4, mark)
        self._letters.append(lambda pen: pen.text(corner, text, colour, _font(size)))

    def _box(self, x: float, y: float, width: float, height: float, colour: str) -> None:
        self._marks.append(lambda pen: pen.rounded_rectangle((x, y, x + width, y + height), min(6, height / 2), colour))
