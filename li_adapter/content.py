"""What a model encodes: a text or an image."""

import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple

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


def encode_contents(encoder: Encoder, contents: Sequence[Content]) -> list[Encoded]:
    """Takes all texts, or all images."""
    if not contents or contents[0].image is None:
        return encoder.encode_documents([content.text or "" for content in contents])
    from li_adapter.images import load_image

    return encoder.encode_images([load_image(content.image) for content in contents])
