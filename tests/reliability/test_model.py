"""Random operations against a brute-force model. LI_ADAPTER_TEST_OPERATIONS sets how many, on each store."""

import os
from collections import Counter
from contextlib import closing
from typing import NamedTuple

import numpy as np
import pytest

from li_adapter import LateIndex
from li_adapter.stores import connect
from tests.index.support import COLOURS, below, ids_of, max_sim, random_text, rows_of, where

OPERATIONS = int(os.environ.get("LI_ADAPTER_TEST_OPERATIONS", "250"))
SEED = int(os.environ.get("LI_ADAPTER_TEST_SEED", "0"))
EPISODE = 2000  # operations on one index, so that a long run sees many young ones
IDS = [*range(100), *(f"doc-{number}" for number in range(100)), *range(-50, 0)]
SETTINGS = [{}, {"preset": "accurate"}, {}, {"fixed": 4}, {"filter_fields": ["colour", "n"]}]
WEIGHTS = {"add": 30, "delete": 10, "delete_by_filter": 2, "search": 45, "rerank": 6, "compare_all": 1}
WEIGHTS |= {"search_everything": 1, "add_many": 0.5, "optimize": 0.2, "reopen": 0.3}


class Document(NamedTuple):
    text: str
    payload: dict


class Episode:
    """Two handles write and read, so each keeps meeting what the other did."""

    def __init__(self, location, name, seed):
        self.location, self.name, self.random = location, name, np.random.default_rng(seed)
        self.model, self.topic = {}, "w"
        self.database = connect(location)
        LateIndex.create(self.database, name, "words", **SETTINGS[seed[-1] % len(SETTINGS)])
        self.reopen()

    @property
    def index(self):
        return self.handles[self.random.integers(2)]

    def close(self):
        self.database.drop(self.name)
        self.database.close()

    def reopen(self):
        self.database.close()
        self.database = connect(self.location)
        self.handles = [LateIndex.open(self.database, self.name, threads=1) for _ in range(2)]

    def optimize(self):
        self.index.optimize()

    def some_ids(self, count):
        return [IDS[place] for place in self.random.choice(len(IDS), count, replace=False)]

    def some_filter(self):
        colour, bound, ids = COLOURS[self.random.integers(3)], int(self.random.integers(100)), self.some_ids(20)
        filter, test = [
            (where("colour", colour), lambda _, payload: payload["colour"] == colour),
            (below("n", bound // 10), lambda _, payload: payload["n"] < bound // 10),
            (
                {"must": [where("colour", colour)], "must_not": [below("n", bound)]},
                lambda _, payload: payload["colour"] == colour and payload["n"] >= bound,
            ),
            ({"must": [{"has_id": ids}]}, lambda each, _: each in ids),
            (None, lambda *_: True),
        ][self.random.integers(5)]
        return filter, {id for id, document in self.model.items() if test(id, document.payload)}

    def add(self, count=None):
        documents = {
            id: Document(
                random_text(self.random, self.topic),
                {"colour": COLOURS[self.random.integers(3)], "n": int(self.random.integers(100))},
            )
            for id in self.some_ids(count or self.random.integers(1, 4))
        }
        texts, payloads = zip(*documents.values(), strict=True)
        vectors = map(rows_of, texts) if self.random.random() < 0.5 else None
        assert self.index.add(documents.keys(), texts, vectors=vectors, payloads=payloads).added == len(documents)
        self.model |= documents

    def add_many(self):
        self.topic = "wxy"[self.random.integers(3)]
        self.add(self.random.integers(10, 100))

    def delete(self):
        self.index.delete(ids := self.some_ids(3))
        for id in ids:
            self.model.pop(id, None)

    def delete_by_filter(self):
        filter, passing = self.some_filter()
        if filter:
            self.index.delete(filter=filter)
            for id in passing:
                del self.model[id]

    def search(self):
        (filter, passing), query = self.some_filter(), rows_of(random_text(self.random, self.topic))
        k, offset = self.random.integers(1, 6), self.random.integers(3)
        hits = self.index.search(query, k, filter=filter, offset=offset)
        assert len(hits) == max(0, min(k, len(passing) - offset))
        self.check(query, hits, passing)

    def search_everything(self):
        """With enough effort, the hits are the best of all."""
        (filter, passing), query = self.some_filter(), rows_of(random_text(self.random, self.topic))
        best = sorted((max_sim(query, self.handles[0].reconstruct(id)) for id in passing), reverse=True)
        for k in (len(IDS), 5):
            hits = self.index.search(query, k, filter=filter, candidates=len(IDS))
            assert [hit.score for hit in hits] == pytest.approx(best[:k], rel=1e-4, abs=1e-5)

    def rerank(self):
        (filter, passing), ids, query = self.some_filter(), self.some_ids(8), rows_of(random_text(self.random))
        hits = self.index.rerank(query, ids, filter=filter)
        assert set(ids_of(hits)) == passing.intersection(ids)
        self.check(query, hits, passing)

    def check(self, query, hits, passing):
        assert len(passing.intersection(ids_of(hits))) == len(hits)
        assert hits == sorted(hits, key=lambda hit: -hit.score)
        for hit in hits:
            assert (hit.text, hit.payload) == self.model[hit.id]
            stored, given = self.index.reconstruct(hit.id), rows_of(hit.text)
            assert abs(hit.score - max_sim(query, stored)) <= 1e-4 * abs(hit.score) + 1e-5
            assert stored.shape == given.shape
            assert np.vdot(stored, given) / len(given) > 0.6  # about 0 for another text's rows

    def compare_all(self):
        assert {id: Document(*rest) for id, *rest in self.index.documents()} == self.model
        status = self.index.status()
        assert status.documents == sum(status.generations.values()) == len(self.model)


def test_random_operations_agree_with_a_brute_force_model(location, collection_name):
    done = Counter()
    for number, first in enumerate(range(0, OPERATIONS, EPISODE)):
        with closing(Episode(location, collection_name, (SEED, number))) as episode:
            shares = np.array(list(WEIGHTS.values())) / sum(WEIGHTS.values())
            operations = episode.random.choice(list(WEIGHTS), min(EPISODE, OPERATIONS - first), p=shares).tolist()
            for step, operation in enumerate([*operations, "optimize", "reopen", "compare_all"]):
                try:
                    getattr(episode, operation)()
                except Exception as error:
                    error.add_note(f"Seed {SEED}, episode {number}, step {step}: {operation}")
                    raise
            done.update(operations, generations=episode.handles[0]._parts.catalog.view.latest)
    print(dict(done))
    assert done["generations"]
