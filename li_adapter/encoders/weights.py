"""Reads a checkpoint's tensors by name, and refuses those that are missing or misshapen."""

import hashlib
import math
import pickle
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from li_adapter.arrays import Floats
from li_adapter.encoders.files import ModelFiles, cached_folder, first_line
from li_adapter.errors import ModelError


class Weights:
    """The tensors of one folder of a model. Only their headers are read until one is asked for."""

    def __init__(self, files: ModelFiles, subfolder: str = "") -> None:
        self.label = f"{files.name}/{subfolder}".rstrip("/")
        self.paths = _safetensors_paths(files, subfolder)
        self._holders: dict[str, Any] = {}
        for path in self.paths:
            try:
                holder = safe_open(path, "numpy")
            except (SafetensorError, OSError) as error:
                raise ModelError(f"Cannot read {path}: {first_line(error)}. Restore the file.") from error
            self._holders |= dict.fromkeys(holder.keys(), holder)

    def __contains__(self, key: str) -> bool:
        return key in self._holders

    def require(self, key: str, *expected: int | None) -> tuple[int, ...]:
        """Returns a tensor's shape, which must match `expected`. None matches any size but zero."""
        if key not in self:
            raise ModelError(f"{self.label} lacks the weight {key}. Use a complete checkpoint.")
        shape = self._shape(key)
        fits = all(size > 0 and wanted in (size, None) for size, wanted in zip(shape, expected, strict=False))
        if len(shape) != len(expected) or not fits:
            wanted = ", ".join(str(size or "any") for size in expected)
            raise ModelError(
                f"The weight {key} of {self.label} has shape {shape}, not ({wanted}). Use an intact checkpoint."
            )
        return shape

    def __getitem__(self, key: str) -> Floats:
        holder = self._holders[key]
        if holder.get_slice(key).get_dtype() == "BF16":
            import ml_dtypes  # noqa: F401 (teaches NumPy the type)
        return np.asarray(holder.get_tensor(key), np.float32)

    def __iter__(self) -> Iterator[str]:
        return iter(self._holders)

    def parameter_count(self) -> int:
        return sum(math.prod(self._shape(key)) for key in self)

    def _shape(self, key: str) -> tuple[int, ...]:
        return tuple(self._holders[key].get_slice(key).get_shape())


def _safetensors_paths(files: ModelFiles, subfolder: str) -> list[Path]:
    if single := files.get(subfolder, "model.safetensors"):
        return [single]
    if index := files.read_json(subfolder, "model.safetensors.index.json"):
        shards = [files.get(subfolder, shard) for shard in sorted(set(index["weight_map"].values()))]
        return [shard for shard in shards if shard]
    if pickled := files.get(subfolder, "pytorch_model.bin"):
        key = hashlib.sha256(f"{files.revision}/{subfolder}".encode()).hexdigest()
        return [cached_folder(f"weights/{key}", lambda draft: _convert(pickled, draft)) / "model.safetensors"]
    raise ModelError(
        f"{Path(files.name, subfolder)} has no model.safetensors or pytorch_model.bin. Use a complete checkpoint."
    )


def _convert(pickled: Path, folder: Path) -> None:
    import torch
    from safetensors.torch import save_file

    try:
        tensors = torch.load(pickled, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError) as error:
        raise ModelError(
            f"{pickled} holds something other than tensors, so it was not loaded. Save the model as safetensors."
        ) from error
    save_file({key: tensor.contiguous().clone() for key, tensor in tensors.items()}, folder / "model.safetensors")
