"""Array types and row arithmetic shared by the package."""

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float32]
type Ints = NDArray[np.integer]


def row_dots(left: Floats, right: Floats) -> Floats:
    dots: Floats = np.einsum("ij,ij->i", left, right)
    return dots


def unit_rows(rows: Floats) -> Floats:
    """Scales rows to unit length. Zero rows stay zero."""
    lengths = np.sqrt(row_dots(rows, rows))
    units: Floats = rows / np.where(lengths > 0, lengths, np.float32(1))[:, None]
    return units


def max_sim(query: Floats, document: Floats) -> float:
    return float((query @ document.T).max(axis=1).sum(dtype=np.float64))
