"""Lets an operation that repeats, as in a sampler's steps or a transformer's layers, be translated once.

The exporter gets a graph with one operation of each kind, on inputs of its own. Its nodes are copied to each place.
"""

from __future__ import annotations

from dataclasses import dataclass

import onnx_ir as ir

from leapp_build.aten.tensors import to_array
from leapp_build.backends.onnx.passes.editing import SOURCE, describe
from leapp_build.backends.onnx.translate.exporter import CONSTANT
from leapp_build.ir.builder import GraphBuilder
from leapp_build.ir.graph import Graph, Ref


@dataclass(frozen=True)
class Distinct:
    graph: Graph
    """An operation of each kind. All of their values are its outputs."""
    firsts: list[int]
    """For each kind, the index of its first operation in the whole graph."""
    calls: list[tuple[int, list[int]]]
    """For each operation of the whole graph, its kind and the values that take the place of that kind's inputs."""


def distinct_operations(whole: Graph) -> Distinct:
    """A constant is part of a kind and no input, because a translation may depend on its value."""
    values, end = whole.values(), len(whole.given())
    kinds: dict[object, int] = {}
    constants: dict[int, tuple[int, int]] = {}
    firsts: list[int] = []
    calls = []
    for index, op in enumerate(whole.ops):
        reads = list(dict.fromkeys(ref.index for ref in op.refs() if ref.index not in constants))
        operands = list(dict.fromkeys(ref.index for ref in op.refs()))
        call = op.renumbered({ref: Ref(place) for place, ref in enumerate(operands)})
        content = to_array(op.args[0]).tobytes() if op.target == CONSTANT else repr(call)
        key = (content, op.outputs, *(constants.get(ref, values[ref]) for ref in operands))
        kind = kinds.setdefault(key, len(kinds))
        if kind == len(firsts):
            firsts.append(index)
        if not reads:
            constants |= {end + place: (kind, place) for place in range(len(op.outputs))}
        calls.append((kind, reads))
        end += len(op.outputs)

    read = [ref for index in firsts for ref in calls[index][1]]
    builder = GraphBuilder(*(values[ref].as_port(f"input_{place}") for place, ref in enumerate(read)))
    inputs, made = iter(builder.given), list[list[Ref]]()
    for index in firsts:
        op, own = whole.ops[index], {ref: next(inputs) for ref in calls[index][1]}
        for ref in op.refs():
            if ref.index in constants:
                kind, place = constants[ref.index]
                own[ref.index] = made[kind][place]
        made.append(builder.add(op.renumbered(own)))
    return Distinct(builder.finish(ref for refs in made for ref in refs), firsts, calls)


def repeat_nodes(model: ir.Model, distinct: Distinct, whole: Graph) -> ir.Model:
    """The model of the whole graph, from that of `distinct`, in which no node has a body."""
    inputs, outputs = iter(model.graph.inputs), iter(model.graph.outputs)
    order = {node: place for place, node in enumerate(model.graph)}
    patterns = [
        _Pattern([next(inputs) for _ in distinct.calls[index][1]], [next(outputs) for _ in op.outputs], order)
        for index, op in zip(distinct.firsts, distinct.graph.ops, strict=True)
    ]
    values = [describe(ir.Value(name=f"input_{place}"), each) for place, each in enumerate(whole.given())]
    graph = ir.Graph(values, [], nodes=[], opset_imports=model.opset_imports)
    shared: dict[ir.Value, ir.Value] = {}
    for index, (kind, reads) in enumerate(distinct.calls):
        values += patterns[kind].copy(graph, [values[ref] for ref in reads], shared, index)
    graph.outputs.extend(values[result.index] for result in whole.results)
    return ir.Model(graph, ir_version=model.ir_version)


class _Pattern:
    """The nodes that one kind of operation became."""

    def __init__(self, inputs: list[ir.Value], outputs: list[ir.Value], order: dict[ir.Node, int]) -> None:
        found, pending = set(), list[ir.Value | None](outputs)
        while pending:
            value = pending.pop()
            if value is not None and (node := value.producer()) is not None and node not in found:
                found.add(node)
                pending += node.inputs
        self.inputs, self.outputs, self.nodes = inputs, outputs, sorted(found, key=order.__getitem__)

    def copy(
        self, graph: ir.Graph, operands: list[ir.Value], shared: dict[ir.Value, ir.Value], source: int
    ) -> list[ir.Value]:
        """`shared` has the copies of what depends on no input, which all places use."""
        own = dict(zip(self.inputs, operands, strict=True))
        for node in self.nodes:
            if node.outputs[0] in shared:
                continue
            read = [value and (own.get(value) or shared[value]) for value in node.inputs]
            copies = own if any(value in own for value in node.inputs) else shared
            if node.op_type == "Identity" and read[0] is not None:
                copies[node.outputs[0]] = read[0]
                continue
            made = [ir.Value(name=each.name and None, type=each.type, shape=each.shape) for each in node.outputs]
            copy = ir.Node("", node.op_type, read, node.attributes.values(), outputs=made, graph=graph)
            copy.meta[SOURCE] = source
            copies.update(zip(node.outputs, made, strict=True))
        return [own.get(value) or shared[value] for value in self.outputs]
