"""What the fuzzer calls. Each takes any bytes, and may raise only the errors that users are promised."""

import sys
from contextlib import suppress
from dataclasses import asdict
from functools import cache
from json import dumps
from pathlib import Path

import numpy as np

from li_adapter import LateIndexError, _native
from li_adapter.codec.blobs import staged_blob
from li_adapter.codec.codebook import Codebook
from li_adapter.encoders.base import ModelSpec
from li_adapter.settings import plan
from li_adapter.stored.catalog import GenerationHeader
from li_adapter.stored.manifest import Manifest, Size, Source, Width
from li_adapter.stored.records import RECORD, StoredBytes, parse_record
from li_adapter.sync.marks import SyncMark

sys.path.insert(0, str(Path(__file__).parents[1] / "codec"))

from codec_samples import codebook_for, documents, pack

DIM = 20


@cache
def sample():
    rows = documents(DIM, count=5)
    return codebook_for(rows), [each[:3] for each in rows], np.concatenate(rows)[:35]


def score(codebook, blob, query):
    for kernel in _native.kernels()[::-1]:  # ends on the default
        _native.use_kernel(kernel)
        with suppress(ValueError):
            scorer = _native.Query(query, codebook.native)
            scorer.score([blob], False)
            scorer.score([blob], False, skim=True)
            scorer.probe(3, 1, codebook.frequencies, 1.0, 0)
            scorer.score([blob], True)
            _native.reconstruct(blob, query.shape[1], codebook.native)


def blob(data):
    codebook, _, query = sample()
    score(codebook, data, query)


def codebook(data):
    with suppress(LateIndexError), np.errstate(all="ignore"):
        parsed = Codebook.from_bytes(1, data)
        rows = np.resize(sample()[2], (35, len(parsed.mean)))
        parsed.sparse_vector(rows, parsed.assign(rows))
        score(parsed, pack(parsed, [rows])[0], rows)


def manifest(data):
    payload = {RECORD: data.decode(errors="replace")}
    with suppress(LateIndexError):
        Manifest.parse(payload)
    for kind in (GenerationHeader, Size, SyncMark, Width):
        with suppress(LateIndexError):
            record = parse_record(payload, kind)
            assert kind is not GenerationHeader or record.codebook.ids


def seeds(target):
    trained, rows, _ = sample()
    model = ModelSpec("a/b", "0" * 40, "text", 128, 300, "split", "1f")
    records = [
        plan(model, {"fixed": 32, "filter_fields": ["a"]}, Source("docs", "text")).manifest,
        GenerationHeader(StoredBytes("ab" * 32, 2), 1000, True),
        SyncMark(1, 1.0, 1.0, 0, ("a",), "at", "5"),
        Size(),
        Width(128),
    ]
    return {
        blob: [*pack(trained, rows), staged_blob(rows[0])],
        codebook: [trained.to_bytes()],
        manifest: [dumps(asdict(record)).encode() for record in records],
    }[target]


TARGETS = {target.__name__: target for target in (blob, codebook, manifest)}
