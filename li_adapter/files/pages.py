"""The pages of PDFs and image files, as documents and as pictures to mark words on."""

import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from li_adapter.arrays import Floats
from li_adapter.errors import InputError
from li_adapter.files.documents import Document, Skipped
from li_adapter.files.ocr import check_tesseract, recognise
from li_adapter.images import count_pages, load_image

if TYPE_CHECKING:
    from PIL.Image import Image

    from li_adapter.files.pdf import Pdf

PAGE_SUFFIXES = (".pdf", ".png", ".jpg", ".jpeg", ".tif", ".tiff", ".webp", ".gif", ".bmp", ".avif")
RENDER_PIXELS = 1_600  # on the long side, whatever the paper size: about 140 dpi for A4
OCR_PIXELS = 3_000
_STAMP_CHARACTERS = 100  # a text layer this short may be only a page number or a stamp on a scan

type Box = tuple[float, float, float, float]  # left, top, right, bottom, as shares of the page
type EarlierReading = Callable[[str, str], str | None]  # the text that OCR once gave for a page's id and `picture`


@dataclass(frozen=True)
class Page:
    """A page's picture, and the text that indexing it with a text model gives."""

    image: Image
    text: str
    character_boxes: Floats  # (len(text), 4)

    def boxes(self, start: int, end: int) -> list[Box]:
        """Covers `text[start:end]` with one box for each line that it lies on."""
        lines: list[Box] = []
        for character, box in zip(self.text[start:end], self.character_boxes[start:end].tolist(), strict=True):
            left, top, right, bottom = box
            if character.isspace():
                continue
            if lines and lines[-1][1] <= (top + bottom) / 2 <= lines[-1][3]:
                last = lines.pop()
                left, top = min(left, last[0]), min(top, last[1])
                right, bottom = max(right, last[2]), max(bottom, last[3])
            lines.append((left, top, right, bottom))
        return lines


class _ImageFile:
    """Looks like a PDF without a text layer."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.page_count = count_pages(path)

    def close(self) -> None:
        pass

    def text(self, number: int) -> str:
        return ""

    def located_text(self, number: int) -> tuple[str, Floats]:
        return "", np.empty((0, 4), np.float32)

    def render(self, number: int, long_side: int) -> Image:
        return load_image(self._path, number)


def _open(path: Path) -> Pdf | _ImageFile:
    if path.suffix.lower() != ".pdf":
        return _ImageFile(path)
    from li_adapter.files.pdf import Pdf

    return Pdf(path)


def read_page(path: str | os.PathLike[str], page: int, *, ocr_language: str | None = None) -> Page:
    """Reads one page, counted from 1. With a language, the text is Tesseract's instead of the text layer."""
    path = Path(path)
    if path.suffix.lower() not in PAGE_SUFFIXES or not path.is_file():
        raise InputError(f"There is no PDF or image at {str(path)!r:.200}. If it has moved, index it again.")
    with closing(_open(path)) as file:
        if not 1 <= page <= file.page_count:
            raise InputError(f"{path} has no page {page}, only 1 to {file.page_count}. Index it again.")
        if ocr_language is None:
            return Page(file.render(page, RENDER_PIXELS), *file.located_text(page))
        check_tesseract(ocr_language)
        return Page(file.render(page, RENDER_PIXELS), *recognise(file.render(page, OCR_PIXELS), ocr_language))


def page_count(path: Path) -> int:
    """It is 0 for a file that cannot be read."""
    try:
        with closing(_open(path)) as file:
            return file.page_count
    except InputError:
        return 0


def read_pages(
    path: Path, *, as_images: bool, ocr_language: str | None, earlier: EarlierReading
) -> Iterator[Document | Skipped]:
    try:
        file = _open(path)
    except InputError as error:
        yield Skipped(path, None, str(error))
        return
    with closing(file):
        for number in range(1, file.page_count + 1):
            try:
                yield _document(path, file, number, as_images, ocr_language, earlier)
            except InputError as error:
                yield Skipped(path, number if file.page_count > 1 else None, str(error))


def _document(
    path: Path, file: Pdf | _ImageFile, number: int, as_images: bool, ocr_language: str | None, earlier: EarlierReading
) -> Document:
    page_id, payload = f"{path}#page={number}", {"file": str(path), "page": number}
    if as_images:
        image = file.render(number, RENDER_PIXELS)
        return Document(page_id, payload, image=image, picture=_digest(image))
    text = file.text(number)
    if ocr_language is not None and len(text.strip()) < _STAMP_CHARACTERS:
        image = file.render(number, OCR_PIXELS)
        picture = _digest(image, ocr_language)
        try:
            recognised = earlier(page_id, picture) or recognise(image, ocr_language)[0]
        except InputError as error:
            raise InputError(f"{path}, page {number}: {error}") from error
        if len(recognised) > 2 * len(text.strip()):
            return Document(page_id, payload | {"ocr": ocr_language}, text=recognised, picture=picture)
    if text.strip():
        return Document(page_id, payload, text=text)
    if ocr_language is None:
        raise InputError(f"{path}, page {number} has no text layer. Read it with --ocr, or use a page model.")
    raise InputError(f"{path}, page {number}: OCR found no words. If it is not blank, use a page model.")


def _digest(image: Image, language: str = "") -> str:
    digest = hashlib.sha256(f"{image.size}{language}".encode())
    digest.update(image.tobytes())
    return digest.hexdigest()[:24]
