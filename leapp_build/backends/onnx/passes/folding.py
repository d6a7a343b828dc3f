"""Takes what depends on the weights alone out of a model, for `bind` to compute once it has their values."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import onnx
import onnx_ir as ir

_NEVER_FOLDED = ("Random", "Bernoulli", "Multinomial", "Dropout", "DequantizeLinear", "If", "Loop", "Scan")


@dataclass(eq=False)
class Fold:
    """Weights, the nodes that join them, and the results that the rest of the model reads."""

    weights: list[ir.Value]
    nodes: list[ir.Node] = field(default_factory=list)
    results: dict[ir.Value, ir.Value] = field(default_factory=dict)
    """Each result, with the weight that it is named after."""

    def only_transposes(self) -> bool:
        if [node.op_type for node in self.nodes] != ["Transpose"] or len(self.results) != 1:
            return False
        reverse = list(range(len(self.weights[0].shape or ())))[::-1]
        return list(self.nodes[0].attributes.get_ints("perm", reverse)) == reverse


def find_folds(graph: ir.Graph, weights: Sequence[ir.Value]) -> list[Fold]:
    """The folds whose results are no larger than their weights, so that a tied weight is never stored twice."""
    named_after = {weight: weight for weight in weights if _is_plain(weight)}
    leaders = dict(named_after)

    def leader(weight: ir.Value) -> ir.Value:
        while leaders[weight] is not weight:
            leaders[weight] = leaders[leaders[weight]]
            weight = leaders[weight]
        return weight

    inside = {}
    for node in graph.all_nodes():
        read = [value for value in node.inputs if value is not None and not _is_constant(value)]
        if not read or any(value not in named_after for value in read) or node.op_type.startswith(_NEVER_FOLDED):
            continue
        if all(_is_plain(output) and not output.is_graph_output() for output in node.outputs):
            first = inside[node] = named_after[read[0]]
            named_after.update(dict.fromkeys(node.outputs, first))
            for value in read:
                leaders[leader(named_after[value])] = leader(first)

    folds: dict[ir.Value, Fold] = {}
    for weight in leaders:
        folds.setdefault(leader(weight), Fold([])).weights.append(weight)
    for node, weight in inside.items():
        folds[leader(weight)].nodes.append(node)
    for value, weight in named_after.items():
        if any(use.node not in inside for use in value.uses()):
            folds[leader(weight)].results[value] = weight
    return [
        fold
        for fold in folds.values()
        if fold.nodes
        and not any(result in leaders for result in fold.results)
        and sum(map(_size, fold.results)) <= sum(map(_size, fold.weights))
    ]


def fold_model(fold: Fold, input_names: Mapping[ir.Value, str], like: ir.Model) -> onnx.ModelProto:
    read = dict.fromkeys(value for node in fold.nodes for value in node.inputs if value is not None)
    constants = [producer for value in read if _is_constant(value) and (producer := value.producer())]
    names = {value: input_names[value] for value in fold.weights}
    names |= {
        output: f"v{i}_{j}" for i, node in enumerate(constants + fold.nodes) for j, output in enumerate(node.outputs)
    }
    nodes = []
    for node in constants + fold.nodes:
        inputs = ["" if value is None else names[value] for value in node.inputs]
        nodes.append(onnx.helper.make_node(node.op_type, inputs, [names[output] for output in node.outputs]))
        nodes[-1].attribute.extend(ir.serde.serialize_attribute(each) for each in node.attributes.values())

    def declared(value: ir.Value) -> onnx.ValueInfoProto:
        return onnx.helper.make_tensor_value_info(names[value], int(value.dtype or 0), static_shape(value))

    graph = onnx.helper.make_graph(nodes, "fold", [*map(declared, fold.weights)], [*map(declared, fold.results)])
    opset = onnx.helper.make_opsetid("", like.opset_imports[""])
    return onnx.helper.make_model(graph, ir_version=like.ir_version, opset_imports=[opset])


def static_shape(value: ir.Value) -> tuple[int, ...]:
    assert value.shape is not None
    return value.shape.numpy()


def _is_constant(value: ir.Value) -> bool:
    producer = value.producer()
    return producer is not None and producer.op_type == "Constant"


def _is_plain(value: ir.Value) -> bool:
    """Whether it can pass to and from ONNX Runtime as a NumPy array whose size we know."""
    is_array = isinstance(value.type, ir.TensorType) and value.dtype != ir.DataType.BFLOAT16
    return is_array and value.shape is not None and value.shape.is_static()


def _size(value: ir.Value) -> float:
    return math.prod(static_shape(value)) * (value.dtype.itemsize if value.dtype else 0)
