"""Turns image files, bytes and payload fields into upright RGB pages."""

import base64
import io
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from li_adapter.errors import InputError, LateIndexError, needs_extra

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_PIXELS = 80_000_000  # A3 at 600 dpi fits
MAX_FIELD_BYTES = 64 * 2**20

# Pillow knows many more formats, and hands some of them to other programs.
_FORMATS = ("PNG", "JPEG", "TIFF", "WEBP", "GIF", "BMP", "AVIF")
_SIGNATURE = re.compile(rb"\x89PNG|\xff\xd8\xff|II[*+]\0|MM\0[*+]|RIFF....WEBP|GIF8|BM....\0{4}|....ftypavi", re.DOTALL)

type ImageSource = str | os.PathLike[str] | bytes | Image


def load_image(source: ImageSource, page: int = 1) -> Image:
    """Returns a new RGB image as a viewer would show it on white paper. `page` picks one of a TIFF file's pages."""
    with _opened(source) as image:
        if page != 1:
            image.seek(page - 1)
        if not 0 < image.width * image.height <= MAX_PIXELS:
            raise InputError(
                f"{_name(source)} is {image.width} x {image.height} pixels, and an image may have from 1 to "
                f"{MAX_PIXELS:,}. Resize it."
            )
        if image.mode == "F":
            raise InputError(f"{_name(source)} has floating-point pixels. Save it with 8 or 16 bits a channel.")
        return _upright_rgb(image)


def count_pages(source: ImageSource) -> int:
    """Only a TIFF's frames are pages; those of other formats are animations or previews."""
    with _opened(source) as image:
        return getattr(image, "n_frames", 1) if image.format == "TIFF" else 1


def read_image_field(value: Any, folder: str | os.PathLike[str] | None) -> bytes:
    """Returns the image that a payload field holds (base64 or a data URI) or names (a path under `folder`)."""
    if not isinstance(value, str) or not value:
        raise InputError(f"The image field holds {value!r:.60}. Store base64, a data URI or a path in it.")
    if len(value) * 3 // 4 > MAX_FIELD_BYTES:
        raise InputError(f"The image field holds over {MAX_FIELD_BYTES >> 20} MiB. Store a smaller image.")
    is_data_uri = value[:5].lower() == "data:"
    # Base64 can look like a path (a JPEG's starts with "/9j/"), so the decoded bytes decide.
    data = _from_base64(value.partition(",")[2] if is_data_uri else value)
    if _SIGNATURE.match(data):
        return data
    if is_data_uri:
        raise InputError(f"The data URI holds no base64 image. Store one of {', '.join(_FORMATS)}.")
    if re.match(r"[A-Za-z][A-Za-z0-9+.-]+://", value):
        raise InputError(f"The image field holds a URL, {value!r:.80}, and URLs are never fetched. Store a path.")
    if folder is None:
        raise InputError(
            f"{value!r:.80} is not a base64 image. If it is a path, name the folder that holds the images."
        )
    return _read_under(Path(folder).resolve(), value)


def _from_base64(text: str) -> bytes:
    try:
        return base64.b64decode("".join(text.split()), validate=True)
    except ValueError:
        return b""


def _read_under(folder: Path, name: str) -> bytes:
    try:
        path = (folder / name).resolve()
        if not path.is_relative_to(folder):
            problem = "it lies outside that folder"
        elif not path.is_file():
            problem = "there is no such file"
        elif path.stat().st_size > MAX_FIELD_BYTES:
            problem = f"it is over {MAX_FIELD_BYTES >> 20} MiB"
        else:
            return path.read_bytes()
    except (OSError, ValueError) as error:
        problem = getattr(error, "strerror", None) or "it is not a valid path"
    raise InputError(f"Cannot read the image {name!r:.200} under {folder}: {problem}. Correct the field or the folder.")


def _name(source: ImageSource) -> str:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else "The image"


@contextmanager
def _opened(source: ImageSource) -> Iterator[Image]:
    """Reads the header only. Decoding errors in the block become ours."""
    with needs_extra("pdf"):
        import PIL.Image

    if not isinstance(source, str | os.PathLike | bytes | PIL.Image.Image):
        raise InputError(f"An image must be a path, bytes or a PIL image, not {type(source).__name__}.")
    try:
        if isinstance(source, PIL.Image.Image):
            yield source
            return
        with warnings.catch_warnings(action="ignore", category=PIL.Image.DecompressionBombWarning):  # ours is lower
            image = PIL.Image.open(io.BytesIO(source) if isinstance(source, bytes) else source, formats=_FORMATS)
        with image:
            yield image
    except LateIndexError, MemoryError:
        raise
    except PIL.Image.DecompressionBombError as error:
        raise InputError(f"{_name(source)} has over {MAX_PIXELS:,} pixels, the limit. Resize it.") from error
    except PIL.UnidentifiedImageError as error:
        raise InputError(f"{_name(source)} is not an image. Save it as one of {', '.join(_FORMATS)}.") from error
    except Exception as error:  # Pillow's decoders raise many types for a damaged file
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"{_name(source)} cannot be read ({cause}). Check the file, or save it again.") from error


def _upright_rgb(image: Image) -> Image:
    import PIL.Image
    import PIL.ImageOps

    image = PIL.ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):  # Pillow would clip 16-bit grey to white instead of scaling it
        levels = np.asarray(image)
        grey = (levels.clip(0, 65535) >> 8).astype(np.uint8)
        if "transparency" in image.info:
            grey[levels == image.info["transparency"]] = 255
        image = PIL.Image.fromarray(grey)
    if image.has_transparency_data:
        image = PIL.Image.alpha_composite(PIL.Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
