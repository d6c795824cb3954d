"""Trains in rounds, and between them mines new hard negatives with what was learnt so far, as ANCE does."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from tempfile import TemporaryDirectory

from li_adapter.arrays import Floats
from li_adapter.index import LateIndex

ROUNDS = 2
STEPS = 300  # of gradient descent, in each round
NEGATIVES = 12  # that each round adds to a query's
MOST_POSITIVES = 4  # of a query's, how many are learnt from


@dataclass(frozen=True)
class Example:
    """A query and its documents, by their places in a list."""

    query: Floats
    grades: dict[int, int]  # of the relevant ones
    negatives: tuple[int, ...] = ()

    @property
    def positives(self) -> list[int]:
        return sorted(self.grades, key=self.grades.__getitem__, reverse=True)[:MOST_POSITIVES]

    def with_negatives(self, ranking: Sequence[int]) -> Example:
        """Earlier rounds' negatives stay, which steadies the training."""
        hardest = [place for place in ranking if place not in self.grades][:NEGATIVES]
        return replace(self, negatives=tuple(dict.fromkeys([*self.negatives, *hardest])))


class Learner(ABC):
    @abstractmethod
    def learn(self, examples: Sequence[Example], steps: int) -> None:
        """Trains on from where the last call stopped."""

    @abstractmethod
    def reduced(self) -> list[Floats]:
        """Every document as it would now be stored."""


def train(learner: Learner, examples: Sequence[Example], rounds: int = ROUNDS, steps: int = STEPS) -> None:
    """The examples come with their first negatives, from the index of full tokens."""
    learner.learn(examples, steps)
    for _ in range(rounds - 1):
        rankings = rank(learner.reduced(), [example.query for example in examples], 2 * NEGATIVES)
        examples = [example.with_negatives(ranking) for example, ranking in zip(examples, rankings, strict=True)]
        learner.learn(examples, steps)


def rank(documents: Sequence[Floats], queries: Sequence[Floats], count: int) -> list[list[int]]:
    """Searches the documents in an index of their own, which is then thrown away."""
    with TemporaryDirectory(prefix="li-adapter-fit-") as folder, LateIndex.create(folder, "fit", model=None) as index:
        index.add(range(len(documents)), vectors=documents)
        return [[int(hit.id) for hit in hits] for hits in index.search_batch(queries, count)]
