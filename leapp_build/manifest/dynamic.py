"""Reads `dynamic_axes`."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from leapp_build.errors import did_you_mean
from leapp_build.ir.port import Dim, DynamicAxes
from leapp_build.manifest.items import Item
from leapp_build.manifest.problems import Problems, quoted

Shapes = Mapping[str, tuple[int, ...] | None]


@dataclass(frozen=True)
class _Use:
    port: str
    axis: int
    item: Item
    name: str | None


def read_dynamic_axes(
    item: Item | None, shapes: Shapes | None, inputs: Sequence[str], ports: Sequence[Item], problems: Problems
) -> DynamicAxes:
    """`shapes` holds every port, or is None where only a trace will show them. A bare list applies to `inputs`."""
    if item is None:
        return {}
    sizes: dict[str, tuple[int, str]] = {}
    bounds: dict[str, dict[str, int]] = {}
    named: list[tuple[_Use, str, int | None]] = []
    for use in _uses(item, shapes, inputs, problems):
        shape = (shapes or {}).get(use.port)
        if shape is not None and use.axis >= len(shape):
            problem = f"{quoted(use.port)} has shape {list(shape)}, so it has no axis {use.axis}"
            problems.add(problem, use.item.key_where, "axes count from 0")
            continue
        name, size = use.name or f"axis{use.axis}", None if shape is None else shape[use.axis]
        if size is not None and (first := sizes.setdefault(name, (size, use.port)))[0] != size:
            if use.name:
                problem = (
                    f"the size {quoted(name)} is {size} in {quoted(use.port)} but {first[0]} in {quoted(first[1])}"
                )
                problems.add(
                    problem, use.item.where, "axes of one name share one size: rename one, or match the shapes"
                )
            name = re.sub(r"\W", "_", f"{use.port}_{name}")
        for key in ("min", "max"):
            if (bound := use.item.get(key)) and bounds.setdefault(name, {}).setdefault(key, bound.data) != bound.data:
                problems.add(f"the size {quoted(name)} is given two values of `{key}`", bound.where, "give it once")
        given = bounds.setdefault(name, {})
        given["multiple_of"] = math.lcm(given.get("multiple_of", 1), *_multiples(ports, use))
        named.append((use, name, size))

    axes: dict[str, dict[int, Dim]] = {}
    for use, name, size in sorted(named, key=lambda each: (each[0].port, each[0].axis)):
        given = bounds.get(name, {})
        dim = Dim(name, given.get("min", 1), given.get("max"), given.get("multiple_of", 1))
        axes.setdefault(use.port, {})[use.axis] = dim
        if dim.max is not None and dim.max <= dim.min:
            problems.add(f"`max` of {quoted(name)} must be above its `min`", use.item.where, "widen the bounds")
        elif size is not None and not dim.min <= size <= (dim.max or size):
            problem = f"{quoted(use.port)} has size {size} on axis {use.axis}, outside the bounds of {quoted(name)}"
            problems.add(problem, use.item.where, "widen the bounds, or change `shape`")
        elif size is not None and (rule := dim.broken_rule(size)):
            problem = f"{quoted(use.port)} has size {size} on axis {use.axis}, but {quoted(name)} must be {rule}"
            problems.add(problem, use.item.where, "change `shape`, or `multiple_of`")
    return axes


def _multiples(ports: Sequence[Item], use: _Use) -> Iterator[int]:
    for port in filter(lambda each: each.name == use.port and each.intact, ports):
        for axis in list(port.under("axes"))[use.axis : use.axis + 1]:
            if variable := axis.get("variable"):
                yield variable.value("multiple_of", 1)


def _uses(item: Item, shapes: Shapes | None, inputs: Sequence[str], problems: Problems) -> Iterator[_Use]:
    if isinstance(item.data, list):
        if not inputs:
            problems.add("a bare list of axes needs declared inputs", item.where, "name each port: `{obs: [0]}`")
        yield from (_Use(port, each.data, each, None) for port in inputs for each in item)
        return
    for port in item:
        if shapes is not None and port.name not in shapes:
            problems.add(f"this node has no port {quoted(port.name)}", port.key_where, did_you_mean(port.name, shapes))
        elif isinstance(port.data, list):
            yield from (_Use(port.name, each.data, each, None) for each in port)
        else:
            for each in filter(lambda each: not each.broken, port):
                name = each.data if isinstance(each.data, str) else each.value("name")
                if not re.fullmatch("[0-9]{1,2}", each.name):
                    hint = "axes count from 0, as in `{0: batch}`"
                    problems.add(f"{quoted(each.name)} is not an axis", each.key_where, hint)
                elif name is not None and not name.isidentifier():
                    hint = "use letters, digits and `_`, and start with a letter"
                    problems.add(f"{quoted(name)} cannot name a size", each.where, hint)
                else:
                    yield _Use(port.name, int(each.name), each, name)
