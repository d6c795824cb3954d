"""`li-adapter index`."""

import argparse
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from li_adapter.cli import arguments, output
from li_adapter.encoders.base import DEFAULT_MODEL
from li_adapter.errors import InputError, MissingCollectionError
from li_adapter.index import LateIndex
from li_adapter.progress import Advance, ignore
from li_adapter.settings import IndexSettings
from li_adapter.stored.manifest import Manifest

if TYPE_CHECKING:
    from li_adapter.files import Reader
    from li_adapter.files.updating import FileReport

_NAMED_SKIPS = 50


def add_parser(commands: arguments.Commands) -> None:
    parser = arguments.add_command(commands, "index", "Index files and folders, or catch up with changes to them.")
    arguments.add_location(parser)
    parser.add_argument(
        "paths",
        type=Path,
        nargs="+",
        metavar="PATH",
        help="JSONL, CSV, TSV, text, Markdown, a PDF, an image or a folder",
    )
    group = parser.add_argument_group("reading")
    group.add_argument("--id-field", metavar="FIELD", help="of records (default: _id, id and the like)")
    group.add_argument(
        "--text-field", action="append", metavar="FIELD", help="of records; may be repeated (default: title and text)"
    )
    group.add_argument("--ocr", action="store_true", help="read pages that have no text layer with Tesseract")
    group.add_argument(
        "--ocr-language", metavar="LANGUAGE", help="such as deu or eng+fra; implies --ocr (default: eng)"
    )
    arguments.add_settings(parser)
    arguments.add_runtime(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    from li_adapter.files import Reader, find_files

    paths = [path.expanduser() for path in args.paths]
    reader = Reader(
        id_field=args.id_field,
        text_fields=args.text_field or (),
        ocr=args.ocr or args.ocr_language is not None,
        ocr_language=args.ocr_language or "eng",
    )
    with output.spinner("Checking the files"):
        files = find_files(paths)
        total = count_documents(reader, files)
    with output.spinner("Opening the index. A model is downloaded on first use"):
        index = _open_or_create(args)
    with index:
        report = index_files(index, reader, files, [path.resolve() for path in paths if path.is_dir()], total)
        held = len(index)
    _warn(report)
    changes = {"encoded": report.encoded, "unchanged": report.unchanged, "updated": report.refreshed}
    changes |= {"removed": report.removed, "skipped": len(report.skipped)}
    output.result(
        f"Read {output.counted(len(files), 'file')}: {output.tally(changes)}. "
        f"{args.collection} holds {output.counted(held, 'document')}."
    )
    return output.SKIPPED if report.skipped else 0


def count_documents(reader: Reader, files: Sequence[Path]) -> int:
    """Raises the error of any malformed file."""
    from li_adapter.files.pages import page_count
    from li_adapter.files.reader import has_pages

    return reader.check(files) + sum(map(page_count, filter(has_pages, files)))


def index_files(
    index: LateIndex, reader: Reader, files: Sequence[Path], folders: Sequence[Path], total: int
) -> FileReport:
    from li_adapter.files.updating import FileUpdate

    with _progress(total) as (read, indexed):
        return FileUpdate(index._own("take files"), reader, files, folders).run(read, indexed)


def _open_or_create(args: argparse.Namespace) -> LateIndex:
    try:
        index = LateIndex.open(args.location, args.collection, model=args.model, **arguments.runtime_options(args))
    except MissingCollectionError:
        options = arguments.all_options(args)
        options["filter_fields"] = list(dict.fromkeys(["file", *(args.filter_fields or ())]))
        return LateIndex.create(args.location, args.collection, args.model or DEFAULT_MODEL, **options)
    try:
        _check_settings(index._parts.catalog.manifest, arguments.given(args, IndexSettings))
    except InputError:
        index.close()
        raise
    return index


def _check_settings(manifest: Manifest, given: dict[str, Any]) -> None:
    """The same command may be run again, but it cannot change what the index was made with."""
    stored = {**vars(manifest), **vars(manifest.reduction), **(vars(manifest.model) if manifest.model else {})}
    for name, value in given.items():
        was = stored.get(name)
        if name == "filter_fields":
            same = set(value) <= set(manifest.filter_fields)
        else:
            same = was is not None if name == "selector" else value == was
        if not same:
            raise InputError(
                f"The index was made with {name} {was!r}, not {value!r}. Leave that out, or name a new collection."
            )


@contextmanager
def _progress(total: int) -> Iterator[tuple[Advance, Advance]]:
    """Reading has a bar of its own, since with OCR it is the slow part."""
    if not sys.stderr.isatty():
        yield ignore, ignore
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress, SpinnerColumn

    columns = (SpinnerColumn("line"), *Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, speed_estimate_period=600) as bars:
        read, indexed = (partial(bars.advance, bars.add_task(label, total=total)) for label in ("Reading", "Indexing"))
        yield read, indexed


def _warn(report: FileReport) -> None:
    for skipped in report.skipped[:_NAMED_SKIPS]:
        output.warning(f"Skipped: {skipped.message}")
    if unnamed := report.skipped[_NAMED_SKIPS:]:
        for file in dict.fromkeys(skipped.file for skipped in unnamed):
            output.warning(f"Skipped: some or all of {file}.")
    if files := report.empty:
        output.warning(f"{output.counted(len(files), 'file')} held no documents, such as {files[0]}.")
    if ids := report.taken_over:
        output.warning(
            f"{output.counted(len(ids), 'document')} from other files had the same ids, such as {ids[0]!r}, and "
            "gave way. To keep both, make the ids unique and index both files again."
        )
