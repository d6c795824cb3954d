"""Gradient descent, as both learners run it."""

from collections.abc import Callable, Sequence

import torch


def descend(
    weights: Sequence[torch.Tensor], loss: Callable[[], torch.Tensor], steps: int, rate: float, decay: float = 0
) -> None:
    """AdamW, at a rate that falls to zero. `loss` draws a new batch each time."""
    optimizer = torch.optim.AdamW(weights, rate, weight_decay=decay)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, steps)
    for _ in range(steps):
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()
        schedule.step()
