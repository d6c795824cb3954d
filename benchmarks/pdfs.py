"""Finds the pages that answer questions about PDFs, with ColBERTv2 and with BM25, from the text layer and from scans.

    python benchmarks/pdfs.py FOLDER [--cache FOLDER] [--threads N]

FOLDER holds the PDFs and questions.jsonl, whose lines have `text`, `file` and the evidence `pages`, counted from 1.
The scans are simulated from the same pages: grey, 200 dpi, slightly turned, noisy and compressed as JPEG.
"""

import argparse
import json
import sys
from collections.abc import Callable
from pathlib import Path

import li_adapter  # isort: skip

import bm25s
import numpy as np
import pypdfium2
import snowballstemmer
from corpora import DEFAULT_CACHE
from PIL import Image

from li_adapter.files import Reader, find_files, read_jsonl

TOP = 3
DPI = 200

type Rank = Callable[[str, str | None], list[int]]  # the best pages for a question, within one file or all


def write_scan(source: Path, target: Path) -> Path:
    random = np.random.default_rng(0)
    pictures = []
    for page in pypdfium2.PdfDocument(source):
        picture = page.render(scale=DPI / 72, grayscale=True).to_pil()
        turned = picture.rotate(random.uniform(-0.5, 0.5), Image.Resampling.BICUBIC, fillcolor=255)
        noisy = np.asarray(turned) + random.normal(0, 6, turned.size[::-1])
        pictures.append(Image.fromarray(noisy.clip(0, 255).astype(np.uint8)))
    pictures[0].save(target, save_all=True, append_images=pictures[1:], resolution=DPI, quality=60)
    return target


def read_pages(folder: Path, cache: Path, scanned: bool) -> list[dict]:
    """Each page's file name, number and text, as `li-adapter index` reads them."""
    if not (saved := cache / "pages.json").exists():
        cache.mkdir(parents=True, exist_ok=True)
        files = sorted(folder.glob("*.pdf"))
        reader = Reader(ocr=scanned)
        pages = [
            {"file": file.name, "page": document.payload["page"], "text": document.text}
            for file in find_files([write_scan(file, cache / file.name) for file in files] if scanned else files)
            for document in reader.read(file)
        ]
        for skipped in reader.skipped:
            print(skipped.message, file=sys.stderr)
        saved.write_text(json.dumps(pages))
    return json.loads(saved.read_text())


def late_index(pages: list[dict], folder: Path, threads: int | None) -> li_adapter.LateIndex:
    opener = li_adapter.LateIndex.open if folder.exists() else li_adapter.LateIndex.create
    index = opener(folder, "pages", threads=threads)
    if len(index) < len(pages):
        index.add(range(len(pages)), [page["text"] for page in pages], payloads=[{"file": p["file"]} for p in pages])
    return index


def late_ranker(index: li_adapter.LateIndex) -> Rank:
    def rank(question: str, file: str | None) -> list[int]:
        within = file and {"must": [{"key": "file", "match": {"value": file}}]}
        return [hit.id for hit in index.search(question, TOP, filter=within)]

    return rank


def bm25_ranker(pages: list[dict]) -> Rank:
    options = {"stemmer": snowballstemmer.stemmer("english"), "stopwords": "en", "show_progress": False}
    ranker = bm25s.BM25()
    ranker.index(bm25s.tokenize([page["text"] for page in pages], **options), show_progress=False)

    def rank(question: str, file: str | None) -> list[int]:
        scores = ranker.get_scores(bm25s.tokenize([question], return_ids=False, **options)[0])
        return [place for place in np.argsort(-scores, kind="stable") if file in (None, pages[place]["file"])][:TOP]

    return rank


def share_answered(rank: Rank, pages: list[dict], questions: list[dict], own_file: bool) -> str:
    answered = sum(
        any(
            pages[place]["file"] == question["file"] and pages[place]["page"] in question["pages"]
            for place in rank(question["text"], question["file"] if own_file else None)
        )
        for question in questions
    )
    return f"{answered} ({answered / len(questions):.0%})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cache", type=Path, default=DEFAULT_CACHE, help="where scans, texts and indexes are kept")
    parser.add_argument("--threads", type=int)
    args = parser.parse_args()
    questions = [question for _, question in read_jsonl(args.folder / "questions.jsonl")]
    print(f"Of {len(questions)} questions, those with an evidence page in the top {TOP}:\n")
    print("| Text from | Pages | Ranker | Among all files | Within the question's file |\n|---|---|---|---|---|")
    for source, scanned in (("text layer", False), ("OCR of scans", True)):
        cache = args.cache / args.folder.resolve().name / ("scans" if scanned else "text")
        pages = read_pages(args.folder, cache, scanned)
        with late_index(pages, cache / "index", args.threads) as index:
            for name, rank in (("ColBERTv2", late_ranker(index)), ("BM25", bm25_ranker(pages))):
                shares = " | ".join(share_answered(rank, pages, questions, own_file) for own_file in (False, True))
                print(f"| {source} | {len(pages)} | {name} | {shares} |", flush=True)


if __name__ == "__main__":
    main()
