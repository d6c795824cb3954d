"""`li-adapter fit`."""

import argparse
import shlex
from typing import TYPE_CHECKING

from li_adapter.cli import arguments, output
from li_adapter.cli.mine import add_questions, read_questions

if TYPE_CHECKING:
    from li_adapter.fitting import FitReport


def add_parser(commands: arguments.Commands) -> None:
    parser = arguments.add_command(commands, "fit", "Learn from an index how to store its corpus in fewer vectors.")
    arguments.add_location(parser)
    parser.add_argument("output", metavar="OUTPUT", help="a new file for a selector, or a new folder for a projection")
    method = parser.add_mutually_exclusive_group()
    method.add_argument(
        "--factor", type=float, default=3, metavar="N", help="fit a selector that keeps one token in N (default: 3)"
    )
    method.add_argument("--projection", type=int, metavar="C", help="fit ConstBERT's projection to C vectors instead")
    parser.add_argument("--documents", type=int, metavar="N", help="the most to learn from (default: 5000)")
    parser.add_argument("--rounds", type=int, metavar="N", help="with new hard negatives between them (default: 2)")
    parser.add_argument("--steps", type=int, metavar="N", help="of gradient descent in each round (default: 300)")
    add_questions(parser)
    arguments.add_image_folder(parser)
    arguments.add_runtime(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    from li_adapter.fitting.fits import FitOptions, fit_projection, fit_selector

    options = arguments.given(args, FitOptions)
    with arguments.open_index(args) as index:
        questions = read_questions(index, args)
        if args.projection is None:
            _show(fit_selector(index, questions, args.output, args.factor, **options), "selector")
        else:
            _show(fit_projection(index, questions, args.output, args.projection, **options), "projection")
    if not args.qrels:
        output.result("Without --qrels, relevance is assumed, so trust R@10 more than nDCG@10.")
    flag = "--selector" if args.projection is None else "--overflow truncate --model"
    output.result(f"To use it, give index or attach: {flag} {shlex.quote(args.output)}")


def _show(report: FitReport, method: str) -> None:
    output.result(
        f"Learnt from {report.trained_queries:,} queries and {report.documents:,} documents. "
        f"On {report.held_out_queries:,} other queries:"
    )
    output.result()
    output.result(f"{'':12}{'vectors':>9}{'nDCG@10':>9}{'R@10':>7}")
    for name, quality in {"full tokens": report.full, method: report.fitted, "pooling": report.pooled}.items():
        output.result(f"{name:12}{quality.rows:9.1f}{quality.ndcg:9.3f}{quality.recall:7.3f}")
    output.result()
    mean, low, high = report.lead
    assert low is not None and high is not None  # noqa: PT018
    verdict = "is better than" if low > 0 else "is worse than" if high < 0 else "cannot be told from"
    output.result(f"In nDCG@10 the {method} {verdict} pooling: {mean:+.3f} (95% interval {low:+.3f} to {high:+.3f}).")
