"""Writes the pipeline of a task: its ports with what they mean, and the check beside its environment."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import mujoco
from mjlab.sensor import BuiltinSensor

from leapp_build.adapters.base import Commented, Drafted, Variable
from leapp_build.adapters.mjlab.check import beside_the_environment
from leapp_build.adapters.mjlab.controller import Controller
from leapp_build.adapters.mjlab.task import Task
from leapp_build.adapters.mjlab.views import Place
from leapp_build.adapters.runs import pipeline_name, reference
from leapp_build.aten.tensors import dtype_name
from leapp_build.errors import Diagnostic, listed

_XYZ = ["x", "y", "z"]
_QUANTITIES = {
    "rotation": (("root_link_quat_w", "framequat"), ["qw", "qx", "qy", "qz"]),
    "position": (("root_link_pos_w",), _XYZ),
    "angular_velocity": (("root_link_ang_vel_b", "gyro"), _XYZ),
    "linear_velocity": (("root_link_lin_vel_b", "velocimeter"), _XYZ),
    "linear_acceleration": (("accelerometer",), _XYZ),
}
_MEANINGS = {
    source: {"kind": f"state/body/{quantity}", "element_names": names}
    for quantity, (sources, names) in _QUANTITIES.items()
    for source in sources
}
"""By the attribute of an entity's data, or the type of a sensor."""
_OF_JOINTS = {"joint_pos": "joint/position", "joint_vel": "joint/velocity", "joint_effort": "joint/effort"}


def draft(name: str, checkpoint: str, overrides: dict[str, Any]) -> Drafted:
    events = Task(name, checkpoint, (), overrides).steady_events()
    controller = Controller(name, checkpoint, events, overrides)
    scene, variables = controller.env.scene, dict[str, Any](checkpoint=checkpoint)
    kept = Commented(events, "the others draw random numbers, and are off")
    variables["task"] = {"task": name, "checkpoint": Variable("checkpoint"), "events": kept, "overrides": overrides}

    def joints(entity: str, names: list[str]) -> Variable:
        key = f"{entity}_joints" if names == list(scene[entity].joint_names) else f"{entity}_driven_joints"
        while variables.setdefault(key, names) != names:
            key += "_"
        return Variable(key)

    inputs, outputs = {}, {}
    for port, place in controller.readings.places.items():
        value = controller.readings.simulated(place)
        inputs[port] = {"shape": list(value.shape)} | _meaning(controller, place)
        if dtype_name(value.dtype) != "float32":
            inputs[port]["dtype"] = dtype_name(value.dtype)
        if place[:2] == ("scene", "entities") and place[-1] in _OF_JOINTS:
            names = joints(place[2], list(scene[place[2]].joint_names))
            inputs[port] |= {"kind": f"state/{_OF_JOINTS[place[-1]]}", "element_names": names}
    for port, target in controller.targets.items():
        if target.quantity in _OF_JOINTS:
            names = joints(target.entity, target.names(scene))
            outputs[port] = {"kind": f"target/{_OF_JOINTS[target.quantity]}", "element_names": names}
        else:
            outputs[port] = {"element_names": target.names(scene)}
    for port in controller.gains:
        entity, _, gain = port.rpartition("_")
        outputs[port] = outputs[f"{entity}_joint_pos_target"] | {"kind": gain, "static": True}

    node = {"module": reference(Controller), "args": Variable("task"), "inputs": inputs, "outputs": outputs}
    expect = {"error": Commented({"max": 0.001}, "more means that a term reads something that is not an input")}
    check = {"entry": reference(beside_the_environment), "args": Variable("task"), "expect": expect}
    frequency = round(1 / controller.env.step_dt, 6)
    pipeline = {"frequency": frequency, "nodes": {"policy": node}, "checks": {"environment": check}}
    notes = tuple(Diagnostic(each, level="note") for each in _notes(controller.task, events))
    return Drafted(pipeline_name(name.removeprefix("Mjlab-")), pipeline, notes, variables)


def _meaning(controller: Controller, place: Place) -> dict[str, Any]:
    if place[0] == "command_manager" and place[-1] == "command":
        is_velocity = "Velocity" in type(controller.task.cfg.commands[place[1]]).__name__
        return {"kind": "command/body/velocity"} if is_velocity else {}
    if place[:2] == ("scene", "sensors") and isinstance(controller.env.scene[place[2]], BuiltinSensor):
        model = controller.env.sim.mj_model
        return _MEANINGS.get(mujoco.mjtSensor(model.sensor(place[2]).type[0]).name.removeprefix("mjSENS_").lower(), {})
    return _MEANINGS.get(place[-1], {}) if place[:2] == ("scene", "entities") else {}


def _notes(task: Task, events: list[str]) -> Iterator[str]:
    for what, terms in task.turned_off.items():
        if terms:
            yield f"turned off the {what} of the observations {listed(terms, 99)}"
    if off := [name for name in task.all_events if name not in events]:
        yield f"turned off the random events {listed(off, 99)}"
    if changed := [".".join(place) for place in task.trained_with]:
        yield f"took from the run's params/env.yaml, where it differs from the task: {listed(changed)}"
