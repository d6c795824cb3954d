"""`li-adapter eval`."""

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from li_adapter.cli import arguments, output
from li_adapter.errors import InputError

if TYPE_CHECKING:
    from li_adapter.evaluation import Comparison, EffortReport
    from li_adapter.evaluation.runs import Run

_JUDGED = (
    "k",
    "candidates",
    "id_field",
    "bm25_language",
    "dense_model",
    "dense_vector",
    "cross_encoder",
    "cross_depth",
)
_UNJUDGED = ("sample", "target")


def add_parser(commands: arguments.Commands) -> None:
    parser = arguments.add_command(commands, "eval", "Measure search quality and speed on your own queries.")
    arguments.add_location(parser)
    parser.add_argument(
        "--queries", type=Path, required=True, metavar="FILE", help="JSONL, CSV, TSV, TREC topics, or one a line"
    )
    parser.add_argument("--qrels", type=Path, metavar="FILE", help="judgements, in BEIR's or TREC's format")
    parser.add_argument("--runs", type=Path, metavar="FOLDER", help="write a TREC run for each row of the table")
    parser.add_argument("--json", action="store_true", help="print one JSON object")

    group = parser.add_argument_group("with --qrels", argument_default=argparse.SUPPRESS)
    group.add_argument("-k", type=int, metavar="N", help="hits a query, and the depth of recall (default: 10)")
    group.add_argument("--candidates", type=int, metavar="N", help="documents to rerank (default: as a query needs)")
    group.add_argument("--id-field", metavar="FIELD", help="the payload field that holds the judgements' document ids")
    group.add_argument("--bm25-language", metavar="NAME", help="for stemming, or 'none' (default: english)")
    group.add_argument(
        "--no-bm25", dest="bm25_language", action="store_const", const=None, help="BM25 holds every text in memory"
    )
    group.add_argument(
        "--dense-model", metavar="MODEL", help="the sentence-transformers model of an attached collection"
    )
    group.add_argument("--dense-vector", metavar="NAME", help="of its vectors, if they have one")
    group.add_argument("--cross-encoder", metavar="MODEL", help="also measure this model as a last stage")
    group.add_argument("--cross-depth", type=int, metavar="N", help="hits that it reads (default: 20)")

    group = parser.add_argument_group("without --qrels", argument_default=argparse.SUPPRESS)
    group.add_argument("--sample", type=int, metavar="N", help="queries to search exhaustively (default: 50)")
    group.add_argument("--target", type=float, metavar="RECALL", help="the R@10 to reach (default: 0.98)")
    arguments.add_image_folder(parser)
    arguments.add_runtime(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    from li_adapter import evaluation
    from li_adapter.evaluation.systems import embedder

    options = _options(args)
    queries = evaluation.read_queries(args.queries)
    judgements = args.qrels and evaluation.read_judgements(args.qrels)
    if args.runs:
        args.runs.mkdir(parents=True, exist_ok=True)
    with arguments.open_index(args) as index:
        if model := options.pop("dense_model", None):
            with output.spinner("Loading the dense model"):
                options["embed"] = embedder(model, args.device, args.threads)
        if judgements:
            comparison = evaluation.compare(index, queries, judgements, **options)
            runs = {name: result.run for name, result in comparison.results.items()}
            _show_comparison(comparison, args.json)
        else:
            report = evaluation.measure_effort(index, queries, **options)
            runs = {f"candidates-{level.candidates or 'default'}": level.run for level in report.levels}
            _show_effort(report, args.json)
    for name, each in runs.items() if args.runs else ():
        evaluation.write_run(args.runs / f"{name}.run", name, each.rankings)


def _options(args: argparse.Namespace) -> dict[str, Any]:
    """Refuses options that would have no effect."""
    given = {name: getattr(args, name) for name in (*_JUDGED, *_UNJUDGED) if name in args}
    for name in given:
        flag = "-k" if name == "k" else f"--{name.replace('_', '-')}"
        if (name in _JUDGED) != bool(args.qrels):
            raise InputError(f"{flag} is for use {'without' if args.qrels else 'with'} --qrels.")
        needed = {"dense_vector": "dense_model", "cross_depth": "cross_encoder"}.get(name, name)
        if needed not in given:
            raise InputError(f"{flag} needs --{needed.replace('_', '-')}.")
    return {**given, "progress": sys.stderr.isatty()}


def _show_comparison(comparison: Comparison, as_json: bool) -> None:
    if as_json:
        systems = {
            name: {**result.measures, **_times(result.run), "lead": result.lead and result.lead._asdict()}
            for name, result in comparison.results.items()
        }
        output.result_json({"queries": comparison.queries, "documents": comparison.documents, "systems": systems})
        return
    output.result(f"Judged queries: {comparison.queries:,}. Documents: {comparison.documents:,}.")
    print_table(comparison.table())


def _show_effort(report: EffortReport, as_json: bool) -> None:
    from li_adapter.evaluation.effort import MOST_EXHAUSTIVE

    advised = report.advised
    if as_json:
        levels = [{"candidates": each.candidates, "R@10": each.recall, **_times(each.run)} for each in report.levels]
        output.result_json(
            {**vars(report), "levels": levels, "advised": advised and {"candidates": advised.candidates}}
        )
        return
    reference = "every document" if report.exhaustive else f"{MOST_EXHAUSTIVE:,} candidates"
    output.result(
        f"Sampled queries: {report.queries:,}. Documents: {report.documents:,}. Reference: MaxSim over {reference}."
    )
    print_table(report.table())
    output.result()
    if advised is None:
        most = report.levels[-1].candidates
        output.result(
            f"No setting reached R@10 of {report.target:g}. Use candidates={most} or more, or a lower --target."
        )
    else:
        setting = "the default" if advised.candidates is None else f"candidates={advised.candidates}"
        output.result(f"Use {setting}: its R@10 of {advised.recall:.3f} reaches the target of {report.target:g}.")


def _times(run: Run) -> dict[str, float]:
    return {"median_ms": run.milliseconds(), "p95_ms": run.milliseconds(95)}


def print_table(rows: list[list[str]]) -> None:
    first, *others = (max(map(len, column)) for column in zip(*rows, strict=True))
    output.result()
    for name, *cells in rows:
        output.result("  ".join([name.ljust(first), *map(str.rjust, cells, others, strict=True)]).rstrip())
