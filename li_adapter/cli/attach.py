"""`li-adapter attach`."""

import argparse

from li_adapter.cli import arguments, output
from li_adapter.cli.sync import add_scanning, sync_once, sync_options
from li_adapter.index import LateIndex
from li_adapter.results import Estimate


def add_parser(commands: arguments.Commands) -> None:
    parser = arguments.add_command(commands, "attach", "Index an application's collection, which is only read.")
    arguments.add_location(parser)
    field = parser.add_mutually_exclusive_group()
    field.add_argument("--text-field", metavar="FIELD", help="the text's payload path (default: found from a sample)")
    field.add_argument("--image-field", metavar="FIELD", help="holds an image's path or base64, for a page model")
    arguments.add_image_folder(parser)
    parser.add_argument("--dry-run", action="store_true", help="estimate time, disk and memory, and write nothing")
    parser.add_argument("--replace", action="store_true", help="build other settings beside the index, then swap")
    add_scanning(parser)
    arguments.add_settings(parser)
    arguments.add_runtime(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    scanning, options = sync_options(args), arguments.all_options(args)
    source = (args.location, args.collection, args.text_field)
    if args.dry_run:
        with output.spinner("Encoding a sample"):
            estimate = LateIndex.estimate(*source, image_field=args.image_field, model=args.model, **options)
        _show(estimate)
        return
    with output.spinner("Attaching. A model is downloaded on first use"):
        index = LateIndex.attach(
            *source, image_field=args.image_field, model=args.model, replace=args.replace, sync=False, **options
        )
    with index:
        sync_once(index, scanning)


def _show(estimate: Estimate) -> None:
    from rich.filesize import decimal

    hours = estimate.hours
    duration = f"{hours:,.1f} hours" if hours >= 1 else output.counted(max(1, round(60 * hours)), "minute")
    output.result_table(
        {
            "field": estimate.field,
            "documents": f"{estimate.documents:,}, of which {estimate.sampled:,} were sampled",
            "vectors": f"{estimate.rows:,}",
            "encoding": f"{duration} on this machine",
            "disk": f"{decimal(estimate.disk_bytes)} a replica",
            "memory": f"{decimal(estimate.memory_bytes)} a replica",
        }
    )
    output.note("These are estimates. Nothing was written.")
