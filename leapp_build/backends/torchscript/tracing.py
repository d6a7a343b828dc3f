"""Runs a graph under `torch.jit.trace`.

The tracer stores every Python number as a constant, a size that varies too, and needs each operation to succeed on
the blank weights and inputs that lowering has. Where either would go wrong, the operation is compiled and spliced
into the trace instead.
"""

from __future__ import annotations

import functools
import inspect
import operator
from typing import Any

import torch
from torch import nn

from leapp_build.aten.interpreter import interpret, resolve_target, run_op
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


def _run(graph: Graph, given: list[Any]) -> list[torch.Tensor]:
    types = source.value_types(graph)
    compile_function = functools.cache(source.compile_function)
    numbers: dict[int, Any] = {}

    def trace_op(_: int, op: Op, values: list[Any]) -> list[Any]:
        statement, reads = source.lone_statement(graph, op, types)
        with tracer_paused():
            try:
                # A conditional may give a tensor that the trace already knows as another value.
                results = [each.clone() for each in run_op(op, values)] if op.body else run_op(op, values)
            except Exception:  # Such as inverting a matrix of zeros.
                results = None
            if results is None or len(results) != len(op.outputs):
                results, statement.plain = [_blank(value) for value in op.outputs], False
        if statement.plain and not op.target.startswith(_MISRECORDED):
            return run_op(op, values, resolve_target(source.overload_of(op, types)))
        arguments = [numbers[index] if index in numbers else traced_value(values[index]) for index in reads]
        spliced = splice_into_trace(compile_function(source.function_source(statement)), arguments)
        for index, (result, value) in enumerate(zip(results, spliced, strict=True), len(values)):
            if types[index] == "Tensor":
                set_traced_value(result, value)
            else:
                numbers[index] = value
        return results

    values = interpret(graph, given, trace_op)
    return [values[ref.index].clone() if ref.index < len(given) else values[ref.index] for ref in graph.results]


def _blank(value: Value) -> Any:
    return 1 if value.shape is None else zeros(value.dtype, value.as_port("blank").shape)
