"""Times each feature through Python and the command line, in a folder and on a server over REST and gRPC."""

import measuring  # isort: skip

import argparse
import io
import json
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterable
from contextlib import closing, redirect_stdout
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from corpora import Corpus, add_corpus_arguments

from li_adapter import LateIndex
from li_adapter.cli import main as run_command
from li_adapter.cli.arguments import runtime_options
from li_adapter.stores import connect

BATCH = 16
RERANKED = 50
GROUP_SIZE = 5
HALF = {"must": [{"key": "half", "match": {"value": 0}}]}

type Times = dict[tuple[str, str], float]  # milliseconds by feature and interface


class Store(NamedTuple):
    title: str
    location: str
    options: dict[str, Any]
    flags: list[str]


def median_ms(action: Callable[[Any], object], inputs: Iterable[Any]) -> float:
    seconds = []
    for each in inputs:
        start = time.perf_counter()
        action(each)
        seconds.append(time.perf_counter() - start)
    return 1000 * statistics.median(seconds)


def through_python(index: LateIndex, corpus: Corpus, size: int, repeats: int) -> Times:
    matrices, texts, queries = corpus.documents.matrices[:size], corpus.document_texts[:size], corpus.queries.matrices
    payloads = [{"half": number % 2, "group": number // GROUP_SIZE} for number in range(size)]
    features: dict[str, Callable[[int], object]] = {
        "search, matrix": lambda n: index.search(queries[n]),
        "search, text": lambda n: index.search(corpus.query_texts[n]),
        "search, matrix, filtered to half": lambda n: index.search(queries[n], filter=HALF),
        "search, matrix, grouped": lambda n: index.search(queries[n], group_by="group"),
        f"batch of {BATCH} matrices": lambda n: index.search_batch(queries[n : n + BATCH]),
        f"rerank up to {RERANKED} ids, matrix": lambda n: index.rerank(queries[n], range(min(RERANKED, size))),
        "explain, text": lambda n: index.explain(corpus.query_texts[n], n % size),
        "reconstruct": lambda n: index.reconstruct(n % size),
        "status": lambda _: index.status(),
    }
    added = median_ms(lambda _: index.add(range(size), texts, vectors=matrices, payloads=payloads), [None])
    times = {("add all, from vectors", "Python"): added}
    index.optimize()
    for feature, action in features.items():
        action(repeats)  # warms up, on an input that is not timed
        times[feature, "Python"] = median_ms(action, range(min(repeats, 3) if "batch" in feature else repeats))
    times["delete one", "Python"] = median_ms(lambda n: index.delete([n]), range(min(5, size // 2)))
    return times


def through_cli(store: Store, name: str, query: str) -> Times:
    def arguments(command: str, *rest: str) -> list[str]:
        return [command, store.location, name, *rest, *store.flags]

    def in_new_process(words: list[str]) -> None:
        subprocess.run([sys.executable, "-m", "li_adapter", *words], check=True, stdout=subprocess.DEVNULL)

    def in_this_process(words: list[str]) -> None:
        with redirect_stdout(io.StringIO()):
            if status := run_command(words):
                sys.exit(status)

    search = arguments("search", query, "--threads", "1", "--device", "cpu")
    times = {
        ("search, text", "CLI, cold"): median_ms(in_new_process, [search]),
        ("status", "CLI, cold"): median_ms(in_new_process, [arguments("status")]),
    }
    in_this_process([*search, "--explain"])  # imports what the timed runs need
    for feature, flags in {
        "search, text, filtered to half": ["--filter", json.dumps(HALF)],
        "search, text, grouped": ["--group-by", "group"],
        "search, text, explaining 10 hits": ["--explain"],
    }.items():
        times[feature, "CLI, imports done"] = median_ms(in_this_process, [[*search, *flags]])
    return times


def measure(store: Store, corpus: Corpus, size: int, repeats: int) -> Times:
    name = f"benchmark-{uuid.uuid4().hex[:12]}"
    try:
        settings = {"threads": 1, "device": "cpu", "filter_fields": ["half"], **store.options}
        with LateIndex.create(store.location, name, **settings) as index:
            times = through_python(index, corpus, size, repeats)
        return times | through_cli(store, name, corpus.query_texts[0])
    finally:
        with closing(connect(store.location, **store.options)) as database:
            database.drop(name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_corpus_arguments(parser)
    parser.add_argument("--url", help="a server, on which collections named benchmark-* are made and dropped")
    parser.add_argument("--grpc-port", type=int, help="(default: the URL's port plus one)")
    parser.add_argument("--sizes", type=int, nargs="+", default=[50, 2000], help="documents (default: 50 2000)")
    parser.add_argument("--repeats", type=int, default=15, help="calls behind each median (default: 15)")
    args = parser.parse_args()
    measuring.pin_to_one_core()
    with tempfile.TemporaryDirectory() as folder:
        stores = [Store("Embedded", folder, {}, [])]
        if args.url:
            port = args.grpc_port or (urlsplit(args.url).port or 6333) + 1
            key = {"api_key": runtime_options(args)["api_key"]}
            grpc_flags = ["--grpc", "--grpc-port", str(port)]
            stores.append(Store("REST", args.url, key | {"prefer_grpc": False}, ["--no-grpc"]))
            stores.append(Store("gRPC", args.url, key | {"prefer_grpc": True, "grpc_port": port}, grpc_flags))
        for corpus in (Corpus(each, args.cache) for each in args.folders):
            if not 2 <= min(args.sizes) <= max(args.sizes) <= len(corpus.document_texts):
                parser.error(f"--sizes must be from 2 to {len(corpus.document_texts)} for {corpus.name}")
            columns = {
                f"{store.title}, {size:,}": measure(store, corpus, size, args.repeats)
                for size in args.sizes
                for store in stores
            }
            print(f"{corpus.name}: milliseconds on one core, by store and documents. Add and the CLI ran once.\n")
            rows = next(iter(columns.values()))
            measuring.print_table(
                ["Feature", "Through", *columns],
                ([*row, *(f"{times[row]:,.1f}" for times in columns.values())] for row in rows),
            )


if __name__ == "__main__":
    main()
