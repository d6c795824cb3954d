"""Finds the best page of each PDF in a folder, and saves the best of all with the matching words marked.

    python examples/search_pdfs.py FOLDER "a question" [--model NAME] [--save page.png]

With a page model, such as vidore/colpali-v1.3-hf, pages are read as pictures and the mark is a heat map.
`li-adapter index` does the same job and keeps the index; this shows the parts. It needs the `pdf` extra.
"""

import argparse
from itertools import batched
from pathlib import Path
from tempfile import TemporaryDirectory

from li_adapter import LateIndex
from li_adapter.files import Reader, find_files

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("folder", type=Path)
parser.add_argument("question")
parser.add_argument("--model", default="colbert-ir/colbertv2.0")
parser.add_argument("--save", type=Path, default=Path("page.png"), help="ends in .png or .html")
args = parser.parse_args()

files = [file for file in find_files([args.folder]) if file.suffix.lower() == ".pdf"]

with TemporaryDirectory() as folder, LateIndex.create(folder, "pages", args.model) as index:
    as_images = index.status().encodes == "images"
    reader = Reader(page_images=as_images)
    for pages in batched((page for file in files for page in reader.read(file)), 16, strict=False):
        index.add(
            ids=[page.id for page in pages],
            texts=None if as_images else [page.text for page in pages],
            images=[page.image for page in pages] if as_images else None,
            payloads=[page.payload for page in pages],
        )
    for skipped in reader.skipped:
        print(f"Skipped: {skipped.message}")

    hits = index.search(args.question, k=3, group_by="file")
    for hit in hits:
        print(f"{hit.relevance:.2f} {Path(hit.payload['file']).name}, page {hit.payload['page']}")
    if hits:
        index.explain(args.question, hits[0].id, open_file=True).save(args.save)
        print(f"Saved {args.save}")
