"""`li-adapter status`."""

import argparse
from dataclasses import asdict
from datetime import timedelta

from li_adapter.cli import arguments, output
from li_adapter.results import Backlog, Status


def add_parser(commands: arguments.Commands) -> None:
    parser = arguments.add_command(commands, "status", "Describe an index, and how far behind its tokens are.")
    arguments.add_location(parser)
    parser.add_argument("--json", action="store_true", help="print one object")
    parser.add_argument("--scan", action="store_true", help="read every attached document, to find edits too")
    arguments.add_image_folder(parser)
    group = parser.add_argument_group("health probe", "A threshold implies --check.")
    group.add_argument("--check", action="store_true", help="print one line, and exit with 1 if unhealthy")
    group.add_argument(
        "--max-behind", type=arguments.at_least(0), metavar="N", help="documents that may await a sync (default: 0)"
    )
    group.add_argument(
        "--max-age", type=arguments.at_least(0.0), metavar="SECONDS", help="since the last complete sync began"
    )
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    with arguments.open_index(args) as index, output.spinner("Counting"):
        status = index.status(scan=args.scan)
    checking = args.check or args.max_behind is not None or args.max_age is not None
    problems = _problems(status.backlog, args.max_behind or 0, args.max_age) if checking and status.backlog else []
    if args.json:
        described = asdict(status)
        if status.backlog:
            described["backlog"]["behind"] = status.backlog.behind
        output.result_json(described | ({"healthy": not problems} if checking else {}))
    elif checking:
        facts = [output.counted(status.documents, "document")]
        if status.backlog:
            facts += [f"{status.backlog.behind:,} behind", f"last sync {_age(status.backlog)}"]
        verdict = f"unhealthy ({'; '.join(problems)})" if problems else "ok"
        output.result(f"{verdict}: {', '.join(facts)}")
    else:
        output.result_table(_rows(status))
    return output.FAILED if problems else 0


def _problems(backlog: Backlog, max_behind: int, max_age: float | None) -> list[str]:
    problems = []
    if backlog.behind > max_behind:
        problems.append(f"more than {max_behind:,} behind")
    if max_age is not None and (backlog.seconds_since_sync is None or backlog.seconds_since_sync > max_age):
        problems.append(f"no sync in {max_age:g} seconds")
    return problems


def _rows(status: Status) -> dict[str, object]:
    rows: dict[str, object] = {
        "collection": status.collection,
        "model": status.model or "none; vectors are supplied",
        "preset": status.preset,
        "vector width": status.dim or "not set yet",
        "documents": f"{status.documents:,}",
        "staged": f"{status.staged:,}" + (" (near-lossless until a codebook suits them)" if status.staged else ""),
        "truncated": f"{status.truncated:,}",
        "generations": ", ".join(f"{number} holds {held:,}" for number, held in status.generations.items()) or "none",
        "kernel": status.kernel,
    }
    if backlog := status.backlog:
        rows |= {
            "attached to": output.counted(backlog.source_documents, "document"),
            "not indexed": f"{backlog.not_indexed:,}",
            "stale": "unknown without --scan" if backlog.stale is None else f"{backlog.stale:,}",
            "deleted": f"{backlog.orphaned:,}",
            "without content": f"{backlog.skipped:,}",
            "last sync": _age(backlog),
        }
    return rows


def _age(backlog: Backlog) -> str:
    seconds = backlog.seconds_since_sync
    return "never completed" if seconds is None else f"{timedelta(seconds=round(seconds))} ago"
