"""Fits ConstBERT's projection, which mixes a document's positions into a fixed number of rows."""

from collections.abc import Sequence
from typing import override

import numpy as np
import torch

from li_adapter.arrays import Floats, max_sim, unit_rows
from li_adapter.fitting.descent import descend
from li_adapter.fitting.rounds import Example, Learner

_QUERIES_A_STEP = 8
_NEGATIVES_A_QUERY = 11
_LEARNING_RATE = 0.003


class ProjectionLearner(Learner):
    """Distils full MaxSim: the mixed rows should order a query's documents as all their tokens do."""

    def __init__(self, documents: Sequence[Floats], padded: Floats, rows: int) -> None:
        """`padded` is (documents, positions, dim): what the projection mixes."""
        self._documents = documents
        self._padded = padded
        self._rng = np.random.default_rng(0)
        self._mixing = torch.tensor(_runs(rows, padded.shape[1]), requires_grad=True)
        self._log_scale = torch.zeros((), requires_grad=True)  # mixed rows score on a narrower range than tokens

    @property
    def projection(self) -> Floats:
        return self._mixing.detach().numpy().copy()

    @override
    def learn(self, examples: Sequence[Example], steps: int) -> None:
        teacher = [
            {
                place: max_sim(example.query, self._documents[place])
                for place in (*example.positives, *example.negatives)
            }
            for example in examples
        ]

        def loss() -> torch.Tensor:
            batch = self._rng.choice(len(examples), _QUERIES_A_STEP).tolist()
            return torch.stack([self._divergence(examples[i], teacher[i]) for i in batch]).mean()

        descend([self._mixing, self._log_scale], loss, steps, _LEARNING_RATE)

    @override
    def reduced(self) -> list[Floats]:
        projection = self.projection
        return [unit_rows(projection @ rows) for rows in self._padded]

    def _divergence(self, example: Example, teacher: dict[int, float]) -> torch.Tensor:
        negatives = self._rng.permutation(example.negatives)[:_NEGATIVES_A_QUERY].tolist()
        places = [int(self._rng.choice(example.positives)), *negatives]
        mixed = self._mixing.expand(len(places), -1, -1).bmm(torch.from_numpy(self._padded[places]))
        products = torch.nn.functional.normalize(mixed, dim=2) @ torch.tensor(example.query).T
        scores = products.amax(dim=1).sum(dim=1) * self._log_scale.exp()
        targets = torch.tensor([teacher[place] for place in places]).softmax(0)
        return torch.nn.functional.kl_div(scores.log_softmax(0), targets, reduction="sum")


def _runs(rows: int, positions: int) -> Floats:
    """The starting point: each row sums a run of positions. Early runs are short, since every text has a beginning."""
    owners = (rows * np.sqrt(np.arange(positions) / positions)).astype(int)
    firsts = np.searchsorted(owners, np.arange(rows)).clip(max=positions - 1)
    mixing: Floats = (owners == np.arange(rows)[:, None]).astype(np.float32)
    mixing[np.arange(rows), firsts] = 1
    return mixing
