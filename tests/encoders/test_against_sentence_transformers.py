"""Holds our rows to sentence-transformers', and every quicker runtime to float32."""

from importlib.util import find_spec

import numpy as np
import pytest

from li_adapter.encoders.base import DEFAULT_MODEL
from li_adapter.encoders.checkpoint import read_checkpoint
from li_adapter.encoders.files import ModelFiles
from li_adapter.encoders.loading import load_encoder
from li_adapter.encoders.runtimes import Runtimes

QUERIES = ["green tea", "Why do whales sing?", "", " café, 東京! "]
DOCUMENTS = ["The oak is a tree.", "", "?!", " Crème brûlée (東京), 3.5%\n", "tea and milk, in the kitchen. " * 60]

needs_onnx = pytest.mark.skipif(not find_spec("onnxruntime"), reason="ONNX Runtime is not installed")


def reference_rows(name, document_length=None):
    from sentence_transformers import MultiVectorEncoder

    model = MultiVectorEncoder(name, device="cpu")
    if document_length:
        model[0].document_length = document_length
    return model.encode_query(QUERIES, convert_to_numpy=True) + model.encode_document(DOCUMENTS, convert_to_numpy=True)


def our_rows(name):
    encoder = load_encoder(name, overflow="truncate", device="cpu", threads=1)
    return [encoded.rows for encoded in encoder.encode_queries(QUERIES) + encoder.encode_documents(DOCUMENTS)]


def cosines(ours, theirs):
    assert [rows.shape for rows in ours] == [rows.shape for rows in theirs]
    return (np.concatenate(ours) * np.concatenate(theirs)).sum(axis=1)


@pytest.fixture(scope="module")
def reference(any_layout):
    return reference_rows(any_layout)


@pytest.fixture(scope="module")
def colbert_reference():
    return reference_rows(DEFAULT_MODEL, document_length=300)


@pytest.mark.usefixtures("float32")
def test_float32_rows_are_the_same(any_layout, reference):
    for ours, theirs in zip(our_rows(any_layout), reference, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5, strict=True)


@needs_onnx
def test_onnx_runs_in_int8_and_stays_close(any_layout, reference, capfd):
    import onnx

    from li_adapter.encoders.onnx_runtime import cached_export

    capfd.readouterr()
    assert cosines(our_rows(any_layout), reference).min() > 0.9995
    assert capfd.readouterr() == ("", "")
    graph = onnx.load(cached_export(read_checkpoint(ModelFiles.find(any_layout)), 1)).graph
    assert sum(node.op_type == "MatMulIntegerToFloat" for node in graph.node) >= 8


@pytest.mark.parametrize("precision", ["float16", "bfloat16", "int8"])
def test_torch_stays_close_in_each_precision(any_layout, reference, precision, monkeypatch):
    from li_adapter.encoders.torch_runtime import TorchRuntime

    runtime = TorchRuntime(read_checkpoint(ModelFiles.find(any_layout)), "cpu", 1, precision)
    monkeypatch.setattr(Runtimes, "for_queries", lambda _: runtime)
    assert runtime.precision == precision
    assert cosines(our_rows(any_layout), reference).min() > 0.9995


def test_a_gpu_stays_close(any_layout, reference):
    from li_adapter.encoders.torch_runtime import default_device

    if default_device() == "cpu":
        pytest.skip("there is no GPU")
    documents = load_encoder(any_layout, overflow="truncate").encode_documents(DOCUMENTS)
    assert cosines([document.rows for document in documents], reference[len(QUERIES) :]).min() > 0.9995


@pytest.mark.parametrize("runtime", ["", "torch"])
def test_a_model_that_rounding_would_harm_runs_in_float32(tmp_path, stanford, runtime, monkeypatch):
    monkeypatch.setenv("LI_ADAPTER_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("LI_ADAPTER_RUNTIME", runtime)
    monkeypatch.setattr("li_adapter.encoders.calibration._TOLERATED_ERROR", 0)
    for ours, theirs in zip(our_rows(stanford), reference_rows(stanford), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


@pytest.mark.usefixtures("float32")
def test_colbert_v2_in_float32(colbert_reference):
    for ours, theirs in zip(our_rows(DEFAULT_MODEL), colbert_reference, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


def test_colbert_v2_by_default(colbert_reference):
    for text, ours, theirs in zip(QUERIES + DOCUMENTS, our_rows(DEFAULT_MODEL), colbert_reference, strict=True):
        # With no words to attend to, a few of this model's fill rows swing widely on the least rounding.
        assert cosines([ours], [theirs]).mean() > (0.9994 if text else 0.9)
