"""Holds the ConstBERT loader to the recipe, written out here in NumPy."""

import json
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from scipy.special import erf, softmax
from tokenizers import Tokenizer

from li_adapter.encoders.constbert import save_constbert
from li_adapter.encoders.loading import load_encoder
from li_adapter.errors import InputError, ModelError
from tests import tiny_models

TEXTS = ["The oak is a tree, and so is the elm.", "", "green tea " * 20]


def recipe(folder, text):
    weights = load_file(Path(folder, "model.safetensors"))
    config = json.loads(Path(folder, "config.json").read_text())
    tokenizer = Tokenizer.from_file(str(Path(folder, "tokenizer.json")))
    tokenizer.no_padding()
    length = weights["doc_project.weight"].shape[1]
    first, *rest = tokenizer.encode(text).ids
    ids = [first, tokenizer.token_to_id("[unused1]"), *rest]
    mask = np.where(np.arange(length) < len(ids), 0, -np.inf)
    ids += [tokenizer.token_to_id("[PAD]")] * (length - len(ids))

    def linear(x, name):
        return x @ weights[f"bert.{name}.weight"].T + weights[f"bert.{name}.bias"]

    def norm(x, name):
        standard = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-12)
        return standard * weights[f"bert.{name}.LayerNorm.weight"] + weights[f"bert.{name}.LayerNorm.bias"]

    word, position, kind = (
        weights[f"bert.embeddings.{n}_embeddings.weight"] for n in ("word", "position", "token_type")
    )
    x = norm(word[ids].astype(float) + position[:length] + kind[0], "embeddings")
    for layer in (f"encoder.layer.{n}" for n in range(config["num_hidden_layers"])):
        q, k, v = (
            linear(x, f"{layer}.attention.self.{n}").reshape(length, config["num_attention_heads"], -1).swapaxes(0, 1)
            for n in ("query", "key", "value")
        )
        attended = (softmax(q @ k.mT / np.sqrt(q.shape[-1]) + mask, axis=-1) @ v).swapaxes(0, 1).reshape(length, -1)
        x = norm(x + linear(attended, f"{layer}.attention.output.dense"), f"{layer}.attention.output")
        inner = linear(x, f"{layer}.intermediate.dense")
        x = norm(x + linear(inner * (1 + erf(inner / np.sqrt(2))) / 2, f"{layer}.output.dense"), f"{layer}.output")
    rows = weights["doc_project.weight"] @ x @ weights["linear.weight"].T
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


@pytest.fixture
def constbert(tmp_path):
    return tiny_models.write_constbert(tmp_path / "constbert")


@pytest.mark.parametrize(("runtime", "tolerance"), [("float32", 1e-5), ("", 0.02)])
def test_documents_follow_the_recipe(constbert, runtime, tolerance, monkeypatch):
    monkeypatch.setenv("LI_ADAPTER_RUNTIME", runtime)
    encoder = load_encoder(constbert)
    assert (encoder.spec.kind, encoder.spec.document_length) == ("constbert", 64)
    for text, document in zip(TEXTS, encoder.encode_documents(TEXTS), strict=True):
        np.testing.assert_allclose(document.rows, recipe(constbert, text), atol=tolerance)
        assert document.spans is None


def test_queries_are_colberts(constbert, stanford):
    ours, colberts = (load_encoder(name).encode_queries(["green tea"])[0] for name in (constbert, stanford))
    np.testing.assert_allclose(ours.rows, colberts.rows, atol=1e-6)


def test_each_window_has_its_rows(constbert):
    [split] = load_encoder(constbert).encode_documents(["oak " * 150])
    [cut] = load_encoder(constbert, overflow="truncate").encode_documents(["oak " * 150])
    assert (len(split.rows), split.truncated, len(cut.rows), cut.truncated) == (96, False, 32, True)
    with pytest.raises(InputError, match="exactly 64"):
        load_encoder(constbert, document_length=40)


@pytest.mark.parametrize("key", ["doc_project.weight", "linear.weight", "bert.encoder.layer.1.output.dense.weight"])
@pytest.mark.parametrize("shape", [None, (32,), (32, 999), (0, 64)])
def test_bad_weights_are_refused_by_name(constbert, key, shape):
    path = Path(constbert, "model.safetensors")
    weights = {name: value for name, value in load_file(path).items() if name != key}
    save_file(weights | ({key: np.ones(shape, np.float32)} if shape else {}), path)
    with pytest.raises(ModelError, match=key):
        load_encoder(constbert)


@pytest.mark.usefixtures("float32")
def test_a_saved_projection_mixes_the_padded_rows(stanford, tmp_path):
    doc_project = np.random.default_rng(0).normal(size=(8, 48))
    mixed = doc_project @ load_encoder(stanford, document_length=48).padded_rows(TEXTS)
    mixed /= np.linalg.norm(mixed, axis=2, keepdims=True)
    save_constbert(stanford, doc_project, tmp_path / "fitted")
    documents = load_encoder(tmp_path / "fitted").encode_documents(TEXTS)
    np.testing.assert_allclose([document.rows for document in documents], mixed, atol=1e-5)
    np.testing.assert_allclose(documents[0].rows, recipe(tmp_path / "fitted", TEXTS[0]), atol=1e-5)


def test_saving_refuses_what_would_not_load(stanford, tmp_path):
    for doc_project in (np.ones(64), np.ones((8, 999)), np.full((8, 64), np.nan)):
        with pytest.raises(InputError, match="doc_project"):
            save_constbert(stanford, doc_project, tmp_path / "fitted")
    with pytest.raises(InputError, match="in use"):
        save_constbert(stanford, np.ones((8, 64)), stanford)
    with pytest.raises(ModelError, match="Stanford"):
        save_constbert(tiny_models.write_pylate(tmp_path / "pylate"), np.ones((8, 64)), tmp_path / "fitted")
    assert not (tmp_path / "fitted").exists()


@pytest.mark.usefixtures("float32")
def test_the_published_weights():
    from huggingface_hub import hf_hub_download

    try:
        folder = Path(hf_hub_download("pinecone/ConstBERT", "config.json")).parent
    except OSError as error:
        pytest.skip(f"pinecone/ConstBERT cannot be downloaded: {type(error).__name__}")
    encoder = load_encoder("pinecone/ConstBERT")
    trees, _, tea = (document.rows for document in encoder.encode_documents(TEXTS))
    query = encoder.encode_queries(["what kind of plant is an oak"])[0].rows
    assert trees.shape == (32, 128)
    np.testing.assert_allclose(trees, recipe(folder, TEXTS[0]), atol=1e-4)
    assert (query @ trees.T).max(axis=1).sum() > (query @ tea.T).max(axis=1).sum()
