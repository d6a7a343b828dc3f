"""Numbers the values that a node's outputs depend on, as a Graph."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from leapp_build.aten.tensors import dtype_name
from leapp_build.ir import graph as ir
from leapp_build.ir.builder import GraphBuilder
from leapp_build.ir.conditionals import with_conditionals
from leapp_build.ir.port import Dim, Port
from leapp_build.trace.recorder.hidden_state import Carried, own
from leapp_build.trace.recorder.layout import Layout
from leapp_build.trace.recorder.shapes import Axis
from leapp_build.trace.recorder.values import Call, Constant, Form, Result, Value, ancestry


def dim_of(form: Form, axis: int, axes: Mapping[str, Axis]) -> Dim | None:
    """The declared dynamic axis, if any, whose size this axis has at every size that was tried."""
    sizes = form.sizes_of(axis)
    for each in axes.values() if sizes and not form.by_data else ():
        if all(size in (None, theirs) for size, theirs in zip(sizes or (), each.sizes, strict=True)):
            return each.dim
    return None


def extract(
    carried: Carried,
    inputs: Sequence[tuple[Port, Value]],
    outputs: Sequence[tuple[Port, Value]],
    names: Mapping[Layout, str],
    axes: Mapping[str, Axis],
    predicates: Mapping[Call, Value],
) -> tuple[ir.Graph, tuple[ir.Origin, ...], dict[str, Constant]]:
    """`predicates` say when the calls matter that only some paths need. The constants are by weight."""

    def parents(value: Value) -> list[Value]:
        needed = predicates.get(value.call) if isinstance(value, Result) else None
        return [needed, *carried.parents(value)] if needed else carried.parents(value)

    order = ancestry([value for _, value in outputs], parents) if predicates else carried.live()
    builder = GraphBuilder()
    refs = {value: builder.declare(port) for port, value in inputs}
    weights: dict[str, ir.Ref] = {}
    data: dict[str, Constant] = {}
    unnamed = 0
    for value in order:
        if isinstance(value, Constant) and value not in refs:
            owned = names.get(value.layout) if value.layout and value.needed is None else None
            while (name := owned or f"constant_{unnamed}") in weights and not owned:
                unnamed += 1
            if name not in weights:
                weight = ir.Weight(name, dtype_name(value.form.dtype), value.form.shape, owned is not None)
                weights[name] = builder.declare(weight)
                data[name] = value
            refs[value] = weights[name]

    def encode(argument: Any) -> Any:
        if isinstance(argument, Value):
            return refs[own(argument, carried.tick)]
        if isinstance(argument, list | tuple):
            return tuple(map(encode, argument))
        return ir.TorchName(dtype_name(argument)) if isinstance(argument, torch.dtype) else argument

    made: dict[Call, list[ir.Ref]] = {}
    computed = len(builder.values)
    for value in order:
        if isinstance(value, Result) and value not in refs:
            if (call := value.call) not in made:
                kwargs = {name: encode(argument) for name, argument in call.kwargs.items()}
                forms = tuple(_described(form, axes) for form in call.forms)
                op = ir.Op(call.target, encode(call.args), kwargs, forms, call.unpacks)
                made[call] = builder.add(op, value.origin)
            refs[value] = made[call][value.index]
    results: list[ir.Ref] = []
    for _, value in outputs:
        # Exporters name values, so each output needs one of its own.
        if (ref := refs[value]).index < computed or ref in results:
            (ref,) = builder.add(ir.Op("aten.clone.default", (ref,), {}, (_described(value.form, axes),)), value.origin)
        results.append(ref)
    graph = builder.finish(results, (port for port, _ in outputs))
    guards = [refs[predicates[call]] if call in predicates else None for call in made]
    return *with_conditionals(graph, builder.origins, guards + [None] * (len(graph.ops) - len(guards))), data


def _described(form: Form, axes: Mapping[str, Axis]) -> ir.Value:
    if form.number is not None:
        return ir.Value(dtype_name(form.dtype), None)

    def size(axis: int) -> int | str:
        dim = dim_of(form, axis, axes)
        return dim.name if dim else ir.VARYING if form.sizes_of(axis) else form.shape[axis]

    return ir.Value(dtype_name(form.dtype), tuple(map(size, range(len(form.shape)))))
