"""Replaces nodes with formulas, which are functions that build other nodes."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from leapp_build.backends.onnx.passes.editing import SOURCE, Builder, constant_of, schema_at

Operand = ir.Value | float | None


class Formula:
    """Builds what replaces a node: `f("Add", x, 1)`. A Python number takes the type of the node's first input."""

    def __init__(self, node: ir.Node) -> None:
        first = node.inputs[0]
        assert first is not None and first.dtype is not None
        self.node, self.dtype, self.build = node, first.dtype, Builder(node.meta.get(SOURCE))

    def __call__(self, op_type: str, *operands: Operand, **attributes: Any) -> ir.Value:
        return self.build(
            op_type, *(self.number(x) if isinstance(x, int | float) else x for x in operands), **attributes
        )

    def number(self, number: float) -> ir.Value:
        return self.build.constant(np.array(number, self.dtype.numpy()))

    def flag(self, condition: ir.Value) -> ir.Value:
        """One where the condition holds, and zero elsewhere."""
        return self.build.cast(condition, self.dtype)

    def along(self, op_type: str, x: ir.Value | None, *axes: int, **attributes: Any) -> ir.Value:
        """For an operator that takes its axes as a second input in every opset, such as `ReduceSum`."""
        return self(op_type, x, self.build.integers(axes), **attributes)

    def split(self, x: ir.Value, *sizes: int) -> list[ir.Value]:
        return self.build.several("Split", [x, self.build.integers(sizes)], {"axis": -1}, len(sizes))

    def again(self, *first: ir.Value | None) -> list[ir.Value]:
        """The outputs of a copy of the node, with these in place of its first inputs."""
        node = self.node
        inputs = [*first, *node.inputs[len(first) :]]
        return self.build.several(node.op_type, inputs, dict(node.attributes), len(node.outputs))


Rule = Callable[..., ir.Value | Sequence[ir.Value] | None]
"""From a `Formula` and a node's inputs to what replaces its outputs, or to None where the node stays."""


def apply_rules(model: ir.Model, rules: Mapping[str, Rule], applies: Callable[[ir.DataType], bool]) -> None:
    """`rules` is by operator, and `applies` tests the type of a node's first input. New nodes are left as they are."""
    for node in [node for node in model.graph.all_nodes() if node.op_type in rules]:
        first = node.inputs[0]
        if first is None or first.dtype is None or not applies(first.dtype):
            continue
        f = Formula(node)
        if (outputs := rules[node.op_type](f, *node.inputs)) is not None:
            for each in f.build.nodes:
                _infer_shapes(each, model.opset_imports[""])
            f.build.replace(node, [outputs] if isinstance(outputs, ir.Value) else outputs[: len(node.outputs)])


def _infer_shapes(node: ir.Node, opset: int) -> None:
    """Later passes fold and merge only the values whose shapes they know."""
    schema = schema_at(node.op_type, opset)
    given = {f"x{place}": value for place, value in enumerate(node.inputs) if value is not None}
    if schema is None or not given or any(value.type is None for value in given.values()):
        return
    inputs = ["" if value is None else f"x{place}" for place, value in enumerate(node.inputs)]
    alone = onnx.helper.make_node(node.op_type, inputs, [f"y{place}" for place in range(len(node.outputs))])
    alone.attribute.extend(map(ir.serde.serialize_attribute, node.attributes.values()))
    types = {name: ir.serde.serialize_value(value, name=name).type for name, value in given.items()}
    known = {name: constant_of(value) for name, value in given.items() if value.dtype == ir.DataType.INT64}
    data = {name: onnx.numpy_helper.from_array(array) for name, array in known.items() if array is not None}
    # ONNX rejects a type that the operator does not allow, which `fit_kernels` mends later.
    with contextlib.suppress(onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        found = onnx.shape_inference.infer_node_outputs(schema, alone, types, data)
        for name, output in zip(alone.output, node.outputs, strict=True):
            if name in found:
                output.type = ir.serde.deserialize_type_proto_for_type(found[name])
                output.shape = ir.serde.deserialize_type_proto_for_shape(found[name])
