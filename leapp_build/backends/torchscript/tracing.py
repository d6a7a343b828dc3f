"""Runs a graph under `torch.jit.trace`.

The tracer stores every Python number as a constant, a size that varies too, and needs each operation to succeed on
the blank weights and inputs that lowering has. Where either would go wrong, the operation is compiled and spliced
into the trace instead.
"""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from leapp_build.aten.interpreter import resolve_argument, resolve_target
from leapp_build.aten.private.export import set_traced_value, splice_into_trace, traced_value, tracer_paused
from leapp_build.backends.layout import argument_names, weight_paths, zeros
from leapp_build.backends.torchscript import source
from leapp_build.ir.graph import Graph, Op, Value

_MISRECORDED = ("aten.fill.", "aten.zero.")  # The tracer renames these, to operators that take other arguments.


def trace_forward(module: nn.Module, graph: Graph) -> Any:
    """The script module that tracing gives, with the graph as the `forward` of a module that holds its weights."""

    def forward(self: nn.Module, *inputs: torch.Tensor) -> Any:
        results = _run(graph, [*inputs, *(operator.attrgetter(path)(self) for path in weight_paths(graph))])
        return results[0] if len(results) == 1 else tuple(results)

    names = ["self", *argument_names(graph)]
    parameters = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in names]
    vars(forward)["__signature__"] = inspect.Signature(parameters)
    type(module).forward = forward
    return torch.jit.trace(module, tuple(zeros(port.dtype, port.shape) for port in graph.inputs), check_trace=False)


def _run(graph: Graph, values: list[Any]) -> list[torch.Tensor]:
    types, given = source.value_types(graph), len(values)
    compile_function = functools.cache(source.compile_function)
    numbers: dict[int, Any] = {}
    for op in graph.ops:
        statement, reads = source.lone_statement(graph, op, types)
        with tracer_paused():
            try:
                results, traceable = _call(op.target, op, values), statement.plain
            except Exception:  # Such as inverting a matrix of zeros.
                results, traceable = [_blank(value) for value in op.outputs], False
        if traceable and not op.target.startswith(_MISRECORDED):
            values += _call(source.overload_of(op, types), op, values)
            continue
        arguments = [numbers[index] if index in numbers else traced_value(values[index]) for index in reads]
        spliced = splice_into_trace(compile_function(source.function_source(statement)), arguments)
        for result, value in zip(results, spliced, strict=True):
            if types[len(values)] == "Tensor":
                set_traced_value(result, value)
            else:
                numbers[len(values)] = value
            values.append(result)
    return [values[result.index].clone() if result.index < given else values[result.index] for result in graph.results]


def _call(target: str, op: Op, values: Sequence[Any]) -> list[Any]:
    kwargs = {name: resolve_argument(argument, values) for name, argument in op.kwargs.items()}
    result = resolve_target(target)(*resolve_argument(op.args, values), **kwargs)
    results = list(result) if op.unpacks else [result]
    if len(results) != len(op.outputs):
        raise ValueError("blank values gave another number of results")
    return results


def _blank(value: Value) -> Any:
    if value.shape is None:
        return 1
    return zeros(value.dtype, [size if isinstance(size, int) else 1 for size in value.shape])
