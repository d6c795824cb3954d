"""What the readers yield."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from PIL.Image import Image


@dataclass(frozen=True)
class Document:
    """A record, a passage or a page. It has either a text or an image."""

    id: int | str
    payload: dict[str, Any]  # always has `file`, and `line` or `page`, counted from 1
    text: str | None = None
    image: Image | None = None
    picture: str | None = None  # a digest of the pixels, if they are what a model or Tesseract reads


@dataclass(frozen=True)
class Skipped:
    """A PDF or an image, or one of its pages, that gave no document."""

    file: Path
    page: int | None  # None: the whole file
    message: str  # names the file, the cause and the fix
