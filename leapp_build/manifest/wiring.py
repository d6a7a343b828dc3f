"""Joins what was traced with what leapp.yaml says, and refuses what only a trace can show to be wrong."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from leapp_build.errors import Location, did_you_mean
from leapp_build.ir.pipeline import Edge, Endpoint, Node, Pipeline
from leapp_build.ir.port import Port, Semantics
from leapp_build.ir.semantics import Side, check_semantics, normalize_semantics
from leapp_build.manifest.edges import MISMATCH_HINT
from leapp_build.manifest.levels import misplaced_parameter
from leapp_build.manifest.model import NodeConfig, PipelineConfig, Settings
from leapp_build.manifest.pipelines import check_tolerances
from leapp_build.manifest.ports import SEMANTICS_HINT
from leapp_build.manifest.problems import Problems, quoted
from leapp_build.manifest.settings import settings_for

_LABELS = ("element_names", "temporal_period_ms", "axes")


def compose(config: PipelineConfig, traces: Sequence[Pipeline]) -> Pipeline:
    """`traces` holds one pipeline for an `entry`, or one for each declared node."""
    problems = Problems()
    traced = {node.name: node for trace in traces for node in trace.nodes}
    for name, node_config in config.nodes.items():
        if name not in traced:
            problem = f"the code of {quoted(config.name)} has no node named {quoted(name)}"
            problems.add(problem, node_config.where, did_you_mean(name, traced))
    order = traced if config.recipe else [name for name in config.nodes if name in traced]
    nodes = [_described(traced[name], config.nodes.get(name), problems) for name in order]
    edges = tuple(edge for trace in traces for edge in trace.edges)
    if config.recipe:
        outputs = tuple(output for trace in traces for output in trace.outputs)
        _check_settings(config, nodes, problems)
    else:
        declared = _declared_edges(config, nodes, problems)
        # An output that only feedback reads is returned, in its own order.
        added = {name for name, node in config.nodes.items() if node.recipe and node.recipe.reorder}
        delayed = {edge.source.node for edge in declared if edge.feedback} & added
        consumed = {edge.source for edge in edges} | {edge.source for edge in declared if edge.source.node in added}
        consumed |= {edge.source for edge in declared if not edge.feedback and edge.target.node not in delayed}
        ends = (Endpoint(node.name, port.name) for node in nodes for port in node.outputs)
        outputs = tuple(end for end in ends if end not in consumed)
        edges = (*declared, *edges)
    problems.raise_any()
    configs = {key: value for trace in traces for key, value in trace.configs.items()} | dict(config.configs)
    notes = tuple(note for trace in traces for note in trace.notes)
    statistics = tuple(each for trace in traces for each in trace.statistics)
    return Pipeline(config.name, tuple(nodes), edges, outputs, configs, notes, statistics=statistics)


def _described(node: Node, config: NodeConfig | None, problems: Problems) -> Node:
    if config is None:
        return node
    inputs = dict.fromkeys([*(port.name for port in node.inputs), *node.pruned])
    outputs = dict.fromkeys(port.name for port in node.outputs)
    known = {"inputs": inputs, "state": inputs, "outputs": outputs, "dynamic_axes": inputs | outputs}
    if config.recipe is None:
        for key, where in config.places.items():
            section, _, name = key.partition(".")
            if name not in known[section]:
                what = {"inputs": "input", "outputs": "output", "state": "state"}.get(section, "port")
                problem = f"the node {quoted(node.name)} has no {what} {quoted(name)}"
                problems.add(problem, where, did_you_mean(name, known[section]))

    def side(ports: Sequence[Port], given: Mapping[str, Semantics], side: Side) -> tuple[Port, ...]:
        return tuple(_with_semantics(port, given.get(port.name), side, config, problems) for port in ports)

    return replace(
        node,
        inputs=side(node.inputs, config.input_semantics, "input"),
        outputs=side(node.outputs, config.output_semantics, "output"),
    )


def _with_semantics(port: Port, given: Semantics | None, side: Side, config: NodeConfig, problems: Problems) -> Port:
    if not given:
        return port
    # The two ways to label axes exclude each other, so leapp.yaml's way replaces the code's.
    replaced = _LABELS if "axes" in given else ("axes",) if "element_names" in given else ()
    kept = {key: value for key, value in port.semantics.items() if key not in replaced}
    port = replace(port, semantics=normalize_semantics({**kept, **given}))
    for problem in check_semantics(port, side):
        problems.add(f"{quoted(port.name)}: {problem}", _place(config, side, port.name), SEMANTICS_HINT)
    return port


def _place(config: NodeConfig, side: Side, port: str) -> Location | None:
    return config.places.get(f"{side}s.{port}") or config.places.get(f"state.{port}") or config.where


def _declared_edges(config: PipelineConfig, nodes: Sequence[Node], problems: Problems) -> list[Edge]:
    inputs = {Endpoint(node.name, port.name): port for node in nodes for port in node.inputs}
    outputs = {Endpoint(node.name, port.name): port for node in nodes for port in node.outputs}
    edges = [edge for edge in config.edges if edge.target in inputs]
    for edge in edges:
        source, target = outputs.get(edge.source), inputs[edge.target]
        where = _place(config.nodes[edge.target.node], "input", edge.target.port)
        if source is None:
            known = [end.port for end in outputs if end.node == edge.source.node]
            problem = f"the node {quoted(edge.source.node)} has no output {quoted(edge.source.port)}"
            problems.add(problem, where, did_you_mean(edge.source.port, known))
        elif (source.dtype, source.shape) != (target.dtype, target.shape):
            takes, gives = (f"{port.dtype} {list(port.shape)}" for port in (target, source))
            problem = f"{quoted(edge.target)} takes {takes}, but {quoted(edge.source)} gives {gives}"
            problems.add(problem, where, MISMATCH_HINT)
        elif fixed := sorted(source.dynamic.keys() - target.dynamic.keys()):
            problem = f"axis {fixed[0]} of {quoted(edge.source)} varies, but that of {quoted(edge.target)} is fixed"
            axis = f"{{{target.name}: {{{fixed[0]}: {source.dynamic[fixed[0]].name}}}}}"
            problems.add(problem, where, f"add `dynamic_axes: {axis}` to {quoted(edge.target.node)}")
    return edges


def _check_settings(config: PipelineConfig, nodes: Sequence[Node], problems: Problems) -> None:
    """Checks an `entry` pipeline, whose nodes, outputs and backends are known only after the trace."""
    chosen = {node.name: settings_for(config, node.name, node.export_with, node.backend_params) for node in nodes}

    def check(level: Settings, affected: Sequence[Node]) -> None:
        check_tolerances(level, {port.name for node in affected for port in node.outputs}, problems)
        for key in level.backend_params:
            if not any(key in chosen[node.name].params for node in affected):
                backends = sorted({chosen[node.name].backend for node in affected})
                problems.add(*misplaced_parameter(key, backends, level.places.get(f"backend_params.{key}")))

    check(config.settings, nodes)
    if config.only_entry:
        check(config.unclaimed, nodes)
    for node in nodes:
        if node.name in config.nodes:
            check(config.nodes[node.name].settings, [node])
