"""The rankers that an evaluation compares."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Unpack

import numpy as np

from li_adapter.errors import InputError, ModelError, needs_extra
from li_adapter.evaluation.runs import Ranking, System, distinct
from li_adapter.index import LateIndex
from li_adapter.search.requests import SearchOptions
from li_adapter.stored.ids import DocumentId

type Names = Mapping[DocumentId, str]  # what the judgements call each stored document

_FUSED = 100  # documents from each ranking
_FUSION_OFFSET = 60  # Cormack, Clarke and Büttcher's constant for reciprocal rank fusion


def late(index: LateIndex, names: Names, **options: Unpack[SearchOptions]) -> System:
    def search(query: str, k: int) -> Ranking:
        return [
            (names.get(hit.id, str(hit.id)), hit.score if hit.cross_score is None else hit.cross_score)
            for hit in index.search(query, k, **options)
        ]

    return search


def bm25(names: Sequence[str], texts: Sequence[str], language: str) -> System:
    """Lucene's BM25 with bm25s's defaults, in memory. `language` picks the stemmer and stop words, or is "none"."""
    with needs_extra("eval"):
        import bm25s
        import snowballstemmer

    if language not in (languages := ["none", *snowballstemmer.algorithms()]):
        raise InputError(f"BM25 has no stemmer for {language!r:.50}. Use one of {', '.join(languages)}.")
    tokenizing = {
        "stemmer": None if language == "none" else snowballstemmer.stemmer(language),
        "stopwords": list(
            getattr(bm25s.stopwords, f"STOPWORDS_{'EN' if language == 'english' else language.upper()}", ())
        ),
        "show_progress": False,
    }
    tokens = bm25s.tokenize(texts, **tokenizing)
    if not tokens.vocab:
        raise InputError("The documents hold no words for BM25. Leave it out with --no-bm25.")
    ranker = bm25s.BM25()
    ranker.index(tokens, show_progress=False)

    def search(query: str, k: int) -> Ranking:
        (words,) = bm25s.tokenize([query], return_ids=False, **tokenizing)
        scores = ranker.get_scores_from_ids(ranker.get_tokens_ids(words))
        matching = np.flatnonzero(scores)
        best = matching[np.argsort(-scores[matching], kind="stable")[:k]]
        return [(names[place], float(scores[place])) for place in best]

    return search


def dense(index: LateIndex, names: Names, embed: Callable[[str], list[float]], vector: str | None) -> System:
    """Qdrant's search of the application's own vectors. Scores are reciprocal ranks."""
    if (source := index._parts.source) is None:
        raise InputError(f"{index.name!r} was created, so it has no dense vectors. Leave the dense model out.")

    def search(query: str, k: int) -> Ranking:
        ids = source.collection.query([{"query": embed(query), "using": vector}], k)
        return [(names.get(id, str(id)), 1 / rank) for rank, id in enumerate(ids, 1)]

    return search


def embedder(model: str, device: str | None = None, threads: int | None = None) -> Callable[[str], list[float]]:
    """A sentence-transformers model, as a function of a query."""
    import torch
    from sentence_transformers import SentenceTransformer

    from li_adapter.encoders.files import ModelFiles, first_line
    from li_adapter.encoders.torch_network import quiet_libraries

    files = ModelFiles.find(model)
    if threads:
        torch.set_num_threads(threads)
    with quiet_libraries():
        try:
            loaded: Any = SentenceTransformer(
                files.name,
                revision=files.commit,
                device=device,
                trust_remote_code=False,
                model_kwargs={"use_kernels": False},
            )
        except Exception as error:  # the hub, safetensors and both libraries each have their own
            raise ModelError(
                f"Cannot load {model}: {first_line(error)[:200]}. Name the sentence-transformers model of the vectors."
            ) from error
    return lambda query: loaded.encode_query(query, show_progress_bar=False).tolist()


def fused(*systems: System) -> System:
    def search(query: str, k: int) -> Ranking:
        totals: dict[str, float] = defaultdict(float)
        for system in systems:
            for rank, (document, _) in enumerate(distinct(system, query, max(k, _FUSED)), 1):
                totals[document] += 1 / (_FUSION_OFFSET + rank)
        return sorted(totals.items(), key=lambda item: -item[1])[:k]

    return search
