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
from statistics import median
from typing import Any
from urllib.parse import urlsplit

from corpora import Corpus, add_corpus_arguments
from measuring import Run
from search import built

from li_adapter import LateIndex
from li_adapter.stores import connect

PEERS = ["tachiom", "fast-plaid", "qdrant"]
CANDIDATES = (16, 32, 64, 128, 256, 512)
TURNS = 7
CONTENDERS, SWEEP_NOISE = 3, 1.6
OURS = "li-adapter"

type Curves = dict[str, list[tuple[float, float]]]  # milliseconds and R@10, by engine


class Peer:
    """A peer's process, which sweeps its settings and then stays warm to time one again."""

    def __init__(self, python: str, engine: str, corpus: Corpus, url: str | None) -> None:
        script = Path(__file__).with_name("peer_engines.py")
        command = [python, script, engine, corpus.cache, *(["--url", url] if url else [])]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        swept = self._answer()
        self.build_seconds = swept["build"]
        self.runs = {setting: Run(**run) for setting, run in swept["runs"].items()}

    def again(self, setting: str, queries: int) -> Run:
        print(json.dumps([setting, queries]), file=self._process.stdin, flush=True)
        return Run(**self._answer())

    def close(self) -> None:
        self._process.communicate()

    def _answer(self) -> dict[str, Any]:
        for line in self._process.stdout:
            if line.startswith("{"):  # builds print too
                return json.loads(line)
        raise subprocess.CalledProcessError(self._process.wait(), self._process.args)


def ratios_of(turns: list[tuple[Run, Run]]) -> list[float]:
    return [theirs.milliseconds / ours.milliseconds for theirs, ours in turns]


def comparison(corpus: Corpus, index: LateIndex, peer: Peer) -> list[str]:
    """Against the peer's fastest setting that reaches our R@10 on the same queries, or else its most accurate.

    The sweep's times are noisy, so the likeliest few settings are timed again, in turns with us.
    """
    rankings = measuring.searched(index, corpus.queries.matrices).rankings

    def shortfall(run: Run) -> float:
        return max(corpus.recall(rankings[: len(run.rankings)]) - corpus.recall(run.rankings), 0)

    ordered = sorted(peer.runs.items(), key=lambda item: (shortfall(item[1]), item[1].milliseconds))
    best = ordered[0][1]
    contenders = [
        setting
        for setting, run in ordered[:CONTENDERS]
        if shortfall(run) == shortfall(best) and run.milliseconds < SWEEP_NOISE * best.milliseconds
    ]
    timed: dict[str, list[tuple[Run, Run]]] = {setting: [] for setting in contenders}
    for setting in contenders * TURNS:
        queries = corpus.queries.matrices[: len(peer.runs[setting].rankings)]
        timed[setting].append((peer.again(setting, len(queries)), measuring.searched(index, queries)))
    setting, turns = min(timed.items(), key=lambda item: median(ratios_of(item[1])))
    ratios = ratios_of(turns)
    return [
        setting,
        str(len(peer.runs[setting].rankings)),
        *(
            f"{corpus.recall(runs[0].rankings):.3f} / {median(run.milliseconds for run in runs):.2f}"
            for runs in zip(*turns, strict=True)
        ),
        f"{median(ratios):.2f}x ({min(ratios):.1f} to {max(ratios):.1f})",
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
            with closing(Peer(python, engine, corpus, url)) as peer:
                if engine == "qdrant-server":
                    with on_server(corpus, url) as served:
                        rows.append([engine, *comparison(corpus, served, peer), ""])
                    continue
                builds = f"{peer.build_seconds:.0f} / {our_build:.0f}"
                rows.append([engine, *comparison(corpus, embedded, peer), builds])
                curves[engine] = [(run.milliseconds, corpus.recall(run.rankings)) for run in peer.runs.values()]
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
