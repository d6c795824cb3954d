"""Builds and sweeps one peer. peers.py runs this in the peers' own environment, so it imports nothing of ours.

Prints one JSON object: the build's CPU seconds, and for each setting its rankings and the seconds that each took. Then
each line of input, a setting and a number of queries in JSON, is answered with a line that times them again.
"""

import argparse
import json
import math
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # fastembed imports ONNX Runtime
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

import numpy as np

Settings = Iterator[tuple[str, Callable[[int], list[int]]]]  # a name, and what ranks the query of a given number

SECONDS_A_SETTING = 5  # a slow setting answers fewer queries, and is compared with us on those
FEWEST_QUERIES = 30


def matrices(path: Path) -> list[np.ndarray]:
    arrays = np.load(path)
    return np.split(arrays["vectors"], np.cumsum(arrays["lengths"])[:-1])


class Engine:
    def __init__(self, vectors: Path, folder: Path, url: str | None) -> None:
        self.corpus, self.folder, self.url = vectors / "corpus.npz", folder, url
        self.queries = matrices(vectors / "queries.npz")


class Tachiom(Engine):
    def build(self) -> None:
        from tachiom import Tachiom

        arrays = np.load(self.corpus)
        halves = arrays["vectors"].astype(np.float16).view(np.uint16)
        Tachiom.build_from_arrays(halves, arrays["token_ids"], arrays["lengths"]).save(str(self.folder / "index"))

    def settings(self) -> Settings:
        from tachiom import Tachiom

        index = Tachiom.load(str(self.folder / "index"))

        def search(number: int, **options: Any) -> list[int]:
            return index.search(self.queries[number], 10, **options)[1].tolist()

        yield "default", search
        for centroids, documents, alpha in [
            *((c, d, None) for c in (10, 20, 40, 80) for d in (50, 100, 200, 400) if c / 2 < d / 2 <= 10 * c),
            *((c, 1000, a) for c in (20, 40, 80) for a in (0.15, 0.25, 0.35)),
            (160, 1000, None),
        ]:
            options = {"k_centroids": centroids, "k_docs_to_score": documents, "alpha": alpha}
            yield str(options), partial(search, ef_search=centroids * 3 // 2, **options)


class FastPlaid(Engine):
    def build(self) -> None:
        import torch

        self._index().create([torch.from_numpy(matrix) for matrix in matrices(self.corpus)], nbits=4)

    def settings(self) -> Settings:
        import torch

        index = self._index()

        def search(number: int, **options: Any) -> list[int]:
            [hits] = index.search(torch.from_numpy(self.queries[number])[None], 10, show_progress=False, **options)
            return [id for id, _ in hits]

        for probes, scored in [(2, 128), (4, 256), (8, 512), (8, 1024), (16, 2048)]:
            options = {"n_ivf_probe": probes, "n_full_scores": scored}
            yield str(options), partial(search, **options)

    def _index(self) -> Any:
        from fast_plaid.search import FastPlaid

        return FastPlaid(str(self.folder / "index"), device="cpu")


class Qdrant(Engine):
    """Multivectors in float32 and turbo4, scanned whole or behind a graph of MUVERA vectors (fastembed's defaults)."""

    def points(self) -> Iterator[tuple[int, dict[str, Any]]]:
        for id, (rows, summary) in enumerate(zip(matrices(self.corpus), self._muvera()["documents"], strict=True)):
            yield id, {"float32": (listed := rows.tolist()), "turbo4": listed, "muvera": summary.tolist()}

    def settings(self) -> Settings:
        # MUVERA's encoding of the query is left out of the time, in Qdrant's favour.
        summaries, queries = self._muvera()["queries"].tolist(), [query.tolist() for query in self.queries]
        search = self.searcher()
        for name in ("float32", "turbo4"):
            for limit in (50, 100, 200, 400, 800, None):
                label = f"{name}, MUVERA's best {limit}" if limit else f"{name}, exhaustive"
                yield label, lambda n, name=name, limit=limit: search(queries[n], name, summaries[n], limit)

    def _muvera(self) -> Any:
        if not (path := self.folder.parent / "muvera.npz").exists():
            from fastembed.postprocess import Muvera

            documents = matrices(self.corpus)
            muvera = Muvera(documents[0].shape[1])
            np.savez(
                path,
                documents=np.array([muvera.process_document(rows) for rows in documents], np.float32),
                queries=np.array([muvera.process_query(rows) for rows in self.queries], np.float32),
            )
        return np.load(path)

    def widths(self) -> tuple[int, int]:
        return self.queries[0].shape[1], self._muvera()["queries"].shape[1]


class QdrantEmbedded(Qdrant):
    def build(self) -> None:
        import qdrant_edge as edge

        dim, summary_dim = self.widths()
        tokens = partial(
            edge.EdgeVectorParams,
            dim,
            edge.Distance.Dot,
            multivector_config=edge.MultiVectorConfig(edge.MultiVectorComparator.MaxSim),
            hnsw_config=edge.HnswIndexConfig(0, 100, 10000),
        )
        vectors = {
            "float32": tokens(),
            "turbo4": tokens(datatype=edge.VectorStorageDatatype.Turbo4),
            "muvera": edge.EdgeVectorParams(summary_dim, edge.Distance.Dot),
        }
        optimizers = edge.EdgeOptimizersConfig(default_segment_number=1, max_segment_size=10**8)
        config = edge.EdgeConfig(vectors=vectors, optimizers=optimizers, max_search_threads=1)
        shard = edge.EdgeShard.create(str(self.folder), config)
        for id, named in self.points():
            shard.update(edge.UpdateOperation.upsert_points([edge.Point(id, named)]))
        shard.optimize()
        shard.close()

    def searcher(self) -> Callable[..., list[int]]:
        import qdrant_edge as edge

        shard = edge.EdgeShard.load(str(self.folder))

        def search(query: Any, name: str, summary: Any, limit: int | None) -> list[int]:
            first = [edge.Prefetch(limit, edge.Query.Nearest(summary, "muvera"))] if limit else None
            request = edge.QueryRequest(10, query=edge.Query.Nearest(query, name), prefetches=first)
            return [point.id for point in shard.query(request)]

        return search


class QdrantServer(Qdrant):
    def build(self) -> None:
        from qdrant_client import models

        dim, summary_dim = self.widths()
        tokens = partial(
            models.VectorParams,
            size=dim,
            distance="Dot",
            multivector_config=models.MultiVectorConfig(comparator="max_sim"),
            hnsw_config=models.HnswConfigDiff(m=0),
        )
        vectors = {
            "float32": tokens(),
            "turbo4": tokens(datatype="turbo4"),
            "muvera": models.VectorParams(size=summary_dim, distance="Dot"),
        }
        client, name = self._client()
        client.delete_collection(name)
        unindexed = models.OptimizersConfigDiff(indexing_threshold=0, default_segment_number=1, max_segment_size=10**8)
        client.create_collection(name, vectors, optimizers_config=unindexed)
        client.upload_points(name, (models.PointStruct.model_construct(id=i, vector=v) for i, v in self.points()), 16)
        while client.count(name).count < len(np.load(self.corpus)["lengths"]):
            time.sleep(1)
        client.update_collection(name, optimizers_config=models.OptimizersConfigDiff(indexing_threshold=1))
        time.sleep(2)
        while client.get_collection(name).status != "green":
            time.sleep(2)

    def searcher(self) -> Callable[..., list[int]]:
        from qdrant_client import models

        client, collection = self._client()

        def search(query: Any, name: str, summary: Any, limit: int | None) -> list[int]:
            first = models.Prefetch(query=summary, using="muvera", limit=limit) if limit else None
            found = client.query_points(collection, query, name, first, limit=10, with_payload=False)
            return [point.id for point in found.points]

        return search

    def _client(self) -> tuple[Any, str]:
        from urllib.parse import urlsplit

        from qdrant_client import QdrantClient

        grpc_port = (urlsplit(self.url).port or 6333) + 1
        # cloud_inference only skips the client's search of each request for texts to embed.
        options = {"prefer_grpc": True, "cloud_inference": True, "check_compatibility": False, "timeout": 600}
        return QdrantClient(self.url, grpc_port=grpc_port, **options), f"benchmark-peer-{self.corpus.parent.name}"


ENGINES = {"tachiom": Tachiom, "fast-plaid": FastPlaid, "qdrant": QdrantEmbedded, "qdrant-server": QdrantServer}


def timed(search: Callable[[int], list[int]], count: int, most_seconds: float = math.inf) -> dict[str, Any]:
    for number in range(3):
        search(number)
    rankings, seconds = [], []
    for number in range(count):
        start = time.perf_counter()
        rankings.append(search(number))
        seconds.append(time.perf_counter() - start)
        if len(seconds) >= FEWEST_QUERIES and sum(seconds) > most_seconds:
            break
    return {"rankings": rankings, "seconds": seconds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine", choices=ENGINES)
    parser.add_argument("vectors", type=Path)
    parser.add_argument("--url")
    parser.add_argument("--build-only", action="store_true")
    args = parser.parse_args()
    folder = args.vectors / "peers" / args.engine
    engine, built = ENGINES[args.engine](args.vectors, folder, args.url), folder.with_suffix(".seconds")
    if not built.exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        start = time.process_time()
        engine.build()
        built.write_text(str(time.process_time() - start))
    if args.build_only:
        return
    settings = dict(engine.settings())
    runs = {name: timed(search, len(engine.queries), SECONDS_A_SETTING) for name, search in settings.items()}
    print(json.dumps({"build": float(built.read_text()), "runs": runs}), flush=True)
    for name, count in map(json.loads, sys.stdin):
        print(json.dumps(timed(settings[name], count)), flush=True)


if __name__ == "__main__":
    main()
