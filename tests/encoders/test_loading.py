"""Pinning, refusals and the cache."""

import fractions
import json
import shutil
import subprocess
import sys
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from li_adapter.encoders.base import DEFAULT_MODEL
from li_adapter.encoders.loading import load_encoder
from li_adapter.errors import InputError, ModelError
from tests import tiny_models

needs_onnx = pytest.mark.skipif(not find_spec("onnxruntime"), reason="ONNX Runtime is not installed")


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def rows(name, **options):
    return load_encoder(name, threads=1, **options).encode_documents(["Green tea, Café"])[0].rows


def test_colbert_v2_is_pinned_and_then_needs_no_network(monkeypatch):
    spec = load_encoder(DEFAULT_MODEL).spec
    assert (spec.kind, spec.dim, spec.document_length, len(spec.revision)) == ("text", 128, 300, 40)
    # Stored indexes hold this digest.
    assert spec.tokenization == "6b7ed893e7f3747df7263f53148c7b211bcd4603cb49caf4e73d85eebcfed9fe"
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_, **__: pytest.fail("asked the hub"))
    assert load_encoder(DEFAULT_MODEL, expected=spec).spec == load_encoder(DEFAULT_MODEL).spec == spec


def test_stored_settings_are_adopted(stanford):
    spec = load_encoder(stanford, document_length=20, overflow="truncate").spec
    assert load_encoder(stanford, expected=spec).spec == spec


def test_a_moved_folder_is_the_same_model(stanford, tmp_path):
    spec = load_encoder(stanford).spec
    moved = shutil.move(stanford, tmp_path / "moved")
    Path(moved, "README.md").write_text("Notes are not part of a model.")
    assert load_encoder(moved, expected=spec).spec.revision == spec.revision
    with pytest.raises(ModelError, match="no model folder"):
        load_encoder(stanford, expected=spec)


def test_a_mismatch_names_both(stanford, tmp_path):
    spec = load_encoder(stanford).spec
    for other in (tiny_models.write_stanford(tmp_path / "other", seed=1), DEFAULT_MODEL):
        with pytest.raises(ModelError, match=f"{stanford}.*{other}"):
            load_encoder(other, expected=spec)
    with pytest.raises(ModelError, match="document_length is 20, not 64"):
        load_encoder(stanford, document_length=20, expected=spec)
    with pytest.raises(ModelError, match="tokenization"):
        load_encoder(stanford, expected=replace(spec, tokenization="0"))
    with pytest.raises(ModelError, match="not a commit"):
        load_encoder(DEFAULT_MODEL, expected=replace(spec, name=DEFAULT_MODEL, revision="main"))
    tiny_models.write_stanford(stanford, seed=2)
    with pytest.raises(ModelError, match="revision"):
        load_encoder(stanford, expected=spec)


def test_the_tokenization_digest_follows_meaning(stanford):
    digest = load_encoder(stanford).spec.tokenization
    Path(stanford, "tokenizer.json").unlink()
    Path(stanford, "vocab.txt").write_text("\n".join(tiny_models.VOCABULARY))
    assert load_encoder(stanford).spec.tokenization == digest
    edit_json(Path(stanford, "artifact.metadata"), mask_punctuation=False)
    assert load_encoder(stanford).spec.tokenization != digest


def test_early_checkpoints_load(stanford):
    import torch

    expected, folder = rows(stanford), Path(stanford)
    weights = load_file(folder / "model.safetensors")
    renamed = {key.replace("Norm.weight", "Norm.gamma"): torch.tensor(value) for key, value in weights.items()}
    torch.save(renamed, folder / "pytorch_model.bin")
    (folder / "vocab.txt").write_text("\n".join(tiny_models.VOCABULARY))
    (folder / "model.safetensors").unlink()
    (folder / "tokenizer.json").unlink()
    np.testing.assert_allclose(rows(stanford), expected, atol=1e-6)

    torch.save(renamed | {"note": fractions.Fraction(1, 2)}, folder / "pytorch_model.bin")
    with pytest.raises(ModelError, match="other than tensors"):
        load_encoder(stanford)


def test_bfloat16_weights_load(stanford):
    from safetensors import torch

    expected, path = rows(stanford), Path(stanford, "model.safetensors")
    torch.save_file({key: value.bfloat16() for key, value in torch.load_file(path).items()}, path)
    np.testing.assert_allclose(rows(stanford), expected, atol=0.02)


def test_a_random_projection_is_refused(tmp_path):
    with pytest.raises(ModelError, match="would be random"):
        load_encoder(tiny_models.write_plain_bert(tmp_path))


