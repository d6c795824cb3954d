"""Compares a bulk build with an index that starts on one topic and grows ten documents at a time on another.

Give two folders: the first supplies 50 documents, and the second the rest of 5,000 and the queries.
"""

import measuring  # isort: skip

import argparse
import tempfile
import time
from itertools import pairwise

import numpy as np
from corpora import Corpus, add_corpus_arguments, overlap

from li_adapter import LateIndex

FIRST, TOTAL, STEP = 50, 5000, 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_corpus_arguments(parser)
    args = parser.parse_args()
    measuring.pin_to_one_core()
    start, rest = (Corpus(folder, args.cache) for folder in args.folders)
    documents = start.documents.matrices[:FIRST] + rest.documents.matrices[: TOTAL - FIRST]
    queries = rest.queries.matrices
    first_scores = [[(query @ rows.T).max(axis=1).sum() for rows in documents[:FIRST]] for query in queries]
    truths = np.argsort(-np.hstack([first_scores, rest.exact_scores[:, : TOTAL - FIRST]]))[:, :10].tolist()
    plans = {"bulk": [0, len(documents)], "grown": [0, *range(FIRST, len(documents), STEP), len(documents)]}
    rows = []
    for name, edges in plans.items():
        with tempfile.TemporaryDirectory() as folder, LateIndex.create(folder, "docs", model=None) as index:
            began = time.process_time()
            for low, high in pairwise(edges):
                index.add(range(low, high), vectors=documents[low:high])
            seconds, status = time.process_time() - began, index.status()
            measuring.searched(index, queries)
            run = measuring.searched(index, queries)
        recall = overlap(run.rankings, truths)
        rows.append(
            [name, f"{recall:.3f}", f"{run.milliseconds:.2f}", f"{seconds:.0f}", status.staged, status.generations]
        )
    measuring.print_table(["", "R@10", "median ms", "build, CPU s", "staged", "documents by generation"], rows)


if __name__ == "__main__":
    main()
