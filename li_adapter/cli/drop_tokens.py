"""`li-adapter drop-tokens`."""

import argparse
from contextlib import closing

from li_adapter.cli import arguments, output
from li_adapter.errors import InputError
from li_adapter.opening import connected
from li_adapter.stored import locating
from li_adapter.sync import attaching


def add_parser(commands: arguments.Commands) -> None:
    parser = arguments.add_command(commands, "drop-tokens", "Delete what attach made. The collection itself stays.")
    arguments.add_location(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    # An index cannot be opened once the application's collection is gone, yet its tokens may remain.
    with connected(args.location, arguments.runtime_options(args)) as database, closing(database):
        names = [catalog.collection.name for catalog in locating.attached_catalogs(database, args.collection)]
        if not names:
            raise InputError(f"No tokens are attached to {args.collection!r}. Name the application's own collection.")
        attaching.drop_tokens(database, args.collection)
    output.result(f"Dropped {' and '.join(names)}.")
