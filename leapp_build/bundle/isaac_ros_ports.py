"""How Isaac ROS Deploy fills and sends each kind of port.

It reorders a message's values by their exact labels. If one label is unknown to it, it silently reorders nothing.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from leapp_build.errors import Diagnostic
from leapp_build.ir.port import Port
from leapp_build.ir.semantics import Side, axis_labels

IMAGE = "state/camera/image"

_VECTOR, _QUATERNION = ("x", "y", "z"), ("x", "y", "z", "w")
_TWIST = ("lin_x", "lin_y", "lin_z", "ang_x", "ang_y", "ang_z")
_LATER_TWIST = tuple(name.replace("_", "_vel_") for name in _TWIST)
_COMMAND = "command/body/velocity"

# What may precede the axis in a label, such as `q` in `qx`.
_LINEAR = r"v|vel(ocity)?|lin(ear)?(vel(ocity)?)?"
_ANGULAR = r"w|omega|ang(ular)?(vel(ocity)?)?"
_TURN = r"|q|quat(ernion)?|rot(ation)?|orientation"
_RATES = {"rollrate": "x", "pitchrate": "y", "yawrate": "z"}

_COMPONENTS: dict[str, tuple[tuple[str, ...], dict[str, str]]] = {
    # The reader's labels in the order of its message, and for each of its prefixes those that mean the same.
    "state/body/rotation": (_QUATERNION, {"": _TURN}),
    "command/body/rotation": (_QUATERNION, {"": _TURN}),
    "command/body/target_rotation": (_QUATERNION, {"": _TURN}),
    "state/body/angular_velocity": (_VECTOR, {"": f"|gyro|{_ANGULAR}"}),
    "state/body/linear_velocity": (_VECTOR, {"": f"|{_LINEAR}"}),
    "command/body/target_position": (_VECTOR, {"": r"|p|pos(ition)?"}),
    _COMMAND: (_TWIST, {"lin_": _LINEAR, "ang_": _ANGULAR}),
}
_JOINTS: dict[Side, set[str]] = {
    "input": {f"{role}/joint/{quantity}" for role in ("state", "command") for quantity in ("position", "velocity")},
    "output": {"target/joint/position", "kp", "kd"}
    | {"actions", "joint_pos_targets", "joint_vel_targets", "stiffness_targets", "damping_targets"},
}
_OTHERS: dict[Side, set[str]] = {
    "input": {IMAGE, "command/body/velocity_height"},
    "output": {"body_rot_target", "body_ang_vel_target"},
}


def relabelled(port: Port) -> Port:
    """An input with the reader's labels on its last axis, if each of its own can mean only one of them."""
    kind, labels = port.semantics.get("kind"), _last_labels(port)
    if kind not in _COMPONENTS or not labels or (set(labels) <= set(_LATER_TWIST) and kind == _COMMAND):
        return port
    known, prefixes = _COMPONENTS[kind]
    found = [_meaning(label, prefixes) for label in labels]
    if not set(found) <= set(known) or len(set(found)) < len(found):
        return port
    return replace(port, semantics={**port.semantics, "element_names": [*port.semantics["element_names"][:-1], found]})


def _meaning(label: str, prefixes: dict[str, str]) -> str | None:
    word = re.sub(r"[\s_./-]", "", label.lower())
    word = f"ang{_RATES[word]}" if word in _RATES else word
    return next((theirs + word[-1:] for theirs, ours in prefixes.items() if re.fullmatch(ours, word[:-1])), None)


def misreadings(label: str, port: Port, side: Side) -> Iterator[Diagnostic]:
    """For a port between the pipeline and the robot, as it is written for this reader."""
    kind, labels = port.semantics.get("kind"), _last_labels(port)
    if kind in _JOINTS[side]:
        if not labels:
            yield warning(f"Isaac ROS cannot tell which joints {label} holds", "give it `element_names`")
    elif side == "input" and kind in _COMPONENTS:
        yield from _unmatched(label, port, labels, _COMPONENTS[kind][0])
    elif kind not in _OTHERS[side]:
        what = f"{label}, which has no `kind`" if kind is None else f"the kind `{kind}` of {label}"
        effect = "no sensor or command fills it" if side == "input" else "it never reaches the robot"
        hint = "give it a kind that Isaac ROS knows, or connect it yourself"
        yield warning(f"Isaac ROS 4.5 has no converter for {what}, so {effect}", hint)
    elif kind == IMAGE and port.shape[-1:] != (3,):
        problem = f"Isaac ROS would scramble {label}: it gives [1, height, width, 3], not {list(port.shape)}"
        yield warning(problem, "take that layout, with RGB values from 0 to 255, and permute it in the node")


def _unmatched(label: str, port: Port, labels: Sequence[str], known: Sequence[str]) -> Iterator[Diagnostic]:
    names, is_whole = ", ".join(known), port.shape[-1:] == (len(known),)
    if known == _TWIST and labels and any(set(labels) <= set(each) for each in (_TWIST, _LATER_TWIST)):
        if tuple(labels) not in (_TWIST, _LATER_TWIST):
            problem = f"releases of Isaac ROS label a velocity command differently, and only some can read {label}"
            hint = f"4.5 matches `lin_x` and later ones `lin_vel_x`; every release fills all of {names} in that order"
            yield warning(f"{problem} as {', '.join(labels)}", hint)
    elif not labels or not set(labels) <= set(known):
        effect = f"fill {label} with {names} in that order" if is_whole else f"fail to fit {names} into {label}"
        why = f"it does not know the labels {', '.join(labels)}" if labels else "the port has no labels"
        yield warning(f"Isaac ROS would {effect}, as {why}", f"label each of its values with one of {names}")


def _last_labels(port: Port) -> list[str]:
    return axis_labels(port).get(max(len(port.shape), 1) - 1, [])


def warning(problem: str, hint: str) -> Diagnostic:
    return Diagnostic(problem, hint=hint, level="warning")
