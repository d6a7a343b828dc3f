"""Runs a graph with eager torch."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from leapp_build.ir.graph import Graph, Ref, TorchName


@functools.cache
def resolve_target(target: str) -> Callable[..., Any]:
    namespace, *path = target.split(".")
    home = {"math": math, "operator": operator, "torch": torch}.get(namespace) or getattr(torch.ops, namespace)
    found: Callable[..., Any] = operator.attrgetter(".".join(path))(home)
    return found


def resolve_argument(argument: Any, values: Sequence[Any]) -> Any:
    if isinstance(argument, Ref):
        return values[argument.index]
    if isinstance(argument, tuple):
        return [resolve_argument(item, values) for item in argument]
    return getattr(torch, argument.name) if isinstance(argument, TorchName) else argument


def evaluate(graph: Graph, weights: Mapping[str, torch.Tensor], inputs: Sequence[torch.Tensor]) -> list[Any]:
    """Every value of the graph, by number."""
    values = [*inputs, *(weights[weight.name] for weight in graph.weights)]
    with torch.no_grad():
        for op in graph.ops:
            kwargs = {name: resolve_argument(argument, values) for name, argument in op.kwargs.items()}
            result = resolve_target(op.target)(*resolve_argument(op.args, values), **kwargs)
            values.extend(result if op.unpacks else [result])
    return values


def run_graph(graph: Graph, weights: Mapping[str, torch.Tensor], inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    values = evaluate(graph, weights, inputs)
    return [values[result.index] for result in graph.results]


def unknown_targets(graph: Graph) -> list[str]:
    """The operators that this process lacks, such as those that a user's extension registers."""
    unknown = []
    for target in dict.fromkeys(op.target for op in graph.ops):
        try:
            resolve_target(target)
        except AttributeError:
            unknown.append(target)
    return unknown
