"""Keeps a graph clear of the patterns that ONNX Runtime's own optimizer turns into something else."""

from __future__ import annotations

import onnx_ir as ir

from leapp_build.backends.onnx.passes.editing import SOURCE, Builder


def avoid_bad_fusions(graph: ir.Graph) -> None:
    for node in graph.all_nodes():
        if node.op_type == "MatMul" and _rank(node.inputs[1]) == 1 and _rank(node.inputs[0]) != 1:
            _multiply_by_column(node)


def _rank(value: ir.Value | None) -> int | None:
    return None if value is None or value.shape is None else len(value.shape)


def _multiply_by_column(node: ir.Node) -> None:
    """Fused into a product with a vector, a `Transpose` is ignored, so that `R.T @ v` would give `R @ v`."""
    build, (matrix, vector) = Builder(node.meta.get(SOURCE)), node.inputs
    last = build.integers([-1])
    build.replace(node, [build("Squeeze", build("MatMul", matrix, build("Unsqueeze", vector, last)), last)])
