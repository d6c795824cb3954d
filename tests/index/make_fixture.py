"""Writes the index that every later version must open: `python -m tests.index.make_fixture`.

Run it once for each new format, and never again for an old one. The file holds the index's points as Qdrant has them,
and what this version read from them.
"""

import gzip
import json
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from li_adapter import LateIndex
from li_adapter.stored.manifest import FORMAT
from li_adapter.stores import connect
from li_adapter.stores.embedded import EmbeddedCollection
from tests.index.support import Application, corpus, everything_in, payload_of, rows_of, use_stand_ins, where

FIXTURES = Path(__file__).parent / "fixtures"
IDS = [-1, 2**70, "oak", "7d3f0a52-9c1e-4b7a-8f21-0123456789ab", *range(4, 156)]
TEXTS = corpus(70) + corpus(80, 1, "other") + corpus(6, 2, "third")
BATCHES = (range(70), range(70, 150), range(150, 156))  # two packed generations, and staged documents


def build(database):
    created, app = LateIndex.create(database, "created", "words"), Application(database, "app")
    attached = app.attach()
    for batch in BATCHES:
        texts = TEXTS[batch.start : batch.stop]
        created.add(IDS[batch.start : batch.stop], texts, payloads=map(payload_of, batch))
        app.fill(texts, batch.start)
        attached.sync()
    return {"created": created, "app": attached}


def readings(index):
    status = index.status()
    assert status.staged
    assert len(status.generations) == 2
    searches = []
    for number, filter in ((2, None), (100, None), (153, None), (0, where("colour", "red"))):
        query = rows_of(TEXTS[number])[:4]
        hits = index.search(query, 5, filter=filter, candidates=len(TEXTS))
        searches.append(
            {
                "query": query.tolist(),
                "filter": filter,
                "hits": [[hit.id, hit.score, hit.text, hit.payload] for hit in hits],
                "best_rows": index.reconstruct(hits[0].id).tolist(),
            }
        )
    return {"staged": status.staged, "generations": list(status.generations.items()), "searches": searches}


def main():
    sparse, upsert = {}, EmbeddedCollection.upsert

    def recording(collection, points, **options):  # the store interface does not read vectors back
        sparse.update({(collection.name, point.id): point.sparse for point in points})
        upsert(collection, points, **options)

    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory() as folder, closing(connect(folder)) as db:
        use_stand_ins(patch)
        patch.setattr(EmbeddedCollection, "upsert", recording)
        expected = {name: readings(index) for name, index in build(db).items()}
        collections = {
            name: {
                "indexes": db.open(name).payload_indexes(),
                "points": [[id, payload, sparse[name, id]] for id, payload in everything_in(db.open(name)).items()],
            }
            for name in ("created", "app", "app__li")
        }
    FIXTURES.mkdir(exist_ok=True)
    with (FIXTURES / f"format-{FORMAT}.json.gz").open("xb") as file:
        file.write(gzip.compress(json.dumps({"collections": collections, "expected": expected}).encode(), mtime=0))


if __name__ == "__main__":
    main()
