"""What the two ends of an edge say of their elements: a warning where they disagree, and `reorder` to mend it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from leapp_build.errors import Diagnostic
from leapp_build.ir.pipeline import Edge, Endpoint, Pipeline, ports_of
from leapp_build.ir.port import Semantics
from leapp_build.ir.recipe import DeclaredRecipe, Input, Output
from leapp_build.ir.semantics import names_by_axis
from leapp_build.manifest.items import Item
from leapp_build.manifest.model import NodeConfig, PipelineConfig, Settings
from leapp_build.manifest.nodes import ReadNode
from leapp_build.manifest.problems import Problems, quoted
from leapp_build.manifest.settings import DECLARED_BACKEND, NO_BACKEND

_GIVEN, _REORDERED = "given", "reordered"
_LABELS = ("element_names", "temporal_period_ms", "axes")


def with_reordering(
    configs: Mapping[str, NodeConfig],
    edges: Sequence[Edge],
    nodes: Mapping[str, ReadNode],
    backends: Mapping[str | None, str],
    problems: Problems,
) -> tuple[dict[str, NodeConfig], tuple[Edge, ...]]:
    """Every reader passes values by position, so the permutation is a node of its own, which follows its source."""
    added: dict[str, list[NodeConfig]] = {name: [] for name in configs}
    taken, routed = {name.casefold() for name in configs}, []
    for edge in edges:
        source, target = configs[edge.source.node], configs[edge.target.node]
        item = next(each for each in nodes[target.name].ports["inputs"] if each.name == edge.target.port)
        gives = source.output_semantics.get(edge.source.port, {})  # Missing outputs are reported elsewhere.
        takes = target.input_semantics.get(edge.target.port, {})
        if not item.value("reorder") or not (orders := _orders(edge, gives, takes, item, problems)):
            routed.append(edge)
            continue
        name = f"reorder_{target.name}_{edge.target.port}"
        while name.casefold() in taken:
            name += "_"
        taken.add(name.casefold())
        where, own = item.children["reorder"].key_where, target.settings
        exported = backends[target.name] != NO_BACKEND
        backend, params = (backends[target.name], own.backend_params) if exported else (DECLARED_BACKEND, {})
        recipe = DeclaredRecipe(name, (Input(_GIVEN),), outputs=(Output(_REORDERED),), where=where, reorder=orders)
        relabelled = {key: value for key, value in gives.items() if key not in _LABELS}
        relabelled |= {key: takes[key] for key in _LABELS if key in takes}
        settings = Settings(backend, params, target=own.target)
        added[source.name].append(NodeConfig(name, settings, recipe, {_GIVEN: gives}, {_REORDERED: relabelled}, where))
        routed += [Edge(edge.source, Endpoint(name, _GIVEN)), replace(edge, source=Endpoint(name, _REORDERED))]
    return {each.name: each for name, config in configs.items() for each in (config, *added[name])}, tuple(routed)


def _orders(edge: Edge, gives: Semantics, takes: Semantics, item: Item, problems: Problems) -> dict[int, list[int]]:
    """For each axis whose order differs, where the source has each of the target's elements."""
    given, taken, where = names_by_axis(gives), names_by_axis(takes), item.children["reorder"].key_where
    if not given.keys() & taken.keys():
        bare = quoted(edge.target if given else edge.source)
        problem = f"`reorder` needs `element_names` for the same axis at both ends, and {bare} has none there"
        problems.add(problem, where, "name the elements of both ports")
    orders = {}
    for axis in sorted(given.keys() & taken.keys()):
        if given[axis] == taken[axis]:
            continue
        if sorted(given[axis]) == sorted(set(taken[axis])) == sorted(taken[axis]):
            orders[axis] = list(map(given[axis].index, taken[axis]))
        else:
            sides = f"{quoted(edge.source)} has {_shown(given[axis])}, and {quoted(edge.target)} {_shown(taken[axis])}"
            problems.add(f"`reorder` needs the same names at both ends, each once: {sides}", where, "correct the names")
    return orders


def edge_warnings(config: PipelineConfig, pipeline: Pipeline) -> Iterator[Diagnostic]:
    inputs, outputs = ports_of(pipeline, "input"), ports_of(pipeline, "output")
    for edge in pipeline.edges:
        gives, takes = outputs[edge.source].semantics, inputs[edge.target].semantics
        node = config.nodes.get(edge.target.node)
        where = (node and node.places.get(f"inputs.{edge.target.port}")) or config.where
        kinds = gives.get("kind"), takes.get("kind")
        if all(kinds) and not _same_kind(*map(str, kinds)):
            problem = f"`{edge.source}` is a `{kinds[0]}`, and feeds `{edge.target}`, which is a `{kinds[1]}`"
            yield Diagnostic(problem, where, "correct the edge, or the `kind` of one end", "warning")
        given, taken = names_by_axis(gives), names_by_axis(takes)
        for axis in (axis for axis in given if taken.get(axis, given[axis]) != given[axis]):
            problem = (
                f"`{edge.source}` has the elements {_shown(given[axis])}, "
                f"and passes them by position to `{edge.target}`, which has {_shown(taken[axis])}"
            )
            mendable = config.recipe is None and sorted(given[axis]) == sorted(taken[axis])
            hint = "add `reorder: true` to the input to pass them by name, or " * mendable + "correct the names"
            yield Diagnostic(problem, where, hint, "warning")


def _same_kind(one: str, other: str) -> bool:
    """`joint/position` says less than `state/joint/position`, and nothing against it."""
    return f"/{one}".endswith(f"/{other}") or f"/{other}".endswith(f"/{one}")


def _shown(names: Sequence[str]) -> str:
    return f"[{', '.join(names)}]"
