"""Hard negatives, in the form that sentence-transformers trains on."""

from collections.abc import Iterator, Sequence

from li_adapter.fitting.questions import Question
from li_adapter.index import LateIndex
from li_adapter.inputs import as_count


def mine(
    index: LateIndex, questions: Sequence[Question], negatives: int = 5, skip: int = 0
) -> Iterator[dict[str, str]]:
    """Yields `query`, `positive`, `negative_1`, ... for each relevant document that has a text.

    The best `skip` negatives are passed over, since they are the likeliest to be relevant but unjudged. Every row must
    have the same columns, so a query with too few negatives gives none.
    """
    wanted = as_count(negatives, "negatives", most=1000) + as_count(skip, "skip", 0, 10_000)
    for question in questions:
        positives = dict.fromkeys(entry.text for entry in index.get(list(question.grades)) if entry.text)
        # Twice as many as are needed, because copies of a text are neither negatives nor worth repeating.
        hits = index.search(question.text, len(question.grades) + 2 * wanted)
        others = list(dict.fromkeys(hit.text for hit in hits if hit.text and hit.text not in positives))
        columns = {f"negative_{number}": text for number, text in enumerate(others[skip:wanted], 1)}
        if len(columns) == negatives:
            yield from ({"query": question.text, "positive": positive, **columns} for positive in positives)
