"""The learners, on vectors where the right answer is known."""

import numpy as np
import pytest

from li_adapter.arrays import max_sim, unit_rows
from li_adapter.fitting.projection import ProjectionLearner
from li_adapter.fitting.rounds import NEGATIVES, Example, Learner, train
from li_adapter.fitting.selection import SelectorLearner, token_worths

DOCUMENTS, TOKENS, DIM = 120, 24, 16


def random_rows(rng, count):
    return unit_rows(rng.standard_normal((count, DIM), np.float32))


def examples_of(documents, queries):
    return [
        Example(query, {place: 1}).with_negatives(np.argsort([-max_sim(query, rows) for rows in documents]).tolist())
        for place, query in enumerate(queries)
    ]


def test_a_selector_learns_which_kind_of_token_is_asked_for():
    rng = np.random.default_rng(0)
    documents = [random_rows(rng, TOKENS) for _ in range(DOCUMENTS)]
    queries = [rows[np.argsort(-rows[:, 0])[:4]] for rows in documents]
    learner = SelectorLearner(documents, factor=3)

    def share_kept():
        pairs = list(zip(queries, learner.reduced(), strict=True))[80:]
        return np.mean([(query @ kept.T).max(axis=1) > 0.999 for query, kept in pairs])

    assert share_kept() < 0.5
    learner.learn(examples_of(documents[:80], queries[:80]), 150)
    assert share_kept() > 0.9


def test_a_projection_learns_which_positions_are_asked_for():
    rng = np.random.default_rng(0)
    padded = np.stack([random_rows(rng, TOKENS) for _ in range(DOCUMENTS)])
    queries = padded[:, [3, 9, 20]]
    learner = ProjectionLearner(list(padded), padded, rows=4)

    def share_found():
        reduced = learner.reduced()
        return np.mean([np.argmax([max_sim(queries[id], rows) for rows in reduced]) == id for id in range(80, 120)])

    assert share_found() < 0.5
    learner.learn(examples_of(padded[:80], queries[:80]), 450)
    assert share_found() > 0.9


@pytest.mark.parametrize(("rows", "positions"), [(1, 5), (32, 64), (64, 64)])
def test_a_projection_starts_with_every_row_and_position_in_use(rows, positions):
    projection = ProjectionLearner([], np.zeros((0, positions, DIM), np.float32), rows).projection
    assert projection.shape == (rows, positions)
    assert projection.any(axis=0).all()
    assert projection.any(axis=1).all()


def test_a_token_is_worth_its_lead_over_the_negatives():
    axes = np.eye(4, dtype=np.float32)
    documents = [axes[[0, 1, 2]], axes[[1, 3]]]
    worths = token_worths(documents, [Example(axes[[0, 1]], {0: 1}, (1,))])
    assert {place: worth.tolist() for place, worth in worths.items()} == {0: [1, 0, 0], 1: [0, 0]}


def test_later_rounds_add_the_learners_own_mistakes():
    rng = np.random.default_rng(0)
    documents = [random_rows(rng, 5) for _ in range(40)]
    seen = []

    class Confused(Learner):
        def learn(self, examples, steps):
            seen.append(examples[0].negatives)

        def reduced(self):
            return [*documents[:39], documents[0]]

    train(Confused(), [Example(documents[0], {0: 1}, (7,))], rounds=2)
    first, second = seen
    assert (first, second[:2]) == ((7,), (7, 39))
    assert 0 not in second
    assert len(second) >= NEGATIVES
