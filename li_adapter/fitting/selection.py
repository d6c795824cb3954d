"""Fits a selector: which of a document's tokens make it stand out for the queries that find it."""

from collections.abc import Sequence
from typing import override

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from li_adapter.arrays import Floats
from li_adapter.fitting.descent import descend
from li_adapter.fitting.rounds import Example, Learner
from li_adapter.reduction.selector import CONTEXT_FEATURES, Selector, features, windows

_UNITS = 32  # too few to memorise documents
_DOCUMENTS_A_STEP = 32
_LEARNING_RATE = 0.01
_WEIGHT_DECAY = 0.1


class SelectorLearner(Learner):
    def __init__(self, documents: Sequence[Floats], factor: float) -> None:
        self._documents = documents
        self._factor = factor
        self._rng = np.random.default_rng(0)
        inputs = documents[0].shape[1] + CONTEXT_FEATURES
        self._weights = [
            torch.tensor(self._rng.uniform(-1, 1, shape) / fan_in**0.5, dtype=torch.float32, requires_grad=True)
            for shape, fan_in in (((inputs, _UNITS), inputs), (_UNITS, inputs), (_UNITS, _UNITS))
        ]

    @property
    def selector(self) -> Selector:
        hidden, bias, output = (weight.detach().numpy().copy() for weight in self._weights)
        return Selector(hidden, bias, output, self._factor)

    @override
    def learn(self, examples: Sequence[Example], steps: int) -> None:
        lessons = [
            (torch.from_numpy(features(rows)[0]), torch.from_numpy(worth))
            for place, worths in token_worths(self._documents, examples).items()
            for rows, worth in zip(windows(self._documents[place]), windows(worths), strict=True)
        ]
        hidden, bias, output = self._weights

        def loss() -> torch.Tensor:
            """The cross-entropy between how worth is spread over a document's tokens and how the network spreads it."""
            inputs, worths = zip(*(lessons[i] for i in self._rng.choice(len(lessons), _DOCUMENTS_A_STEP)), strict=True)
            logits = (torch.cat(inputs) @ hidden + bias).relu() @ output
            shares = pad_sequence(list(logits.split(list(map(len, inputs)))), padding_value=-1e4).log_softmax(0)
            targets = pad_sequence(list(worths))
            return -(shares * targets).sum() / targets.sum().clamp(min=1e-30)

        descend(self._weights, loss, steps, _LEARNING_RATE, _WEIGHT_DECAY)

    @override
    def reduced(self) -> list[Floats]:
        return list(map(self.selector.select, self._documents))


def token_worths(documents: Sequence[Floats], examples: Sequence[Example]) -> dict[int, Floats]:
    """A token that wins a query row's maximum earns its lead over what the hard negatives get for that row."""
    worths: dict[int, Floats] = {}
    for example in examples:
        positives, negatives = example.positives, example.negatives
        products = {place: example.query @ documents[place].T for place in (*positives, *negatives)}
        usual = np.mean([products[place].max(axis=1) for place in negatives], axis=0) if negatives else 0
        for place, product in products.items():
            weight = max(len(negatives), 1) / len(positives) if place in positives else 1  # the two sides weigh alike
            leads = weight * (product.max(axis=1) - usual).clip(min=0)
            earned = np.bincount(product.argmax(axis=1), leads, len(documents[place])).astype(np.float32)
            worths[place] = worths.get(place, 0) + earned
    return worths
