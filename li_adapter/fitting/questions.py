"""Queries with the documents that answer them: the user's, or ones made from the corpus."""

import heapq
import random
import warnings
from collections import defaultdict
from typing import NamedTuple

from li_adapter.errors import InputError, LateIndexWarning
from li_adapter.evaluation.inputs import Judgements, Queries
from li_adapter.index import LateIndex
from li_adapter.inputs import as_count
from li_adapter.limits import MAX_QUERY_CHARACTERS
from li_adapter.payloads import value_at
from li_adapter.stored.ids import DocumentId

_FEWEST_WORDS, _MOST_WORDS = 4, 14  # of a made query
_LEFT_OUT_SHARE = 0.25  # of its words, so that it is no exact quotation


class Question(NamedTuple):
    text: str
    grades: dict[DocumentId, int]  # of its relevant documents


def given_questions(
    index: LateIndex, queries: Queries, judgements: Judgements | None = None, id_field: str | None = None
) -> list[Question]:
    """Without judgements, a query's best hit counts as its answer. `id_field` holds the judgements' document ids."""
    if judgements is None:
        found = zip(queries.values(), index.search_batch(queries.values(), 1), strict=True)
        return [Question(text, {hits[0].id: 1}) for text, hits in found if hits]
    judged = {name for grades in judgements.values() for name in grades}
    ids = defaultdict(list)
    for entry in index.documents():
        if (name := str(entry.id if id_field is None else value_at(entry.payload, id_field))) in judged:
            ids[name].append(entry.id)
    questions = [
        Question(text, grades)
        for query, text in queries.items()
        if (grades := {id: grade for name, grade in judgements.get(query, {}).items() if grade > 0 for id in ids[name]})
    ]
    if not questions:
        raise InputError(
            "No query has a relevant document in the index. Check that the two files share query ids, "
            "and name the payload field that holds the judgements' document ids with --id-field."
        )
    if unanswered := len(queries) - len(questions):
        message = f"{unanswered:,} of {len(queries):,} queries have no relevant document in the index and are left out."
        warnings.warn(message, LateIndexWarning, stacklevel=2)
    return questions


def made_questions(index: LateIndex, count: int = 1000) -> list[Question]:
    """Takes a few neighbouring words from each of up to `count` random documents."""
    rng = random.Random(0)
    worded = (entry for entry in index.documents() if len((entry.text or "").split()) >= _FEWEST_WORDS)
    questions = []
    for entry in heapq.nsmallest(as_count(count, "The number of queries"), worded, key=lambda _: rng.random()):
        words = (entry.text or "").split()
        length = rng.randint(_FEWEST_WORDS, min(_MOST_WORDS, len(words)))
        start = rng.randint(0, len(words) - length)
        places = sorted(rng.sample(range(start, start + length), length - int(_LEFT_OUT_SHARE * length)))
        questions.append(Question(" ".join(words[place] for place in places)[:MAX_QUERY_CHARACTERS], {entry.id: 1}))
    if not questions:
        raise InputError(f"{index.name!r} has no text of {_FEWEST_WORDS} words to make queries from. Pass --queries.")
    return questions
