"""An explanation, and the forms that it can take."""

import math
import os
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from li_adapter.arrays import Floats
from li_adapter.encoders.base import Encoded
from li_adapter.errors import InputError, needs_extra
from li_adapter.explain.terms import Term, find_terms
from li_adapter.files import Page, read_page
from li_adapter.images import ImageSource, load_image

if TYPE_CHECKING:
    from PIL.Image import Image
    from rich.console import RenderableType


@dataclass(frozen=True)
class Explanation:
    """Why a document scored as it did. Print it with rich, show it in a notebook, or save it."""

    id: int | str
    query: str | None
    text: str | None
    terms: list[Term]
    notes: list[str]  # what this explanation cannot show, and why
    image: Image | None = field(repr=False)
    page: Page | None = field(repr=False)  # where `text` is printed
    boxes: Floats | None = field(repr=False, compare=False)  # of the document's rows
    similarity: NDArray[np.float64] = field(repr=False, compare=False)  # (query rows, document rows)

    @property
    def score(self) -> float:
        return math.fsum(term.score for term in self.terms)

    @property
    def relevance(self) -> float:
        return self.score / sum(len(term.rows) for term in self.terms)

    def to_dict(self) -> dict[str, Any]:
        """Returns what `json.dumps` can write."""
        return {
            "id": self.id,
            "query": self.query,
            "text": self.text,
            "score": self.score,
            "relevance": self.relevance,
            "terms": [asdict(term) for term in self.terms],
            "notes": list(self.notes),
        }

    def heat_map(self, term: Term | None = None) -> Image:
        """Returns the page with the heat of one of `terms` laid over it, or else that of all the query's words."""
        if self.image is None or self.boxes is None:
            raise InputError("A heat map needs a page model's rows and the page. Pass the page's image.")
        from li_adapter.explain.overlays import heat_map

        return heat_map(self, term)

    def to_html(self) -> str:
        """Returns a whole web page, with no scripts and nothing to load."""
        from li_adapter.explain.html import html_page

        return html_page(self)

    def to_image(self) -> Image:
        with needs_extra("pdf"):
            from li_adapter.explain.picture import draw_picture

        return draw_picture(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        path = Path(path)
        try:
            match path.suffix.lower():
                case ".html" | ".htm":
                    path.write_text(self.to_html(), encoding="utf-8")
                case ".png":
                    self.to_image().save(path)
                case _:
                    raise InputError(f"Cannot save an explanation as {path.name!r}. End the name in .html or .png.")
        except OSError as error:
            raise InputError(f"Cannot write {path}: {error.strerror}. Choose another path.") from error

    def _repr_html_(self) -> str:
        from li_adapter.explain.html import html_fragment

        return html_fragment(self)

    def __rich__(self) -> RenderableType:
        from li_adapter.explain.console import renderable

        return renderable(self)


def build_explanation(
    *,
    id: int | str,
    query_text: str | None,
    query: Encoded,
    text: str | None,
    document: Encoded,
    image: ImageSource | None = None,
    payload: dict[str, Any] | None = None,
    open_file: bool = False,
) -> Explanation:
    """Explains the MaxSim of `query.rows` and the stored `document.rows`.

    With `open_file`, the page that the payload's `file` and `page` name is read and shown. That is off by default
    because whoever can write a payload could name any PDF or image on this machine.
    """
    if not query.rows.any() or not document.rows.any() or query.rows.shape[1] != document.rows.shape[1]:
        raise InputError(
            f"Cannot compare {query.rows.shape} query rows with {document.rows.shape} document rows. "
            "Pass rows of one width that are not all zero."
        )
    query, document = _aligned(query), _aligned(document)
    if text is None:
        document = replace(document, spans=None)
    similarity = query.rows.astype(np.float64) @ document.rows.astype(np.float64).T
    similarity[:, ~document.rows.any(axis=1)] = -np.inf  # zero rows are padding
    picture = None if image is None else load_image(image)
    notes = []
    page = read_source(payload or {}) if open_file and picture is None else None
    if page is not None:
        picture = page.image
        if text is not None and page.text != text:
            notes.append("The file has changed since it was indexed, so its page is not shown.")
            picture = page = None
    elif open_file and picture is None:
        notes.append("The payload names no file and page to show.")
    if document.spans is None and document.boxes is None:
        notes.append("The stored rows match no words or patches, as with pooled, ConstBERT or supplied vectors.")
    if query.truncated:
        notes.append("The query is longer than the model reads, and its end was not scored.")
    terms = find_terms(query_text, query, text, document, similarity)
    return Explanation(id, query_text, text, terms, notes, picture, page, document.boxes, similarity)


def _aligned(encoded: Encoded) -> Encoded:
    """Forgets sources that are not one to a row, as after pooling: they would point at the wrong words."""
    sources = {name: getattr(encoded, name) for name in ("spans", "token_ids", "boxes")}
    misfits: dict[str, Any] = {
        name: None for name, source in sources.items() if source is not None and len(source) != len(encoded.rows)
    }
    return replace(encoded, **misfits)


def read_source(payload: dict[str, Any]) -> Page | None:
    match payload:
        case {"line": _}:  # a record's own `page` is not a page of its file
            return None
        case {"file": str(file), "page": int(number), "ocr": str(language)}:
            return read_page(file, number, ocr_language=language)
        case {"file": str(file), "page": int(number)}:
            return read_page(file, number)
    return None
