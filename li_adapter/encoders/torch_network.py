"""Loads a text checkpoint as a float32 torch module."""

import logging
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from li_adapter.encoders.checkpoint import Checkpoint, Projection
from li_adapter.encoders.files import first_line
from li_adapter.errors import ModelError

# By default transformers downloads compiled kernels from the hub, and runs them.
ONLY_WEIGHTS: dict[str, Any] = {"use_kernels": False, "use_safetensors": True}

_quiet = threading.Lock()  # the switches are global


class Network(nn.Module):
    """The backbone and its projections: token ids in, un-normalised rows out."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__()
        self.backbone = _load_backbone(checkpoint)
        self.head = nn.Sequential(*map(_Dense, checkpoint.projections))
        self.eval().requires_grad_(False)

    def forward(self, ids: Tensor, attention: Tensor) -> Tensor:
        hidden = self.backbone(input_ids=ids, attention_mask=attention).last_hidden_state
        rows: Tensor = self.head(hidden.float())
        return rows


class _Dense(nn.Module):
    def __init__(self, projection: Projection) -> None:
        super().__init__()

        def parameter(key: str, *, wanted: bool = True) -> nn.Parameter | None:
            found = wanted and key in projection.weights
            return nn.Parameter(torch.tensor(projection.weights[key])) if found else None

        self.weight = nn.Parameter(torch.tensor(projection.weights["linear.weight"]))
        self.bias = parameter("linear.bias", wanted=projection.bias)
        self.activation = getattr(nn, projection.activation)()
        self.residual = projection.residual
        self.residual_weight = parameter("residual.weight")

    def forward(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = self.activation(nn.functional.linear(inputs, self.weight, self.bias))
        if not self.residual:
            return outputs
        return outputs + (inputs if self.residual_weight is None else inputs @ self.residual_weight.T)


def _load_backbone(checkpoint: Checkpoint) -> nn.Module:
    name = checkpoint.files.name
    with quiet_libraries():
        try:
            config = transformers.AutoConfig.for_model(**checkpoint.config)
            encoder_only = type(config) in transformers.MODEL_FOR_TEXT_ENCODING_MAPPING
            loader = transformers.AutoModelForTextEncoding if encoder_only else transformers.AutoModel
            backbone, report = loader.from_pretrained(
                checkpoint.backbone.paths[0].parent,
                config=config,
                dtype=torch.float32,
                trust_remote_code=False,
                ignore_mismatched_sizes=True,
                output_loading_info=True,
                **ONLY_WEIGHTS,
            )
        except (ValueError, OSError) as error:
            raise ModelError(f"transformers cannot load {name}: {first_line(error)[:200]}. Upgrade it.") from error
    unusable = [*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])]
    if unusable := sorted(key for key in unusable if not key.startswith("pooler.")):
        raise ModelError(f"The weight {unusable[0]} of {name} is missing or misshapen. Use an intact checkpoint.")
    if hasattr(backbone, "pooler"):
        backbone.pooler = None
    assert isinstance(backbone, nn.Module)
    return backbone


@contextmanager
def quiet_libraries() -> Iterator[None]:
    """Silences load reports, progress bars and the exporter's remarks, then restores the application's settings."""
    switches = transformers.utils.logging
    loggers = [logging.getLogger(name) for name in ("transformers", "torch.onnx")]
    with _quiet, warnings.catch_warnings(action="ignore"):
        levels = [logger.level for logger in loggers]
        hook = switches.set_tqdm_hook(lambda factory, args, options: factory(*args, **options | {"disable": True}))
        for logger in loggers:
            logger.setLevel(logging.CRITICAL)
        try:
            yield
        finally:
            switches.set_tqdm_hook(hook)
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)
