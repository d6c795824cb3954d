"""Reads a picture's words with the Tesseract program."""

import io
import os
import re
import shutil
import subprocess
from typing import TYPE_CHECKING

import numpy as np

from li_adapter.arrays import Floats
from li_adapter.errors import InputError, MissingExtraError

if TYPE_CHECKING:
    from PIL.Image import Image

TIMEOUT_SECONDS = 300


def check_tesseract(language: str) -> None:
    if not shutil.which("tesseract"):
        raise MissingExtraError("OCR needs the tesseract program on PATH. Install it: apt install tesseract-ocr.")
    installed = _run("--list-langs").splitlines()[1:]
    if not set(language.split("+")) <= set(installed):
        raise InputError(
            f"Tesseract has no language {language!r:.40}. Install it, or use one of {', '.join(installed)}."
        )


def recognise(image: Image, language: str) -> tuple[str, Floats]:
    """Returns the text and, for each character, its word's box as shares of the image."""
    picture = io.BytesIO()
    image.convert("L").save(picture, "PPM")
    # Segmentation mode 1 also finds which way up the page is.
    table = _run("stdin", "stdout", "-l", language, "--psm", "1", "tsv", picture=picture.getvalue())
    parts: list[str] = []
    boxes: list[tuple[int, int, int, int]] = []
    last_line = None
    for row in re.split(r"\r?\n", table.strip("\r\n"))[1:]:
        _, _, *line, _, left, top, width, height, _, word = row.split("\t")
        if word := word.strip():
            parts.append(word if last_line is None else f" {word}" if line == last_line else f"\n{word}")
            boxes += [(int(left), int(top), int(left) + int(width), int(top) + int(height))] * len(parts[-1])
            last_line = line
    return "".join(parts), np.array(boxes, np.float32).reshape(-1, 4) / np.array(image.size * 2, np.float32)


def _run(*arguments: str, picture: bytes = b"") -> str:
    try:
        return subprocess.run(
            ["tesseract", *arguments],
            input=picture,
            capture_output=True,
            check=True,
            timeout=TIMEOUT_SECONDS,
            env=os.environ | {"OMP_THREAD_LIMIT": "1"},
        ).stdout.decode()
    except subprocess.TimeoutExpired as error:
        raise InputError(f"Tesseract took over {TIMEOUT_SECONDS} seconds. Scan the page again.") from error
    except subprocess.CalledProcessError as error:
        cause = " ".join(error.stderr.decode(errors="replace").split())
        raise InputError(f"Tesseract failed ({cause:.200}). Check its installation, or scan the page again.") from error
