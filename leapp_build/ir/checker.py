"""Finds what is malformed in a graph, before an exporter fails on it in its own words."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from leapp_build.errors import Diagnostic
from leapp_build.ir.graph import CONDITIONAL, Graph, Op, Origin, Ref, TorchName, Value


def check_graph(graph: Graph, origins: Sequence[Origin] = ()) -> Iterator[Diagnostic]:
    """Each fault, with the user's line where an operation has it."""
    values, known = graph.values(), len(graph.given())
    for index, op in enumerate(graph.ops):
        for fault in list(_faults(op, known)) or _conditional_faults(op, values):
            where = origins[index].where if index < len(origins) else None
            yield Diagnostic(f"`{op.target}` (operation {index}) {fault}", where)
        known += len(op.outputs)
    for _, body, span in graph.bodies():
        yield from check_graph(body, origins[span])
    # A prebuilt model's graph has ports and nothing else.
    if len(graph.results) != len(graph.outputs) and (graph.ops or graph.results):
        yield Diagnostic(f"the graph has {len(graph.outputs)} outputs, but {len(graph.results)} results")
    for port, result in zip(graph.outputs, graph.results, strict=False):
        if not 0 <= result.index < known:
            yield Diagnostic(f"the output `{port.name}` is value {result.index}, which nothing computes")
        elif (value := values[result.index]).dtype != port.dtype or len(value.shape or ()) != len(port.shape):
            declared, found = (f"{each.dtype} {list(each.shape or ())}" for each in (port, value))
            yield Diagnostic(f"the output `{port.name}` is declared as {declared}, but computed as {found}")


def _faults(op: Op, known: int) -> Iterator[str]:
    """`known` counts the values that come before the operation."""
    if not op.unpacks and len(op.outputs) != 1:
        yield f"returns one value, but has {len(op.outputs)} outputs"
    for argument in op.leaves():
        if isinstance(argument, Ref) and not 0 <= argument.index < known:
            yield f"reads value {argument.index}, which nothing before it computes"
        elif not isinstance(argument, Ref | TorchName | bool | int | float | str | None):
            yield f"takes {argument!r}, which a graph cannot hold"


def _conditional_faults(op: Op, values: Sequence[Value]) -> Iterator[str]:
    if op.target != CONDITIONAL or op.body is None:
        yield from ["needs a body"] if op.target == CONDITIONAL else ["cannot have a body"] if op.body else []
        return
    predicate, operands, otherwise = op.args
    if values[predicate.index] != Value("bool", ()):
        yield "needs a bool of no dimensions as its predicate"
    if op.body.weights or [values[ref.index] for ref in operands] != op.body.given():
        yield "has operands that are not the inputs of its body"
    if list(op.outputs) != [Value.of(port) for port in op.body.outputs]:
        yield "has outputs that are not those of its body"
    if tuple(values[ref.index] for ref in otherwise) != op.outputs:
        yield "gives other dtypes or shapes when its predicate is false"
