"""Chooses what runs a text checkpoint, and starts it on first use."""

import threading
from typing import Protocol

from li_adapter.arrays import Floats, Ints
from li_adapter.encoders.checkpoint import Checkpoint


class Runtime(Protocol):
    batch_tokens: int

    def __call__(self, ids: Ints, attention: Ints) -> Floats:
        """Takes two (windows, length) arrays, and returns un-normalised (windows, length, dim) rows."""


class Runtimes:
    def __init__(self, checkpoint: Checkpoint, device: str | None, threads: int | None) -> None:
        self._checkpoint, self._device, self._threads = checkpoint, device, threads
        self._lock = threading.Lock()
        self._runtime: Runtime | None = None

    def for_queries(self) -> Runtime:
        from li_adapter.encoders.torch_runtime import TorchRuntime

        with self._lock:
            self._runtime = self._runtime or TorchRuntime(self._checkpoint, self._device or "cpu", self._threads)
            return self._runtime

    def for_documents(self) -> Runtime:
        return self.for_queries()
