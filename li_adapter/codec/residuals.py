"""Quantises residual directions: principal axes, bits by variance, Lloyd-Max levels."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from li_adapter.arrays import Floats, row_dots

BLOCK = 16  # axes that share a bit width
MAX_WIDTH = 4

# Lloyd-Max levels for a unit Gaussian (Max, 1960) at 1 to 4 bits, as small whole numbers times a unit. Small, so that
# their products with an int8 query sum within 16 bits.
_POSITIVE_LEVELS = ([6], [3, 10], [2, 6, 11, 17], [1, 3, 5, 7, 10, 13, 16, 21])
_LEVEL_UNITS = np.array([0.133, 0.151, 0.125, 0.129], np.float32)
_DISTORTION = np.array([1, 0.3634, 0.1175, 0.0345, 0.0095])  # at 0 to 4 bits
LEVELS = np.array([np.resize([-level for level in reversed(half)] + half, BLOCK) for half in _POSITIVE_LEVELS], np.int8)

# Trying these takes 15% off the squared error at four bits an axis, and only 2% at two.
_STRETCHES = np.array([0.8, 0.9, 1, 1.1, 1.2], np.float32)
_FINE_WIDTH = 3

# Boundaries between levels fall on multiples of a half, so a table by half step finds the nearest level exactly.
_REACH = 64
_HALF_STEPS = (np.arange(2 * _REACH) - _REACH + 0.5) / 2
_CODE_BY_HALF_STEP = np.abs(_HALF_STEPS[None, :, None] - LEVELS[:, None, :]).argmin(axis=2).astype(np.uint8)
_LEVEL_BY_HALF_STEP = np.take_along_axis(LEVELS, _CODE_BY_HALF_STEP, axis=1).astype(np.float32)


@dataclass(frozen=True, eq=False)
class ResidualQuantizer:
    """A direction is approximated by `levels @ axes`."""

    axes: Floats  # (coded axes, dim), orthogonal, each as long as one level step
    widths: NDArray[np.uint8]  # bits of each block of axes, never rising

    @classmethod
    def fit(cls, directions: Floats, bits_an_axis: float) -> ResidualQuantizer:
        dim = directions.shape[1]
        variances, vectors = np.linalg.eigh((directions.T @ directions).astype(np.float64) / len(directions))
        # The floor leaves room along axes that only later documents use.
        variances = np.maximum(variances[::-1], 0.01 / dim)
        padding = -dim % BLOCK
        variances = np.pad(variances, (0, padding))
        vectors = np.pad(vectors.T[::-1], ((0, padding), (0, 0)))
        widths = _allocate(variances.reshape(-1, BLOCK).sum(axis=1), bits_an_axis)
        coded = BLOCK * len(widths)
        steps = np.sqrt(variances[:coded]) * _LEVEL_UNITS[widths - 1].repeat(BLOCK)
        return cls(np.ascontiguousarray(vectors[:coded] * steps[:, None], np.float32), widths)

    @cached_property
    def _squared_steps(self) -> Floats:
        squares: Floats = np.square(self.axes).sum(axis=1)
        return squares

    @cached_property
    def _to_half_steps(self) -> Floats:
        matrix: Floats = 2 * self.axes.T / np.where(self._squared_steps > 0, self._squared_steps, np.float32(1))
        return matrix

    def encode(self, directions: Floats) -> tuple[NDArray[np.uint8], Floats]:
        """Returns each unit direction's bit planes, and the direction that they decode to."""
        half_steps = directions @ self._to_half_steps
        if self.widths.mean() >= _FINE_WIDTH:
            half_steps *= self._best_stretches(half_steps)[:, None]
        cells = self._cells(half_steps)
        codes = _CODE_BY_HALF_STEP.take(cells)
        planes = [
            np.packbits(codes[:, : BLOCK * np.count_nonzero(self.widths > plane)] & 1 << plane, 1, bitorder="little")
            for plane in range(self.widths[0])
        ]
        return np.hstack(planes), _LEVEL_BY_HALF_STEP.take(cells) @ self.axes

    def _cells(self, half_steps: Floats) -> NDArray[np.intp]:
        """Each value's place in the tables by half step."""
        shifted = half_steps + _REACH
        cells = shifted.clip(0, 2 * _REACH - 1, out=shifted).astype(np.intp)
        cells += (self.widths.astype(np.intp) - 1).repeat(BLOCK) * 2 * _REACH
        return cells

    def _best_stretches(self, half_steps: Floats) -> Floats:
        """A token's length is stored apart, so a row may be stretched to wherever it rounds to the best direction."""
        cosines = []
        for stretch in _STRETCHES:
            levels = _LEVEL_BY_HALF_STEP.take(self._cells(half_steps * stretch))
            weighted = levels * self._squared_steps
            cosines.append(row_dots(weighted, half_steps) / np.sqrt(row_dots(weighted, levels)))
        best: Floats = _STRETCHES[np.argmax(cosines, axis=0)]
        return best


def _allocate(variances: NDArray[np.float64], bits_an_axis: float) -> NDArray[np.uint8]:
    """Gives each bit to the block where it removes most error. Blocks left without any are dropped."""
    gains = np.outer(variances, -np.diff(_DISTORTION))
    chosen = np.argsort(-gains, axis=None, kind="stable")[: max(1, round(bits_an_axis * len(variances)))]
    return np.bincount(chosen // MAX_WIDTH).astype(np.uint8)
