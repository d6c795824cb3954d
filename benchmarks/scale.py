"""Latency, build time, recall and memory at 10,000 to 1,000,000 documents of 64 tokens, on one core.

A document joins four runs of 16 consecutive real token vectors, each from a random place in the given collections.
Documents are made and added 10,000 at a time to one index, which is measured as it passes each size, without
`optimize()`. MaxSim over a join is the maximum over its runs, which makes the exact top 10 cheap to find.
"""

import measuring  # isort: skip

import argparse
import signal
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from corpora import Corpus, add_corpus_arguments, overlap

from li_adapter import LateIndex

RUN, RUNS, BATCH, QUERIES = 16, 4, 10_000, 100
DEEP = 4000  # candidates of a search that shows how much of the loss is the codec's


def prepare(folders: list[Path], cache: Path, sizes: list[int], work: Path) -> None:
    """Saves the runs, each document's choice of them, the queries and their exact top 10 at each size."""
    corpora = [Corpus(folder, cache) for folder in folders]
    queries = [query for each in zip(*(c.queries.matrices for c in corpora), strict=False) for query in each][:QUERIES]
    tokens = np.concatenate([corpus.documents.vectors for corpus in corpora])
    runs = tokens[: len(tokens) // RUN * RUN].astype(np.float16).reshape(-1, RUN, tokens.shape[1])
    tokens = np.ascontiguousarray(runs.swapaxes(0, 1), np.float32)
    choices = np.random.default_rng(0).integers(len(runs), size=(max(sizes), RUNS))
    truths = []
    for query in queries:
        best = (tokens @ query.T).max(axis=0)
        parts = np.array_split(choices.T, len(choices) // 4096 + 1, axis=1)
        scores = np.concatenate([best[part].max(axis=0).sum(axis=1) for part in parts])
        truths.append([np.argpartition(-scores[:size], 10)[:10] for size in sizes])
    np.save(work / "runs.npy", runs)
    np.savez(work / "plan.npz", *queries, choices=choices, truths=truths)


def anonymous_megabytes() -> float:
    """Memory that is not mapped from files, which the system can take back."""
    status = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["RssAnon"].split()[0]) / 1024


def measure(sizes: list[int], work: Path) -> None:
    runs, plan = np.load(work / "runs.npy", mmap_mode="r"), np.load(work / "plan.npz")
    choices, queries = plan["choices"], [plan[f"arr_{number}"] for number in range(len(plan["truths"]))]
    rows, seconds, peak = [], 0.0, 0.0

    def watch(*_: object) -> None:
        nonlocal peak
        peak = max(peak, anonymous_megabytes())

    signal.signal(signal.SIGALRM, watch)
    signal.setitimer(signal.ITIMER_REAL, 0.2, 0.2)
    with LateIndex.create(work, "docs", model=None, threads=1) as index:
        for end in range(BATCH, max(sizes) + 1, BATCH):
            documents = runs[choices[end - BATCH : end]].reshape(BATCH, RUN * RUNS, -1).view(np.ndarray)
            start = time.process_time()
            index.add(range(end - BATCH, end), vectors=documents)
            seconds += time.process_time() - start
            if end in sizes:
                measuring.searched(index, queries)
                run = measuring.searched(index, queries)
                deep = [[hit.id for hit in index.search(query, 10, candidates=DEEP)] for query in queries]
                truths = plan["truths"][:, sizes.index(end)].tolist()
                recall = f"{overlap(run.rankings, truths):.3f} ({overlap(deep, truths):.3f})"
                disk = measuring.disk_bytes(work / "docs" / "segments") / (end * RUN * RUNS)
                generations = len(index.status().generations)
                rows.append([f"{end:,}", f"{run.milliseconds:.1f}", recall, f"{seconds:.0f}", f"{peak:.0f}"])
                rows[-1] += [f"{disk:.1f}", generations]
                print(*rows[-1], file=sys.stderr, flush=True)
    signal.setitimer(signal.ITIMER_REAL, 0)
    header = ["documents", "median ms", f"R@10 (from {DEEP:,} candidates)", "build, CPU s", "peak memory, MB"]
    measuring.print_table([*header, "bytes a token", "generations"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_corpus_arguments(parser)
    parser.add_argument("--sizes", type=int, nargs="+", default=[10_000, 100_000, 1_000_000])
    parser.add_argument("--keep", type=Path, help="build in this folder, and leave the index there")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=args.cache) as scratch:
        work = args.keep or Path(scratch)
        work.mkdir(exist_ok=True)
        with ProcessPoolExecutor(1) as elsewhere:  # so that its memory is not counted
            elsewhere.submit(prepare, args.folders, args.cache, args.sizes, work).result()
        measuring.pin_to_one_core()
        measure(args.sizes, work)


if __name__ == "__main__":
    main()
