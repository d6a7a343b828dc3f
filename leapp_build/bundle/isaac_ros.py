"""`target: isaac-ros`: what Isaac ROS Deploy needs in a spec, and what it cannot run.

What fails on every release is an error. What fails only on release 4.5, or only under ros2_control, is a warning.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from leapp_build.bundle.isaac_ros_ports import IMAGE, misreadings, relabelled, warning
from leapp_build.bundle.saved import SIDES
from leapp_build.errors import BundleError, Diagnostic
from leapp_build.ir.files import Part
from leapp_build.ir.noise import noise_kind
from leapp_build.ir.pipeline import Endpoint, Pipeline, ports_of
from leapp_build.ir.port import Port
from leapp_build.ir.semantics import TEMPORAL_AXIS, Side
from leapp_build.ir.tensors import Array

READER = "isaac-ros"
FEEDBACK_KEY = "feedback_connections"
"""Release 4.5 reads only this key, and later ones only `feedback_flow`."""

_RENAME = "rename one of them"
_LEGACY_KINDS = {
    # As a measured input, a setpoint input, and an output.
    "joint/position": ("state/joint/position", "command/joint/position", "target/joint/position"),
    "joint/velocity": ("state/joint/velocity", "command/joint/velocity", "target/joint/velocity"),
    "joint/effort": ("state/joint/effort", "command/joint/torques", "target/joint/effort"),
    "frame/pose": ("state/body/pose", "command/body/pose", None),
    "frame/position": ("state/body/position", None, "target/body/position"),
    "frame/orientation": ("state/body/rotation", "command/body/rotation", "target/body/orientation"),
    "frame/twist": ("state/body/velocity", "command/body/velocity", None),
    "frame/linear_velocity": ("state/body/linear_velocity", None, "target/body/linear_velocity"),
    "frame/angular_velocity": ("state/body/angular_velocity", None, None),
    "frame/acceleration": ("state/body/acceleration", None, None),
    "frame/linear_acceleration": ("state/body/linear_acceleration", None, "target/body/linear_acceleration"),
    "frame/angular_acceleration": ("state/body/angular_acceleration", None, "target/body/angular_acceleration"),
    "frame/wrench": ("state/wrench", None, None),
    "vector3d": ("state/vector3d", None, None),
    "image": (IMAGE, None, None),
}


def adapt(pipeline: Pipeline) -> Pipeline:
    """The same meaning in the older vocabulary, which is the one that Isaac ROS reads."""
    nodes = (
        replace(
            node,
            inputs=tuple(_adapt_port(port, "input") for port in node.inputs),
            outputs=tuple(_adapt_port(port, "output") for port in node.outputs),
        )
        for node in pipeline.nodes
    )
    return replace(pipeline, nodes=tuple(nodes))


def _adapt_port(port: Port, side: Side) -> Port:
    semantics: dict[str, Any] = dict(port.semantics)
    role = 2 if side == "output" else int(bool(semantics.get("is_setpoint")))
    if legacy := _LEGACY_KINDS.get(semantics.get("kind", ""), (None,) * 3)[role]:
        semantics["kind"] = legacy
        semantics.pop("is_setpoint", None)
    entries = semantics.pop("element_names", [])
    for axis in semantics.pop("axes", ()):
        if axis and axis.get("kind") == "time":
            semantics["temporal_period_ms"] = axis["period_ms"]
            entries.append(TEMPORAL_AXIS)
        else:
            entries.append(axis and axis.get("names"))
    # Lists only, and no leading blank: Isaac ROS aligns them to the last axes, and Isaac Lab reads the first.
    entries = [entry if isinstance(entry, list) or entry == TEMPORAL_AXIS else [] for entry in entries]
    while entries and not entries[0]:
        del entries[0]
    port = replace(port, semantics=semantics | ({"element_names": entries} if entries else {}))
    return relabelled(port) if side == "input" else port


def check(
    pipeline: Pipeline, parts: Mapping[str, Part], initial: Mapping[str, Array], *, linked: bool
) -> list[Diagnostic]:
    """Raises every error at once, or returns the warnings."""
    # Linking resolves clashing names, so they do not stand in the way of the linked bundle.
    clashes = (replace(each, level="warning") if linked else each for each in _check_names(pipeline))
    found = [*_check_models(pipeline, parts), *_check_ports(pipeline), *clashes]
    if errors := [each for each in found if each.level == "error"]:
        raise BundleError(*errors)
    if len(pipeline.nodes) > 1 and not linked:
        problem = f"Isaac ROS's ros2_control path takes one model, and `{pipeline.name}` has {len(pipeline.nodes)}"
        found.append(warning(problem, "set `link: true` and deploy the bundle in linked/"))
    if started := [f"`{key}`" for key, array in initial.items() if array.any()]:
        problem = f"Isaac ROS 4.5 ignores initial values, and would start {', '.join(started)} from zeros"
        found.append(warning(problem, "use a later release, or make zero the initial state"))
    return [*found, *_check_sources(pipeline), *_check_meanings(pipeline)]


def _check_models(pipeline: Pipeline, parts: Mapping[str, Part]) -> Iterator[Diagnostic]:
    for node in pipeline.nodes:
        if node.name == "ensemble":
            yield Diagnostic("Isaac ROS keeps the model name `ensemble` for itself", hint="rename the node")
        if node.name not in parts:
            continue
        model = parts[node.name].model
        if model.runtime != "onnx":
            problem = f"Isaac ROS runs only ONNX models, and `{node.name}` is `{model.runtime or 'none'}`"
            yield Diagnostic(problem, hint="set `backend: onnx`")
        for side_file in model.files[1:]:
            if side_file.startswith(f"{model.files[0]}."):
                problem = f"ros2_control in Isaac ROS 4.5 does not load the side file {side_file}"
                yield warning(problem, "use a later release, or set `external_data: false`")
            else:
                problem = f"Isaac ROS finds only side files named {model.files[0]}.*, not {side_file}"
                yield Diagnostic(problem, hint="leave `external_data_location` unset")


def _check_ports(pipeline: Pipeline) -> Iterator[Diagnostic]:
    for side in SIDES:
        for endpoint, port in ports_of(pipeline, side).items():
            label = f"the {side} `{endpoint}`"
            if side == "input" and noise_kind(port):
                hint = "publish fresh noise to it on each tick, or make the policy deterministic"
                yield warning(f"Isaac ROS cannot draw the noise for {label}", hint)
            if port.dynamic:
                yield Diagnostic(f"Isaac ROS needs fixed shapes, and {label} varies", hint="remove its `dynamic_axes`")
            if port.dtype == "bfloat16":
                yield Diagnostic(f"Isaac ROS would take {label} for float32, but it is bfloat16", hint="cast it")
            elif port.dtype != "float32":
                yield warning(f"ros2_control in Isaac ROS 4.5 passes only float32; {label} is {port.dtype}", "cast it")
            if not port.shape:
                yield warning(f"ros2_control in Isaac ROS 4.5 rejects scalars such as {label}", "give it shape [1]")
            if TEMPORAL_AXIS in port.semantics.get("element_names", ()):
                yield warning(f"Isaac ROS 4.5 cannot read the temporal axis of {label}", "use a later release")


def _check_names(pipeline: Pipeline) -> Iterator[Diagnostic]:
    """Its Triton ensemble knows a tensor by the port's name alone."""
    fed = {edge.target: edge for edge in pipeline.edges}
    owners: dict[str, tuple[Endpoint, Port | None]] = {}
    for side in SIDES:
        for endpoint, port in ports_of(pipeline, side).items():
            if side == "input" and endpoint in fed and not fed[endpoint].feedback:
                continue
            from_outside = port if side == "input" and endpoint not in fed else None
            if port.name not in owners:
                owners[port.name] = endpoint, from_outside
                continue
            other, other_from_outside = owners[port.name]
            if from_outside is not None and from_outside == other_from_outside:
                yield warning(f"Isaac ROS gives `{other}` and `{endpoint}` one value", "rename one if they differ")
            else:
                problem = f"Isaac ROS would confuse `{other}` with `{endpoint}`, as it knows ports by their bare names"
                # The trace names noise inputs, so the user cannot.
                yield warning(problem, "set `link: true`") if noise_kind(port) else Diagnostic(problem, hint=_RENAME)


def _check_sources(pipeline: Pipeline) -> Iterator[Diagnostic]:
    fed = {edge.target for edge in pipeline.edges}
    first: dict[str, Endpoint] = {}
    for endpoint, port in ports_of(pipeline, "input").items():
        if endpoint not in fed and "source" not in port.semantics and (kind := port.semantics.get("kind")):
            other = first.setdefault(kind, endpoint)
            if other.port != endpoint.port:
                problem = f"Isaac ROS feeds `{other}` and `{endpoint}` from one source, as both are `{kind}`"
                yield warning(problem, "if they differ, give each a `source` among its extra keys")


def _check_meanings(pipeline: Pipeline) -> Iterator[Diagnostic]:
    fed, read = ({getattr(edge, end) for edge in pipeline.edges} for end in ("target", "source"))
    for endpoint, port in ports_of(pipeline, "input").items():
        if endpoint not in fed and not noise_kind(port):
            yield from misreadings(f"the input `{endpoint}`", port, "input")
    for endpoint, port in ports_of(pipeline, "output").items():
        # An output without a kind that another node reads is not meant for the robot.
        if endpoint in pipeline.outputs and (endpoint not in read or "kind" in port.semantics):
            yield from misreadings(f"the output `{endpoint}`", port, "output")
