"""`li-adapter mine`."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from li_adapter.cli import arguments, output
from li_adapter.errors import InputError
from li_adapter.index import LateIndex

if TYPE_CHECKING:
    from li_adapter.fitting import Question

_MADE_QUERIES = 1000


def add_parser(commands: arguments.Commands) -> None:
    summary = "Print hard negatives as JSON lines that sentence-transformers trains on."
    parser = arguments.add_command(commands, "mine", summary)
    arguments.add_location(parser)
    parser.add_argument("--negatives", type=int, default=5, metavar="N", help="in each row (default: %(default)s)")
    parser.add_argument("--skip", type=int, default=0, metavar="N", help="hardest negatives, which may be relevant")
    add_questions(parser)
    arguments.add_runtime(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    from li_adapter.fitting import mine

    with arguments.open_index(args) as index:
        questions = read_questions(index, args)
        rows, served = 0, set()
        for row in mine(index, questions, args.negatives, args.skip):
            output.result_json(row)
            rows += 1
            served.add(row["query"])
    if not rows:
        raise InputError(
            f"No query has an answer with a text and {args.negatives + args.skip} other texts. "
            "Index more texts, or lower --negatives and --skip."
        )
    output.note(f"Wrote {output.counted(rows, 'row')}.")
    if unserved := len({question.text for question in questions} - served):
        output.warning(f"Queries left out for lack of an answer's text or of negatives: {unserved:,}.")


def add_questions(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("queries", "They are read as `eval` reads them, or else made from the documents.")
    source = group.add_mutually_exclusive_group()
    source.add_argument("--queries", type=Path, metavar="FILE")
    source.add_argument(
        "--make-queries", type=int, default=_MADE_QUERIES, metavar="N", help="how many (default: %(default)s)"
    )
    group.add_argument(
        "--qrels", type=Path, metavar="FILE", help="judgements (default: a query's best hit is relevant)"
    )
    group.add_argument("--id-field", metavar="FIELD", help="the payload field that holds the judgements' document ids")


def read_questions(index: LateIndex, args: argparse.Namespace) -> list[Question]:
    from li_adapter.evaluation.inputs import read_judgements, read_queries
    from li_adapter.fitting import given_questions, made_questions

    if args.qrels and not args.queries:
        raise InputError("--qrels needs --queries.")
    if args.id_field and not args.qrels:
        raise InputError("--id-field needs --qrels.")
    if not args.queries:
        return made_questions(index, args.make_queries)
    return given_questions(index, read_queries(args.queries), args.qrels and read_judgements(args.qrels), args.id_field)
