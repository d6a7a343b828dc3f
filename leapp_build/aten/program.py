"""A graph as a torch.fx module, which is what torch's exporters take."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import fx

from leapp_build.aten.interpreter import resolve_argument, resolve_target
from leapp_build.ir.graph import Graph

OP_INDEX = "leapp_op_index"


def to_module(graph: Graph, resolve: Callable[[str], Callable[..., Any]] = resolve_target) -> fx.GraphModule:
    """A module of no state: it takes the inputs and then the weights, and returns a tuple of the outputs."""
    program = fx.Graph()
    values = [program.placeholder(f"input_{index}", torch.Tensor) for index in range(len(graph.inputs))]
    values += [program.placeholder(f"weight_{index}", torch.Tensor) for index in range(len(graph.weights))]
    for index, op in enumerate(graph.ops):
        kwargs = {name: resolve_argument(argument, values) for name, argument in op.kwargs.items()}
        node = program.call_function(resolve(op.target), tuple(resolve_argument(op.args, values)), kwargs)
        node.meta[OP_INDEX] = index
        if op.unpacks:
            values += [program.call_function(operator.getitem, (node, item)) for item in range(len(op.outputs))]
        else:
            values.append(node)
    program.output(tuple(values[result.index] for result in graph.results))
    return fx.GraphModule(torch.nn.Module(), program)
