"""Stands in for the environment, so that what the task's managers read of the simulator comes from ports.

A view passes on names and settings. Any tensor that is reached through it is an input, unless it is known to be fixed.
So a term of the user's needs no entry in a list.
"""

from __future__ import annotations

import dataclasses
import enum
import re
from collections.abc import Mapping
from types import FunctionType, MethodType, ModuleType
from typing import Any

import torch
from mjlab.entity import Entity, EntityData
from mjlab.managers import CommandManager
from mjlab.scene import Scene
from mjlab.sim import TorchArray

from leapp_build.errors import UsageError, listed

Place = tuple[str, ...]
"""The attributes and keys that lead from the environment to a value."""

_FIXED = {"cfg", "indexing", "model", "mj_model", "spec", "env_origins"}
_WORKED_OUT = {"joint_pos_biased", "projected_gravity_b", "heading_w"}
"""From what a robot measures: its joints and its orientation."""
_UNSAID = {"scene", "command_manager", "entities", "sensors", "data"}


class Readings:
    """The values that views give. Until `values` is set they are the simulator's, and each adds a port."""

    def __init__(self, env: Any) -> None:
        self.places: dict[str, Place] = {}
        self.values: Mapping[str, torch.Tensor] | None = None
        self.held: dict[str, dict[str, Any]] = {}
        """The attributes of each view. The tracer looks into no object of ours, and finds their state through this."""
        self._env, self._ports = env, dict[Place, str]()

    def read(self, place: Place) -> torch.Tensor:
        if self.values is None:
            if place not in self._ports:
                self._ports[place] = port = self._new_port(place)
                self.places[port] = place
            return self.simulated(place)
        if (port := self._ports.get(place) or self._new_port(place)) not in self.values:
            problem = f"the task reads `{'.'.join(place)}`, which is not among the inputs: {listed(self.values)}"
            shape = list(self.simulated(place).shape)
            raise UsageError(problem, hint=f"add the input `{port}`, with the shape {shape}")
        return self.values[port]

    def simulated(self, place: Place) -> torch.Tensor:
        return value_at(self._env, place)

    def _new_port(self, place: Place) -> str:
        port = re.sub(r"\W", "_", "_".join(step.strip("_") for step in place if step not in _UNSAID))
        while port in self.places:
            port += "_"
        return port


def value_at(env: Any, place: Place) -> torch.Tensor:
    value = env
    for step in place:
        if isinstance(value, CommandManager):
            value = value.get_term(step)
        elif isinstance(value, list | tuple):
            value = value[int(step)]
        else:
            value = value[step] if isinstance(value, Mapping) else getattr(value, step)
    return torch.as_tensor(value[:] if isinstance(value, TorchArray) else value).clone()


class View:
    """What a term assigns to it stays in it."""

    __slots__ = ("__dict__", "__place", "__readings", "__real")

    def __init__(self, real: Any, place: Place, readings: Readings) -> None:
        self.__real, self.__place, self.__readings = real, place, readings
        readings.held[".".join(place) or "env"] = vars(self)
        if isinstance(real, Scene):
            self.entities, self.sensors = (self.__seen(getattr(real, name), name) for name in ("entities", "sensors"))
        elif isinstance(real, Entity):
            self.data = self._data = self.__seen(real.data, "data")
        elif isinstance(real, EntityData):
            fields = {each.name: getattr(real, each.name) for each in dataclasses.fields(real)}
            vars(self).update({name: each.clone() for name, each in fields.items() if isinstance(each, torch.Tensor)})
        elif isinstance(real, CommandManager):
            self._terms = {name: self.__seen(real.get_term(name), name) for name in real.active_terms}

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Terms check the class of a sensor or a command."""
        return type(self.__real)

    def __getitem__(self, name: str) -> Any:
        self.__real[name]  # Its error lists the names.
        return (self.entities | self.sensors)[name]

    def __getattr__(self, name: str) -> Any:
        if name.startswith(("__", "_View__")):
            raise AttributeError(name)
        if name in _WORKED_OUT and isinstance(self.__real, EntityData):
            return getattr(type(self.__real), name).fget(self)
        if (place := (*self.__place, name)) in self.__readings.places.values():
            return self.__readings.read(place)
        value = getattr(self.__real, name)
        if name in _FIXED:
            return value
        if isinstance(value, MethodType) and value.__self__ is self.__real:
            return MethodType(value.__func__, self)
        seen = self.__seen(value, name)
        if isinstance(seen, View):
            vars(self)[name] = seen
        return seen

    def __seen(self, value: Any, *steps: str) -> Any:
        if isinstance(value, torch.Tensor | TorchArray):
            return self.__readings.read((*self.__place, *steps))
        if type(value) is dict:
            return {key: self.__seen(each, *steps, key) for key, each in value.items()}
        if type(value) in (list, tuple):
            return type(value)(self.__seen(each, *steps, str(index)) for index, each in enumerate(value))
        if hasattr(value, "__dict__") and not isinstance(value, enum.Enum | ModuleType | type | FunctionType):
            return View(value, (*self.__place, *steps), self.__readings)
        return value
