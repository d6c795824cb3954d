"""`explain`: finds the words or patches that a document's stored rows stand for."""

import dataclasses
from typing import Any

import numpy as np

from li_adapter.content import Content, encode_contents
from li_adapter.encoders.base import Encoded
from li_adapter.explain import Explanation, build_explanation
from li_adapter.explain.explanation import read_source
from li_adapter.parts import Parts
from li_adapter.search.lookup import StoredDocument, stored_document
from li_adapter.search.requests import encode_queries


def explain(parts: Parts, query: Any, id: Any, filter: Any, image: Any, open_file: bool) -> Explanation:
    document = stored_document(parts, id, filter)
    [(query_text, encoded_query)] = encode_queries(parts, [query])
    content = document.content
    if parts.reads_images:
        if image is None and content:
            image = content.image
        elif image is None and open_file and (page := read_source(document.payload)):
            image, open_file = page.image, False
        content = None if image is None else Content(None, image)
    return build_explanation(
        id=document.id,
        query_text=query_text,
        query=encoded_query,
        text=document.text,
        document=_located(parts, document, content),
        image=image,
        payload=document.payload,
        open_file=open_file,
    )


def _located(parts: Parts, document: StoredDocument, content: Content | None) -> Encoded:
    """Positions are not stored, so the content is encoded again. A pooled row stands for the token nearest to it."""
    if content is None or parts.catalog.manifest.reduction.fixed_only:
        return Encoded(document.rows)
    [encoded] = encode_contents(parts.encoder, [content])
    if len(encoded.rows) == len(document.rows):
        return dataclasses.replace(encoded, rows=document.rows)
    pieces = np.array_split(document.rows, len(document.rows) // 256 + 1)
    nearest = np.concatenate([(piece @ encoded.rows.T).argmax(axis=1) for piece in pieces])
    return Encoded(
        document.rows,
        spans=None if encoded.spans is None else encoded.spans[nearest],
        boxes=None if encoded.boxes is None else encoded.boxes[nearest],
    )
