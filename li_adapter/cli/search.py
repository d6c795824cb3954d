"""`li-adapter search`."""

import argparse
import json
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, Any

from li_adapter.cli import arguments, output
from li_adapter.cli.hits import show_excerpt, show_heading
from li_adapter.errors import InputError
from li_adapter.index import LateIndex
from li_adapter.results import Hit, Hits
from li_adapter.search.requests import SearchOptions

if TYPE_CHECKING:
    from li_adapter.explain import Explanation


def add_parser(commands: arguments.Commands) -> None:
    parser = arguments.add_command(commands, "search", "Search an index.")
    arguments.add_location(parser)
    parser.add_argument("query", metavar="QUERY")
    group = parser.add_argument_group("hits")
    group.add_argument("-k", type=int, default=10, metavar="N", help="how many (default: 10)")
    group.add_argument("--offset", type=int, default=0, metavar="N", help="how many to pass over")
    group.add_argument("--filter", type=_json, metavar="JSON", help="a Qdrant filter")
    group.add_argument("--group-by", metavar="FIELD", help="only the best hit of each value, such as file")
    group.add_argument("--min-relevance", type=float, metavar="R", help="leave out weaker hits; 1 is a perfect match")
    group.add_argument("--candidates", type=int, metavar="N", help="to rerank (default: as many as the query needs)")
    group.add_argument("--cross-encoder", metavar="MODEL", help="orders the best hits again")
    group.add_argument("--cross-depth", type=int, metavar="N", help="how many hits it reads")
    group = parser.add_argument_group("output")
    group.add_argument("--json", action="store_true", help="one object a line")
    group.add_argument("--explain", action="store_true", help="show what each word of the query matched")
    group.add_argument("--save", type=_page, metavar="FILE", help="write the first hit's explanation as .html or .png")
    group.add_argument(
        "--open-files", action="store_true", help="let explanations show the PDFs and images that a server's hits name"
    )
    group.add_argument("--timings", action="store_true", help="report each stage's time on standard error")
    arguments.add_image_folder(parser)
    arguments.add_runtime(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    if not args.query.strip():
        raise InputError("The query is empty. Give some words to search for.")
    start = perf_counter()
    with arguments.open_index(args) as index:
        opened = perf_counter()
        with output.spinner("Searching. A model is downloaded on first use"):
            if args.timings:
                index.encode_queries(["warm"])  # so that loading the model is not counted as encoding
            starting = {"open": opened - start, "load model": perf_counter() - opened}
            hits = index.search(args.query, args.k, **arguments.given(args, SearchOptions))
        for rank, hit in enumerate(hits, args.offset + 1):
            explanation = _explanation(index, args, hit, saving=False) if args.explain else None
            if args.json:
                output.result_json(_as_json(hit, explanation))
            else:
                _show(rank, hit, args.query, explanation)
        if args.save and hits:
            _explanation(index, args, hits[0], saving=True).save(args.save)
            output.note(f"Saved {args.save}.")
    _remark(hits, starting if args.timings else None)


def _explanation(index: LateIndex, args: argparse.Namespace, hit: Hit, saving: bool) -> Explanation:
    # Whoever can write to a server could name any PDF or image on this machine, so there the user must ask.
    trusted = args.open_files or "://" not in args.location
    if trusted and "page" in hit.payload and (saving or hit.text is None):
        try:
            return index.explain(args.query, hit.id, open_file=True)
        except InputError as error:
            output.warning(str(error))
    return index.explain(args.query, hit.id)


def _as_json(hit: Hit, explanation: Explanation | None) -> dict[str, Any]:
    shown = {"id": hit.id, "score": hit.score, "relevance": hit.relevance, "text": hit.text, "payload": hit.payload}
    if hit.cross_score is not None:
        shown["cross_score"] = hit.cross_score
    if explanation:
        shown["terms"] = explanation.to_dict()["terms"]
    return shown


def _show(rank: int, hit: Hit, query: str, explanation: Explanation | None) -> None:
    show_heading(rank, hit, Path.cwd())
    if explanation:
        from rich.console import Console, Group
        from rich.padding import Padding

        from li_adapter.explain.console import renderable

        _heading, *body = renderable(explanation).renderables
        console = Console()
        with console.capture() as drawn:  # rich would answer a broken pipe with its own exit status
            console.print(Padding.indent(Group(*body), 4))
        console.file.write(drawn.get())
    else:
        show_excerpt(hit, query)
    output.result()


def _remark(hits: Hits, starting: dict[str, float] | None) -> None:
    if not hits:
        output.note("No hits.")
    if hits.left_out:
        output.warning(f"{output.counted(hits.left_out, 'changed document')} could not be scored. Run sync.")
    if starting:
        stages = ", ".join(f"{stage} {1000 * seconds:,.1f}" for stage, seconds in (starting | hits.timings).items())
        output.note(f"Milliseconds: {stages}. Reranked {output.counted(hits.candidates, 'candidate')}.")


def _json(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        example = '{"must": [{"key": "year", "range": {"gte": 2020}}]}'
        raise argparse.ArgumentTypeError(f"it is not JSON ({error}). Write it as '{example}'") from None


def _page(text: str) -> Path:
    if (path := Path(text)).suffix.lower() not in (".html", ".htm", ".png"):
        raise argparse.ArgumentTypeError("end the name in .html or .png")
    return path
