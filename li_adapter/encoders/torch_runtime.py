"""Runs a text checkpoint in torch."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch
import transformers
from torch import Tensor, nn

from li_adapter.arrays import Floats, Ints
from li_adapter.encoders.checkpoint import Checkpoint, Projection
from li_adapter.encoders.files import first_line
from li_adapter.errors import InputError, ModelError

_loading = threading.Lock()  # transformers' logging switches are global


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


class TorchRuntime:
    def __init__(self, checkpoint: Checkpoint, device: str, threads: int | None) -> None:
        try:
            self._device = torch.empty(0, device=device).device
        except (RuntimeError, AssertionError, ImportError) as error:
            raise InputError(f"Cannot use the device {device!r}: {first_line(error)}. Pass device='cpu'.") from error
        if threads:
            torch.set_num_threads(threads)
        self._network = Network(checkpoint).to(self._device)
        on_cpu = self._device.type == "cpu"
        self.batch_tokens = 1024 if on_cpu else 32768
        if not on_cpu:
            self._network.backbone.half()

    def __call__(self, ids: Ints, attention: Ints) -> Floats:
        with torch.inference_mode():
            rows: Tensor = self._network(*(torch.as_tensor(array, device=self._device) for array in (ids, attention)))
        return rows.cpu().numpy()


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
    with _quiet_transformers():
        try:
            config = transformers.AutoConfig.for_model(**checkpoint.config)
            encoder_only = type(config) in transformers.MODEL_FOR_TEXT_ENCODING_MAPPING
            loader = transformers.AutoModelForTextEncoding if encoder_only else transformers.AutoModel
            backbone, report = loader.from_pretrained(
                checkpoint.backbone.paths[0].parent,
                config=config,
                dtype=torch.float32,
                use_safetensors=True,
                trust_remote_code=False,
                ignore_mismatched_sizes=True,
                output_loading_info=True,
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
def _quiet_transformers() -> Iterator[None]:
    logging = transformers.utils.logging
    with _loading:
        verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
        logging.set_verbosity_error()
        logging.disable_progress_bar()
        try:
            yield
        finally:
            logging.set_verbosity(verbosity)
            if bars:
                logging.enable_progress_bar()
