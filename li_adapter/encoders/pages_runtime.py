"""Runs a page model through transformers or sentence-transformers."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
import transformers
from numpy.typing import NDArray

from li_adapter.arrays import Floats, Ints
from li_adapter.encoders.files import ModelFiles, first_line
from li_adapter.encoders.torch_network import ONLY_WEIGHTS, quiet_libraries
from li_adapter.encoders.torch_runtime import default_device
from li_adapter.errors import InputError, LateIndexError, ModelError, needs_extra


class Output(NamedTuple):
    rows: Floats  # the scored ones only
    ids: Ints  # the whole prompt's
    scored: NDArray[np.bool]  # which of the ids have a row
    grid: Ints | None  # Qwen's patches: time, height, width


class PageRuntime(ABC):
    processor: Any

    @abstractmethod
    def text(self, text: str, *, is_query: bool) -> Output: ...

    def image(self, image: Any) -> Output:
        try:
            return self._image(image)
        except ValueError as error:  # Qwen refuses a strip that is 200 times as long as it is wide
            raise InputError(f"The model cannot read this image: {first_line(error)}. Crop or resize it.") from error

    @abstractmethod
    def _image(self, image: Any) -> Output: ...


def load_runtime(files: ModelFiles, retriever: str | None, device: str | None, threads: int | None) -> PageRuntime:
    with needs_extra("pdf"):
        import PIL  # noqa: F401
        import torchvision  # noqa: F401 (transformers' image processors need it)

    try:
        place = torch.empty(0, device=device or default_device()).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"Cannot use the device {device!r}: {first_line(error)}. Pass device='cpu'.") from error
    if threads:
        torch.set_num_threads(threads)
    settings = {
        "dtype": torch.float32 if place.type == "cpu" else torch.bfloat16,  # float16 overflows in these models
        "attn_implementation": "sdpa",  # left open, a config could name a kernel to download
        **ONLY_WEIGHTS,
    }
    with quiet_libraries():
        try:
            return _Retriever(files, retriever, place, settings) if retriever else _Pipeline(files, place, settings)
        except LateIndexError:
            raise
        except Exception as error:  # the hub, safetensors and both libraries each have their own
            raise ModelError(
                f"Cannot load {files.name}: {first_line(error)[:300]}. Check its files and the connection."
            ) from error


class _Retriever(PageRuntime):
    """One of transformers' own classes. They know no text documents, and read one as a query."""

    def __init__(self, files: ModelFiles, class_name: str, device: torch.device, settings: dict[str, Any]) -> None:
        source = {"revision": files.commit, "trust_remote_code": False}
        self.processor = transformers.AutoProcessor.from_pretrained(files.name, **source)
        model, report = getattr(transformers, class_name).from_pretrained(
            files.name, output_loading_info=True, **source, **settings
        )
        if missing := sorted(report["missing_keys"]):
            raise ModelError(f"The weight {missing[0]} of {files.name} is missing. Use an intact checkpoint.")
        self._model = model.to(device).eval()

    def text(self, text: str, *, is_query: bool) -> Output:
        return self._run(self.processor.process_queries([text]))

    def _image(self, image: Any) -> Output:
        return self._run(self.processor.process_images([image]))

    def _run(self, inputs: Any) -> Output:
        with torch.inference_mode():
            rows = self._model(**inputs.to(self._model.device)).embeddings[0]
        return _output(rows, {name: values[0] for name, values in inputs.items()})


class _Pipeline(PageRuntime):
    """A backbone, a projection and a chat template, as sentence-transformers saves them."""

    def __init__(self, files: ModelFiles, device: torch.device, settings: dict[str, Any]) -> None:
        from sentence_transformers import MultiVectorEncoder

        self._model: Any = MultiVectorEncoder(
            files.name, revision=files.commit, device=str(device), trust_remote_code=False, model_kwargs=settings
        )
        backbone: Any = self._model[0]
        backbone.query_length = backbone.document_length = None  # or it would cut texts silently
        self.processor = self._model.processor

    def text(self, text: str, *, is_query: bool) -> Output:
        # A bare string that looks like a picture's URL or path would be fetched.
        return self._run(self._model.encode_query if is_query else self._model.encode_document, {"text": text})

    def _image(self, image: Any) -> Output:
        return self._run(self._model.encode_document, image)

    def _run(self, encode: Any, item: Any) -> Output:
        (features,) = encode([item], output_value=None, show_progress_bar=False)
        return _output(features["token_embeddings"], features)


def _output(rows: torch.Tensor, features: Mapping[str, Any]) -> Output:
    scored = features["attention_mask"].bool()
    grid = features.get("image_grid_thw")
    return Output(
        rows[scored].float().cpu().numpy(),
        features["input_ids"].cpu().numpy(),
        scored.cpu().numpy(),
        None if grid is None else grid.cpu().numpy(),
    )
