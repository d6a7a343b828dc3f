"""Edges, from where each input's value came."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence

from leapp_build.ir.pipeline import Edge, Endpoint, Pipeline
from leapp_build.ir.trace import Trace
from leapp_build.trace.annotated.node import Finished, NodeRecord
from leapp_build.trace.recorder.values import Input, NodeTick, Output, Result, Value, ancestry, operands


def producer(value: Value) -> Output | None:
    """The output that this value is, or is an exact copy of."""
    for each in value.chain():
        if isinstance(each, Output):
            return each
        if each.source is not None and (same := [output for output in each.source.outputs if output.was is each]):
            return same[0]
    return None


def derived_from(value: Value) -> NodeTick | None:
    """The finished tick whose work went into the value. Sharing an input with it does not count."""
    return max(filter(None, map(_made_by, _outside_nodes(value))), key=lambda tick: tick.serial, default=None)


def other_ingredients(value: Value) -> list[Value]:
    """What the value is computed from, besides the work of nodes."""
    return [each for each in _outside_nodes(value) if not (_made_by(each) or isinstance(each, Result))]


def _made_by(value: Value) -> NodeTick | None:
    inside = isinstance(value, Output) or (isinstance(value, Result) and value.call.inside is value.source)
    return value.source if inside and value.source and value.source.outputs else None


def _outside_nodes(value: Value) -> list[Value]:
    return ancestry([value], lambda each: [] if _made_by(each) else operands(each) or ([each.was] if each.was else []))


def is_passed_through(output: Output, node: str, port: str) -> bool:
    """Whether it is only the same sensor's tensor again."""
    given = [each for each in output.chain() if isinstance(each, Input) and each.source]
    return any(each.name == port and each.source and each.source.node == node for each in given)


def wire(
    name: str,
    records: Sequence[NodeRecord],
    done: Mapping[str, Finished],
    configs: Mapping[str, object],
) -> Trace:
    rank = {record.name: index for index, record in enumerate(records)}
    edges: list[Edge] = []
    traces = {}
    for record in records:
        finished, fed_back = done[record.name], set[str]()
        for port in finished.node.inputs:
            target = Endpoint(record.name, port.name)
            if source := target if port.name in finished.state else record.sources.get(port.name):
                edges.append(Edge(source, target, rank[source.node] >= rank[record.name]))
                fed_back |= {port.name} if edges[-1].feedback else set()
        initial = {port: value for port, value in finished.trace.initial.items() if port in fed_back}
        traces[record.name] = dataclasses.replace(finished.trace, initial=initial)
    ports = [Endpoint(each.node.name, port.name) for each in done.values() for port in each.node.outputs]
    consumed, forwarded = {edge.source for edge in edges}, {edge.source for edge in edges if not edge.feedback}
    # As in LEAPP, an output that feeds a node is not the pipeline's; unless that would leave the pipeline none.
    outputs = [port for port in ports if port not in consumed] or [
        port for port in ports if port not in forwarded and port.port not in done[port.node].state
    ]
    nodes = tuple(each.node for each in done.values())
    return Trace(Pipeline(name, nodes, tuple(edges), tuple(outputs), configs), traces)
