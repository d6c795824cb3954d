"""The `li-adapter` command. Each command is a module whose `add_parser` sets `run`, and which imports little."""

import argparse
import io
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module, util
from typing import NoReturn, override

from li_adapter.cli import output
from li_adapter.errors import LateIndexError, LateIndexWarning

_COMMANDS = "demo index search attach sync status optimize drop_tokens evaluate fit mine"


class _Parser(argparse.ArgumentParser):
    @override
    def error(self, message: str) -> NoReturn:
        output.error(f"{message.rstrip('.')}. See {self.prog} --help.")
        sys.exit(output.USAGE)


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="li-adapter", description="Late-interaction search for Qdrant.")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in _COMMANDS.split():
        if util.find_spec(f"{__name__}.{name}"):
            import_module(f"{__name__}.{name}").add_parser(commands)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command and returns its exit status, which is 0 if its `run` returns None."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for locales that lack a document's characters
    try:
        args = build_parser().parse_args(argv)
        with warnings.catch_warnings(action="default", category=LateIndexWarning):
            warnings.showwarning = lambda message, *_, **__: output.warning(str(message))
            status: int | None = args.run(args)
        sys.stdout.flush()
    except KeyboardInterrupt:
        output.note("Interrupted. Run the command again to finish it.")
        return output.INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes it once more on exit
        return output.BROKEN_PIPE
    except (LateIndexError, OSError) as error:
        output.error(str(error))
        return output.FAILED
    return status or 0
