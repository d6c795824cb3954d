"""The inner loops in native/. Malformed arguments and blobs raise ValueError."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from li_adapter.arrays import Floats

def kernels() -> list[str]:
    """The kernels that this CPU can run, fastest first."""

def active_kernel() -> str: ...
def use_kernel(name: str, /) -> None: ...
def reconstruct(blob: bytes, dim: int, codebook: Codebook | None) -> Floats: ...

class ByteTable:
    def __init__(self, values: NDArray[np.int8], scales: Floats, /) -> None: ...

class Centroids:
    def __init__(self, table: ByteTable, centres: ByteTable, group_sizes: NDArray[np.uint32], /) -> None: ...
    def assign(self, rows: Floats, groups: int, /) -> NDArray[np.uint32]:
        """Each row's best centroid by dot product, among its `groups` best groups."""

class Codebook:
    def __init__(
        self,
        generation: int,
        centroids: Centroids,
        mean: Floats,
        axes: Floats,
        widths: NDArray[np.uint8],
        levels: NDArray[np.int8],
        /,
    ) -> None: ...

class Query:
    def __init__(self, rows: Floats, codebook: Codebook | None) -> None: ...
    def probe(
        self, probes: int, groups: int, frequencies: Floats, budget: float, first_index: int, /
    ) -> tuple[list[int], list[float]]:
        """The sparse query: `first_index` plus each probed centroid, and its weight."""

    def score(self, blobs: Sequence[bytes], exact: bool, skim: bool = False) -> Floats:
        """MaxSim against blobs that are staged or of this codebook; unless `exact`, with the query in int8.

        `skim` makes that estimate faster, and at times a little low, by leaving out unlikely tokens.
        """
