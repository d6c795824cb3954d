"""What a model encodes: a text or an image."""

import dataclasses
import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from li_adapter import limits
from li_adapter.encoders.base import Encoded, Encoder

MOSTLY_UNKNOWN = 0.5  # the share of unknown tokens from which a text is in the wrong language for the model


class Content(NamedTuple):
    text: str | None
    image: Any = None  # a path, bytes or a PIL image

    @property
    def fingerprint(self) -> str:
        """Only texts and images given as bytes have one."""
        data = self.image if self.text is None else self.text.encode()
        return hashlib.blake2b(data, digest_size=12).hexdigest()

    def check(self) -> None:
        """Raises `InputError` for an image that cannot be decoded."""
        if self.image is not None:
            _loaded(self.image)


def encode_contents(encoder: Encoder, contents: Sequence[Content]) -> list[Encoded]:
    """Takes all texts, or all images."""
    if contents and contents[0].image is not None:
        return encoder.encode_images([_loaded(content.image) for content in contents])
    return list(map(_within_limit, encoder.encode_documents([content.text or "" for content in contents])))


def _loaded(image: Any) -> Any:
    from li_adapter.images import load_image

    return load_image(image)


def _within_limit(encoded: Encoded) -> Encoded:
    """Rows are counted only once earlier documents have been written, too late to refuse the call."""
    most = limits.most_document_rows(encoded.rows.shape[1])
    if len(encoded.rows) <= most:
        return encoded
    arrays = {name: getattr(encoded, name) for name in ("rows", "spans", "token_ids", "boxes")}
    kept = {name: array[:most] for name, array in arrays.items() if array is not None}
    return dataclasses.replace(encoded, truncated=True, **kept)
