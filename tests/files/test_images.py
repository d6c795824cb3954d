import base64
import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from li_adapter.errors import InputError
from li_adapter.images import load_image, read_image_field

GREYS = np.random.default_rng(0).integers(0, 256, (6, 4), dtype=np.uint8)
GREYS[0] = 255
PLAIN = Image.fromarray(GREYS).convert("RGB")


def saved(image, format="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()


def sideways(format):
    exif = Image.Exif()
    exif[0x0112] = 6
    return saved(PLAIN.rotate(90, expand=True), format, exif=exif)


def with_clear_top():
    pixels = np.array(PLAIN.convert("RGBA"))
    pixels[0] = 0
    return Image.fromarray(pixels)


def with_palette():
    image = Image.fromarray(GREYS).convert("P")
    image.putpalette([level for level in range(255) for _ in "RGB"] + [0, 0, 0])
    return image


@pytest.mark.parametrize(
    "source",
    [
        pytest.param(sideways("PNG"), id="exif"),
        pytest.param(sideways("TIFF"), id="exif tiff"),
        pytest.param(Image.open(io.BytesIO(sideways("PNG"))), id="exif on a PIL image"),
        pytest.param(saved(PLAIN.convert("CMYK"), "TIFF"), id="cmyk"),
        pytest.param(saved(with_clear_top()), id="alpha"),
        pytest.param(saved(with_clear_top().convert("LA")), id="grey alpha"),
        pytest.param(saved(with_palette(), transparency=255), id="palette alpha"),
        pytest.param(saved(Image.fromarray(GREYS.astype(np.uint16) * 257)), id="16 bits"),
    ],
)
def test_every_form_gives_the_plain_image(source):
    image = load_image(source)
    assert image.mode == "RGB"
    np.testing.assert_array_equal(image, PLAIN)
    np.testing.assert_array_equal(load_image(image), PLAIN)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("side", [9_000, 10_000, 60_000])
def test_size_is_refused_from_the_header_alone(side):
    data = bytearray(saved(PLAIN))
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    with pytest.raises(InputError, match="80,000,000"):
        load_image(bytes(data))


@pytest.mark.parametrize(
    ("source", "cause"),
    [(b"words", "not an image"), (saved(PLAIN)[:60], "cannot be read"), ("absent.png", "No such file"), (7, "not int")],
    ids=["text", "cut short", "absent", "number"],
)
def test_bad_images_name_the_cause(source, cause):
    with pytest.raises(InputError, match=cause):
        load_image(source)


@pytest.mark.parametrize("format", ["PNG", "JPEG", "TIFF", "WEBP", "GIF", "BMP"])
def test_a_field_may_hold_base64_a_data_uri_or_a_path(tmp_path, format):
    data = saved(PLAIN, format)
    (tmp_path / "page").write_bytes(data)  # a name that is valid base64 too
    text = base64.b64encode(data).decode()
    for value in text, base64.encodebytes(data).decode(), f"data:image/x;base64,{text}", "page", str(tmp_path / "page"):
        assert read_image_field(value, tmp_path) == data


def test_a_field_cannot_reach_outside_the_folder(tmp_path):
    folder = tmp_path / "images"
    folder.mkdir()
    (tmp_path / "private.png").write_bytes(saved(PLAIN))
    (folder / "link.png").symlink_to(tmp_path / "private.png")
    for value in "../private.png", "link.png", str(tmp_path / "private.png"):
        with pytest.raises(InputError, match="outside"):
            read_image_field(value, folder)
    with pytest.raises(InputError, match="never fetched"):
        read_image_field((tmp_path / "private.png").as_uri(), folder)
    with pytest.raises(InputError, match="name the folder"):
        read_image_field(str(tmp_path / "private.png"), None)


@pytest.mark.parametrize("value", [None, 3, "", "a\0b", "x" * 5001, "data:text/plain,hello", "."], ids=range(7))
def test_unusable_fields_are_errors(tmp_path, value):
    with pytest.raises(InputError):
        read_image_field(value, tmp_path)
