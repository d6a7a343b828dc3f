"""Computes operators on constants while generating, which is how a model's arithmetic on shapes becomes numbers."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import onnx

from leapp_build.backends.onnx.sessions import lowest_ir_version, open_session
from leapp_build.codegen.c.tensor import Tensor
from leapp_build.ir.tensors import Array

_EXACT = {
    *("Add", "Sub", "Mul", "Div", "Neg", "Abs", "Sqrt", "Floor", "Ceil", "Round", "Cast", "Where", "Not"),
    *("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Concat", "Gather", "Pad", "Trilu"),
}
"""On floats, others may round differently from one processor to the next, and the C is the same everywhere."""
_FREE = {"If", "Loop", "Identity", "Reshape", "Squeeze", "Unsqueeze", "Slice", "Transpose", "Shape", "Size", "Range"}
_GROWING = {"Expand", "ConstantOfShape"}


def fold(node: onnx.NodeProto, opset: int, inputs: Sequence[Tensor | None]) -> list[Array] | None:
    """The outputs, or None if the operator should be written as usual."""
    given = {name: each for name, each in zip(node.input, inputs, strict=True) if each is not None}
    feeds = {name: each.known for name, each in given.items()}
    if not given or node.op_type in _FREE | _GROWING or any(each is None for each in feeds.values()):
        return None
    if node.op_type not in _EXACT and any(each.is_float for each in given.values()):
        return None
    arrays = {name: np.array(each, order="C") for name, each in feeds.items()}
    ports = [
        onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(each.dtype), each.shape)
        for name, each in arrays.items()
    ]
    graph = onnx.helper.make_graph([node], "fold", ports, [onnx.ValueInfoProto(name=name) for name in node.output])
    opset = max(opset, 7)
    imports = [onnx.helper.make_opsetid("", opset)]
    try:
        model = onnx.helper.make_model(graph, opset_imports=imports, ir_version=lowest_ir_version(opset))
        return list(open_session(model).run(None, arrays))
    except Exception:  # ONNX Runtime has no such kernel, or it faults, as it may on a branch that is never taken.
        return None
