"""What the tests of `LateIndex` share: a stand-in model, a corpus, an application and a brute-force check."""

import re
import zlib
from contextlib import closing
from functools import cache, lru_cache

import numpy as np
import pytest

from li_adapter import LateIndex
from li_adapter.arrays import unit_rows
from li_adapter.encoders import loading
from li_adapter.encoders.base import Encoded, Encoder, ModelSpec
from li_adapter.ingest import growth
from li_adapter.stores import connect
from li_adapter.stores.base import Point, Record
from li_adapter.stores.embedded import EmbeddedCollection
from li_adapter.stores.filters import has_id
from li_adapter.stores.server import ServerCollection

DIM = 32
COLOURS = ("red", "green", "blue")
SMALL_THRESHOLDS = {"EXHAUSTIVE_ROWS": 400, "EXHAUSTIVE_DOCUMENTS": 24, "SETTLED_ROWS": 600, "MATURE_ROWS": 1500}

on_servers = pytest.mark.parametrize("store_kind", ["rest", "grpc"])
with_a_client = pytest.mark.parametrize("store_kind", ["local", "rest", "grpc"])
embedded_only = pytest.mark.parametrize("store_kind", ["embedded"])


@cache
def word_vector(word, model="words", dim=DIM):
    return np.random.default_rng(zlib.crc32(f"{model} {word}".encode())).normal(size=dim).astype(np.float32)


@lru_cache(1024)
def rows_of(text, model="words", dim=DIM):
    """One row a word, tinted by the word before it."""
    vectors = np.stack([word_vector(word, model, dim) for word in text.split() or [""]])
    return unit_rows(vectors + np.float32(0.2) * np.roll(vectors, 1, axis=0))


class WordEncoder(Encoder):
    """A model of any name. It records the texts that it encodes."""

    def __init__(self, spec, encoded):
        self.spec, self._encoded = spec, encoded

    def encode_queries(self, texts):
        return [self._encode(text, None) for text in texts]

    def encode_documents(self, texts):
        self._encoded.extend(texts)
        return [self._encode(t, self.spec.document_length if self.spec.overflow == "truncate" else None) for t in texts]

    def _encode(self, text, most):
        spans = [word.span() for word in re.finditer(r"\S+", text)] or [(0, 0)]
        rows = rows_of(text, self.spec.name, self.spec.dim)
        return Encoded(rows[:most], np.array(spans[:most]), truncated=len(rows[:most]) < len(rows))


def use_stand_ins(patch):
    """Makes models instant and generations small. Returns the list of the documents' texts encoded from now on."""
    encoded = []

    def load(name, *, document_length=None, overflow="split", expected=None, **_):
        spec = ModelSpec(str(name), "1", "text", DIM, document_length or 64, overflow, "words")
        return WordEncoder(expected or spec, encoded)

    patch.setattr(loading, "load_encoder", load)
    for name, value in SMALL_THRESHOLDS.items():
        patch.setattr(growth, name, value)
    return encoded


def random_text(random, topic="w"):
    return " ".join(f"{topic}{word}" for word in random.integers(200, size=random.integers(4, 17)))


def corpus(count, seed=0, topic="w"):
    random = np.random.default_rng(seed)
    return [random_text(random, topic) for _ in range(count)]


def payload_of(number):
    return {"n": number, "colour": COLOURS[number % 3], "meta": {"book": f"book{number % 7}"}}


def where(key, value):
    return {"must": [{"key": key, "match": {"value": value}}]}


def below(key, bound):
    return {"must": [{"key": key, "range": {"lt": bound}}]}


def ids_of(hits):
    return [hit.id for hit in hits]


def max_sim(query, rows):
    return float((query.astype(np.float64) @ rows.T).max(axis=1).sum())


def assert_exact(index, query, hits):
    """Hits are distinct, in order, and scored by MaxSim against their reconstructions."""
    rows = index.encode_queries([query])[0] if isinstance(query, str) else query
    scores = [hit.score for hit in hits]
    assert len(set(ids_of(hits))) == len(hits)
    assert scores == sorted(scores, reverse=True)
    assert scores == pytest.approx([max_sim(rows, index.reconstruct(hit.id)) for hit in hits], rel=1e-4, abs=1e-5)
    assert [hit.relevance * len(rows) for hit in hits] == pytest.approx(scores)


def brute_force(index, query, ids):
    """The ids by falling MaxSim against their reconstructions."""
    rows = index.encode_queries([query])[0] if isinstance(query, str) else query
    return sorted(ids, key=lambda each: -max_sim(rows, index.reconstruct(each)))


def everything_in(collection):
    return dict(record for page in collection.pages(None, True, 500) for record in page)


class Application:
    """Writes a collection as its owner would, through the store interface so that a folder works too."""

    def __init__(self, database, name, indexes=(("colour", "keyword"),)):
        self.database, self.name = database, name
        self.collection = database.open(name) if database.exists(name) else database.create(name)
        for field, kind in indexes:
            self.collection.create_payload_index(field, {"type": kind})

    def upsert(self, payloads):
        self.collection.upsert([Point(id, payload) for id, payload in payloads.items()])

    def fill(self, texts, first=0):
        self.upsert({n: {"text": text, **payload_of(n)} for n, text in enumerate(texts, first)})

    def edit(self, id, **values):
        self.collection.update_payloads([Record(id, values)])

    def delete(self, *ids):
        self.collection.delete(has_id(ids))

    def attach(self, text_field="text", **options):
        """A local-mode client has no payload indexes to find, so the field to copy is named too."""
        return LateIndex.attach(
            self.database, self.name, text_field, **{"model": "words", "filter_fields": ["colour"]} | options
        )

    def open(self):
        return LateIndex.open(self.database, self.name)

    @property
    def tokens(self):
        return self.database.open(f"{self.name}__li")


@pytest.fixture(autouse=True)
def encoded(monkeypatch):
    return use_stand_ins(monkeypatch)


@pytest.fixture
def database(location):
    """One connection that handles share, since a folder has one opener."""
    with closing(connect(location)) as database:
        yield database


@pytest.fixture
def app(database, collection_name):
    return Application(database, collection_name)


@pytest.fixture
def writes(monkeypatch):
    """The name of the collection of each write, from now on."""
    names = []

    def recording(method):
        return lambda self, *args, **kwargs: (names.append(self.name), method(self, *args, **kwargs))[1]

    for kind in (EmbeddedCollection, ServerCollection):
        for name in ("upsert", "update_payloads", "delete", "create_payload_index", "optimize"):
            monkeypatch.setattr(kind, name, recording(getattr(kind, name)))
    return names
