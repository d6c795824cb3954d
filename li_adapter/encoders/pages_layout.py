"""Where on the page each of a vision model's image tokens looks."""

import math
import re
from typing import Any

import numpy as np

from li_adapter.arrays import Floats, Ints

_TILE = re.compile(r"<row_(\d+)_col_(\d+)>")


def patch_boxes(processor: Any, ids: Ints, grid: Ints | None) -> Floats:
    """Returns each token's box as shares of the page. It is empty for prompt tokens, and in an unknown layout.

    Qwen's processor gives a `grid` of patches. Otherwise each run of image tokens is a square: a tile if its place is
    written before it, else the whole page. All of these processors stretch the page; none pads it.
    """
    tokenizer = processor.tokenizer
    boxes = np.zeros((len(ids), 4), np.float32)
    is_image = ids == tokenizer.convert_tokens_to_ids(str(processor.image_token))
    runs = np.flatnonzero(np.diff(is_image, prepend=False, append=False)).reshape(-1, 2).tolist()
    gaps = zip([0, *(end for _, end in runs)], (start for start, _ in runs), strict=False)
    places = [_TILE.search(tokenizer.decode(ids[start:end]).replace(" ", "")) for start, end in gaps]
    tiles = [(int(place[2]), int(place[1])) if place else None for place in places]
    across_and_down = np.array(max(filter(None, tiles), default=(1, 1)) * 2)
    for (start, end), tile in zip(runs, tiles, strict=True):
        side = math.isqrt(end - start)
        rows, columns = (side, side) if grid is None else grid[-2:] // processor.image_processor.merge_size
        if rows * columns == end - start:
            cells = _cells(rows, columns)
            boxes[start:end] = cells if tile is None else (cells + np.array(tile * 2) - 1) / across_and_down
    return boxes


def _cells(rows: int, columns: int) -> Floats:
    row, column = np.divmod(np.arange(rows * columns), columns)
    return np.stack([column / columns, row / rows, (column + 1) / columns, (row + 1) / rows], axis=1, dtype=np.float32)
