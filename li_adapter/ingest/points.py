"""Builds the points that hold documents' tokens."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
import pybase64

from li_adapter.arrays import Floats
from li_adapter.codec.blobs import staged_blob
from li_adapter.codec.codebook import Codebook
from li_adapter.ingest.growth import DRIFT
from li_adapter.stored import fields
from li_adapter.stored.records import new_revision
from li_adapter.stores.base import Json, Point, PointId, Sparse

_PACKED_ROWS = 1024  # at a time, so that the arithmetic stays in cache


class Document(NamedTuple):
    id: PointId
    rows: Floats
    payload: Json  # the user's keys, and those of ours that the codec does not decide
    multivector: Floats | None = None


def batches(documents: Iterable[Document], rows: int) -> Iterator[list[Document]]:
    batch, size = [], 0
    for document in documents:
        batch.append(document)
        size += len(document.rows)
        if size >= rows:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def build_points(
    documents: Sequence[Document], codebook: Codebook | None, pack: bool | None, device: str | None
) -> list[Point]:
    """`pack` says whether to compress the rows or stage them. None compresses them unless they are off topic."""
    if codebook is None:
        return [_point(document, 0, staged_blob(document.rows), True, None) for document in documents]
    rows = np.concatenate([document.rows for document in documents])
    labels = codebook.assign(rows, device)
    if pack is None:
        pack = codebook.drift(rows, labels) <= DRIFT
    blobs: Iterable[bytes] = (staged_blob(document.rows) for document in documents)
    if pack:
        packed, start = [], 0
        for batch in batches(documents, _PACKED_ROWS):
            lengths = [len(document.rows) for document in batch]
            end = start + sum(lengths)
            packed.append(codebook.pack(rows[start:end], labels[start:end], lengths))
            start = end
        blobs = chain.from_iterable(packed)
    own_labels = np.split(labels, np.cumsum([len(document.rows) for document in documents[:-1]], dtype=np.intp))
    return [
        _point(
            document,
            codebook.generation,
            blob,
            not pack,
            Sparse(*codebook.sparse_vector(document.rows, held)) if document.multivector is None else None,
        )
        for document, blob, held in zip(documents, blobs, own_labels, strict=True)
    ]


def _point(document: Document, generation: int, blob: bytes, staged: bool, sparse: Sparse | None) -> Point:
    payload = document.payload | {
        fields.TOKENS: pybase64.b64encode_as_string(blob),
        fields.GENERATION: generation,
        fields.ROWS: len(document.rows),
        fields.REVISION: new_revision(),
        fields.STAGED: True,
    }
    if not staged:
        del payload[fields.STAGED]
    return Point(document.id, payload, sparse, document.multivector)
