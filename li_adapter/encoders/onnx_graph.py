"""Builds a checkpoint's float32 ONNX graph. BERT's is written directly, which needs no torch and takes a second."""

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from li_adapter.arrays import Floats
from li_adapter.encoders.bert import stored_key
from li_adapter.encoders.checkpoint import Checkpoint, Projection

OPSET = 21
RUNTIME_OPS = "com.microsoft"


class GraphWriter:
    """Appends nodes to a graph. An input is a value's name, or an array, which becomes a constant."""

    def __init__(self, graph: onnx.GraphProto, prefix: str) -> None:
        self._graph, self._prefix = graph, prefix

    def __call__(self, operator: str, *inputs: Any, output: str = "", **attributes: Any) -> str:
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        output = output or f"{self._prefix}.value{len(self._graph.node)}"
        self._graph.node.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def constant(self, value: Any) -> str:
        name = f"{self._prefix}.constant{len(self._graph.initializer)}"
        self._graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def split(self, value: str, parts: int) -> list[str]:
        outputs = [f"{value}.{part}" for part in range(parts)]
        self._graph.node.append(helper.make_node("Split", [value], outputs, axis=-1, num_outputs=parts))
        return outputs


def bert_graph(checkpoint: Checkpoint) -> onnx.ModelProto:
    inputs = [helper.make_tensor_value_info(name, TensorProto.INT64, ["n", "length"]) for name in ("ids", "attention")]
    output = helper.make_tensor_value_info("rows", TensorProto.FLOAT, None)
    opsets = [helper.make_opsetid("", OPSET)]
    model = helper.make_model(helper.make_graph([], "bert", inputs, [output]), opset_imports=opsets, ir_version=10)
    use_runtime_ops(model)
    write = GraphWriter(model.graph, "bert")
    rows = _backbone(write, checkpoint)
    for projection in checkpoint.projections:
        rows = _project(write, rows, projection)
    write("Identity", rows, output="rows")
    return model


def use_runtime_ops(model: onnx.ModelProto) -> None:
    if all(opset.domain != RUNTIME_OPS for opset in model.opset_import):
        model.opset_import.append(helper.make_opsetid(RUNTIME_OPS, 1))


def _backbone(write: GraphWriter, checkpoint: Checkpoint) -> str:
    config, epsilon = checkpoint.config, checkpoint.config.get("layer_norm_eps", 1e-12)

    def weight(name: str) -> Floats:
        return checkpoint.backbone[stored_key(checkpoint.backbone, f"{name}.weight")]

    def bias(name: str) -> Floats:
        return checkpoint.backbone[stored_key(checkpoint.backbone, f"{name}.bias")]

    def output_block(name: str, inputs: str, residual: str) -> str:
        product = write("MatMul", inputs, weight(f"{name}.dense").T)
        parameters = weight(f"{name}.LayerNorm"), bias(f"{name}.LayerNorm"), bias(f"{name}.dense")
        return write("SkipLayerNormalization", product, residual, *parameters, domain=RUNTIME_OPS, epsilon=epsilon)

    positions = weight("embeddings.position_embeddings") + weight("embeddings.token_type_embeddings")[0]
    words = write("Gather", weight("embeddings.word_embeddings"), "ids")
    hidden = write("Add", words, write("Slice", positions, [0], write("Shape", "ids", start=1)))
    norm = "embeddings.LayerNorm"
    hidden = write("LayerNormalization", hidden, weight(norm), bias(norm), epsilon=epsilon)
    mask = write("Cast", "attention", to=TensorProto.INT32)
    for number in range(config["num_hidden_layers"]):
        layer = f"encoder.layer.{number}"
        roles = [f"{layer}.attention.self.{role}" for role in ("query", "key", "value")]
        packed = write("MatMul", hidden, np.concatenate(list(map(weight, roles))).T)
        attended = write(
            "MultiHeadAttention",
            *write.split(packed, 3),
            np.concatenate(list(map(bias, roles))),
            mask,
            domain=RUNTIME_OPS,
            num_heads=config["num_attention_heads"],
        )
        hidden = output_block(f"{layer}.attention.output", attended, hidden)
        inner = write("MatMul", hidden, weight(f"{layer}.intermediate.dense").T)
        inner = write("BiasGelu", inner, bias(f"{layer}.intermediate.dense"), domain=RUNTIME_OPS)
        hidden = output_block(f"{layer}.output", inner, hidden)
    return hidden


def _project(write: GraphWriter, inputs: str, projection: Projection) -> str:
    weights = projection.weights
    outputs = write("MatMul", inputs, weights["linear.weight"].T)
    if projection.bias:
        outputs = write("Add", outputs, weights["linear.bias"])
    if projection.activation == "SiLU":
        outputs = write("Mul", outputs, write("Sigmoid", outputs))
    else:
        outputs = write(projection.activation.capitalize(), outputs)
    if projection.residual:
        shortcut = write("MatMul", inputs, weights["residual.weight"].T) if "residual.weight" in weights else inputs
        outputs = write("Add", outputs, shortcut)
    return outputs


def traced_graph(checkpoint: Checkpoint) -> onnx.ModelProto | None:
    """Has torch export any other architecture. Returns None for one that it cannot."""
    import torch

    from li_adapter.encoders.torch_network import Network, quiet_libraries

    network = Network(checkpoint)
    ids, attention = torch.ones(2, 7, dtype=torch.int64), torch.ones(2, 7, dtype=torch.int64)
    attention[0, -1] = 0
    axes = {0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC}
    try:
        with quiet_libraries():
            program = torch.onnx.export(
                network,
                (ids, attention),
                input_names=["ids", "attention"],
                output_names=["rows"],
                dynamic_shapes=(axes, axes),
                opset_version=OPSET,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError:
        return None
    assert program is not None
    return program.model_proto
