"""Keeps the tokens that queries tend to match, after PQA-ColBERT (Kim et al., 2022).

A small network says how likely a query is to match each token. Tokens are then kept one by one, each time the one
that best stands in for the likely tokens not yet covered, so a word that is repeated is not kept ten times.
"""

import math
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.numpy

from li_adapter.arrays import Floats, Ints, unit_rows
from li_adapter.errors import InputError

MAX_BYTES = 700_000  # so that it is stored in one chunk
CONTEXT_FEATURES = 6

_WINDOW = 512  # rows compared at a time


@dataclass(frozen=True, eq=False)
class Selector:
    hidden: Floats  # (dim + CONTEXT_FEATURES, units)
    bias: Floats  # (units,)
    output: Floats  # (units,)
    factor: float  # one row in this many is kept

    @property
    def dim(self) -> int:
        return len(self.hidden) - CONTEXT_FEATURES

    def check_width(self, dim: int) -> None:
        if dim != self.dim:
            raise InputError(
                f"The selector was fitted on vectors of width {self.dim}, not {dim}. "
                f"Fit one for this model, or with your own vectors pass dim={self.dim}."
            )

    def select(self, rows: Floats) -> Floats:
        """Returns some of the rows, unchanged and in order."""
        return np.concatenate([window[self._kept(window)] for window in windows(rows)])

    def _kept(self, rows: Floats) -> Ints:
        inputs, similarities = features(rows)
        logits = np.maximum(inputs @ self.hidden + self.bias, 0) @ self.output
        return cover(similarities, np.exp(logits - logits.max()), max(1, int(len(rows) / self.factor)))

    def to_bytes(self) -> bytes:
        factor = np.array([self.factor], np.float32)
        return safetensors.numpy.save(
            {"hidden": self.hidden, "bias": self.bias, "output": self.output, "factor": factor}
        )

    @classmethod
    def from_bytes(cls, data: bytes) -> Selector:
        """Raises ValueError for anything but a well-formed selector."""
        if len(data) > MAX_BYTES:
            raise ValueError(f"it is over {MAX_BYTES:,} bytes")
        try:
            arrays = safetensors.numpy.load(data)
        except (safetensors.SafetensorError, KeyError, TypeError) as error:
            raise ValueError("it is not in safetensors format, in float32") from error
        for name, dimensions in {"hidden": 2, "bias": 1, "output": 1, "factor": 1}.items():
            if (array := arrays.get(name)) is None:
                raise ValueError(f"it lacks the weight {name}")
            if array.dtype != np.float32 or array.ndim != dimensions or not (np.abs(array) <= 1e6).all():
                raise ValueError(f"the weight {name} is malformed")
        hidden, bias, output, factor = (arrays[name] for name in ("hidden", "bias", "output", "factor"))
        if len(hidden) <= CONTEXT_FEATURES or not hidden.shape[1] == len(bias) == len(output) > 0:
            raise ValueError("the shapes of hidden, bias and output do not agree")
        if len(factor) != 1 or factor[0] < 1:
            raise ValueError("factor is not one number from 1 up")
        return cls(hidden, bias, output, float(factor[0]))

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Selector:
        try:
            with Path(path).expanduser().open("rb") as file:
                return cls.from_bytes(file.read(MAX_BYTES + 1))
        except (OSError, TypeError, ValueError) as error:
            raise InputError(
                f"Cannot use {path!s:.200} as a selector: {error!s:.200}. Give a file made by `li-adapter fit`."
            ) from error


def windows(rows: Floats) -> list[Floats]:
    return np.array_split(rows, math.ceil(len(rows) / _WINDOW))


def features(rows: Floats) -> tuple[Floats, Floats]:
    """What the network sees of each row, and the rows' cosines. Both need the rows alone, so any vectors will do."""
    units = unit_rows(rows / np.abs(rows).max())
    similarities = units @ units.T
    places = np.arange(len(rows), dtype=np.float32)
    earlier = np.tril(similarities, -1)
    context = [
        places / len(rows),
        np.log1p(places) / 4,
        earlier.max(axis=1),  # low for a word's first use
        earlier.max(axis=0),
        similarities.mean(axis=1),
        np.log(np.maximum((similarities**2) ** 2 @ np.ones_like(places), 1)),  # roughly, how often the word is used
    ]
    return np.column_stack([units * math.sqrt(units.shape[1]) / 4, *context]), similarities


def cover(similarities: Floats, weights: Floats, count: int) -> Ints:
    """Greedily picks the rows that most raise the weighted sum of every row's best similarity to a pick."""
    offers = (similarities - similarities.min()) * weights[:, None]  # what keeping a column does for each row
    gains = offers.sum(axis=0)
    picks = np.empty(count, np.intp)
    for step in range(count):
        picks[step] = pick = gains.argmax()
        helped = np.flatnonzero(offers[:, pick])
        before = offers[helped]
        met = np.minimum(before, before[:, pick, None])
        offers[helped] = before - met
        gains -= met.sum(axis=0)
        gains[pick] = -np.inf
    return np.sort(picks)
