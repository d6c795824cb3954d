"""What an application has before it meets li-adapter."""

import zlib

import numpy as np

TEXTS = [
    "green tea with milk",
    "black coffee and sugar",
    "the oak tree in the forest",
    "a whale in the ocean",
    "repair the engine of the train",
    "the king and the queen",
]
SHELVES = ["drink", "drink", "nature", "nature", "work", "history"]
DENSE_WIDTH = 64


def word_counts(text):
    """A sparse vector's indices and values."""
    indices, counts = np.unique([zlib.crc32(word.encode()) for word in text.split()], return_counts=True)
    return indices.tolist(), counts.astype(float).tolist()


def dense_vector(text):
    return sum(np.random.default_rng(index).normal(size=DENSE_WIDTH) for index in word_counts(text)[0]).tolist()
