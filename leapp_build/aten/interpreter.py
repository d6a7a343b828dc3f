"""Runs a graph, by default with eager torch."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch

from leapp_build.ir.graph import Graph, Op, Ref, TorchName

Run = Callable[[int, Op, list[Any]], Iterable[Any]]
"""Gives an operation's outputs, from its index, the operation and the values so far."""


@functools.cache
def resolve_target(target: str) -> Callable[..., Any]:
    namespace, *path = target.split(".")
    home = {"math": math, "operator": operator, "torch": torch}.get(namespace) or getattr(torch.ops, namespace)
    found: Callable[..., Any] = operator.attrgetter(".".join(path))(home)
    return found


def resolve_arguments(op: Op, values: Sequence[Any] | Mapping[int, Any]) -> tuple[list[Any], dict[str, Any]]:
    def resolve(argument: Any) -> Any:
        if isinstance(argument, Ref):
            return values[argument.index]
        if isinstance(argument, tuple):
            return list(map(resolve, argument))
        return getattr(torch, argument.name) if isinstance(argument, TorchName) else argument

    return resolve(op.args), {name: resolve(argument) for name, argument in op.kwargs.items()}


def run_op(op: Op, values: Sequence[Any], function: Callable[..., Any] | None = None) -> list[Any]:
    """The operation's outputs. `function` is called in place of its target."""
    if op.body:
        (taken, operands, otherwise), _ = resolve_arguments(op, values)
        return run_graph(op.body, {}, operands) if taken else list(otherwise)
    args, kwargs = resolve_arguments(op, values)
    result = (function or resolve_target(op.target))(*args, **kwargs)
    return list(result) if op.unpacks else [result]


def interpret(graph: Graph, given: Iterable[Any], run: Run = lambda _, op, values: run_op(op, values)) -> list[Any]:
    """Every value of the graph by number, from the inputs and weights in `given`.

    With another `run`, the values can be anything that stands for a tensor, such as the nodes of an exporter's graph.
    """
    values = list(given)
    with torch.no_grad():
        for index, op in enumerate(graph.ops):
            values += run(index, op, values)
    return values


def run_graph(graph: Graph, weights: Mapping[str, torch.Tensor], inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    values = interpret(graph, [*inputs, *(weights[weight.name] for weight in graph.weights)])
    return [values[result.index] for result in graph.results]


def unknown_targets(graph: Graph) -> list[str]:
    """The operators that this process lacks, such as those that a user's extension registers."""
    unknown = []
    for target in dict.fromkeys(op.target for op in graph.all_ops() if not op.body):
        try:
            resolve_target(target)
        except AttributeError:
            unknown.append(target)
    return unknown
