"""Runs us, tachiom, fast-plaid and Qdrant's own multivectors on the same vectors and core, and draws the result.

The peers live in an environment of their own (see docs/benchmarks.md). Builds are kept under the cache, with their
CPU time; delete a corpus's peers/ and indexes/ folders to repeat them.
"""

import measuring  # isort: skip

import argparse
import json
import subprocess
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

from corpora import Corpus, add_corpus_arguments
from measuring import Run
from search import built

from li_adapter import LateIndex
from li_adapter.stores import connect

PEERS = ["tachiom", "fast-plaid", "qdrant"]
CANDIDATES = (16, 32, 64, 128, 256, 512)
OURS = "li-adapter"

type Curves = dict[str, list[tuple[float, float]]]  # milliseconds and R@10, by engine


def run_peer(python: str, engine: str, corpus: Corpus, url: str | None) -> tuple[float, dict[str, Run]]:
    command = [python, Path(__file__).with_name("peer_engines.py"), engine, corpus.cache, *(["--url", url] * bool(url))]
    result = json.loads(subprocess.check_output(command, text=True).splitlines()[-1])
    return result["build"], {run["setting"]: Run(run["rankings"], run["seconds"]) for run in result["runs"]}


def comparison(corpus: Corpus, ours: Run, runs: dict[str, Run]) -> list[str]:
    """Against the peer's fastest setting that reaches our R@10 on the same queries, or else its most accurate."""

    def shortfall(run: Run) -> float:
        return max(corpus.recall(ours.first(len(run.rankings)).rankings) - corpus.recall(run.rankings), 0)

    setting, run = min(runs.items(), key=lambda item: (shortfall(item[1]), item[1].milliseconds))
    ours = ours.first(len(run.rankings))
    return [
        setting,
        str(len(run.rankings)),
        *(f"{corpus.recall(each.rankings):.3f} / {each.milliseconds:.2f}" for each in (run, ours)),
        f"{run.milliseconds / ours.milliseconds:.1f}x",
    ]


def on_server(corpus: Corpus, url: str) -> LateIndex:
    name, grpc_port = f"benchmark-ours-{corpus.name}", (urlsplit(url).port or 6333) + 1
    with closing(connect(url)) as database:
        exists = database.exists(name)
    if exists:
        return LateIndex.open(url, name, grpc_port=grpc_port, threads=1)
    index = LateIndex.create(url, name, model=None, grpc_port=grpc_port, threads=1)
    measuring.build(index, corpus.documents.matrices)
    return index


def compare(corpus: Corpus, python: str, peers: list[str], url: str | None) -> Curves:
    queries, (folder, our_build) = corpus.queries.matrices, built(corpus, "balanced", reuse=True)
    rows, curves = [], {}
    with LateIndex.open(folder, "docs", threads=1) as embedded:
        sweep = [measuring.searched(embedded, queries, candidates=count) for count in (*CANDIDATES, None)]
        curves[OURS] = [(run.milliseconds, corpus.recall(run.rankings)) for run in sweep]
        for engine in peers + ["qdrant-server"] * bool(url):
            build, runs = run_peer(python, engine, corpus, url)
            # Ours is timed again beside each peer, so that both see the machine in the same state.
            if engine == "qdrant-server":
                with on_server(corpus, url) as served:
                    measuring.searched(served, queries)
                    rows.append([engine, *comparison(corpus, measuring.searched(served, queries), runs), ""])
                continue
            ours = measuring.searched(embedded, queries)
            rows.append([engine, *comparison(corpus, ours, runs), f"{build:.0f} / {our_build:.0f}"])
            curves[engine] = [(run.milliseconds, corpus.recall(run.rankings)) for run in runs.values()]
    header = [
        corpus.name,
        "its setting",
        "queries",
        "its R@10 / ms",
        "our R@10 / ms",
        "speed-up",
        "its build / ours, s",
    ]
    measuring.print_table(header, rows)
    return curves


def frontier(points: list[tuple[float, float]]) -> list[tuple[float, float]]:
    """The points that no faster one matches."""
    ordered = sorted(points)
    return [point for place, point in enumerate(ordered) if all(point[1] > other[1] for other in ordered[:place])]


def draw(results: dict[str, Curves], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(5 * len(results), 3.6), layout="constrained")
    for axes, (name, curves) in zip(figure.subplots(1, len(results), squeeze=False)[0], results.items(), strict=True):
        for engine, points in curves.items():
            label = "Qdrant multivectors" if engine == "qdrant" else engine
            axes.plot(*zip(*frontier(points), strict=True), marker="o", markersize=4, label=label)
        axes.plot(*curves[OURS][-1], "*", color="C0", markersize=14, label="our default")
        axes.set(title=name, xscale="log", xlabel="median ms a query, one core", ylabel="R@10", ylim=(0.78, 1.005))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.grid(alpha=0.3)
    figure.axes[0].legend(loc="lower right", fontsize=8)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_corpus_arguments(parser)
    parser.add_argument("--peer-python", required=True, help="the interpreter of the peers' environment")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument("--url", help="also compare on this Qdrant server, whose gRPC port is the next one")
    parser.add_argument("--chart", type=Path)
    args = parser.parse_args()
    measuring.pin_to_one_core()
    corpora = (Corpus(folder, args.cache) for folder in args.folders)
    results = {corpus.name: compare(corpus, args.peer_python, args.peers, args.url) for corpus in corpora}
    if args.chart:
        draw(results, args.chart)


if __name__ == "__main__":
    main()
