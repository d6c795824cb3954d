"""Cuts text and Markdown into passages that read well as hits."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from li_adapter.files.documents import Document
from li_adapter.files.lines import read_lines

PASSAGE_CHARACTERS = 1_000  # about 220 English word pieces: one window of ColBERTv2
_PARAGRAPH_CHARACTERS = 100_000  # bounds memory on a file without blank lines

_HEADING = re.compile(r" {0,3}#{1,6}(\s|$)")
_UNDERLINE = re.compile(r" {0,3}(={3,}|-{3,}|~{3,}|\*{3,})$")
_FENCE = re.compile(r"\s*(`{3,}(?=[^`]*$)|~{3,})")
# Each matches up to the last place of its kind to cut at; better kinds come first.
_CUTS = [re.compile(f"(?s).*(?:{end})") for end in (r"[.!?][\"')]?\s|[\u3002\uff01\uff1f\u0964]", r"\n", r"\s")]
_SPACE = re.compile(r"\s*")


class _Block(NamedTuple):
    line: int
    text: str
    is_heading: bool = False


def read_passages(path: Path, *, markdown: bool) -> Iterator[Document]:
    pieces = (piece for block in _blocks(path, markdown) for piece in _cut(block))
    for number, blocks in enumerate(_pack(pieces), 1):
        text = "\n\n".join(block.text for block in blocks)
        yield Document(f"{path}#{number}", {"file": str(path), "line": blocks[0].line}, text=text)


def _blocks(path: Path, markdown: bool) -> Iterator[_Block]:
    """Yields headings and paragraphs. Fenced code has no headings."""
    lines: list[str] = []
    first = size = 0
    fence = ""
    for number, raw in read_lines(path):
        line = raw.rstrip()
        is_heading = markdown and not fence and bool(_HEADING.match(line))
        if lines and (not line or is_heading or size > _PARAGRAPH_CHARACTERS):
            yield _Block(first, "\n".join(lines))
            lines = []
        if not line:
            continue
        if not lines:
            first, size = number, 0
        lines.append(line)
        size += len(line)
        if markdown and (marks := _FENCE.match(line)):
            closes = marks[1].startswith(fence) and marks.end() == len(line)
            fence = marks[1] if not fence else "" if closes else fence
        elif is_heading or (len(lines) == 2 and not fence and _UNDERLINE.match(line)):
            yield _Block(first, "\n".join(lines), is_heading=True)
            lines = []
    if lines:
        yield _Block(first, "\n".join(lines))


def _cut(block: _Block) -> Iterator[_Block]:
    line, text, start = block.line, block.text, 0
    while len(text) - start > PASSAGE_CHARACTERS:
        limit = start + PASSAGE_CHARACTERS
        cuts = (found.end() for cut in _CUTS if (found := cut.match(text, start + PASSAGE_CHARACTERS // 2, limit)))
        end = next(cuts, limit)
        if piece := text[start:end].rstrip():
            yield _Block(line, piece)
        end = space.end() if (space := _SPACE.match(text, end)) else end
        line += text.count("\n", start, end)
        start = end
    yield block._replace(line=line, text=text[start:])


def _pack(blocks: Iterator[_Block]) -> Iterator[list[_Block]]:
    """Joins neighbours up to the size of a passage. A heading starts one, and stays with what follows it."""
    passage: list[_Block] = []
    size = 0
    for block in blocks:
        only_headings = passage and passage[-1].is_heading and size < PASSAGE_CHARACTERS // 4
        if passage and not only_headings and (block.is_heading or size + len(block.text) > PASSAGE_CHARACTERS):
            yield passage
            passage, size = [], 0
        passage.append(block)
        size += len(block.text) + 2
    if passage:
        yield passage
