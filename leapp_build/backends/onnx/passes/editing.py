"""Small tools for editing an ONNX graph while remembering which operation each node came from."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from leapp_build.ir.graph import VARYING, Value
from leapp_build.ir.tensors import Array, numpy_dtype

SOURCE = "leapp_source"
"""The key, in a node's `meta`, of the index of its operation."""
_REAL_PARTS = {"complex64": "float32", "complex128": "float64"}


@functools.cache
def schema_at(op_type: str, opset: int) -> onnx.defs.OpSchema | None:
    return onnx.defs.get_schema(op_type, opset) if onnx.defs.has(op_type, opset) else None


def data_type(dtype: str) -> ir.DataType:
    return ir.DataType.from_numpy(numpy_dtype(_REAL_PARTS.get(dtype, dtype)))


def describe(value: ir.Value, described: Value) -> ir.Value:
    """Give `value` a dtype and shape. A complex number is a pair along one more axis."""
    sizes = [None if size == VARYING else size for size in described.shape or ()]
    value.dtype = data_type(described.dtype)
    value.shape = ir.Shape([*sizes, 2] if described.dtype in _REAL_PARTS else sizes)
    return value


def constant_of(value: ir.Value | None) -> Array | None:
    tensor = None if value is None else ir.convenience.get_const_tensor(value)
    return None if tensor is None else tensor.numpy()


def source_name(index: int) -> str:
    """A prefix for the names of an operation's values. Optimizers keep names when they replace nodes."""
    return f"op{index}_"


def source_in(text: str | None) -> int | None:
    match = re.search(r"\bop(\d+)_", text or "")
    return int(match[1]) if match else None


def mark_sources(graph: ir.Graph, source: int | None = None) -> None:
    """Set each node's `SOURCE`. A node that has none, and no name to tell it from, takes that of the next node."""
    for node in reversed(graph):
        found = node.meta.get(SOURCE, source_in(node.outputs[0].name))
        node.meta[SOURCE] = source = source if found is None else found
        for attribute in node.attributes.values():
            if attribute.type == ir.AttributeType.GRAPH:
                mark_sources(attribute.as_graph(), source)


class Builder:
    """Collects new nodes: `build("Add", x, y)`."""

    def __init__(self, source: int | None, new_value: Callable[[], ir.Value] = ir.Value) -> None:
        self.nodes: list[ir.Node] = []
        self.source, self.new_value = source, new_value

    def __call__(self, op_type: str, *inputs: ir.Value | None, **attributes: Any) -> ir.Value:
        return self.several(op_type, inputs, attributes, 1)[0]

    def several(
        self, op_type: str, inputs: Sequence[ir.Value | None], attributes: dict[str, Any], count: int
    ) -> list[ir.Value]:
        outputs = [self.new_value() for _ in range(count)]
        self.nodes.append(ir.node(op_type, inputs, attributes, outputs=outputs))
        self.nodes[-1].meta[SOURCE] = self.source
        return outputs

    def constant(self, array: Array) -> ir.Value:
        tensor = ir.tensor(array)
        value = self("Constant", value=tensor)
        value.dtype, value.shape, value.const_value = tensor.dtype, ir.Shape(array.shape), tensor
        return value

    def integers(self, numbers: int | Sequence[int]) -> ir.Value:
        return self.constant(np.array(numbers, np.int64))

    def cast(self, value: ir.Value, dtype: ir.DataType) -> ir.Value:
        result = self("Cast", value, to=dtype)
        result.dtype, result.shape = dtype, value.shape
        return result

    def replace(self, node: ir.Node, outputs: Sequence[ir.Value]) -> None:
        """Put the new nodes in the place of `node`. A loop over the graph comes to them next."""
        assert node.graph is not None
        ir.convenience.replace_nodes_and_values(node.graph, node, [node], self.nodes, node.outputs, outputs)
