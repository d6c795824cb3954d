"""The `li-adapter` command. Each command is a module whose `add_parser` sets `run`, and which imports little."""

import argparse
import io
import os
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn, override

from li_adapter.cli import attach, demo, drop_tokens, evaluate, fit, index, mine, optimize, output, search, status, sync
from li_adapter.errors import LateIndexError, LateIndexWarning

_COMMANDS = (demo, index, search, attach, sync, status, optimize, drop_tokens, evaluate, fit, mine)


class _Parser(argparse.ArgumentParser):
    @override
    def error(self, message: str) -> NoReturn:
        output.error(f"{message.rstrip('.')}. See {self.prog} --help.")
        sys.exit(output.USAGE)


class _Version(argparse.Action):
    @override
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> NoReturn:
        from importlib.metadata import version  # slow to import

        output.result(f"li-adapter {version('li-adapter')}")
        parser.exit()


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="li-adapter", description="Late-interaction search for Qdrant.")
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in _COMMANDS:
        command.add_parser(commands)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command and returns its exit status, which is 0 if its `run` returns None."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for locales that lack a document's characters
    try:
        args = build_parser().parse_args(argv)
        with warnings.catch_warnings(action="default", category=LateIndexWarning):
            warnings.showwarning = lambda message, *_, **__: output.warning(str(message))
            exit_status: int | None = args.run(args)
        sys.stdout.flush()
    except KeyboardInterrupt:
        output.note("Interrupted. Run the command again to finish it.")
        return output.INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes it once more on exit
        return output.BROKEN_PIPE
    except ModuleNotFoundError as error:  # an install may leave out torch and what depends on it
        output.error(f"This needs {error.name}, which is not installed. Install li-adapter with all its dependencies.")
        return output.FAILED
    except (LateIndexError, OSError) as error:
        output.error(str(error))
        return output.FAILED
    return exit_status or 0
