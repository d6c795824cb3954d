"""Measures the memory that attaching takes, and how fast a sync with nothing to do checks documents.

    python benchmarks/sync.py [--url URL] [--cache FOLDER] [--documents 2500 25000]

The model is a stand-in that costs next to nothing and has ColBERTv2's output: about 150 rows of 128 for each text.
Memory is read from Linux's /proc. With --cache, collections are kept, and a second run only times the sync.
"""

import li_adapter  # noqa: F401  It must come first, to switch off the other libraries' telemetry.

# isort: split
import argparse
import json
import multiprocessing
import re
import tempfile
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from unittest.mock import patch

import numpy as np

from li_adapter import LateIndex
from li_adapter.arrays import unit_rows
from li_adapter.encoders.base import Encoded, Encoder, ModelSpec
from li_adapter.stores import connect
from li_adapter.stores.base import Point

WORDS, DIM = 30_000, 128
LEAST_RATE, MOST_MEGABYTES = 10_000, 1000


class StandIn(Encoder):
    spec = ModelSpec("stand-in", "1", "text", DIM, 300, "split", "words")

    def __init__(self) -> None:
        self._words = np.random.default_rng(0).standard_normal((WORDS, DIM), np.float32)

    def encode_documents(self, texts: Sequence[str]) -> list[Encoded]:
        rows = (self._words[np.array(text.split(), np.intp) - WORDS] for text in texts)
        return [Encoded(unit_rows(each + np.float32(0.4) * np.roll(each, 1, axis=0))) for each in rows]

    encode_queries = encode_documents


def fill(location: str, name: str, documents: int) -> None:
    random = np.random.default_rng(0)
    with closing(connect(location)) as database:
        collection = database.create(name)
        collection.create_payload_index("tenant", {"type": "keyword"})
        for first in range(0, documents, 1000):
            points = []
            for id in range(first, min(first + 1000, documents)):
                words = random.zipf(1.1, random.integers(50, 250)) % WORDS + WORDS
                points.append(Point(id, {"text": " ".join(map(str, words.tolist())), "tenant": f"tenant{id % 50}"}))
            collection.upsert(points)


def attach(location: str, name: str) -> None:
    with patch("li_adapter.encoders.loading.load_encoder", return_value=StandIn()):
        LateIndex.attach(location, name, "text").close()


def peak_megabytes(location: str, name: str) -> dict[str, int]:
    """Of a whole process that attaches. In a folder, `resident` counts the engine's mapped files too."""
    process = multiprocessing.get_context("spawn").Process(target=attach, args=(location, name))
    process.start()
    peaks = {"RssAnon": 0, "VmHWM": 0}
    while process.is_alive():
        with suppress(OSError):
            for key, kilobytes in re.findall(
                r"(RssAnon|VmHWM):\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()
            ):
                peaks[key] = max(peaks[key], int(kilobytes) * 1024 // 10**6)
        process.join(0.02)
    if process.exitcode:
        raise SystemExit("Attaching failed.")
    return {"allocated": peaks["RssAnon"], "resident": peaks["VmHWM"]}


def idle_rates(location: str, name: str) -> tuple[float, float]:
    """Documents a second, by the clock and by this process's CPU time: the best of three passes."""
    clock, cpu = [], []
    with LateIndex.open(location, name) as index:
        for _ in range(3):
            start, cpu_start = time.perf_counter(), time.process_time()
            report = index.sync()
            clock.append(report.checked / (time.perf_counter() - start))
            cpu.append(report.checked / (time.process_time() - cpu_start))
            assert report.encoded == report.refreshed == report.removed == 0
    return max(clock), max(cpu)


def drop(location: str, name: str) -> None:
    with closing(connect(location)) as database:
        database.drop(name)
        database.drop(f"{name}__li")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--url", help="a server, on which li-adapter-benchmark-* are replaced; by default a folder")
    parser.add_argument("--cache", type=Path)
    parser.add_argument("--documents", type=int, nargs="+", default=[2500, 25_000])
    arguments = parser.parse_args()
    passed = True
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.cache or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        location = arguments.url or str(folder)
        print("| Documents | Peak allocated, MB | Peak resident, MB | Checked a second | A CPU second |")
        print("|---|---|---|---|---|")
        for documents in arguments.documents:
            name = f"li-adapter-benchmark-{documents}"
            measured = folder / f"{name}-{'server' if arguments.url else 'folder'}.json"
            if not measured.exists():
                drop(location, name)
                fill(location, name, documents)
                measured.write_text(json.dumps(peak_megabytes(location, name)))
            peaks, (rate, cpu_rate) = json.loads(measured.read_text()), idle_rates(location, name)
            print(f"| {documents:,} | {peaks['allocated']} | {peaks['resident']} | {rate:,.0f} | {cpu_rate:,.0f} |")
            passed &= rate >= LEAST_RATE and peaks["resident" if arguments.url else "allocated"] < MOST_MEGABYTES
            if not arguments.cache:
                drop(location, name)
    if not passed:
        raise SystemExit(f"Missed a target: {LEAST_RATE:,} documents a second, in under {MOST_MEGABYTES:,} MB.")


if __name__ == "__main__":
    main()
