import numpy as np

from li_adapter.reduction.selector import CONTEXT_FEATURES, Selector


def random_selector(dim, factor=3.0, seed=0):
    rng = np.random.default_rng(seed)
    shapes = (dim + CONTEXT_FEATURES, 8), 8, 8
    return Selector(*(0.2 * rng.standard_normal(shape, np.float32) for shape in shapes), factor)
