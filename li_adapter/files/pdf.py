"""A PDF's pages as pictures and as located text, through PDFium."""

import math
import os
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from li_adapter.arrays import Floats
from li_adapter.errors import InputError, needs_extra

with needs_extra("pdf"):
    import pypdfium2 as pdfium

if TYPE_CHECKING:
    from PIL.Image import Image

_PAGES_PER_OPENING = 16  # PDFium keeps the fonts and images that it has parsed until the file is closed
_LINE_END_HYPHEN = 0xFFFE  # PDFium marks one with this or with 0x02; dropping it joins the word
_UNITS = 100_000  # of the integer grid on which PDFium reports positions
_LOCK = threading.RLock()  # PDFium may not be entered by two threads, even for different files


class Pdf:
    """An open PDF. Pages count from 1, and are turned so that most of their text is upright."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._pages_read = 0
        with _LOCK:
            self._document = self._open()
            self.page_count = len(self._document)
            if not self.page_count:
                self.close()
                raise InputError(f"{path} has no pages. Export it again.")

    def close(self) -> None:
        with _LOCK:
            self._document.close()

    def text(self, number: int) -> str:
        with self._page(number) as page, closing(page.get_textpage()) as layer:
            return _characters(layer)[0]

    def located_text(self, number: int) -> tuple[str, Floats]:
        """Returns the text and each character's box, as shares of the rendered page."""
        with self._page(number) as page, closing(page.get_textpage()) as layer:
            text, indices = _characters(layer)
            to_grid = pdfium.PdfPosConv(page, (0, 0, _UNITS, _UNITS, 0)).to_bitmap
            boxes = (layer.get_charbox(index, loose=True) for index in indices)
            corners = np.array([(to_grid(*box[:2]), to_grid(*box[2:])) for box in boxes], np.float32)
        return text, np.sort(corners.reshape(-1, 2, 2), axis=1).reshape(-1, 4).clip(0, _UNITS) / np.float32(_UNITS)

    def render(self, number: int, long_side: int) -> Image:
        with self._page(number) as page:
            scale = (long_side - 0.01) / max(page.get_size())  # sizes are rounded up
            with closing(page.render(scale=scale)) as bitmap:
                image: Image = bitmap.to_pil().convert("RGB")
                return image

    def _open(self) -> Any:
        # Opened by hand because PdfDocument reports a file without pages with the error of an earlier file.
        if handle := pdfium.raw.FPDF_LoadDocument(os.fsencode(self._path) + b"\0", None):
            return pdfium.PdfDocument(handle)
        match pdfium.raw.FPDF_GetLastError():
            case pdfium.raw.FPDF_ERR_PASSWORD | pdfium.raw.FPDF_ERR_SECURITY:
                raise InputError(f"{self._path} is encrypted. Save a copy without the password.")
            case _ if not os.access(self._path, os.R_OK):
                raise InputError(f"{self._path} cannot be read. Check the path and its permissions.")
            case _ if not self._path.stat().st_size:
                raise InputError(f"{self._path} is empty. Export it again.")
            case _:
                raise InputError(f"{self._path} is damaged, or is not a PDF. Export it again.")

    @contextmanager
    def _page(self, number: int) -> Iterator[Any]:
        with _LOCK:
            self._pages_read += 1
            if self._pages_read % _PAGES_PER_OPENING == 0:
                stale, self._document = self._document, self._open()
                stale.close()
            try:
                with closing(self._document[number - 1]) as page:
                    _turn_upright(page)
                    yield page
            except pdfium.PdfiumError as error:
                raise InputError(f"{self._path}, page {number} is damaged. Export the file again.") from error


def _turn_upright(page: Any) -> None:
    """PDFium orders text as it is displayed, so this matters to the text layer as well as to the picture."""
    with closing(page.get_textpage()) as layer:
        count = layer.count_chars()
        sample = (i for i in range(0, count, count // 100 + 1) if not pdfium.raw.FPDFText_IsGenerated(layer, i))
        quarters = Counter(round(pdfium.raw.FPDFText_GetCharAngle(layer, i) / (math.pi / 2)) % 4 for i in sample)
    for quarter, votes in quarters.items():
        if votes >= max(40, 0.75 * quarters.total()):  # a stamp on a scan or a chart's labels must not decide
            page.set_rotation(-90 * quarter % 360)


def _characters(layer: Any) -> tuple[str, list[int]]:
    """Returns the text and each character's index in the layer, which PDFium's own text does not keep in step with."""
    codes: list[int] = []
    indices: list[int] = []
    for index in range(layer.count_chars()):
        code = pdfium.raw.FPDFText_GetUnicode(layer.raw, index)
        if 0xDC00 <= code < 0xE000 and codes and 0xD800 <= codes[-1] < 0xDC00:
            codes[-1] = 0x10000 + ((codes[-1] - 0xD800) << 10) + code - 0xDC00
        elif code in (9, 10) or (code >= 32 and code != _LINE_END_HYPHEN):
            codes.append(code)
            indices.append(index)
    return np.array(codes, "<u4").tobytes().decode("utf-32-le", errors="replace"), indices
