"""The operations that a graph runs on one sample, as a graph with no conditionals."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Sequence
from typing import Any

import torch

from leapp_build.aten.interpreter import interpret, run_op
from leapp_build.ir.builder import GraphBuilder
from leapp_build.ir.graph import Graph, Op, Origin, Ref


def path_taken(
    graph: Graph, origins: Sequence[Origin], given: Iterable[torch.Tensor]
) -> tuple[Graph, tuple[Origin, ...]]:
    """`given` are the inputs and weights. An operation that raises stays in the path, for the caller to find."""
    if not any(graph.bodies()):
        return graph, tuple(origins)
    builder, values = GraphBuilder(*graph.inputs, *graph.weights), list[Any](given)

    def follow(part: Graph, origins: Sequence[Origin], operands: Sequence[Ref]) -> list[Ref]:
        spans = {index: span for index, _, span in part.bodies()}

        def run(index: int, op: Op, refs: list[Ref]) -> list[Ref]:
            op = op.renumbered(refs)
            if op.body:
                predicate, inner, otherwise = op.args
                return follow(op.body, origins[spans[index]], inner) if values[predicate.index] else list(otherwise)
            results: list[Any] = [None] * len(op.outputs)
            with contextlib.suppress(Exception):
                results = run_op(op, values)
            values.extend(results)
            return builder.add(op, origins[index])

        refs = interpret(part, operands, run)
        return [refs[result.index] for result in part.results]

    results = follow(graph, origins or [Origin()] * len(graph.all_ops()), builder.given)
    return builder.finish(results, graph.outputs), tuple(builder.origins)
