"""Writes a checkpoint as an ONNX model: in int8 if its rows stay faithful, otherwise in float32."""

import copy
import shutil
import tempfile
from collections.abc import Collection
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from li_adapter.arrays import Floats
from li_adapter.encoders import int8
from li_adapter.encoders.bert import is_plain_bert
from li_adapter.encoders.calibration import is_faithful, sample_inputs, stacked
from li_adapter.encoders.checkpoint import Checkpoint, hidden_size
from li_adapter.encoders.onnx_graph import RUNTIME_OPS, GraphWriter, bert_graph, traced_graph, use_runtime_ops
from li_adapter.encoders.onnx_runtime import MODEL_FILE, start_session

_MOST_PARAMETERS = 450_000_000  # a graph is one protobuf message, of at most 2 GB


def export(checkpoint: Checkpoint, folder: Path, threads: int | None) -> None:
    """Leaves the folder empty if the model cannot be exported."""
    if checkpoint.backbone.parameter_count() > _MOST_PARAMETERS:
        return
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        exact, quantized = Path(scratch, "float32"), Path(scratch, "int8")
        model = bert_graph(checkpoint) if is_plain_bert(checkpoint.config) else traced_graph(checkpoint)
        if model is None:
            return
        _save(model, exact)
        del model  # from here on its weights are read from disk, a layer at a time
        layers, exact_rows = _quantize_layers(exact, checkpoint, threads)
        _save(_with_int8_layers(_read_graph(exact), layers), quantized, weights_from=exact)
        faithful = is_faithful(_run_sample(quantized, checkpoint, threads)["rows"], exact_rows)
        for path in list((quantized if faithful else exact).iterdir()):
            path.move_into(folder)


def _save(model: onnx.ModelProto, folder: Path, weights_from: Path | None = None) -> None:
    """Weights in a file of their own are mapped into memory, not parsed, which makes loading quick."""
    if weights_from:
        onnx.load_external_data_for_model(model, str(weights_from))
    folder.mkdir()
    onnx.save(model, folder / MODEL_FILE, save_as_external_data=True, location="weights")
    for weights in folder.glob("weights"):
        shutil.copymode(folder / MODEL_FILE, weights)  # onnx makes it private, but a cache may be shared


def _read_graph(folder: Path) -> onnx.ModelProto:
    return onnx.load(folder / MODEL_FILE, load_external_data=False)


def _quantize_layers(
    folder: Path, checkpoint: Checkpoint, threads: int | None
) -> tuple[dict[str, int8.Int8Layer], Floats]:
    """Returns the layers by the name of their output, and the sample's float32 rows."""
    graph = _read_graph(folder).graph
    constants = {constant.name: constant for constant in graph.initializer}
    products = [
        node
        for node in graph.node
        if node.op_type == "MatMul"
        and node.input[1] in constants
        and len(shape := constants[node.input[1]].dims) == 2
        and int8.suits_int8(shape[0], shape[1], hidden_size(checkpoint.config))
    ]
    samples = _run_sample(folder, checkpoint, threads, {node.input[0] for node in products})
    layers = {}
    for node in products:
        weight = numpy_helper.to_array(copy.deepcopy(constants[node.input[1]]), str(folder))
        layers[node.output[0]] = int8.quantize(weight, samples[node.input[0]])
    return layers, samples["rows"]


def _run_sample(
    folder: Path, checkpoint: Checkpoint, threads: int | None, watched: Collection[str] = ()
) -> dict[str, Floats]:
    """Returns the rows, and the values named in `watched`, for every token of the sample."""
    model, path = _read_graph(folder), folder / "watched.onnx"
    model.graph.output.extend(helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in watched)
    path.write_bytes(model.SerializeToString())
    session = start_session(path, threads)
    path.unlink()
    names = ["rows", *watched]
    runs = [session.run(names, {"ids": ids, "attention": attention}) for ids, attention in sample_inputs(checkpoint)]
    return {name: stacked(values) for name, *values in zip(names, *runs, strict=True)}


def _with_int8_layers(exact: onnx.ModelProto, layers: dict[str, int8.Int8Layer]) -> onnx.ModelProto:
    graph = helper.make_graph([], "int8", exact.graph.input, exact.graph.output)
    model = helper.make_model(graph, opset_imports=exact.opset_import, ir_version=exact.ir_version)
    model.functions.extend(exact.functions)
    use_runtime_ops(model)
    write = GraphWriter(model.graph, "int8")
    for node in exact.graph.node:
        if layer := layers.get(node.output[0]):
            _write_product(write, node.input[0], layer, node.output[0])
        else:
            model.graph.node.append(node)
    used = {name for node in model.graph.node for name in node.input}
    model.graph.initializer.extend(constant for constant in exact.graph.initializer if constant.name in used)
    return model


def _write_product(write: GraphWriter, inputs: str, layer: int8.Int8Layer, output: str) -> None:
    blocks = write("Reshape", write("Mul", inputs, layer.input_scales), [-1, int8.BLOCK])
    rotated = write("Reshape", write("MatMul", blocks, int8.ROTATION), write("Shape", inputs))
    largest = write("ReduceMax", write("Abs", rotated), [-1])
    step, zero = np.float32(1 / int8.LEVELS), np.uint8(128)
    codes = write("QuantizeLinear", write("Div", rotated, largest), step, zero)
    product = write("MatMulIntegerToFloat", codes, layer.codes, step, layer.output_scales, zero, domain=RUNTIME_OPS)
    write("Mul", product, largest, output=output)
