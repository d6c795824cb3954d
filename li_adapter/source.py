"""The application's collection, as an attached index reads it. Nothing here writes."""

import os
import threading
from collections import OrderedDict
from collections.abc import Callable

from li_adapter.arrays import Floats
from li_adapter.content import Content
from li_adapter.errors import InputError
from li_adapter.inputs import as_text
from li_adapter.payloads import keys_of, value_at
from li_adapter.stores.base import Collection, Json
from li_adapter.stores.filters import key_path

_REMEMBERED_BYTES = 128_000_000


class SourceDocuments:
    def __init__(
        self,
        collection: Collection,
        field: str,
        holds_images: bool,
        image_folder: str | os.PathLike[str] | None,
    ) -> None:
        self.collection = collection
        self.field = field
        self.selector = key_path(keys_of(field)[0])
        self._holds_images = holds_images
        self._image_folder = image_folder

    def text(self, payload: Json) -> str | None:
        value = None if self._holds_images else value_at(payload, self.field)
        return value if isinstance(value, str) else None

    def content(self, payload: Json) -> Content:
        """Raises `InputError` with the reason if there is nothing to encode."""
        value = value_at(payload, self.field)
        if value is None:
            raise InputError(f"It has no {self.field!r}.")
        if self._holds_images:
            from li_adapter.images import read_image_field

            return Content(None, read_image_field(value, self._image_folder))
        return Content(as_text(value, repr(self.field)))

    def content_or_none(self, payload: Json) -> Content | None:
        try:
            return self.content(payload)
        except InputError:
            return None


class FreshRows:
    """Encodes documents whose stored tokens are missing or stale, and remembers the latest."""

    def __init__(self, encode: Callable[[Content], Floats]) -> None:
        self._encode = encode
        self._remembered: OrderedDict[str, Floats] = OrderedDict()
        self._remembered_bytes = 0
        self._lock = threading.Lock()

    def remembered(self, content: Content) -> Floats | None:
        with self._lock:
            if (rows := self._remembered.get(fingerprint := content.fingerprint)) is not None:
                self._remembered.move_to_end(fingerprint)
            return rows

    def encode(self, content: Content) -> Floats | None:
        """None if the content cannot be encoded."""
        try:
            rows = self._encode(content)
        except InputError:
            return None
        with self._lock:
            if self._remembered.setdefault(content.fingerprint, rows) is rows:
                self._remembered_bytes += rows.nbytes
            while self._remembered_bytes > _REMEMBERED_BYTES:
                self._remembered_bytes -= self._remembered.popitem(last=False)[1].nbytes
        return rows
