import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from li_adapter import images
from li_adapter.errors import InputError, MissingExtraError
from li_adapter.files import Reader, find_files, read_page
from li_adapter.files.pdf import Pdf
from tests.sample_pdfs import HEIGHT, LINES, WIDTH, write_pdf

needs_tesseract = pytest.mark.skipif(not shutil.which("tesseract"), reason="Tesseract is not installed")


def read(path, **options):
    reader = Reader(**options)
    return [document for file in find_files([path]) for document in reader.read(file)], reader.skipped


def centre(page, word):
    start = page.text.index(word)
    ((left, top, right, bottom),) = page.boxes(start, start + len(word))
    return (left + right) / 2 * WIDTH, (top + bottom) / 2 * HEIGHT


def test_each_page_is_a_document(tmp_path):
    path = write_pdf(tmp_path / "a.pdf", [[f"Café {number}"] for number in range(1, 41)])
    documents, skipped = read(path)
    assert [(document.id, document.text, document.payload) for document in documents] == [
        (f"{path}#page={number}", f"Café {number}", {"file": str(path), "page": number}) for number in range(1, 41)
    ]
    assert not skipped


@pytest.mark.parametrize(("drawn", "rotate"), [(0, 0), (90, 90), (180, 180), (270, 270), (0, 90), (0, 180), (270, 0)])
def test_a_rotated_page_equals_an_upright_one(tmp_path, drawn, rotate):
    plain = read_page(write_pdf(tmp_path / "plain.pdf"), 1)
    path = write_pdf(tmp_path / "turned.pdf", drawn=drawn, rotate=rotate)
    assert read(path)[0][0].text == "\n".join(LINES)
    assert centre(read_page(path, 1), "wait") == pytest.approx((20 + 9 * 12, 75), abs=3)
    (document,), _ = read(path, page_images=True)
    assert document.image.size == (1600, 1200)
    assert np.abs(np.asarray(document.image, int) - np.asarray(plain.image, int)).mean() < 0.2


def test_a_word_broken_over_two_lines_is_joined_and_has_two_boxes(tmp_path):
    page = read_page(write_pdf(tmp_path / "a.pdf", [["A bright king-", "fisher dives"]]), 1)
    assert page.text == "A bright kingfisher dives"
    first, second = page.boxes(9, 19)
    assert (first[0] * WIDTH, second[0] * WIDTH) == pytest.approx((20 + 9 * 12, 20), abs=1)


def test_unreadable_files_are_named_and_the_rest_is_read(tmp_path):
    write_pdf(tmp_path / "a.pdf", encrypted=True)
    write_pdf(tmp_path / "b.pdf", [])
    (tmp_path / "c.pdf").write_bytes(b"%PDF-1.4 and nothing else")
    (tmp_path / "d.pdf").touch()
    (tmp_path / "e.png").write_bytes(b"words")
    write_pdf(tmp_path / "f.pdf", [[], LINES])
    documents, skipped = read(tmp_path)
    assert [document.payload["page"] for document in documents] == [2]
    causes = ["encrypted", "no pages", "damaged", "empty", "not an image", "no text layer"]
    for item, name, cause in zip(skipped, "abcdef", causes, strict=True):
        assert (item.file.stem, item.page) == (name, 1 if name == "f" else None)
        assert cause in item.message.partition(item.file.name)[2]


def test_every_page_of_a_tiff_is_read_unless_it_is_too_large(tmp_path, monkeypatch):
    monkeypatch.setattr(images, "MAX_PIXELS", 100)
    first, *rest = (Image.new("L", (side, side)) for side in (4, 11, 6))
    first.save(tmp_path / "a.tiff", save_all=True, append_images=rest)
    documents, (skipped,) = read(tmp_path, page_images=True)
    assert [(document.payload["page"], document.image.width) for document in documents] == [(1, 4), (3, 6)]
    assert skipped.page == 2


@needs_tesseract
def test_scans_are_read_by_ocr(tmp_path):
    read_page(write_pdf(tmp_path / "a.pdf"), 1).image.save(scan := tmp_path / "scan.pdf")
    (layer, scanned), skipped = read(tmp_path, ocr=True)
    assert (scanned.text, scanned.payload["ocr"], skipped) == (layer.text, "eng", [])
    assert "ocr" not in layer.payload
    assert centre(read_page(scan, 1, ocr_language="eng"), "wait") == pytest.approx((20 + 9 * 12, 75), abs=3)


@needs_tesseract
def test_a_stamp_does_not_hide_a_scan_from_ocr(tmp_path, monkeypatch):
    monkeypatch.setattr(Pdf, "text", lambda self, number: "Page 7")
    assert read(write_pdf(tmp_path / "a.pdf"), ocr=True)[0][0].text == "\n".join(LINES)


@needs_tesseract
def test_ocr_reads_a_sideways_scan(tmp_path):
    page = read_page(write_pdf(tmp_path / "a.pdf", [LINES * 4]), 1)
    page.image.rotate(90, expand=True).save(scan := tmp_path / "scan.png")
    assert read(scan, ocr=True)[0][0].text.split() == page.text.split()
    assert centre(read_page(scan, 1, ocr_language="eng"), "wait") == pytest.approx((100, 204), abs=5)


@needs_tesseract
def test_ocr_is_checked_before_any_reading(monkeypatch):
    with pytest.raises(InputError, match="no language"):
        Reader(ocr=True, ocr_language="../eng")
    monkeypatch.setenv("PATH", "")
    with pytest.raises(MissingExtraError, match="apt install tesseract-ocr"):
        Reader(ocr=True)


def test_read_page_refuses_other_files_and_pages(tmp_path):
    with pytest.raises(InputError, match="no PDF or image"):
        read_page(Path(__file__), 1)
    with pytest.raises(InputError, match="no page 0"):
        read_page(write_pdf(tmp_path / "a.pdf"), 0)
