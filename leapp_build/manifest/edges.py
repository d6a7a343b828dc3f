"""Reads `from` and `feedback`, and puts declared nodes in order."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from leapp_build.errors import did_you_mean
from leapp_build.ir.pipeline import Edge, Endpoint
from leapp_build.ir.recipe import DeclaredRecipe, Input
from leapp_build.manifest.items import Item
from leapp_build.manifest.model import NodeConfig
from leapp_build.manifest.nodes import ReadNode
from leapp_build.manifest.problems import Problems, quoted

MISMATCH_HINT = "both ends of an edge need the same shape and dtype"


@dataclass(frozen=True)
class _Given:
    """What leapp.yaml says of an output before any trace."""

    shape: tuple[int, ...] | None
    dtype: str | None
    varies: bool = False


def connect(nodes: Mapping[str, ReadNode], problems: Problems) -> tuple[dict[str, NodeConfig], tuple[Edge, ...]]:
    """The nodes, producers first, and the edges."""
    recipes = {name: node.config.recipe for name, node in nodes.items() if node.config.recipe}
    outputs = {name: _outputs(recipe) for name, recipe in recipes.items()}
    edges: dict[Edge, Item] = {}
    configs = {}
    for name, recipe in recipes.items():
        inputs = []
        for port, item in zip(recipe.inputs, nodes[name].ports["inputs"], strict=True):
            reference = item.get("from") or item.get("feedback")
            if reference and (source := _source(reference, nodes, outputs, problems)):
                edges[Edge(source, Endpoint(name, port.name), reference.name == "feedback")] = reference
                given = outputs[source.node].get(source.port, _Given(None, None))
                port = _fed(port, item, source, given, problems)
            inputs.append(port)
        configs[name] = replace(nodes[name].config, recipe=replace(recipe, inputs=tuple(inputs)))
    return {name: configs[name] for name in _order(list(recipes), edges, problems)}, tuple(edges)


def _outputs(recipe: DeclaredRecipe) -> dict[str, _Given]:
    found = {state.name: _Given(state.shape, state.dtype) for state in recipe.state}
    for output in recipe.outputs:
        state = found.get(output.name, _Given(None, None))
        shape = state.shape if output.shape is None else output.shape
        found[output.name] = _Given(shape, output.dtype or state.dtype, output.name in recipe.options.dynamic_axes)
    return found


def _source(
    reference: Item, nodes: Mapping[str, ReadNode], outputs: Mapping[str, Mapping[str, _Given]], problems: Problems
) -> Endpoint | None:
    node, slash, port = (part.strip() for part in reference.data.partition("/"))
    if not slash:
        known = (f"{name}/{each}" for name, ports in outputs.items() for each in ports)
        problems.add(f"`{reference.name}` should be NODE/PORT", reference.where, did_you_mean(node, known))
    elif node not in outputs:
        problems.add(f"there is no node named {quoted(node)}", reference.where, did_you_mean(node, outputs))
    elif port in outputs[node] or _file_names_outputs(nodes[node]):
        return Endpoint(node, port)
    elif nodes[node].item.get("outputs"):
        problem = f"the node {quoted(node)} has no output {quoted(port)}"
        problems.add(problem, reference.where, did_you_mean(port, outputs[node]))
    return None


def _file_names_outputs(node: ReadNode) -> bool:
    return bool(node.config.recipe and node.config.recipe.prebuilt and not node.config.recipe.outputs)


def _fed(port: Input, item: Item, source: Endpoint, given: _Given, problems: Problems) -> Input:
    """A fed-back input is traced before its source, so it takes from leapp.yaml what it does not say itself."""
    fixed_shape = None if given.varies else given.shape
    for key, own, theirs in (("shape", port.shape, fixed_shape), ("dtype", port.dtype, given.dtype)):
        if None not in (own, theirs) and own != theirs:
            shown = [list(each) if isinstance(each, tuple) else each for each in (own, theirs)]
            problem = f"{quoted(port.name)} has {key} {shown[0]}, but {quoted(source)} gives {shown[1]}"
            problems.add(problem, item.children[key].where, MISMATCH_HINT)
    if not port.fed_back:
        return port
    port = replace(port, shape=given.shape if port.shape is None else port.shape, dtype=port.dtype or given.dtype)
    if item.intact and port.shape is None and not port.samples and not isinstance(port.initial, str | list):
        problem = f"the input {quoted(port.name)} needs a shape, as its first value comes before {quoted(source)} runs"
        problems.add(problem, item.key_where, "add `shape: [12]`")
    return port


def _order(names: Sequence[str], edges: Mapping[Edge, Item], problems: Problems) -> list[str]:
    """As written, except that producers move ahead of their consumers. Every cycle is reported at its line.

    `runtime/order.py` moves the consumers back instead, which can give another order. Both orders reach the spec.
    """
    feeding: dict[str, list[Edge]] = {name: [] for name in names}
    for edge in edges:
        if not edge.feedback:
            feeding[edge.target.node].append(edge)
    done: dict[str, None] = {}
    for first in names:
        path = {} if first in done else {first: iter(feeding[first])}
        while path:
            name = next(reversed(path))
            if (next_edge := next(path[name], None)) is None:
                done[path.popitem()[0]] = None
            elif (producer := next_edge.source.node) in path:
                members = list(path)[list(path).index(producer) :]
                cycle = " -> ".join([producer, *reversed(members)])
                hint = "change one `from` on the cycle to `feedback`, which gives the value of the tick before"
                problems.add(f"these nodes form a cycle without `feedback`: {cycle}", edges[next_edge].where, hint)
            elif producer not in done:
                path[producer] = iter(feeding[producer])
    return list(done)
