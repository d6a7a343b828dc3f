"""The text of a spec, in LEAPP's format."""

from __future__ import annotations

import functools
import math
import platform
import sys
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import jinja2

from leapp_build.ir import formulas
from leapp_build.ir.graph import VARYING
from leapp_build.ir.pipeline import Edge, Endpoint, Node, Pipeline, ports_of
from leapp_build.ir.port import Port, Size
from leapp_build.ir.semantics import TEMPORAL_AXIS
from leapp_build.ir.yaml_text import yaml_text
from leapp_build.resources import TEMPLATES
from leapp_build.runtime.spec import UNBOUNDED
from leapp_build.version import __version__

_KINDS_SINCE_1_4 = ("joint/", "frame/", "vector3d", "image")
_KEYS_SINCE_1_4 = {"axes", "is_setpoint", "spatial"}


def render_spec(
    pipeline: Pipeline,
    parameters: Mapping[str, Mapping[str, Any]],
    *,
    initial_values: str | None,
    system: Mapping[str, Any],
    feedback_keys: Iterable[str],
) -> str:
    """`pipeline` has the spec's names; `parameters` is by node; `system` adds to `system information`."""
    models: dict[str, dict[str, Any]] = {
        node.name: {
            **_port_entries(node),
            "parameters": parameters[node.name],
        }
        for node in pipeline.nodes
    }
    fed = {edge.target for edge in pipeline.edges}
    places = {target: index for index, target in enumerate(ports_of(pipeline, "input"))}
    edges = sorted(pipeline.edges, key=lambda edge: places[edge.target])
    sections = {
        "configs": pipeline.configs or None,
        "data_flow": _flow(edge for edge in edges if not edge.feedback),
        **dict.fromkeys(feedback_keys, _flow(edge for edge in edges if edge.feedback)),
        "initial_values": initial_values,
        "inputs": _by_node(target for target in places if target not in fed),
        "outputs": _by_node(pipeline.outputs),
    }
    ports = [port for model in models.values() for side in ("inputs", "outputs") for port in model[side]]
    return _template().render(
        models=models,
        pipeline={key: value for key, value in sections.items() if value is not None},
        system={**_environment(), **_format_versions(ports), **system},
    )


@functools.cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES), trim_blocks=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["yaml"] = yaml_text
    return environment.get_template("spec.yaml.j2")


def _port_entries(node: Node) -> dict[str, list[dict[str, Any]]]:
    known: set[str] = set()
    sides = {"inputs": node.inputs, "outputs": node.outputs}
    return {side: [_port_entry(port, known) for port in ports] for side, ports in sides.items()}


def _port_entry(port: Port, known: set[str]) -> dict[str, Any]:
    """`known` gathers the sizes that a reader has by then. It can solve a linear expression for one more."""
    entry = {"name": port.name, "dtype": port.dtype, "shape": port.shape, "type": "tensor", **port.semantics}
    if not port.dynamic:
        return entry
    axes = list(entry.get("axes") or _axes_from_element_names(entry, len(port.shape)))
    for axis, dim in port.dynamic.items():
        described = dict(axes[axis] or {})
        given = described["variable"] if isinstance(described.get("variable"), Mapping) else {}
        symbol = f"{port.name}_{axis}" if dim.name == VARYING else dim.name
        dim = replace(formulas.tightened(dim), multiple_of=math.lcm(dim.multiple_of, given.get("multiple_of", 1)))
        variable = {"symbol": symbol, **_bounds(dim)}
        roots = set(formulas.names_in(dim.formula))
        if dim.formula and len(roots - known) <= (1 if formulas.linear(dim.formula) else 0):
            variable["expression"] = formulas.to_expression(dim.formula)
            variable["roots"] = {root.name: _bounds(root) for root in dim.roots} or given.get("roots", {})
            known |= roots
        known.add(symbol)
        axes[axis] = described | {"variable": variable}
    return entry | {"axes": axes}


def _bounds(size: Size) -> dict[str, int]:
    step = {"multiple_of": size.multiple_of} if size.multiple_of != 1 else {}
    return {"min": size.min, "max": UNBOUNDED if size.max is None else size.max, **step}


def _axes_from_element_names(entry: dict[str, Any], rank: int) -> list[dict[str, Any] | None]:
    """Takes them out of `entry`: only `axes` can hold a variable size, and it excludes `element_names`."""
    entries = entry.pop("element_names", [])
    axes: list[dict[str, Any] | None] = [None] * rank
    for axis, names in enumerate(entries, rank - len(entries)):
        if names == TEMPORAL_AXIS:
            axes[axis] = {"kind": "time", "period_ms": entry.pop("temporal_period_ms")}
        elif isinstance(names, list) and names:
            axes[axis] = {"kind": "element", "names": names}
    return axes


def _flow(edges: Iterable[Edge]) -> dict[str, list[str]]:
    flow: dict[str, list[str]] = {}
    for edge in edges:
        flow.setdefault(str(edge.source), []).append(str(edge.target))
    return dict(sorted(flow.items()))


def _by_node(endpoints: Iterable[Endpoint]) -> dict[str, list[str]]:
    ports: dict[str, list[str]] = {}
    for each in endpoints:
        ports.setdefault(each.node, []).append(each.port)
    return dict(sorted(ports.items()))


def _format_versions(ports: list[dict[str, Any]]) -> dict[str, Any]:
    """The oldest format that holds what the ports use."""
    variables = [axis["variable"] for port in ports for axis in port.get("axes", ()) if axis and axis.get("variable")]
    if variables:
        sizes = [each for each in variables if isinstance(each, Mapping)]
        sizes += [root for each in sizes for root in each.get("roots", {}).values()]
        stepped = any("multiple_of" in each or "formula" in each.get("expression", ()) for each in sizes)
        return {"leapp config version": "1.5", "shape contract version": 2 if stepped else 1}
    newer = any(port.keys() & _KEYS_SINCE_1_4 or port.get("kind", "").startswith(_KINDS_SINCE_1_4) for port in ports)
    return {"leapp config version": "1.4" if newer else "1.3"}


@functools.cache
def _environment() -> dict[str, str | None]:
    """Coarse on purpose: a patch release, a Linux distribution or a CUDA build of torch must not change a bundle."""
    from importlib.metadata import PackageNotFoundError, version

    try:
        torch_version = version("torch").partition("+")[0]
    except PackageNotFoundError:
        torch_version = "None"
    return {
        "cuda version": "None",
        "exporter": "leapp-build",
        "leapp version": __version__,
        "os": platform.system(),
        "python version": f"{sys.version_info.major}.{sys.version_info.minor}",
        "torch version": torch_version,
        "warp version": None,  # No model needs Warp to run.
    }
