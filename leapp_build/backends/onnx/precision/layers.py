"""A saved model, prepared for conversion and divided into layers."""

from __future__ import annotations

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import onnx
import onnx_ir
import onnxruntime
from onnx_ir.passes import common

from leapp_build.ir.tensors import Array

_WEIGHTED = ("Conv", "ConvTranspose", "Gemm", "MatMul", "LSTM", "GRU", "RNN")


@dataclass(eq=False)
class Layer:
    """An operator with weights, and those without that follow it."""

    name: str
    size: int = 0
    """The number of its weights."""
    nodes: list[onnx.NodeProto] = field(default_factory=list)


class Converter(ABC):
    layers: Sequence[Layer]
    """Those that it can convert."""

    def __init__(self, path: Path, scratch: Path) -> None:
        self.scratch, self.model = scratch, _prepared(path, scratch)

    def calibrate(self, samples: Sequence[Mapping[str, Array]]) -> None:  # noqa: B027
        """`samples` are by the file's input names."""

    @abstractmethod
    def converted(self, layers: Collection[Layer]) -> onnx.ModelProto: ...


def graphs_of(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for inner in bodies_of(node):
            yield from graphs_of(inner)


def bodies_of(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [each.g for each in sorted(node.attribute, key=lambda each: each.name) if each.HasField("g")]


def layers_of(model: onnx.ModelProto) -> list[Layer]:
    weights = {each.name: each for graph in graphs_of(model.graph) for each in graph.initializer}
    layers = [Layer("the operators before the first layer")]

    def add(graph: onnx.GraphProto) -> None:
        for node in graph.node:
            own = [weights[name] for name in node.input[1:] if name in weights and len(weights[name].dims) > 1]
            if node.op_type in _WEIGHTED and own and own[0].data_type == onnx.TensorProto.FLOAT:
                name = re.sub(r"^Conv\w+Fusion_W_|[._]weight$", "", own[0].name)
                layers.append(Layer(name, sum(math.prod(each.dims) for each in own)))
            layers[-1].nodes.append(node)
            for inner in bodies_of(node):
                add(inner)

    add(model.graph)
    return [layer for layer in layers if layer.nodes]


def tidied(model: onnx.ModelProto) -> onnx.ModelProto:
    """In order, and without what nothing reads."""
    tidy = onnx_ir.passes.Sequential(
        common.TopologicalSortPass(), common.RemoveUnusedNodesPass(), common.RemoveUnusedOpsetsPass()
    )
    return onnx_ir.to_proto(tidy(onnx_ir.from_proto(model)).model)


def _prepared(path: Path, scratch: Path) -> onnx.ModelProto:
    """The basic optimisations fold constants into weights and batch norms into convolutions, in standard operators."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(scratch / "optimised.onnx")
    whole = onnx.load(path).SerializeToString()
    # That fusion only adds reshapes around a Gemm, which the quantiser takes apart again.
    onnxruntime.InferenceSession(whole, options, ["CPUExecutionProvider"], disabled_optimizers=["MatMulAddFusion"])
    model = onnx.load(options.optimized_model_filepath)
    # They describe the float weights.
    del model.metadata_props[:]
    for number, node in enumerate(node for graph in graphs_of(model.graph) for node in graph.node):
        node.name = f"n{number}"
    # Older files list their weights as inputs, which would keep each in float.
    stored = {each.name for each in model.graph.initializer}
    inputs = [each for each in model.graph.input if each.name not in stored]
    del model.graph.input[:]
    model.graph.input.extend(inputs)
    model.ir_version = max(model.ir_version, 4)
    return onnx.shape_inference.infer_shapes(tidied(model))
