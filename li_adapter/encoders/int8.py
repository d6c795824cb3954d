"""Prepares a linear layer for int8 arithmetic that keeps retrieval quality.

A few channels of a transformer's activations are far larger than the rest, and would take the whole int8 range.
Two changes of basis, which cancel in the product, flatten them: channels are rescaled to share their size with the
weights (as in SmoothQuant), then mixed in blocks by a Hadamard matrix (as in QuaRot). Each token then gets its own
scale at run time, so nothing is clipped and no text affects another.
"""

from dataclasses import dataclass
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from li_adapter.arrays import Floats

BLOCK = 32
LEVELS = 127

_SIGNS = [1 if sign == "+" else -1 for sign in "+--+-+++--+----++-+-++---+++-+-+"]  # so that constant blocks spread too
_HADAMARD = reduce(np.kron, [np.array([[1, 1], [1, -1]])] * 5)
ROTATION: Floats = (np.diag(_SIGNS) @ _HADAMARD / np.sqrt(BLOCK)).astype(np.float32)


@dataclass(frozen=True)
class Int8Layer:
    """x @ weight is about rotate(x * input_scales) @ codes * output_scales, where rotate applies ROTATION by block."""

    input_scales: Floats
    codes: NDArray[np.int8]
    output_scales: Floats


def suits_int8(inputs: int, outputs: int, hidden_size: int) -> bool:
    """Narrow layers, such as the last projection, cost little and their error goes straight into the rows."""
    return inputs % BLOCK == 0 and min(inputs, outputs) >= hidden_size


def quantize(weight: Floats, sample: Floats) -> Int8Layer:
    """Takes an (inputs, outputs) weight, and (tokens, inputs) activations that it was given."""
    smoothing = np.sqrt(_channel_sizes(sample.T) / _channel_sizes(weight))
    blocks = (weight * smoothing[:, None]).reshape(-1, BLOCK, weight.shape[1])
    rotated = (ROTATION.T @ blocks).reshape(weight.shape)
    # Without VNNI, x86 adds neighbouring products in 16 bits. They cannot overflow if each pair's sum is in range too.
    largest = np.maximum(np.abs(rotated).max(axis=0), np.abs(rotated[::2] + rotated[1::2]).max(axis=0))
    output_scales = np.maximum(largest, 1e-30) / LEVELS
    return Int8Layer(1 / smoothing, np.rint(rotated / output_scales).astype(np.int8), output_scales)


def _channel_sizes(channels: Floats) -> Floats:
    """Root mean squares, with a floor: a channel that is quiet in a small sample need not be so in other text."""
    sizes = np.sqrt(np.square(channels).mean(axis=1))
    floored: Floats = sizes + 0.3 * np.median(sizes) + 1e-12
    return floored
