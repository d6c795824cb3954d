"""A small sample of text that int8 layers are scaled on, and the check that a model tolerates them."""

import numpy as np

from li_adapter.arrays import Floats, Ints
from li_adapter.encoders.checkpoint import Checkpoint

_DOCUMENT = (
    "The old bridge over the river was built in 1887, and it still carries two trains a day. Engineers who inspected "
    "it last winter found little rust, but asked the city for $4.5 million to replace its bearings. How does a "
    "vaccine train the immune system? It shows the body a harmless piece of a virus, so that white blood cells learn "
    "to recognise it. To make bread, mix flour, water, salt and yeast; let the dough rise overnight, then bake it."
)
_QUERIES = ("who built the bridge", "how do vaccines work?", "sourdough", "cost of replacing steel bearings in 2020")

# The squared error of unit rows over their variance. ColBERTv2 has about a third of this.
_TOLERATED_ERROR = 1e-3


def sample_inputs(checkpoint: Checkpoint) -> list[tuple[Ints, Ints]]:
    """Token ids and attention masks, in batches of one."""
    tokenizer, length = checkpoint.tokenizer, checkpoint.max_length
    texts = tokenizer.documents([_DOCUMENT], length, split=False) + tokenizer.queries(_QUERIES, length)
    return [
        (window.ids[None].astype(np.int64), (np.arange(len(window.ids)) < window.attended)[None].astype(np.int64))
        for text in texts
        for window in text.windows
    ]


def stacked(batches: list[Floats]) -> Floats:
    return np.concatenate([batch.reshape(-1, batch.shape[-1]) for batch in batches])


def relative_error(approximate: Floats, exact: Floats) -> float:
    """Measured against the rows' spread, since some models' rows all point much the same way."""
    approximate, exact = (rows / np.linalg.norm(rows, axis=1, keepdims=True) for rows in (approximate, exact))
    return float(np.square(approximate - exact).sum() / np.square(exact - exact.mean(axis=0)).sum())


def is_faithful(approximate: Floats, exact: Floats) -> bool:
    return relative_error(approximate, exact) <= _TOLERATED_ERROR
