"""`li-adapter demo`: indexes Python's own help topics, and asks them a few questions."""

import argparse
import shlex
from contextlib import nullcontext
from pathlib import Path
from time import perf_counter

from li_adapter.cli import arguments, output
from li_adapter.cli.hits import show_excerpt, show_heading
from li_adapter.cli.index import count_documents, index_files
from li_adapter.encoders.base import DEFAULT_MODEL
from li_adapter.errors import MissingCollectionError
from li_adapter.index import LateIndex

COLLECTION = "python"
QUESTIONS = (
    "How do I leave a loop early?",
    "How can I make sure that cleanup code runs even after an error?",
    "Why does my default argument keep its value between calls?",
    "Which values count as false?",
    "How do I change a variable of the enclosing function?",
)
_LONGEST_TOPIC = 9_000  # characters; longer topics are whole chapters, which mostly repeat the short ones
_HITS = 2


def add_parser(commands: arguments.Commands) -> None:
    parser = arguments.add_command(commands, "demo", "Index Python's own help topics and answer a few questions.")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="leave the texts and the index there")
    parser.add_argument("--model", default=DEFAULT_MODEL, help="a name or a folder (default: %(default)s)")
    arguments.add_runtime(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    from tempfile import TemporaryDirectory

    from li_adapter.files import Reader

    with nullcontext(args.keep) if args.keep else TemporaryDirectory() as folder:
        topics, location = Path(folder, "topics").resolve(), Path(folder, "qdrant")
        files, reader = _write_topics(topics), Reader()
        total = count_documents(reader, files)
        output.note(f"Loading {args.model}. The first run downloads and converts it.")
        with _open_or_create(location, args) as index:
            with output.spinner("Loading"):
                index.encode_queries(QUESTIONS[:1])
            output.note(f"Indexing {total} passages from {len(files)} of Python's help topics.")
            index_files(index, reader, files, [], total)
            for question in QUESTIONS:
                _answer(index, question, topics)
    if args.keep:
        output.result(f'\nAsk your own: li-adapter search {shlex.quote(str(location))} {COLLECTION} "..." --explain')
    else:
        output.result('\nNow your own files: li-adapter index ./data docs FOLDER; li-adapter search ./data docs "..."')


def _write_topics(folder: Path) -> list[Path]:
    from pydoc_data.topics import topics

    folder.mkdir(parents=True, exist_ok=True)
    files = {text: folder / f"{name}.txt" for name, text in topics.items() if len(text) <= _LONGEST_TOPIC}
    for text, file in files.items():
        file.write_text(text, encoding="utf-8")
    return list(files.values())


def _open_or_create(location: Path, args: argparse.Namespace) -> LateIndex:
    options = arguments.runtime_options(args)
    try:
        return LateIndex.open(location, COLLECTION, model=args.model, **options)
    except MissingCollectionError:
        return LateIndex.create(location, COLLECTION, args.model, **options)


def _answer(index: LateIndex, question: str, topics: Path) -> None:
    start = perf_counter()
    hits = index.search(question, _HITS)
    output.result(f"\n{question}  ({1000 * (perf_counter() - start):.0f} ms)")
    for rank, hit in enumerate(hits, 1):
        show_heading(rank, hit, topics)
        show_excerpt(hit, question, lines=2)
