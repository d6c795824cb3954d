"""`li-adapter sync`, once or as a service."""

import argparse
import os
import re
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from li_adapter.cli import arguments, output
from li_adapter.errors import StoreError
from li_adapter.index import LateIndex
from li_adapter.results import SyncReport
from li_adapter.sync.syncing import SyncOptions, check_sync_options

GRACE_SECONDS = 5
_FIRST_RETRY_SECONDS = 1.0


def add_parser(commands: arguments.Commands) -> None:
    parser = arguments.add_command(commands, "sync", "Bring an attached collection's tokens up to date.")
    arguments.add_location(parser)
    parser.add_argument("--watch", action="store_true", help="keep syncing until SIGTERM or Ctrl-C")
    parser.add_argument(
        "--interval",
        type=arguments.at_least(0.1),
        default=10.0,
        metavar="SECONDS",
        help="the pause between passes of --watch (default: 10)",
    )
    add_scanning(parser)
    arguments.add_image_folder(parser)
    arguments.add_runtime(parser)
    parser.set_defaults(run=run)


def add_scanning(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("scanning")
    group.add_argument("--part", type=_part, metavar="I/N", help="take one of N shares of the documents, such as 2/8")
    group.add_argument("--max-rate", type=float, metavar="N", help="points to read a second")
    group.add_argument("--changed-field", metavar="FIELD", help="the application's timestamp of each last write")


def sync_options(args: argparse.Namespace) -> SyncOptions:
    options: SyncOptions = arguments.given(args, SyncOptions)
    check_sync_options(options)
    return options


def run(args: argparse.Namespace) -> None:
    options = sync_options(args)
    if args.watch:
        with _until_signalled() as stop, arguments.open_index(args) as index:
            _watch(index, options, args.interval, stop)
    else:
        with arguments.open_index(args) as index:
            sync_once(index, options)


def sync_once(index: LateIndex, options: SyncOptions) -> None:
    output.result(f"{_summary(index.sync(**options))}.")


def _watch(index: LateIndex, options: SyncOptions, interval: float, stop: threading.Event) -> None:
    """Logs the first pass, those that change something, and the one that ends an outage."""
    failures, quiet = 0, False
    while not stop.is_set():
        try:
            report = index.sync(**options | {"stop": stop})
        except StoreError as error:
            pause = min(_FIRST_RETRY_SECONDS * 2 ** min(failures, 6), max(interval, 30))
            output.warning(f"{_now()} {error} Trying again in {pause:g} s.")
            failures, quiet = failures + 1, False
        else:
            if not quiet or report.encoded or report.refreshed or report.removed:
                output.result(f"{_now()} {_summary(report)}.")
                sys.stdout.flush()
            failures, quiet, pause = 0, True, interval
        stop.wait(pause)
    output.result(f"{_now()} Stopped.")


@contextmanager
def _until_signalled() -> Iterator[threading.Event]:
    """A signal sets the event. A batch or a request that outlasts the grace is abandoned: the next sync repeats it."""
    stop, finished = threading.Event(), threading.Event()

    def shut_down() -> None:
        stop.set()
        if not finished.wait(GRACE_SECONDS):
            output.note(f"{_now()} Stopped without waiting for the work in hand.")
            os._exit(0)

    def handle(*_: object) -> None:
        # The interrupted code may hold the event's lock, so the handler must not take it.
        threading.Thread(target=shut_down, daemon=True).start()

    previous = {number: signal.signal(number, handle) for number in (signal.SIGTERM, signal.SIGINT)}
    try:
        yield stop
    finally:
        finished.set()
        for number, handler in previous.items():
            signal.signal(number, handler)


def _summary(report: SyncReport) -> str:
    changes = {"encoded": report.encoded, "updated": report.refreshed, "removed": report.removed}
    counts = output.tally(changes | {"skipped": report.skipped_count})
    return f"Checked {output.counted(report.checked, 'document')}: {counts}"


def _now() -> str:
    return f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"


def _part(text: str) -> tuple[int, int]:
    if not (found := re.fullmatch(r"(\d{1,9})/(\d{1,9})", text)):
        raise argparse.ArgumentTypeError("write it as 2/8, for the second of eight parts")
    return int(found[1]), int(found[2])
