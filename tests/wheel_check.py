"""Checks an installed wheel, with no model and no test tools. cibuildwheel runs it on each platform."""

import tempfile
from importlib.resources import files

import numpy as np

from li_adapter import LateIndex

assert files("li_adapter").joinpath("py.typed").is_file()
assert files("li_adapter").joinpath("_native.pyi").is_file()
documents = np.random.default_rng(0).normal(size=(400, 20, 64)).astype(np.float32)
with tempfile.TemporaryDirectory() as folder, LateIndex.create(folder, "docs", model=None) as index:
    index.add(range(len(documents)), vectors=documents)
    index.optimize()
    query = documents[7, :8]
    best = index.search(query)[0]
    assert best.id == 7
    assert np.isclose(best.score, (query @ index.reconstruct(7).T).max(axis=1).sum(), rtol=1e-4)
    assert index.status().staged == 0
    print(f"The wheel works, with the {index.status().kernel} kernel.")
