"""`add`: checks a whole call, and only then writes it."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from li_adapter.content import Content
from li_adapter.errors import InputError
from li_adapter.ingest.encoding import Outcome, Pending, document_of, encode_and_write
from li_adapter.inputs import as_list, as_payload, as_rows, as_text
from li_adapter.parts import Parts
from li_adapter.progress import Advance, progress_bar
from li_adapter.results import AddReport
from li_adapter.stored import fields
from li_adapter.stored.ids import DocumentId, document_id, id_to_json, point_id
from li_adapter.stores.base import Json


def add(parts: Parts, ids: Any, texts: Any, images: Any, vectors: Any, payloads: Any) -> AddReport:
    ids = [document_id(id) for id in _ordered(ids, "ids")]
    if repeated := [id for id, count in Counter(ids).items() if count > 1]:
        raise InputError(f"The id {repeated[0]!r} is given twice. Give each document its own id.")
    if texts is None and images is None and vectors is None:
        raise InputError("There is nothing to index. Pass texts=, images= or vectors=.")
    if images is not None and vectors is not None:
        raise InputError("Pass images= or vectors=, not both.")
    pending = [
        _pending(id, text, image, payload, encodes_text=vectors is None and images is None)
        for id, text, image, payload in zip(
            ids,
            _column(texts, "texts", ids),
            _column(images, "images", ids),
            _column(payloads, "payloads", ids),
            strict=True,
        )
    ]
    if vectors is None:
        _check_contents(parts, pending, has_images=images is not None)
    outcome = Outcome()
    with progress_bar(parts.shows_progress, "Indexing", lambda: len(ids)) as advance:
        if vectors is None:
            encode_and_write(parts, pending, outcome, advance)
            parts.writer.settle(outcome.rows)
        else:
            _add_vectors(parts, pending, _column(vectors, "vectors", ids), outcome, advance)
    outcome.warn_of_losses()
    return AddReport(outcome.documents, outcome.rows, outcome.truncated.ids, outcome.mostly_unknown.ids)


def _ordered(values: Any, name: str) -> list[Any]:
    if isinstance(values, set | frozenset):
        raise InputError(f"{name} is a set, whose order would pair ids with the wrong documents. Give a list.")
    return as_list(values, name)


def _column(values: Any, name: str, ids: Sequence[DocumentId]) -> list[Any]:
    column = [None] * len(ids) if values is None else _ordered(values, name)
    if len(column) != len(ids):
        raise InputError(f"There are {len(ids)} ids but {len(column)} {name}. Give lists of equal length.")
    return column


def _pending(id: DocumentId, text: Any, image: Any, payload: Any, encodes_text: bool) -> Pending:
    owner, point = f"document {id!r}", point_id(id)
    stored: Json = as_payload(payload, owner)
    if point != id:
        stored[fields.ID] = id_to_json(id)
    if text is not None or encodes_text:
        text = stored[fields.TEXT] = as_text(text, owner)
    content = Content(text, image)
    if encodes_text:
        stored[fields.FINGERPRINT] = content.fingerprint
    return Pending(id, point, content, stored)


def _check_contents(parts: Parts, pending: Sequence[Pending], has_images: bool) -> None:
    if pending and has_images != (parts.encoder.spec.kind == "pages"):
        wanted, given = ("texts", "images") if has_images else ("images", "texts")
        raise InputError(
            f"{parts.encoder.spec.name} encodes {wanted}, not {given}. Pass {wanted}=, or use another model."
        )
    for item in pending if has_images else ():
        try:
            if item.content.image is None:
                raise InputError("Its image is None. Give a path, bytes or a PIL image.")
            item.content.check()
        except InputError as error:
            raise InputError(f"Document {item.id!r}: {error}") from error


def _add_vectors(
    parts: Parts, pending: Sequence[Pending], vectors: Sequence[Any], outcome: Outcome, advance: Advance
) -> None:
    dim = parts.catalog.view.dim
    matrices = []
    for item, matrix in zip(pending, vectors, strict=True):
        matrices.append(rows := as_rows(matrix, f"document {item.id!r}", dim))
        dim = rows.shape[1]
    if not matrices or dim is None:
        return
    as_rows(matrices[0], f"document {pending[0].id!r}", parts.catalog.claim_width(dim))  # another writer may have won
    documents = [document_of(parts, i.point, rows, i.payload) for i, rows in zip(pending, matrices, strict=True)]
    parts.writer.write(documents, advance)
    outcome.documents, outcome.rows = len(documents), sum(len(document.rows) for document in documents)
