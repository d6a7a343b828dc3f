"""Hears the annotations of a tick that is run again. It hands out the first tick's inputs, and takes the outputs."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from leapp_build.errors import Diagnostic
from leapp_build.trace.frames import user_location
from leapp_build.trace.python.journal import overwrite
from leapp_build.trace.python.leaves import Kind, leaf_of, made
from leapp_build.trace.python.paths import Paths, unrecorded
from leapp_build.trace.python.stops import BadOutput, Finished, OutputMissing
from leapp_build.trace.python.unknown import Unknown, refusal_of
from leapp_build.trace.python.watch import tensor_on
from leapp_build.trace.recorder.values import Form, Input, Value


@dataclass(frozen=True)
class Given:
    """An input of the first tick."""

    kind: Kind
    data: torch.Tensor
    in_place: bool
    """Whether the node read it in the caller's own memory."""


@dataclass(frozen=True)
class Interface:
    node: str
    inputs: Mapping[str, Given]
    outputs: tuple[str, ...]

    @property
    def has_dynamic_axes(self) -> bool:
        return any(given.kind.form.trials for given in self.inputs.values())


class Replay:
    """A `Listener`."""

    def __init__(
        self,
        interface: Interface,
        paths: Paths,
        begin: Callable[[], None],
        finish: Callable[[dict[str, Any]], None],
        whole_loop: bool,
    ) -> None:
        self.interface, self.paths, self._begin, self._finish = interface, paths, begin, finish
        self._whole_loop = whole_loop
        self.values = {
            name: Input(given.kind.form, paths.tape.origin(), paths.tick, name=name)
            for name, given in interface.inputs.items()
        }
        self.results: dict[str, Any] = {}
        """The node's outputs so far. They are the program's to merge and to put back, like any of its objects."""

    def inputs(self, node: str, values: Mapping[str, Any]) -> dict[str, Any]:
        if node != self.interface.node:
            return dict(values)
        if self.results.get(""):
            self.end()
        with unrecorded():
            if not self.paths.is_open:
                self.paths.forget_run()
                self._begin()
                self.paths.is_open = True
            return {name: self._input(name, value) for name, value in values.items()}

    state = inputs

    def update_state(self, node: str, values: Mapping[str, Any]) -> dict[str, Any]:
        if node == self.interface.node and self.paths.is_open:
            with unrecorded():
                self.results |= {name: self._copy(name, value) for name, value in values.items()}
            is_whole = self.results.get("") and self.results.keys() >= set(self.interface.outputs)
            if is_whole and not self._whole_loop:
                self.end()
        return dict(values)

    def outputs(self, node: str, values: Mapping[str, Any], static: Mapping[str, Any], *export: Any) -> None:
        if node == self.interface.node and self.paths.is_open:
            self.results[""] = True
            self.update_state(node, {**values, **static})

    def buffers(self, node: str, values: Mapping[str, Any]) -> dict[str, Any]:
        return dict(values)

    def _ignore(self, *args: Any, **kwargs: Any) -> None:
        """The first tick has made these calls."""

    module = mirror = describe = configure = _ignore

    def end(self) -> None:
        paths, names = self.paths, self.interface.outputs
        if missing := [name for name in names if name not in self.results]:
            message = f"on some path through it, `{self.interface.node}` does not give its output `{missing[0]}`"
            hint = "reach `output_tensors` and `update_state` on every side of a branch"
            paths.end(OutputMissing(Diagnostic(message, user_location(), hint), certain=False))
        with unrecorded():
            results = {name: self._result(self.results[name]) for name in names}
            self.results.clear()
            self._finish(results)
        raise Finished

    def _input(self, name: str, value: Any) -> Any:
        paths = self.paths
        if (given := self.interface.inputs.get(name)) is None:
            paths.refuse(f"the input `{name}` is declared on only one side of a branch", "declare it before the branch")
        is_alike = given.in_place and type(value) in (torch.Tensor, np.ndarray)
        tensor = tensor_on(value) if is_alike else None
        traced, data = self._content(name)
        if tensor is None or Form.of(tensor) != Form.of(data):
            return made(given.kind, traced, data, paths.recorder)
        paths.journal.before_write(tensor)
        overwrite(tensor, data)
        paths.recorder.memory.accept(tensor)
        if traced is not None:
            paths.recorder.memory.label(tensor, traced, paths.tick)
        return value.detach() if type(value) is torch.Tensor else value

    def _content(self, name: str) -> tuple[Value | None, torch.Tensor]:
        return self.values[name], self.interface.inputs[name].data

    def _result(self, tensor: torch.Tensor) -> Any:
        return self.paths.recorder.memory.read(tensor)

    def _copy(self, name: str, value: Any) -> torch.Tensor:
        if type(value) is Unknown:
            self.paths.end(refusal_of(value))
        if (leaf := leaf_of(value, self.paths.recorder)) is None:
            message = f"on this path, the output `{name}` is no tensor"
            self.paths.end(BadOutput(Diagnostic(message, user_location(), "give it one on every side")))
        copy: torch.Tensor = made(leaf.kind._replace(family="tensor"), leaf.value, leaf.data, self.paths.recorder)
        return copy
