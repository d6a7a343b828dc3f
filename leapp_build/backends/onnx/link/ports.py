"""Which ports of a pipeline's nodes the linked model has, and under what names."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace

from leapp_build.backends.onnx.write.plan import Names
from leapp_build.ir.pipeline import Endpoint, Pipeline, ports_of
from leapp_build.ir.port import Dim, Port, Root

_Size = tuple[str, str]
"""A node, and the name of one of its `Dim`s."""


@dataclass(frozen=True)
class Linking:
    """The linked model's port for each port of the unlinked spec that stays one."""

    inputs: Mapping[Endpoint, Port]
    outputs: Mapping[Endpoint, Port]
    feedback: Mapping[str, str]
    """The linked output that feeds each linked state input."""


def plan_linking(saved: Pipeline) -> Linking:
    """A port keeps its name unless another has it too. Then each takes its node's name as a prefix."""
    feedback = [edge for edge in saved.edges if edge.feedback]
    inner = {edge.target for edge in saved.edges if not edge.feedback}
    outer = {*saved.outputs, *(edge.source for edge in feedback)}
    inputs = {each: port for each, port in ports_of(saved, "input").items() if each not in inner}
    outputs = {each: port for each, port in ports_of(saved, "output").items() if each in outer}
    counts = Counter(each.port for each in (*inputs, *outputs))
    names = Names(name for name, count in counts.items() if count == 1)
    dims = _linked_dims(saved)
    for side in (inputs, outputs):
        for each, port in side.items():
            name = port.name if counts[port.name] == 1 else names.claim(f"{each.node}_{port.name}")
            dynamic = {axis: found for axis, dim in port.dynamic.items() if (found := dims[each.node, dim.name])}
            side[each] = replace(port, name=name, dynamic=dynamic)
    return Linking(inputs, outputs, {inputs[edge.target].name: outputs[edge.source].name for edge in feedback})


def _linked_dims(saved: Pipeline) -> dict[_Size, Dim | None]:
    """Each node's dynamic sizes in the linked model. Sizes that an edge joins merge; None if one of them is fixed."""
    sources, targets = ports_of(saved, "output"), ports_of(saved, "input")
    dims = {
        (node.name, dim.name): dim
        for node in saved.nodes
        for port in (*node.inputs, *node.outputs)
        for dim in port.dynamic.values()
    }
    groups = {size: [size] for size in dims}
    fixed: set[_Size] = set()
    for edge in (edge for edge in saved.edges if not edge.feedback):
        ends = ((edge.source.node, sources[edge.source].dynamic), (edge.target.node, targets[edge.target].dynamic))
        for axis in range(len(sources[edge.source].shape)):
            joined = [(node, dynamic[axis].name) for node, dynamic in ends if axis in dynamic]
            if len(joined) == 1:
                fixed.add(joined[0])
            elif joined and groups[joined[0]] is not groups[joined[1]]:
                merged = groups[joined[0]] + groups[joined[1]]
                groups |= dict.fromkeys(merged, merged)

    linked: dict[_Size, Dim | None] = {}
    names = Names()
    for size, group in groups.items():
        if size in linked:
            continue
        least = max(dims[each].min for each in group)
        most = min((bound for each in group if (bound := dims[each].max) is not None), default=None)
        name = names.claim(size[1])
        step = math.lcm(*(dims[each].multiple_of for each in group))
        linked |= dict.fromkeys(group, Dim(name, least, most, step) if fixed.isdisjoint(group) else None)
    # A node may know a root only through an input that is derived from it, so any node's use of the name serves.
    by_name = {name: dim for (_, name), dim in reversed(linked.items())}
    for size, dim in dims.items():
        roots = {root.name: linked.get((size[0], root.name), by_name.get(root.name)) for root in dim.roots}
        renamed = {name: found for name, found in roots.items() if found}
        if (own := linked[size]) and not own.formula and dim.roots and len(renamed) == len(roots):
            formula = tuple(renamed[token].name if token in renamed else token for token in dim.formula)
            kept = tuple(Root(each.name, each.min, each.max, each.multiple_of) for each in renamed.values())
            linked |= dict.fromkeys(groups[size], replace(own, formula=formula, roots=kept))
    return linked
