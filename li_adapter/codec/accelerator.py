"""Finds nearest centroids through torch, which is most of k-means and of compression, on a GPU."""

import sys

import numpy as np

from li_adapter.arrays import Floats, Ints
from li_adapter.errors import InputError

_SCORES_A_STEP = 1 << 27


def gpu_for(device: str | None) -> str | None:
    """The device asked for, or the GPU that torch is using already. Nobody's own vectors cost an import of torch."""
    if device is not None:
        return None if device == "cpu" else device
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    return "cuda" if cuda and getattr(cuda, "is_initialized", bool)() else None


def nearest_centroids(rows: Floats, centroids: Floats, device: str) -> Ints:
    import torch

    try:
        target = torch.device(device)
        precision = torch.float32 if target.type == "cpu" else torch.float16
        columns = torch.from_numpy(centroids).to(target, precision).T
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"torch cannot use the device {device!r}. Pass device='cpu', or one that exists.") from error
    step = max(1, _SCORES_A_STEP // len(centroids))
    parts = (torch.tensor(rows[first : first + step], device=target) for first in range(0, len(rows), step))
    # Unit rows keep half precision in range.
    labels = [(torch.nn.functional.normalize(part, eps=1e-30).to(precision) @ columns).argmax(dim=1) for part in parts]
    return torch.cat(labels).cpu().numpy().astype(np.uint32)
