"""Heat and marked words, laid over a page like a highlighter pen, so that the print stays legible."""

from typing import TYPE_CHECKING

import numpy as np
from PIL import Image, ImageChops, ImageDraw, ImageFilter

from li_adapter.arrays import Floats
from li_adapter.explain.terms import Term
from li_adapter.explain.view import Mark, Run, View
from li_adapter.files import Page

if TYPE_CHECKING:
    from li_adapter.explain.explanation import Explanation

_PAGE_PIXELS, _WORD_PIXELS = 1_600, 640
_WORD_MAPS = 32  # in one page or picture; `Explanation.heat_map` draws any other
_GRID = 256
_HEAT_COLOURS = np.array([[255, 255, 255], [255, 232, 130], [255, 160, 70], [240, 70, 70]])


def figures(explanation: Explanation, view: View) -> tuple[Image.Image, list[tuple[Run, Image.Image]]]:
    """Returns the page for the whole query, and a small one for each word that has a heat map."""
    assert explanation.image is not None
    if explanation.boxes is not None:
        words = [row for row in view.rows if row.term.is_content][:_WORD_MAPS]
        small = _fitted(explanation.image, _WORD_PIXELS)
        maps = [(row.label, _heated(small, _heat(explanation, row.term))) for row in words]
        return heat_map(explanation, None), maps
    if explanation.page is not None:
        return _marked(explanation.page, view.marks), []
    return _fitted(explanation.image, _PAGE_PIXELS), []


def heat_map(explanation: Explanation, term: Term | None) -> Image.Image:
    assert explanation.image is not None
    return _heated(_fitted(explanation.image, _PAGE_PIXELS), _heat(explanation, term))


def _heat(explanation: Explanation, term: Term | None) -> Floats:
    """Returns a square grid over the page: 0 up to the median patch's similarity, and 1 at the best patch's."""
    assert explanation.boxes is not None
    terms = [term] if term else [term for term in explanation.terms if term.is_content] or explanation.terms
    boxes = np.rint(explanation.boxes * _GRID).astype(int)
    is_patch = (boxes[:, :2] < boxes[:, 2:]).all(axis=1) & np.isfinite(explanation.similarity[0])
    grid = np.zeros((_GRID, _GRID), np.float32)
    if not is_patch.any():
        return grid
    similarity = explanation.similarity[[row for term in terms for row in term.rows]][:, is_patch].max(axis=0)
    above = (similarity - np.median(similarity)).clip(0)
    for (left, top, right, bottom), heat in zip(boxes[is_patch], (above / (above.max() or 1)) ** 2, strict=True):
        cells = grid[top:bottom, left:right]
        np.maximum(cells, heat, out=cells)  # a tiled model sees each place twice
    return grid


def _heated(page: Image.Image, heat: Floats) -> Image.Image:
    soft = Image.fromarray((heat * 255).astype(np.uint8)).filter(ImageFilter.GaussianBlur(1.5))
    levels = soft.resize(page.size, Image.Resampling.BILINEAR)
    stops = np.linspace(0, 255, len(_HEAT_COLOURS))
    palette = np.stack([np.interp(range(256), stops, channel) for channel in _HEAT_COLOURS.T], axis=1)
    return _tinted(page, Image.fromarray(palette.astype(np.uint8)[np.asarray(levels)]), levels)


def _marked(page: Page, marks: list[Mark]) -> Image.Image:
    image = _fitted(page.image, _PAGE_PIXELS)
    ink, strength = Image.new("RGB", image.size, "white"), Image.new("L", image.size)
    for mark in marks:
        for box in page.boxes(mark.start, mark.end):
            corners = (np.array(box) * (image.size * 2) + [-3, -2, 3, 2]).tolist()
            ImageDraw.Draw(ink).rounded_rectangle(corners, 4, mark.colour)
            ImageDraw.Draw(strength).rounded_rectangle(corners, 4, 255)
    return _tinted(image, ink, strength)


def _tinted(page: Image.Image, ink: Image.Image, strength: Image.Image) -> Image.Image:
    """Multiplying alone would leave no trace on a dark slide, so some of the ink is opaque."""
    return Image.composite(ink, ImageChops.multiply(page, ink), strength.point(lambda level: level * 0.3))


def _fitted(image: Image.Image, long_side: int) -> Image.Image:
    image = image.copy()
    image.thumbnail((long_side, long_side))
    return image
