"""Writes each conditional as an `If`.

The graph around the conditionals and each body are converted apart, as graphs that have none, and then joined. So
neither an exporter nor a pass can move an operation out of its body.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import onnx_ir as ir

from leapp_build.backends.onnx.passes.editing import SOURCE, Builder, describe
from leapp_build.ir.builder import GraphBuilder
from leapp_build.ir.graph import Graph, Op, Ref


@dataclass(frozen=True)
class Opened:
    """A graph without its conditionals: what they give are further inputs, and what they read are further outputs."""

    graph: Graph
    sources: list[int]
    """The index that each operation had."""
    conditionals: dict[int, tuple[Op, list[Ref]]]
    """By its index, each conditional and its outputs, both as values of `graph`."""


def open_conditionals(graph: Graph) -> Opened:
    builder = GraphBuilder(*graph.inputs)
    stand_ins = {
        index: [builder.declare(value.as_port(f"conditional_{index}_{at}")) for at, value in enumerate(op.outputs)]
        for index, op in enumerate(graph.ops)
        if op.body
    }
    refs = [*builder.given, *map(builder.declare, graph.weights)]
    given, conditionals = len(builder.values), {}
    for index, op in enumerate(graph.ops):
        if op.body:
            conditionals[index] = op.renumbered(refs), stand_ins[index]
        refs += stand_ins[index] if op.body else builder.add(op.renumbered(refs))
    read = dict.fromkeys(ref for op, _ in conditionals.values() for ref in op.refs() if ref.index >= given)
    opened = builder.finish([*(refs[result.index] for result in graph.results), *read])
    return Opened(opened, [index for index, op in enumerate(graph.ops) if not op.body], conditionals)


def close_conditionals(outer: ir.Graph, opened: Opened, bodies: Sequence[ir.Graph], outputs: int) -> None:
    """Make `outer`, which was converted from `opened`, the whole graph. It keeps its first `outputs` outputs."""
    values = dict(enumerate(outer.inputs))
    read = zip(opened.graph.results[outputs:], list(outer.outputs)[outputs:], strict=True)
    values |= {ref.index: value for ref, value in read}
    while len(outer.outputs) > outputs:
        outer.outputs.pop()
    for (index, (op, stand_ins)), body in zip(opened.conditionals.items(), bodies, strict=True):
        predicate, operands, otherwise = op.args
        # A branch of an `If` has no inputs: it reads the values around it.
        for value, operand in zip(list(body.inputs), operands, strict=True):
            value.replace_all_uses_with(values[operand.index])
        body.inputs.clear()
        body.name = "then"
        build = Builder(index)
        kept = [build("Identity", values[ref.index]) for ref in otherwise]
        skipped = ir.Graph([], [*map(describe, kept, op.outputs)], nodes=build.nodes, name="else")
        branches = {"then_branch": body, "else_branch": skipped}
        node = ir.node("If", [values[predicate.index]], branches, num_outputs=len(stand_ins))
        node.meta[SOURCE] = index
        outer.append(node)
        for ref, output, result in zip(stand_ins, node.outputs, op.outputs, strict=True):
            values[ref.index].replace_all_uses_with(describe(output, result))
            outer.inputs.remove(values[ref.index])
            values[ref.index] = output
    outer.sort()
