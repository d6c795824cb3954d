"""`li-adapter optimize`."""

import argparse

from li_adapter.cli import arguments, output


def add_parser(commands: arguments.Commands) -> None:
    parser = arguments.add_command(commands, "optimize", "Compress staged documents and merge older generations.")
    arguments.add_location(parser)
    arguments.add_image_folder(parser)
    arguments.add_runtime(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    with arguments.open_index(args) as index:
        index.optimize()
        status = index.status()
    documents, generations = output.counted(status.documents, "document"), len(status.generations)
    output.result(f"Optimized {index.name}: {documents} in {output.counted(generations, 'generation')}.")
