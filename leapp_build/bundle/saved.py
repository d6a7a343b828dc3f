"""From the traced pipeline to the one that a spec describes: the files' port names, and an order for every reader."""

from __future__ import annotations

import graphlib
from collections.abc import Mapping
from dataclasses import replace

from leapp_build.errors import BundleError, Diagnostic
from leapp_build.ir.files import Part
from leapp_build.ir.pipeline import Edge, Endpoint, Node, Pipeline, ports_of
from leapp_build.ir.port import Port
from leapp_build.ir.semantics import Side, check_semantics, normalize_semantics, plain
from leapp_build.runtime.order import in_order
from leapp_build.runtime.spec import ports_fit

SIDES: tuple[Side, Side] = ("input", "output")


def saved_names(node: Node, part: Part | None, side: Side) -> Mapping[str, str]:
    """Each traced port's name in the spec, in the spec's order."""
    if part is None or part.model.runtime is None:
        return {port.name: port.name for port in (node.inputs if side == "input" else node.outputs)}
    return part.model.inputs if side == "input" else part.model.outputs


def as_saved(pipeline: Pipeline, parts: Mapping[str, Part]) -> Pipeline:
    """Its notes are warnings about the bundle. Raises if the semantics or the edges do not fit the ports."""
    names: dict[Side, dict[Endpoint, Endpoint]] = {side: {} for side in SIDES}

    def rename(node: Node, side: Side, ports: tuple[Port, ...]) -> tuple[Port, ...]:
        traced = {port.name: port for port in ports}
        renamed = saved_names(node, parts.get(node.name), side)
        names[side] |= {Endpoint(node.name, old): Endpoint(node.name, new) for old, new in renamed.items()}
        return tuple(
            replace(traced[old], name=new, semantics=normalize_semantics(traced[old].semantics))
            for old, new in renamed.items()
        )

    _check(pipeline)
    nodes = {
        node.name: Node(node.name, rename(node, "input", node.inputs), rename(node, "output", node.outputs))
        for node in pipeline.nodes
    }
    edges = tuple(
        Edge(names["output"][edge.source], names["input"][edge.target], edge.feedback)
        for edge in pipeline.edges
        if edge.target in names["input"]
    )
    # LEAPP's runtime needs every output to go somewhere.
    results, routed = {names["output"][each] for each in pipeline.outputs}, {edge.source for edge in edges}
    outputs = tuple(each for each in names["output"].values() if each in results or each not in routed)
    order, notes = _run_order(list(nodes), edges)
    return Pipeline(pipeline.name, tuple(nodes[name] for name in order), edges, outputs, plain(pipeline.configs), notes)


def _check(pipeline: Pipeline) -> None:
    ports = {side: ports_of(pipeline, side) for side in SIDES}
    problems = [
        f"the {side} `{endpoint}` of `{pipeline.name}`: {problem}"
        for side in SIDES
        for endpoint, port in ports[side].items()
        for problem in check_semantics(replace(port, semantics=normalize_semantics(port.semantics)), side)
    ]
    names = dict.fromkeys(name for side in SIDES for each in ports[side] for name in (each.node, each.port))
    problems += [
        f"the name `{name}` contains `/`, which parts node from port in a spec" for name in names if "/" in name
    ]
    problems += [
        f"`{edge.source}` cannot feed `{edge.target}`: their dtypes or shapes differ"
        for edge in pipeline.edges
        if not ports_fit(ports["output"][edge.source], ports["input"][edge.target])
    ]
    if problems:
        raise BundleError(*problems)


def _run_order(names: list[str], edges: tuple[Edge, ...]) -> tuple[list[str], tuple[Diagnostic, ...]]:
    """LEAPP's runtime hands a value on at once, so feedback waits a tick there only if its target has already run."""
    forward = [(edge.source.node, edge.target.node) for edge in edges if not edge.feedback]
    feedback = [edge for edge in edges if edge.feedback and edge.source.node != edge.target.node]
    try:
        return in_order(names, forward + [(edge.target.node, edge.source.node) for edge in feedback]), ()
    except graphlib.CycleError:
        order = in_order(names, forward)
    hint = "for that runtime, delay the value with a `state` of the node that takes it"
    return order, tuple(
        Diagnostic(
            f"NVIDIA's Python runtime would pass `{edge.source}` to `{edge.target}` one tick early, "
            f"because `{edge.source.node}` runs first",
            hint=hint,
            level="warning",
        )
        for edge in feedback
        if order.index(edge.source.node) < order.index(edge.target.node)
    )
