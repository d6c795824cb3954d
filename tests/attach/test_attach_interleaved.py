"""An application keeps writing while we search and sync. LI_ADAPTER_TEST_OPERATIONS sets for how many steps."""

import os

import numpy as np
import pytest

from tests.index.support import COLOURS, below, everything_in, ids_of, max_sim, random_text, rows_of, where

OPERATIONS = int(os.environ.get("LI_ADAPTER_TEST_OPERATIONS", "250"))
SEED = int(os.environ.get("LI_ADAPTER_TEST_SEED", "0"))
WEIGHTS = {"upsert": 20, "edit_text": 10, "edit_fields": 12, "delete": 8, "search": 42, "sync_ids": 3, "sync": 4.5}
WEIGHTS |= {"optimize": 0.5}


class Story:
    def __init__(self, app):
        self.app, self.random = app, np.random.default_rng(SEED)
        self.documents = {}
        self.synced = {}  # the text that each document's tokens were made from
        self.upsert(60)
        self.syncer = app.attach()
        self.searcher = app.open()
        self.sync()

    def fields(self):
        return {"colour": COLOURS[self.random.integers(3)], "n": int(self.random.integers(100))}

    def some(self, count=2):
        return self.random.choice(150, count, replace=False).tolist()

    def upsert(self, count=3):
        documents = {id: {"text": random_text(self.random), **self.fields()} for id in self.some(count)}
        self.app.upsert(documents)
        self.documents |= documents

    def edit(self, values):
        for id in self.documents.keys() & self.some():
            self.app.edit(id, **values)
            self.documents[id] = self.documents[id] | values

    def edit_text(self):
        self.edit({"text": random_text(self.random)})

    def edit_fields(self):
        self.edit(self.fields())

    def delete(self):
        self.app.delete(*(ids := self.some()))
        for id in ids:
            self.documents.pop(id, None)

    def optimize(self):
        self.syncer.optimize()

    def sync_ids(self):
        self.syncer.sync(ids := self.some(20))
        for id in ids:
            self.synced[id] = self.documents.get(id, {}).get("text")

    def sync(self):
        self.syncer.sync()
        self.synced = {id: payload["text"] for id, payload in self.documents.items()}
        assert self.syncer.status(scan=True).backlog.behind == 0
        filter, passing = self.some_filter()
        assert set(ids_of(self.searcher.search("w1", 200, filter=filter))) == passing
        assert everything_in(self.app.collection) == self.documents

    def some_filter(self):
        colour, bound = self.fields().values()
        filter, test = [
            (where("colour", colour), lambda payload: payload["colour"] == colour),
            (below("n", bound // 5), lambda payload: payload["n"] < bound // 5),
            (
                {"must": [below("n", bound)], "must_not": [where("colour", colour)]},
                lambda payload: payload["colour"] != colour and payload["n"] < bound,
            ),
            (None, lambda _: True),
        ][self.random.integers(4)]
        return filter, {id for id, payload in self.documents.items() if test(payload)}

    def search(self):
        (filter, passing), k, query = self.some_filter(), self.random.integers(1, 12), random_text(self.random)
        in_sync = {id for id in passing if self.synced.get(id) == self.documents[id]["text"]}
        hits = self.searcher.search(query, k, filter=filter)
        assert min(k, len(in_sync)) <= len(passing.intersection(ids_of(hits))) == len(hits) <= k
        assert set(ids_of(hits.unscored)) <= passing - in_sync
        for hit in hits:
            assert hit.payload == self.documents[hit.id]
            rows = rows_of(hit.payload["text"])
            if hit.id in in_sync:
                stored = self.searcher.reconstruct(hit.id)
                assert np.vdot(stored, rows) > 0.6 * len(rows)
                rows = stored
            assert hit.score == pytest.approx(max_sim(rows_of(query), rows), rel=1e-4, abs=1e-5)


@pytest.mark.filterwarnings("ignore:.*not indexed yet")
def test_no_hit_is_deleted_filtered_out_or_wrongly_scored(app):
    indexes, story = app.collection.payload_indexes(), Story(app)
    shares = np.array(list(WEIGHTS.values())) / sum(WEIGHTS.values())
    for step, operation in enumerate([*story.random.choice(list(WEIGHTS), OPERATIONS, p=shares), "sync"]):
        try:
            getattr(story, operation)()
        except Exception as error:
            error.add_note(f"Seed {SEED}, step {step}: {operation}")
            raise
    assert app.collection.payload_indexes() == indexes
