"""Finds the files under some paths and streams their documents."""

import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import filterfalse
from pathlib import Path

from li_adapter.errors import InputError
from li_adapter.files.documents import Document, Skipped
from li_adapter.files.lines import line_error
from li_adapter.files.ocr import check_tesseract
from li_adapter.files.pages import PAGE_SUFFIXES, EarlierReading, read_pages
from li_adapter.files.passages import read_passages
from li_adapter.files.records import Fields
from li_adapter.inputs import as_payload, as_text
from li_adapter.stored.ids import document_id

_JSONL = (".jsonl", ".ndjson")
_TABLES = (".csv", ".tsv")
_MARKDOWN = (".md", ".markdown", ".mdx")
SUFFIXES = (*_JSONL, *_TABLES, *_MARKDOWN, ".txt", ".text", ".rst", *PAGE_SUFFIXES)


def find_files(paths: Iterable[str | os.PathLike[str]]) -> list[Path]:
    """Lists each readable kind of file once, in the order of `paths` and sorted within a folder.

    A result is the file's identity: absolute, with links among its folders resolved. As a string, it is the `file` in
    its documents' payloads.
    """
    found: list[Path] = []
    for path in map(Path, paths):
        if path.is_dir():
            inside = sorted(_walk(path.resolve()))
            if not inside:
                raise InputError(f"{path} holds no files to index. The known types are {' '.join(SUFFIXES)}.")
            found += inside
        elif not path.is_file():
            raise InputError(f"There is no file or folder at {path}. Check the path.")
        elif path.suffix.lower() not in SUFFIXES:
            raise InputError(f"{path} is of an unknown type. Convert or rename it to one of {' '.join(SUFFIXES)}.")
        else:
            found.append(path.parent.resolve() / path.name)
    for path in found:
        if str(path) != str(path).encode(errors="replace").decode():
            raise InputError(f"The name {str(path)!a} is not UTF-8. Rename the file.")
    return list(dict.fromkeys(found))


def _walk(folder: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename} cannot be listed ({error.strerror}). Check its permissions.") from error

    for parent, folders, names in folder.walk(on_error=refuse):
        folders[:] = [name for name in folders if not name.startswith(".")]
        for name in names:
            path = parent / name
            if not name.startswith(".") and path.suffix.lower() in SUFFIXES and path.is_file():
                yield path


def has_pages(file: Path) -> bool:
    return file.suffix.lower() in PAGE_SUFFIXES


class Reader:
    """Reads the files of one run, and refuses an id that it has met in another place.

    A malformed text, JSONL or table file raises an error. A PDF, an image or a page that cannot be read is added to
    `skipped`, and reading goes on. `page_images` gives pages as pictures, for a page model, instead of as text.
    """

    def __init__(
        self,
        *,
        id_field: str | None = None,
        text_fields: Sequence[str] = (),
        page_images: bool = False,
        ocr: bool = False,
        ocr_language: str = "eng",
    ) -> None:
        self.skipped: list[Skipped] = []
        self._fields = Fields(id_field, [text_fields] if isinstance(text_fields, str) else text_fields)
        self.page_images = page_images
        self._ocr_language = ocr_language if ocr else None
        self._places: dict[int | str, tuple[Path, str]] = {}
        if self._ocr_language is not None:
            check_tesseract(self._ocr_language)

    def check(self, files: Iterable[Path]) -> int:
        """Raises the errors that reading would, before anything is written. Counts the documents, pages aside."""
        count = 0
        for file in filterfalse(has_pages, files):
            for document in self.read(file):
                count += 1
                try:
                    document_id(document.id)
                    as_text(document.text, "this record")
                    as_payload(document.payload, "this record")
                except InputError as error:
                    raise line_error(file, document.payload["line"], str(error)) from None
        return count

    def read(self, file: Path, earlier: EarlierReading = lambda *_: None) -> Iterator[Document]:
        """Streams the documents of one of `find_files`' results."""
        for item in self._items(file, earlier):
            if isinstance(item, Skipped):
                self.skipped.append(item)
                continue
            unit = "line" if "line" in item.payload else "page"
            place = (file, f"{unit} {item.payload[unit]}")
            if (first := self._places.setdefault(item.id, place)) != place:
                raise InputError(
                    f"The id {item.id!r:.200} is in {first[0]}, {first[1]} and again in {file}, {place[1]}. "
                    "Make the ids unique, or name another field: --id-field."
                )
            yield item

    def _items(self, file: Path, earlier: EarlierReading) -> Iterator[Document | Skipped]:
        if has_pages(file):
            return read_pages(file, as_images=self.page_images, ocr_language=self._ocr_language, earlier=earlier)
        if self.page_images:
            return iter(
                [Skipped(file, None, f"{file} is text, and a page model reads PDFs and images. Use a text model.")]
            )
        suffix = file.suffix.lower()
        if suffix in _JSONL:
            return self._fields.read_jsonl(file)
        if suffix in _TABLES:
            return self._fields.read_table(file)
        return read_passages(file, markdown=suffix in _MARKDOWN)
