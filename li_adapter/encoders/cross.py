"""A cross-encoder, which reads a query and a text together."""

import threading
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from li_adapter.errors import ModelError

_lock = threading.Lock()


def cross_scores(name: str, device: str | None, query: str, texts: Sequence[str]) -> list[float]:
    with _lock:
        pairs = [(query, text) for text in texts]
        return [float(score) for score in _load(name, device).predict(pairs, batch_size=8, show_progress_bar=False)]


@lru_cache(maxsize=2)
def _load(name: str, device: str | None) -> Any:
    from sentence_transformers import CrossEncoder

    try:
        return CrossEncoder(name, device=device)
    except (OSError, ValueError) as error:
        raise ModelError(f"Cannot load the cross-encoder {name!r}. Give a Hugging Face name or a folder.") from error
