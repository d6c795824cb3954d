"""What the benchmarks share: one core, timing, and bytes on disk. Import it before NumPy."""

import os
import statistics
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "RAYON_NUM_THREADS"):
    os.environ[variable] = "1"

from li_adapter import LateIndex  # noqa: E402


class Run(NamedTuple):
    rankings: list[list[int]]
    seconds: list[float]

    @property
    def milliseconds(self) -> float:
        return 1000 * statistics.median(self.seconds)


def pin_to_one_core() -> None:
    """Child processes inherit it."""
    if sys.platform == "linux":
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})


def timed(rank: Callable[[Any], list[int]], queries: Sequence[Any]) -> Run:
    for query in queries[:3]:
        rank(query)
    run = Run([], [])
    for query in queries:
        start = time.perf_counter()
        run.rankings.append(rank(query))
        run.seconds.append(time.perf_counter() - start)
    return run


def searched(index: LateIndex, queries: Sequence[Any], **options: Any) -> Run:
    return timed(lambda query: [hit.id for hit in index.search(query, 10, **options)], queries)


def build(index: LateIndex, matrices: Sequence[Any]) -> float:
    """Adds documents numbered from 0, and returns the CPU seconds that it took."""
    start = time.process_time()
    index.add(range(len(matrices)), vectors=matrices)
    index.optimize()
    return time.process_time() - start


def disk_bytes(folder: Path) -> int:
    """Allocated blocks, since Qdrant's files are sparse."""
    return sum(path.stat().st_blocks * 512 for path in folder.rglob("*"))


def codebook_bytes(index: LateIndex) -> int:
    """As stored, in base64."""
    catalog = index._parts.catalog
    return sum(len(catalog.codebook(generation).to_bytes()) * 4 // 3 for generation in catalog.headers)


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
    print()
