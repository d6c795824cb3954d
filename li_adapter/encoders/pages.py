"""The encoder for page images: ColPali, ColQwen2, ColModernVBERT and ColSmol."""

import hashlib
import re
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from li_adapter.arrays import Floats, Ints
from li_adapter.encoders.base import Encoded, Encoder, ModelSpec
from li_adapter.encoders.files import ModelFiles
from li_adapter.encoders.pages_layout import patch_boxes
from li_adapter.errors import InputError, ModelError

if TYPE_CHECKING:
    from li_adapter.encoders.pages_runtime import PageRuntime

TEXT_TOKENS = 1_024  # a longer query is cut, and a longer document is split

_RETRIEVERS = ("ColPaliForRetrieval", "ColQwen2ForRetrieval", "ColModernVBertForRetrieval")
_PROCESSOR_FILES = ("tokenizer.json", "tokenizer_config.json", "processor_config.json", "preprocessor_config.json")


class PageEncoder(Encoder):
    """Reads the weights on first use. Inputs run one at a time, so padding cannot change their rows."""

    def __init__(self, name: str, revision: str, device: str | None = None, threads: int | None = None) -> None:
        self._files = ModelFiles.pinned(name, revision)
        self._device, self._threads = device, threads
        self._retriever, dim = _read_head(self._files)
        processor = b"".join(path.read_bytes() for file in _PROCESSOR_FILES if (path := self._files.get(file)))
        self.spec = ModelSpec(name, revision, "pages", dim, TEXT_TOKENS, "split", hashlib.sha256(processor).hexdigest())
        self._lock = threading.Lock()  # processors change their tokenizer's settings on each call
        self._loaded: PageRuntime | None = None

    def encode_queries(self, texts: Sequence[str]) -> list[Encoded]:
        with self._lock:
            return [self._encode_text(text, is_query=True) for text in texts]

    def encode_documents(self, texts: Sequence[str]) -> list[Encoded]:
        with self._lock:
            return [self._encode_text(text, is_query=False) for text in texts]

    def encode_images(self, images: Sequence[Any]) -> list[Encoded]:
        return [self._encode_image(image) for image in images]

    def _runtime(self) -> PageRuntime:
        if self._loaded is None:
            from li_adapter.encoders.pages_runtime import load_runtime

            self._loaded = load_runtime(self._files, self._retriever, self._device, self._threads)
        return self._loaded

    def _encode_image(self, image: Any) -> Encoded:
        with self._lock:
            runtime = self._runtime()
            output = runtime.image(image)
            self._check(output.rows)
            boxes = patch_boxes(runtime.processor, output.ids, output.grid)
        return Encoded(output.rows, token_ids=output.ids[output.scored], boxes=boxes[output.scored])

    def _encode_text(self, text: str, *, is_query: bool) -> Encoded:
        if not isinstance(text, str):
            raise InputError(f"Expected a text, not {type(text).__name__}. Pass pictures as images=.")
        runtime = self._runtime()
        tokenizer = runtime.processor.tokenizer
        # A literal "<image>" would be taken for a picture's place, and tokenizers refuse surrogates.
        unwanted = "|".join([*map(re.escape, tokenizer.all_special_tokens), "[\ud800-\udfff]"])
        text = re.sub(unwanted, lambda found: " " * len(found[0]), text)
        _, offsets = _tokenize(tokenizer, text)
        starts = [0, *offsets[TEXT_TOKENS::TEXT_TOKENS, 0].tolist()]
        windows = list(zip(starts, [*starts[1:], len(text)], strict=True))
        rows, ids, spans = [], [], []
        for start, end in windows[:1] if is_query else windows:
            output = runtime.text(text[start:end], is_query=is_query)
            self._check(output.rows)
            rows.append(output.rows)
            ids.append(output.ids[output.scored])
            spans.append(_locate(tokenizer, text[start:end], output.ids)[output.scored] + start)
        all_spans = np.concatenate(spans)
        return Encoded(
            np.concatenate(rows),
            spans=all_spans if (all_spans[:, 0] < all_spans[:, 1]).any() else None,
            token_ids=np.concatenate(ids),
            truncated=len(rows) < len(windows),
        )

    def _check(self, rows: Floats) -> None:
        if not np.isfinite(rows).all():
            raise ModelError(f"{self.spec.name} gave NaN or infinity. Check its weights, or pass device='cpu'.")


def _read_head(files: ModelFiles) -> tuple[str | None, int]:
    """Returns the name of transformers' class, or None for a sentence-transformers model, and the rows' width."""
    config = files.read_json("config.json") or {}
    if "AutoModel" in (config.get("auto_map") or {}) or config.get("quantization_config"):
        raise ModelError(
            f"{files.name} needs its own code or kernels, which li-adapter never runs. "
            "Encode with it yourself and pass vectors=, or use another model."
        )
    for name in config.get("architectures") or []:
        if name in _RETRIEVERS:
            return name, config.get("embedding_dim", 128)
    dense = [module for module in files.read_json("modules.json") or [] if module["type"].endswith(".Dense")]
    if dense and (settings := files.read_json(dense[-1]["path"], "config.json")):
        return None, settings["out_features"]
    raise ModelError(
        f"{files.name} is not a page model with a trained token projection. "
        "Use one such as vidore/colqwen2-v1.0-hf or vidore/colSmol-256M."
    )


def _tokenize(tokenizer: Any, text: str) -> tuple[Ints, Ints]:
    tokens = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
    return np.array(tokens["input_ids"], np.int64), np.array(tokens["offset_mapping"], np.int64).reshape(-1, 2)


def _locate(tokenizer: Any, text: str, prompt_ids: Ints) -> Ints:
    """Finds the text's tokens inside the prompt that the processor wrapped it in. The others get empty spans."""
    spans = np.zeros((len(prompt_ids), 2), np.int64)
    core = text.strip()
    lead = len(text) - len(text.lstrip())
    for space in " ", "":  # a prefix such as "Query: " lends its space to the first word
        ids, offsets = _tokenize(tokenizer, space + core)
        if core and 0 < len(ids) <= len(prompt_ids):
            places = np.flatnonzero((np.lib.stride_tricks.sliding_window_view(prompt_ids, len(ids)) == ids).all(axis=1))
            if len(places):  # the last, since the text may repeat a word of the prefix
                spans[places[-1] : places[-1] + len(ids)] = (offsets - len(space)).clip(0) + lead
                break
    return spans