@pytest.mark.parametrize(
    ("file", "changes", "message"),
    [
        ("config.json", {"auto_map": {"AutoModel": "modeling.Custom"}}, "its own code"),
        ("config.json", {"model_type": "unheard-of"}, "cannot load"),
        ("config.json", {"hidden_size": "wide"}, "Cannot read the settings"),
        ("config.json", {"num_hidden_layers": 3}, "lacks the weight encoder.layer.2"),
        ("config.json", {"num_hidden_layers": 3, "hidden_act": "relu"}, "encoder.layer.2.* is missing"),
        ("config.json", {"vocab_size": 100}, "vocabulary"),
        ("1_Dense/config.json", {"activation_function": "custom.Identity"}, "custom.Identity"),
        ("1_Dense/config.json", {"bias": True}, "lacks the weight linear.bias"),
    ],
)
def test_unusable_settings_are_refused(tmp_path, file, changes, message):
    folder = tiny_models.write_pylate(tmp_path)
    edit_json(tmp_path / file, **changes)
    with pytest.raises(ModelError, match=message):
        load_encoder(folder)


@pytest.mark.parametrize(
    ("module", "message"), [({"type": "custom.Dense"}, "custom.Dense"), ({"path": "../1_Dense"}, "outside itself")]
)
def test_foreign_modules_are_refused(tmp_path, module, message):
    folder = tiny_models.write_pylate(tmp_path)
    transformer, dense = json.loads((tmp_path / "modules.json").read_text())
    (tmp_path / "modules.json").write_text(json.dumps([transformer, dense | module]))
    with pytest.raises(ModelError, match=message):
        load_encoder(folder)


@pytest.mark.parametrize("file", ["config.json", "tokenizer.json", "model.safetensors"])
def test_damaged_and_missing_files_are_named(stanford, file):
    path = Path(stanford, file)
    for damage in (lambda: path.write_bytes(path.read_bytes()[:100]), path.unlink):
        damage()
        with pytest.raises(ModelError, match=file):
            load_encoder(stanford)


def test_weights_that_give_nan_are_reported(stanford):
    path = Path(stanford, "model.safetensors")
    save_file(load_file(path) | {"linear.weight": np.full((32, 64), np.nan, np.float32)}, path)
    with pytest.raises(ModelError, match="NaN"):
        rows(stanford)


@pytest.mark.parametrize(
    "options",
    [{"document_length": 3}, {"document_length": 129}, {"document_length": "64"}, {"overflow": "cut"}, {"threads": 0}],
)
def test_bad_options_are_named(stanford, options):
    with pytest.raises(InputError, match=next(iter(options))):
        load_encoder(stanford, **options)


def test_a_bad_device_is_named(stanford):
    with pytest.raises(InputError, match="abacus"):
        rows(stanford, device="abacus")


def test_torch_serves_where_onnx_runtime_is_missing(stanford, monkeypatch, capfd):
    expected = rows(stanford)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    encoder = load_encoder(stanford)
    np.testing.assert_allclose(encoder.encode_documents(["Green tea, Café"])[0].rows, expected, atol=0.02)
    assert type(encoder._runtimes.for_queries()).__name__ == "TorchRuntime"
    assert capfd.readouterr() == ("", "")


@needs_onnx
def test_processes_export_at_once_quietly_and_without_torch(stanford, tmp_path, monkeypatch):
    monkeypatch.setenv("LI_ADAPTER_CACHE", str(tmp_path / "cache"))
    script = (
        "import sys; from li_adapter.encoders.loading import load_encoder;"
        "print(load_encoder(sys.argv[1], threads=1).encode_queries(['tea'])[0].rows.sum());"
        "assert not {'torch', 'transformers'} & set(sys.modules)"
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    processes = [subprocess.Popen([sys.executable, "-c", script, stanford], **pipes) for _ in range(3)]
    assert len({float(process.communicate()[0]) for process in processes}) == 1
    assert [process.returncode for process in processes] == [0, 0, 0]

    [export] = (path for path in (tmp_path / "cache/onnx").iterdir() if path.is_dir())
    (export / "model.onnx").write_bytes(b"damaged")
    with pytest.raises(ModelError, match="Delete its folder"):
        rows(stanford, device="cpu")


@needs_onnx
def test_an_unusable_cache_is_named(stanford, monkeypatch):
    monkeypatch.setenv("LI_ADAPTER_CACHE", f"{stanford}/config.json")
    with pytest.raises(ModelError, match="LI_ADAPTER_CACHE"):
        rows(stanford, device="cpu")
