"""A cross-encoder, which reads a query and a text together."""

import math
import os
import threading
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import torch
import transformers

from li_adapter.encoders.files import ModelFiles, first_line
from li_adapter.encoders.torch_network import ONLY_WEIGHTS, quiet_libraries
from li_adapter.encoders.torch_runtime import default_device
from li_adapter.encoders.weights import Weights
from li_adapter.errors import InputError, ModelError

_LONGEST_WINDOW = 1024  # some models read more at once, but attention's memory grows with the square
_VOCABULARIES = ("tokenizer.json", "vocab.txt")
_ADVICE = "Use a reranker such as cross-encoder/ms-marco-MiniLM-L6-v2."

_loading = threading.Lock()


def cross_scores(
    name: str | os.PathLike[str], device: str | None, query: str, texts: Sequence[str], threads: int | None = None
) -> list[float]:
    """The model's logit for each text. One that is too long for it gets that of its best window."""
    if not isinstance(name, str | os.PathLike):
        raise InputError(f"cross_encoder must be a Hugging Face name or a folder, not {name!r:.50}.")
    if threads:
        torch.set_num_threads(threads)
    with _loading:
        model = _load(os.fspath(name), device)
    return [max(map(model.score, model.windows(query, text))) for text in texts]


@lru_cache(maxsize=2)
def _load(name: str, device: str | None) -> _CrossEncoder:
    try:
        place = torch.empty(0, device=device or default_device()).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"Cannot use the device {device!r}: {first_line(error)}. Pass device='cpu'.") from error
    return _CrossEncoder(ModelFiles.find(name), place)


class _CrossEncoder:
    def __init__(self, files: ModelFiles, device: torch.device) -> None:
        self._name = files.name
        self._tokenizer, self._model = _read(files)
        positions = getattr(self._model.config, "max_position_embeddings", _LONGEST_WINDOW)
        self._length = min(self._tokenizer.model_max_length, positions, _LONGEST_WINDOW)
        self._tokenizing = threading.Lock()  # each call changes the tokenizer's settings
        self._model.to(device).eval()
        if _prefers_bfloat16(device):
            self._model.base_model.to(torch.bfloat16)
            # The head stays in float32: bfloat16 logits would tie.
            for head in set(self._model.children()) - {self._model.base_model}:
                head.register_forward_pre_hook(lambda _, inputs: (inputs[0].float(), *inputs[1:]))

    def windows(self, query: str, text: str) -> Iterator[dict[str, list[int]]]:
        with self._tokenizing:
            if len(self._tokenizer(query, verbose=False)["input_ids"]) > self._length // 2:
                raise InputError(f"The query is over the {self._length // 2} tokens that {self._name} allows. Cut it.")
            pairs = self._tokenizer(
                [query],
                [text],
                truncation="only_second",
                max_length=self._length,
                stride=self._length // 8,
                return_overflowing_tokens=True,
            )
        names = [name for name in self._tokenizer.model_input_names if name in pairs]
        return (dict(zip(names, window, strict=True)) for window in zip(*map(pairs.get, names), strict=True))

    def score(self, window: dict[str, list[int]]) -> float:
        """Windows go one at a time, so that no score depends on its neighbours."""
        inputs = {name: torch.tensor([values], device=self._model.device) for name, values in window.items()}
        with torch.inference_mode():
            score: float = self._model(**inputs).logits.item()
        if not math.isfinite(score):
            raise ModelError(f"{self._name} gave NaN or infinity. Check its weights.")
        return score


def _read(files: ModelFiles) -> tuple[Any, Any]:
    """The tokenizer and the model. transformers would make up whatever is missing of either, so that is refused."""
    if not (config := files.get("config.json")) or not any(map(files.get, _VOCABULARIES)):
        raise ModelError(f"{files.name} lacks config.json or tokenizer.json. Use a complete checkpoint.")
    for optional in ("tokenizer_config.json", "special_tokens_map.json"):
        files.get(optional)  # downloads it beside the config
    folder, weights = config.parent, Weights(files).paths[0].parent
    with quiet_libraries():
        try:
            tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
            model, report = transformers.AutoModelForSequenceClassification.from_pretrained(
                weights,
                config=transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False),
                dtype=torch.float32,
                attn_implementation="eager",  # left open, a config could name a kernel to download
                trust_remote_code=False,
                ignore_mismatched_sizes=True,
                output_loading_info=True,
                **ONLY_WEIGHTS,
            )
        except Exception as error:  # transformers and tokenizers share no narrower base
            raise ModelError(f"Cannot load {files.name}: {first_line(error)[:200]}. {_ADVICE}") from error
    if unusable := [*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])]:
        raise ModelError(f"{files.name} has no trained {min(unusable)}, so its scores would be random. {_ADVICE}")
    if model.config.num_labels != 1:
        raise ModelError(f"{files.name} gives {model.config.num_labels} labels, not one score. {_ADVICE}")
    return tokenizer, model


def _prefers_bfloat16(device: torch.device) -> bool:
    if device.type != "cpu" or os.environ.get("LI_ADAPTER_RUNTIME") == "float32":
        return False
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))
