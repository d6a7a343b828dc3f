"""Merges runs of nodes that only change a shape. In a small model each takes as long as an addition."""

from __future__ import annotations

import math

import numpy as np
import onnx_ir as ir

from leapp_build.backends.onnx.passes.editing import SOURCE, Builder, constant_of


def merge_reshapes(graph: ir.Graph) -> None:
    for node in list(graph):
        if not _only_reshapes(node):
            continue
        source, (result,) = node.inputs[0], node.outputs
        assert source is not None
        while (earlier := source.producer()) is not None and _only_reshapes(earlier):
            source = earlier.inputs[0] or source
        if _sizes(source) == _sizes(result):
            result.replace_all_uses_with(source, replace_graph_outputs=True)
        elif source is not node.inputs[0]:
            build = Builder(node.meta.get(SOURCE))
            build.replace(node, [build("Reshape", source, build.integers(_sizes(result) or ()))])


def _sizes(value: ir.Value | None) -> tuple[int, ...] | None:
    return value.shape.numpy() if value is not None and value.shape is not None and value.shape.is_static() else None


def _only_reshapes(node: ir.Node) -> bool:
    if not node.inputs or (before := _sizes(node.inputs[0])) is None or (after := _sizes(node.outputs[0])) is None:
        return False
    if not 0 < math.prod(before) == math.prod(after):
        return False
    match node.op_type:
        case "Transpose":
            order = node.attributes.get_ints("perm", range(len(before))[::-1])
            return (moved := [axis for axis in order if before[axis] > 1]) == sorted(moved)
        case "Slice":
            steps = constant_of(node.inputs[4]) if len(node.inputs) > 4 and node.inputs[4] else 1
            return steps is not None and all(step == 1 for step in np.ravel(steps))
        case "Gather":
            return before[node.attributes.get_int("axis", 0)] == 1 and constant_of(node.inputs[1]) is not None
    return node.op_type in ("Reshape", "Squeeze", "Unsqueeze", "Flatten", "Expand")
