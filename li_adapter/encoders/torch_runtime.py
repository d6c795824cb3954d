"""Runs a text checkpoint in torch: in half precision on a GPU, and in the type that the CPU is quickest at."""

from collections import defaultdict
from typing import Literal

import torch
from torch import Tensor, nn

from li_adapter.arrays import Floats, Ints
from li_adapter.encoders import int8
from li_adapter.encoders.calibration import is_faithful, sample_inputs, stacked
from li_adapter.encoders.checkpoint import Checkpoint, hidden_size
from li_adapter.encoders.files import first_line
from li_adapter.encoders.torch_network import Network
from li_adapter.errors import InputError

type Precision = Literal["float32", "float16", "bfloat16", "int8"]


class TorchRuntime:
    def __init__(
        self, checkpoint: Checkpoint, device: str | None, threads: int | None, precision: Precision | None = None
    ) -> None:
        try:
            self._device = torch.empty(0, device=device or default_device()).device
        except (RuntimeError, AssertionError, ImportError) as error:
            raise InputError(f"Cannot use the device {device!r}: {first_line(error)}. Pass device='cpu'.") from error
        if threads:
            torch.set_num_threads(threads)
        on_cpu = self._device.type == "cpu"
        self.batch_tokens, self.padding_share = (512, 0.0) if on_cpu else (32768, 0.2)
        self.precision = precision or (_cpu_precision() if on_cpu else "float16")
        self._network = Network(checkpoint).to(self._device)
        if self.precision == "float32":
            return
        exact = self._run_sample(checkpoint)
        if self.precision == "int8":
            self._use_int8(checkpoint)
        else:
            self._network.backbone.to(getattr(torch, self.precision))
        if not is_faithful(self._run_sample(checkpoint), exact):
            self.precision, self._network = "float32", Network(checkpoint).to(self._device)

    def __call__(self, ids: Ints, attention: Ints) -> Floats:
        with torch.inference_mode():
            rows: Tensor = self._network(*(torch.as_tensor(array, device=self._device) for array in (ids, attention)))
        return rows.cpu().numpy()

    def _run_sample(self, checkpoint: Checkpoint) -> Floats:
        return stacked([self(*inputs) for inputs in sample_inputs(checkpoint)])

    def _use_int8(self, checkpoint: Checkpoint) -> None:
        backbone = self._network.backbone
        linears = {
            module: name
            for name, module in backbone.named_modules()
            if isinstance(module, nn.Linear)
            and int8.suits_int8(module.in_features, module.out_features, hidden_size(checkpoint.config))
        }
        seen: defaultdict[nn.Module, list[Floats]] = defaultdict(list)
        for linear in linears:
            linear.register_forward_pre_hook(lambda module, inputs: seen[module].append(inputs[0].numpy()))
        self._run_sample(checkpoint)
        for linear, name in linears.items():
            layer = int8.quantize(linear.weight.numpy().T, stacked(seen[linear]))
            backbone.set_submodule(name, _Int8Linear(layer, linear.bias))


class _Int8Linear(nn.Module):
    def __init__(self, layer: int8.Int8Layer, bias: Tensor | None) -> None:
        super().__init__()
        self._input_scales, self._codes, self._output_scales, self._rotation = map(
            torch.tensor, (layer.input_scales, layer.codes, layer.output_scales, int8.ROTATION)
        )
        self._bias = torch.zeros_like(self._output_scales) if bias is None else bias

    def forward(self, inputs: Tensor) -> Tensor:
        blocks = (inputs * self._input_scales).reshape(-1, int8.BLOCK)
        rotated = (blocks @ self._rotation).reshape(-1, inputs.shape[-1])
        steps = rotated.abs().amax(dim=1, keepdim=True).clamp_min(1e-30) / int8.LEVELS
        product = torch._int_mm(rotated.div_(steps).round_().to(torch.int8), self._codes)
        return torch.addcmul(self._bias, product * steps, self._output_scales).reshape(*inputs.shape[:-1], -1)


def default_device() -> str:
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    return accelerator.type if accelerator else "cpu"


def _cpu_precision() -> Precision:
    capabilities = torch.cpu.get_capabilities()
    if capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"):
        return "bfloat16"
    return "int8" if capabilities.get("avx512_vnni") else "float32"
