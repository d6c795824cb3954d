"""Chooses what runs a text checkpoint, and starts it on first use."""

import os
import platform
import threading
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Protocol

from li_adapter.arrays import Floats, Ints
from li_adapter.encoders.checkpoint import Checkpoint
from li_adapter.errors import InputError

_GPU_DRIVERS = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")  # NVIDIA, AMD, and either under WSL


class Runtime(Protocol):
    batch_tokens: int
    padding_share: float  # how much of a window may be padding, to let it join a batch

    def __call__(self, ids: Ints, attention: Ints) -> Floats:
        """Takes two (windows, length) arrays, and returns un-normalised (windows, length, dim) rows."""


class Runtimes:
    """ONNX Runtime serves the CPU, and torch the rest.

    With no device given, documents go to a GPU if there is one. Queries stay on the CPU, which has answered
    hundreds of them by the time torch is imported.
    """

    def __init__(self, checkpoint: Checkpoint, device: str | None, threads: int | None) -> None:
        self._checkpoint, self._device, self._threads = checkpoint, device, threads
        self._forced = os.environ.get("LI_ADAPTER_RUNTIME", "")
        if self._forced not in ("", "torch", "float32"):
            raise InputError(f"LI_ADAPTER_RUNTIME is {self._forced!r}. Set it to 'torch' or 'float32', or unset it.")
        self._starting = threading.RLock()

    def for_queries(self) -> Runtime:
        with self._starting:
            return self._onnx or self._torch

    def for_documents(self) -> Runtime:
        with self._starting:
            return self._torch if self._found_gpu else self.for_queries()

    @cached_property
    def _found_gpu(self) -> bool:
        if self._device is not None or not _may_have_gpu() or not find_spec("torch"):
            return False
        from li_adapter.encoders.torch_runtime import default_device

        return default_device() != "cpu"

    @cached_property
    def _onnx(self) -> Runtime | None:
        if self._forced or self._device not in (None, "cpu") or not all(map(find_spec, ("onnxruntime", "onnx"))):
            return None
        from li_adapter.encoders.onnx_runtime import OnnxRuntime, cached_export

        path = cached_export(self._checkpoint, self._threads)
        return OnnxRuntime(path, self._threads) if path else None

    @cached_property
    def _torch(self) -> Runtime:
        from li_adapter.encoders.torch_runtime import Precision, TorchRuntime

        precision: Precision | None = "float32" if self._forced == "float32" else None
        return TorchRuntime(self._checkpoint, self._device, self._threads, precision)


def _may_have_gpu() -> bool:
    """Spares machines that plainly have none the import of torch."""
    if platform.system() == "Linux":
        return any(Path(driver).exists() for driver in _GPU_DRIVERS)
    return True
