"""What happens to long, blank, foreign and odd texts."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from li_adapter.encoders.loading import load_encoder
from li_adapter.encoders.tokenization import balanced_cuts
from li_adapter.errors import InputError
from tests import tiny_models
from tests.tiny_models import VOCABULARY


@pytest.fixture
def encoder(stanford):
    return load_encoder(stanford, threads=1)


def pieces(text, encoded):
    return [text[start:end] for start, end in encoded.spans if start < end]


def tokens(encoded):
    return [VOCABULARY[token] for token in encoded.token_ids]


def test_a_split_document_keeps_every_character(any_layout):
    text = "Olé 東京 🍵 qzxjk oak " * 40 + "whale"
    [document] = load_encoder(any_layout, threads=1).encode_documents([text])
    covered = {position for start, end in document.spans for position in range(start, end)}
    assert covered >= {position for position, character in enumerate(text) if character != " "}
    assert len(document.rows) == len(document.spans) == len(document.token_ids)
    assert "".join(pieces(text, document)).endswith("whale")
    assert not document.truncated


def test_windows_are_the_halves_encoded_alone(encoder):
    first, second = "qzx tea " * 10, "oak jjk " * 10
    whole, *halves = encoder.encode_documents([first + second, first, second])
    np.testing.assert_allclose(whole.rows, np.concatenate([half.rows for half in halves]), atol=1e-6)


def test_cuts_are_balanced_and_fall_between_words():
    random = np.random.default_rng(0)
    for _ in range(200):
        *starts, count = np.cumsum(random.integers(1, 5, random.integers(1, 400)))
        cuts = balanced_cuts(count, 60, np.array(starts, int))
        sizes = np.diff(cuts)
        assert set(cuts[1:-1]) <= set(starts)
        assert sizes.sum() == count
        assert min(count, 25) <= sizes.min() <= sizes.max() <= 60
        assert len(sizes) <= -(-count // 57)


def test_only_a_word_longer_than_a_window_is_cut():
    assert balanced_cuts(25, 10, np.array([2])) == [0, 2, 12, 22, 25]


def test_truncation_is_flagged(stanford):
    fits, cut = load_encoder(stanford, overflow="truncate").encode_documents(["oak " * 61, "oak " * 62])
    assert (fits.truncated, cut.truncated) == (False, True)
    assert len(fits.rows) == len(cut.rows) == 64


@pytest.mark.parametrize("words", [28, 29, 90, 700])
def test_a_long_query_is_kept_whole(stanford, words):
    text = "oak " * words + "whale"
    [query] = load_encoder(stanford, overflow="truncate").encode_queries([text])
    assert pieces(text, query) == text.split()
    assert not query.truncated


def test_a_short_query_is_filled(encoder):
    [query] = encoder.encode_queries(["Tea?"])
    assert tokens(query) == ["[CLS]", "[unused0]", "tea", "?", "[SEP]", *["[MASK]"] * 27]
    assert pieces("Tea?", query) == ["Tea", "?"]


def test_blank_texts_have_rows(encoder):
    for document in encoder.encode_documents(["", " \n", "?!", "\0", "\ud800"]):
        assert tokens(document) == ["[CLS]", "[unused1]", "[SEP]"]
        np.testing.assert_allclose(np.linalg.norm(document.rows, axis=1), 1, atol=1e-6)
    assert encoder.encode_documents([]) == encoder.encode_queries([]) == []


def test_control_tokens_in_a_text_are_plain_text(encoder):
    text = "[MASK] [SEP] [PAD] [unused0] tea"
    [document] = encoder.encode_documents([text])
    assert [token for token in tokens(document) if token.startswith("[")] == ["[CLS]", "[unused1]", "[SEP]"]
    assert "".join(pieces(text, document)) == "MASKSEPPADunused0tea"


def test_a_prompt_has_no_span_and_starts_every_window(tmp_path):
    text = "oak " * 200
    [query] = load_encoder(tiny_models.write_sentence_transformers(tmp_path)).encode_queries([text])
    assert pieces(text, query) == text.split()
    assert tokens(query).count("query") == 2


def test_unknown_share(encoder):
    documents = encoder.encode_documents(["green tea", "ชาเขียว", "green tea ชา oak", ""])
    assert [document.unknown_share for document in documents] == [0, 1, 0.25, 0]


@pytest.mark.parametrize("runtime", ["", "torch", "float32"])
def test_a_batch_changes_nothing(stanford, runtime, monkeypatch):
    monkeypatch.setenv("LI_ADAPTER_RUNTIME", runtime)
    encoder = load_encoder(stanford, device="cpu", threads=1)
    random = np.random.default_rng(0)
    texts = [" ".join(random.choice(VOCABULARY[-100:], random.integers(0, 90))) for _ in range(30)]
    for encode in (encoder.encode_queries, encoder.encode_documents):
        for text, batched in zip(texts, encode(texts), strict=True):
            np.testing.assert_allclose(batched.rows, encode([text])[0].rows, atol=1e-6)


def test_threads_share_one_runtime(encoder):
    def first_use(_):
        return encoder.encode_queries(["tea"])[0].rows.tobytes(), encoder._runtimes.for_queries()

    with ThreadPoolExecutor(16) as pool:
        assert len(set(pool.map(first_use, range(16)))) == 1


@pytest.mark.parametrize("texts", ["tea", [None], [b"tea"]])
def test_only_lists_of_strings_are_taken(encoder, texts):
    with pytest.raises(InputError, match="strings"):
        encoder.encode_documents(texts)
