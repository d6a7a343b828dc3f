"""A graph as a torch.fx module, which is what torch's exporters take."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import fx

from leapp_build.aten.interpreter import interpret, resolve_arguments, resolve_target
from leapp_build.aten.private.export import COND
from leapp_build.ir.builder import GraphBuilder
from leapp_build.ir.graph import VARYING, Graph, Op, Ref, TorchName, Value
from leapp_build.ir.port import Dim, Port

OP_INDEX = "leapp_op_index"


def to_module(graph: Graph, resolve: Callable[[str], Callable[..., Any]] = resolve_target) -> fx.GraphModule:
    """A module of no state: it takes the inputs and then the weights, and returns a tuple of the outputs."""
    program, root = fx.Graph(), torch.nn.Module()
    given = [program.placeholder(f"input_{index}", torch.Tensor) for index in range(len(graph.inputs))]
    given += [program.placeholder(f"weight_{index}", torch.Tensor) for index in range(len(graph.weights))]

    def add_node(index: int, op: Op, values: list[fx.Node]) -> list[fx.Node]:
        args, kwargs = resolve_arguments(op, values)
        if op.body:
            # torch names a branch's arguments after these values, so none may come twice.
            operands = list(dict.fromkeys((*op.args[1], *op.args[2])))
            names = f"leapp_then_{index}", f"leapp_else_{index}"
            for name, branch in zip(names, _branches(op, op.body, operands), strict=True):
                root.add_module(name, to_module(branch, resolve))
            passed = tuple(values[ref.index] for ref in operands)
            node = program.call_function(COND, (args[0], *map(program.get_attr, names), passed))
        else:
            node = program.call_function(resolve(op.target), tuple(args), kwargs)
        node.meta[OP_INDEX] = index
        items = range(len(op.outputs))
        return [program.call_function(operator.getitem, (node, item)) for item in items] if op.unpacks else [node]

    values = interpret(graph, given, add_node)
    program.output(tuple(values[result.index] for result in graph.results))
    return fx.GraphModule(root, program)


def _branches(op: Op, body: Graph, operands: Sequence[Ref]) -> Iterator[Graph]:
    """Both take the same operands. torch wants them to give new tensors of the same strides."""
    _, inputs, otherwise = op.args
    ports = dict(zip((*otherwise, *inputs), (*body.outputs, *body.inputs), strict=True))
    for taken in (True, False):
        builder = GraphBuilder(*(ports[ref] for ref in operands))
        inner = dict(zip(operands, builder.given, strict=True))
        refs, results = [inner[ref] for ref in inputs], [inner[ref] for ref in otherwise]
        if taken:
            for each in body.ops:
                refs += builder.add(each.renumbered(refs))
            pairs = zip(body.results, results, strict=True)
            results = [_sized_like(builder, refs[result.index], other) for result, other in pairs]
        layout = {"memory_format": TorchName("contiguous_format")}
        copies = (Op("aten.clone.default", (ref,), layout, (builder.values[ref.index],)) for ref in results)
        yield builder.finish(builder.add(copy)[0] for copy in copies)


def _sized_like(builder: GraphBuilder, result: Ref, other: Ref) -> Ref:
    """torch gives each input's axis a symbol of its own. Branches that differ in it could not give a size of 1."""
    value = builder.values[result.index]
    sizes = tuple(
        builder.add(Op("aten.sym_size.int", (other, axis), {}, (Value("int64", None),)))[0]
        if isinstance(size, str) and size != VARYING
        else -1
        for axis, size in enumerate(value.shape or ())
    )
    return result if set(sizes) <= {-1} else builder.add(Op("aten.expand.default", (result, sizes), {}, (value,)))[0]


def export_at_ports(module: torch.nn.Module, ports: Sequence[Port], **options: Any) -> torch.export.ExportedProgram:
    """Run `torch.export` on a module that takes one tensor for each port, with their dynamic axes."""
    dims = {
        dim.name: dim for port in ports for dim in port.dynamic.values() if dim.max is None or dim.max > max(dim.min, 1)
    }
    varying = [{axis: dim for axis, dim in port.dynamic.items() if dim.name in dims} for port in ports]
    # torch fixes an axis whose example has size 0 or 1.
    shapes = [
        [max(n, 2) if axis in axes else n for axis, n in enumerate(p.shape)]
        for p, axes in zip(ports, varying, strict=True)
    ]
    examples = tuple(torch.zeros(shape, dtype=getattr(torch, p.dtype)) for p, shape in zip(ports, shapes, strict=True))

    def export(symbol: Callable[[Dim], Any]) -> torch.export.ExportedProgram:
        declared: Any = torch.export.ShapesCollection()
        for example, axes in zip(examples, varying, strict=True):
            declared[example] = {axis: symbol(dim) for axis, dim in axes.items()}
        return torch.export.export(module, examples, dynamic_shapes=declared if dims else None, **options)

    symbols = {
        name: torch.export.Dim(f"size_{at}", min=dims[name].min, max=dims[name].max) for at, name in enumerate(dims)
    }
    try:
        return export(lambda dim: symbols[dim.name])
    except Exception:
        if not dims:
            raise
    # torch could not prove a condition for every size, such as that a length fits a table. Left to find the range
    # itself, it checks that condition in the program. It still refuses a size that the code fixes.
    return export(lambda dim: torch.export.Dim.DYNAMIC)
