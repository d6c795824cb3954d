"""The encoder for text: tokenises, batches by length, runs the model and keeps the scored rows."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path

import numpy as np

from li_adapter.arrays import Floats
from li_adapter.encoders.base import Encoded, Encoder, ModelSpec
from li_adapter.encoders.bert import is_plain_bert
from li_adapter.encoders.checkpoint import MIXING_WEIGHT, Checkpoint
from li_adapter.encoders.files import cached_folder
from li_adapter.encoders.runtimes import Runtime, Runtimes
from li_adapter.encoders.tokenization import Tokenized, Window
from li_adapter.errors import InputError, ModelError

_QUERY_WINDOW = 512  # some models read more at once, but attention's memory grows with the square


class TextEncoder(Encoder):
    def __init__(self, checkpoint: Checkpoint, spec: ModelSpec, runtimes: Runtimes) -> None:
        self.spec = spec
        self._checkpoint = checkpoint
        self._runtimes = runtimes

    def encode_queries(self, texts: Sequence[str]) -> list[Encoded]:
        length = min(self._checkpoint.max_length, _QUERY_WINDOW)
        queries = self._checkpoint.tokenizer.queries(_checked(texts), length)
        return self._encode(queries, self._runtimes.for_queries()) if queries else []

    def encode_documents(self, texts: Sequence[str]) -> list[Encoded]:
        documents = self._tokenize_documents(texts, split=self.spec.overflow == "split")
        return self._encode(documents, self._runtimes.for_documents()) if documents else []

    def padded_rows(self, texts: Sequence[str]) -> Floats:
        """Returns (texts, document_length, dim) un-normalised rows, those of padding and punctuation included.

        This is what ConstBERT's `doc_project` mixes. Only the first `document_length` tokens of a text are read.
        """
        windows = [document.windows[0] for document in self._tokenize_documents(texts, split=False)]
        rows = np.empty((len(windows), self.spec.document_length, self.spec.dim), np.float32)
        for position, window_rows in self._run(windows, self._runtimes.for_documents(), self.spec.document_length):
            rows[position] = window_rows
        return rows

    def check_backbone(self) -> None:
        """BERT's weights were checked from their headers. Others take loading in torch, once for each revision."""

        def load(_: Path) -> None:
            from li_adapter.encoders.torch_network import Network

            Network(self._checkpoint)

        if not is_plain_bert(self._checkpoint.config):
            cached_folder(f"checked/{self.spec.revision}", load)

    def _tokenize_documents(self, texts: Sequence[str], *, split: bool) -> list[Tokenized]:
        return self._checkpoint.tokenizer.documents(_checked(texts), self.spec.document_length, split=split)

    def _encode(self, texts: list[Tokenized], runtime: Runtime) -> list[Encoded]:
        windows = [window for text in texts for window in text.windows]
        kept = {}
        for position, rows in self._run(windows, runtime):
            scored = rows[np.flatnonzero(windows[position].scored)]
            kept[position] = _unit(scored) if self._checkpoint.normalize else scored
        return [
            Encoded(
                rows,
                spans=np.concatenate([window.spans[window.scored] for window in text.windows]),
                token_ids=np.concatenate([window.ids[window.scored] for window in text.windows]),
                truncated=text.truncated,
                windows=len(text.windows),
                unknown_share=text.unknown_share,
            )
            for text, rows in _joined(texts, kept)
        ]

    def _run(self, windows: list[Window], runtime: Runtime, padded_length: int = 0) -> Iterator[tuple[int, Floats]]:
        """Yields each window's position and padded rows, longest first, so that a batch holds little padding."""
        order = sorted(range(len(windows)), key=lambda position: -len(windows[position].ids))
        start = 0
        while start < len(order):
            length = max(len(windows[order[start]].ids), padded_length)
            batch = order[start : start + max(1, runtime.batch_tokens // length)]
            if not padded_length:
                shortest = (1 - runtime.padding_share) * length
                batch = [position for position in batch if len(windows[position].ids) >= shortest]
            start += len(batch)
            ids = np.full((len(batch), length), self._checkpoint.tokenizer.padding_id, np.int64)
            attention = np.zeros_like(ids)
            for row, window in enumerate(windows[position] for position in batch):
                ids[row, : len(window.ids)] = window.ids
                attention[row, : window.attended] = 1
            rows = runtime(ids, attention)[..., : self.spec.dim]
            if not np.isfinite(rows).all():
                raise ModelError(f"{self.spec.name} gave NaN or infinity. Check its weights, or pass device='cpu'.")
            yield from zip(batch, rows, strict=True)


class ConstBertEncoder(TextEncoder):
    """Mixes each padded window of a document into a fixed number of rows. Queries are as in ColBERT."""

    @cached_property
    def _mixing(self) -> Floats:
        return self._checkpoint.backbone[MIXING_WEIGHT]

    def encode_documents(self, texts: Sequence[str]) -> list[Encoded]:
        documents = self._tokenize_documents(texts, split=self.spec.overflow == "split")
        windows = [window for document in documents for window in document.windows]
        padded = self._run(windows, self._runtimes.for_documents(), self.spec.document_length)
        mixed = {position: _unit(self._mixing @ rows) for position, rows in padded}
        return [
            Encoded(rows, truncated=document.truncated, unknown_share=document.unknown_share)
            for document, rows in _joined(documents, mixed)
        ]


def _joined(texts: list[Tokenized], rows_by_window: dict[int, Floats]) -> Iterator[tuple[Tokenized, Floats]]:
    in_order = map(rows_by_window.pop, range(len(rows_by_window)))
    for text in texts:
        yield text, np.concatenate(list(islice(in_order, len(text.windows))))


def _unit(rows: Floats) -> Floats:
    unit: Floats = rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)
    return unit


def _checked(texts: Sequence[str]) -> Sequence[str]:
    if isinstance(texts, str) or not all(isinstance(text, str) for text in texts):
        raise InputError("A text model encodes strings only. Pass a list of them.")
    return texts
