"""Bad input and damaged storage: an error that names the cause, and nothing written."""

import itertools
import json

import numpy as np
import pybase64
import pytest

from li_adapter import LateIndex, LateIndexError, LateIndexWarning, limits
from li_adapter.errors import DamagedIndexError, InputError, MissingCollectionError
from li_adapter.stored import fields, ids
from li_adapter.stored.records import RECORD
from li_adapter.stores.base import Point, Record
from li_adapter.stores.filters import has_id
from tests.index.support import DIM, corpus, embedded_only, everything_in, ids_of, rows_of

TEXTS = corpus(90)
GOOD = rows_of("oak elm")


def nested(depth):
    return {"a": nested(depth - 1)} if depth else 1


def with_value(value):
    matrix = GOOD.astype(np.float64)
    matrix[1, 5] = value
    return matrix


# The second document is the bad one, so writing the first would show.
BAD_VECTORS = [
    *((with_value(value), "document 2.*NaN, infinity or a value beyond") for value in (np.nan, -np.inf, 1e7, 1e300)),
    (np.ones((2, DIM + 1)), "document 2 have width 33, but the index has width 32"),
    (np.ones(DIM), "shape"),
    (np.ones((1, 2, DIM)), "shape"),
    (np.ones((1, limits.MAX_DIM + 1)), "at most 4,096 wide"),
    (np.zeros((3, DIM)), "0 non-zero rows"),
    (np.ones((0, DIM)), "0 non-zero rows"),
    (np.ones((limits.MAX_DOCUMENT_ROWS + 1, DIM), np.float32), "1 to 131,072"),
    *((matrix, "not a matrix") for matrix in ([[1.0], [1.0, 2.0]], None, "oak", GOOD.astype(complex))),
]
BAD_PAYLOADS = [
    *(({"a": value}, "not plain JSON") for value in (np.nan, 2**63, b"bytes", {1: 2}, {1}, object())),
    ({"a": "\ud800"}, "surrogate"),
    ([1], "Give a dict"),
    ({"_li_text": 1}, "reserved"),
    (nested(limits.MAX_PAYLOAD_DEPTH + 1), "24 levels"),
    ({"a": "語" * (limits.MAX_PAYLOAD_BYTES // 3 + 1)}, "8,000,000 bytes"),
]
BAD_ADDS = [
    *(({"vectors": [GOOD, matrix]}, message) for matrix, message in BAD_VECTORS),
    *(({"texts": ["a", "b"], "payloads": [{}, payload]}, message) for payload, message in BAD_PAYLOADS),
    *(
        ({"ids": [1, id], "texts": ["a", "b"]}, "cannot be an id")
        for id in (None, 1.5, True, b"a", "\ud800", "x" * 4097)
    ),
    ({"ids": [1, np.int64(1)], "texts": ["a", "b"]}, "given twice"),
    ({"ids": "ab", "texts": ["a", "b"]}, "must be a list"),
    ({"ids": np.array(1), "texts": ["a"]}, "must be a list"),
    ({"ids": {1, 2}, "texts": ["a", "b"]}, "is a set"),
    ({"ids": itertools.count(), "texts": ["a"]}, "more than 1,000,000"),
    ({"texts": "ab"}, "must be a list"),
    ({"texts": ["a"]}, "2 ids but 1 texts"),
    ({"vectors": [GOOD] * 3}, "2 ids but 3 vectors"),
    ({"texts": ["a", "b"], "payloads": [{}]}, "2 ids but 1 payloads"),
    ({"texts": ["a", None]}, "document 2 is NoneType"),
    ({"texts": ["a", "\udc80"]}, "surrogate"),
    ({"texts": ["a", "x" * (limits.MAX_DOCUMENT_CHARACTERS + 1)]}, "limit of 500,000"),
    ({}, "nothing to index"),
    ({"images": [b"", b""]}, "encodes texts, not images"),
    ({"images": [b"", b""], "vectors": [GOOD, GOOD]}, "not both"),
]
BAD_SEARCHES = [
    *(({"k": k}, "k must be a whole number") for k in (0, -1, 1.5, True, None, limits.MAX_HITS + 1)),
    ({"offset": -1}, "offset"),
    ({"k": 2, "offset": limits.MAX_HITS - 1}, "offset"),
    ({"candidates": 0}, "candidates"),
    ({"min_relevance": float("nan")}, "finite"),
    ({"group_by": 3}, "text"),
    ({"filter": {"colour": "red"}}, "a key of a filter"),
    ({"filter": "colour"}, "a filter"),
    ({"filter": {"must": [{"has_id": [1]}] * 10_001}}, "10,000 conditions"),
    ({"limit": 3}, "Unknown option 'limit'"),
    ({"prefetch_only": True}, "needs prefetch"),
    ({"query": with_value(np.nan)}, "the query hold NaN"),
    ({"query": np.ones((2, 5))}, "width 5"),
    ({"query": None}, "not a matrix"),
    ({"query": np.ones((limits.MAX_QUERY_ROWS + 1, DIM))}, "1 to 4,096"),
    ({"query": "a " * (limits.MAX_QUERY_ROWS + 1)}, "4,097 tokens"),
    ({"query": "a" * (limits.MAX_QUERY_CHARACTERS + 1)}, "limit of 20,000"),
]


@pytest.fixture
def index(database, collection_name):
    return LateIndex.create(database, collection_name, "words")


@pytest.fixture
def stored(index, database, collection_name):
    """The collection of an index with documents 0 to 89 packed, and 90 staged."""
    index.add(range(90), TEXTS)
    index.add([90], ["oak elm"])
    return database.open(collection_name)


def test_a_bad_call_is_named_in_one_line_and_writes_nothing(index, writes):
    calls = [
        *((index.add, {"ids": [1, 2]} | arguments, message) for arguments, message in BAD_ADDS),
        *((index.search, {"query": "oak"} | arguments, message) for arguments, message in BAD_SEARCHES),
        *((index.delete, {"filter": filter}, "needs ids") for filter in (None, {}, {"must": [{"should": []}]})),
        (index.delete, {"ids": "oak"}, "must be a list"),
        (index.search_batch, {"queries": "oak"}, "must be a list"),
        (index.rerank, {"query": "oak"}, "Pass ids"),
        (index.rerank, {"query": "oak", "ids": [1], "texts": ["a"]}, "Pass ids"),
        (index.rerank, {"query": "oak", "ids": range(limits.MAX_HITS + 1)}, "more than 100,000"),
    ]
    writes.clear()
    for method, arguments, message in calls:
        with pytest.raises(InputError, match=message) as raised:
            method(**arguments)
        assert "\n" not in str(raised.value)
    assert writes == []


def test_a_bad_first_add_does_not_fix_the_width(database, collection_name):
    index = LateIndex.create(database, collection_name, None)
    with pytest.raises(InputError, match="width 4, but"):
        index.add([1, 2], vectors=[np.ones((1, 3)), np.ones((1, 4))])
    with pytest.raises(InputError, match="no model"):
        index.add([1], ["oak"])
    with pytest.raises(InputError, match="1 to 4,096 are allowed"):
        index.add([1], vectors=[np.ones((4097, 4096), np.float32)])
    assert index.status().dim is None


def test_bad_options_make_no_collection(database, collection_name):
    for options in [
        {"preset": "best"},
        {"threads": 0},
        {"dim": 0},
        {"model": "words", "dim": 5},
        {"pool_factor": 0},
        {"fixed": 1.5},
        {"fixed_only": True},
        {"filter_fields": "colour"},
        {"filter_fields": {"colour": "hue"}},
        {"presets": "compact"},
    ]:
        with pytest.raises(InputError):
            LateIndex.create(database, collection_name, **{"model": None} | options)
    for find in (LateIndex.open, LateIndex.attach, LateIndex.estimate):
        with pytest.raises(MissingCollectionError, match=collection_name):
            find(database, collection_name)
    assert not database.exists(collection_name)


def test_input_at_the_limits_is_taken(index):
    payload = nested(limits.MAX_PAYLOAD_DEPTH)
    index.add([1], ["x" * limits.MAX_DOCUMENT_CHARACTERS], payloads=[payload])
    [hit] = index.search("a " * limits.MAX_QUERY_ROWS, limits.MAX_HITS)
    assert (len(hit.text), hit.payload) == (limits.MAX_DOCUMENT_CHARACTERS, payload)


@embedded_only
def test_a_text_with_too_many_rows_is_cut_and_reported(index, monkeypatch):
    monkeypatch.setattr(limits, "MAX_DOCUMENT_ROWS", 20)
    with pytest.warns(LateIndexWarning, match="such as 90, were cut"):
        report = index.add(range(91), [*TEXTS, "oak " * 30])
    assert (report.added, report.truncated, len(index.reconstruct(90))) == (91, [90], 20)
    assert index.explain("oak", 90).score == pytest.approx(index.rerank("oak", [90])[0].score, rel=1e-4)


@pytest.mark.parametrize("id", [5, 90], ids=["packed", "staged"])
def test_a_damaged_blob_is_named_and_adding_again_repairs_it(index, stored, id):
    good = pybase64.b64decode(stored.fetch([id])[0].payload[fields.TOKENS])
    blobs = [b"", good[:-1], good + b"\0", good[:4] + b"\xff" * 4 + good[8:], b"\x09\0\0\0" + good[4:]]
    for damage in [*map(pybase64.b64encode_as_string, blobs), "not base64!", 7, ["a"], None]:
        stored.update_payloads([Record(id, {fields.TOKENS: damage})])
        for read in (
            lambda: index.search("w1", 100),
            lambda: index.reconstruct(id),
            lambda: index.rerank("a", [1, id]),
        ):
            with pytest.raises(DamagedIndexError, match=f"document {id} are damaged"):
                read()
    index.add([id], ["oak"])
    assert len(index.search("w1", 100)) == 91


def test_a_damaged_document_blocks_no_write(index, stored, database, collection_name):
    stored.update_payloads([Record(90, {fields.TOKENS: "AAAA", fields.ROWS: "many"})])
    index.add(range(100, 300), corpus(200, 1))  # starts a generation, which would inherit it
    index.optimize()
    LateIndex.open(database, collection_name).add([90], ["oak elm"])
    assert ids_of(index.search("oak elm", 1, candidates=300)) == [90]
    assert len(index.search("w1", 300)) == 291


@pytest.mark.parametrize("damage", ["chunk", "lost chunk", "header", "lost header"])
def test_a_damaged_codebook_is_named(stored, database, collection_name, damage):
    chunks = [id for id, payload in everything_in(stored).items() if "_li_chunk" in payload]
    points = chunks if "chunk" in damage else [ids.generation_header(1)]
    if "lost" in damage:
        stored.delete(has_id(points))
    else:
        stored.upsert([Point(point, {"_li_chunk": "AAAA", RECORD: "{}"}) for point in points])
    with pytest.raises(DamagedIndexError, match=r"(Codebook \d|GenerationHeader) is damaged.*snapshot"):
        LateIndex.open(database, collection_name).search("w1")


def test_a_damaged_manifest_and_a_newer_format_are_refused(stored, database, collection_name, writes):
    manifest = json.loads(stored.fetch([ids.MANIFEST])[0].payload[RECORD])
    changes = [{"preset": "best"}, {"model": "os.system"}, {"format": "1"}, {"reduction": {"fixed": -1}}, {"new": 1}]
    for record, message in [
        *((json.dumps(manifest | change), "Manifest is damaged") for change in changes),
        *((record, "Manifest is damaged") for record in ("{", "[]", "{}", 5, "[" * 100_000)),
        (json.dumps({"format": manifest["format"] + 1, "shape": "unknown"}), "format 2.*Upgrade li-adapter"),
    ]:
        stored.upsert([Point(ids.MANIFEST, {RECORD: record})])
        writes.clear()
        with pytest.raises(LateIndexError, match=message):
            LateIndex.open(database, collection_name)
        assert writes == []
