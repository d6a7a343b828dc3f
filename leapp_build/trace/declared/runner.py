"""Runs a declared node's Python one tick at a time, recorded or plain."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch

from leapp_build.adapters.checkpoints.fitting import load_checkpoint
from leapp_build.aten.tensors import to_tensor
from leapp_build.errors import TraceError, missing_file_hint
from leapp_build.ir.file_kinds import FileKind, advice, file_kind
from leapp_build.ir.noise import Draw
from leapp_build.ir.recipe import DeclaredRecipe
from leapp_build.ir.tensors import Array
from leapp_build.trace.annotations import Listener
from leapp_build.trace.declared.results import Attribute, as_value, pick_outputs
from leapp_build.trace.declared.signature import Arguments
from leapp_build.trace.loading import call_with, member, resolve, script_on_cpu, user_code
from leapp_build.trace.noise.draws import supplied
from leapp_build.trace.probes.evidence import snapshot
from leapp_build.trace.recorder.hooks import paused


class Code:
    """The node's function or module, built and loaded."""

    def __init__(self, recipe: DeclaredRecipe, meta: bool = False) -> None:
        subject = f"the node `{recipe.name}`"
        with user_code(subject, recipe.where):
            if recipe.entry is not None:
                self.owner = resolve(recipe.entry, subject, recipe.where)
            else:
                self.owner = _build(recipe, subject, meta)
            self._recipe, self._root = recipe, self.owner
            if not callable(self.function):
                problem = f"{subject} cannot call `{recipe.module}`, which gives {type(self.function).__name__}"
                raise TraceError(problem, where=recipe.where, hint="return the module, or name a method in `call`")
            self.owner = getattr(self.owner, "__self__", self.owner)
            if recipe.weights is not None and not meta:
                load_checkpoint(self.owner, recipe.weights, subject)
            held = (
                [self.owner]
                if isinstance(self.owner, torch.nn.Module)
                else getattr(self.owner, "__dict__", {}).values()
            )
            self.modules = [each for each in held if isinstance(each, torch.nn.Module)]
            for module in self.modules:
                module.eval()

    @property
    def function(self) -> Callable[..., Any]:
        """Looked up for each tick, as the robot's loop would: a state machine may put another method in its place."""
        found, recipe = self._root, self._recipe
        for name in recipe.call.split(".") if recipe.call else ():
            found = member(found, name, f"the node `{recipe.name}` calls `{recipe.call}`", recipe.where)
        return found  # type: ignore[no-any-return]


def _build(recipe: DeclaredRecipe, subject: str, meta: bool) -> Any:
    reference = recipe.module or ""
    if ":" in Path(reference).name:
        factory = resolve(reference, subject, recipe.where)
        if isinstance(factory, torch.nn.Module):
            return factory
        with torch.device("meta") if meta else nullcontext():
            return call_with(factory, recipe.args)
    if not Path(reference).is_file():
        problem = f"{subject} needs the TorchScript file {reference}, which does not exist"
        raise TraceError(problem, where=recipe.where, hint=missing_file_hint(reference))
    if (kind := file_kind(Path(reference))) is not FileKind.TORCHSCRIPT:
        hint = advice(kind, reference, "`module` takes `module:Class`, or a file from `torch.jit.save`")
        problem = f"{subject} cannot load {reference} as TorchScript: it is {kind.value}"
        raise TraceError(problem, where=recipe.where, hint=hint)
    return script_on_cpu(reference, recipe.where)


class Runner:
    def __init__(self, recipe: DeclaredRecipe, code: Code, numpy: bool) -> None:
        self.recipe, self.code = recipe, code
        self.noise: Mapping[str, Draw] = {}
        """The noise inputs, once the trace has found them."""
        self.arguments = Arguments(code.function, recipe)
        self.attributes = {spec.name: Attribute(code.owner, spec, recipe) for spec in recipe.state if spec.attribute}
        names = [spec.name for spec in recipe.inputs] + [spec.name for spec in recipe.state]
        told = {name: self.arguments.annotated_as_numpy(name) for name in names}
        for name, attribute in self.attributes.items():
            told[name] = None if attribute.get() is None else not isinstance(attribute.get(), torch.Tensor)
        self._numpy = {name: numpy if kind is None else kind for name, kind in told.items()}
        parameters = (parameter for module in code.modules for parameter in module.parameters())
        self._device = next((parameter.device for parameter in parameters), torch.device("cpu"))

    def kept(self) -> dict[str, Array | None]:
        """What each `attribute` holds now."""
        values = {name: attribute.get() for name, attribute in self.attributes.items()}
        return {name: None if value is None else snapshot(self._state(name, value)) for name, value in values.items()}

    def tick(self, ports: Mapping[str, Array], listener: Listener | None = None) -> dict[str, Array]:
        """From the inputs and state to the outputs and the next state. An attribute not in `ports` is left alone."""
        node, names = self.recipe.name, [spec.name for spec in self.recipe.state]
        with paused():
            inputs = {spec.name: self._to_value(spec.name, ports[spec.name]) for spec in self.recipe.inputs}
            state = {name: self._to_value(name, ports[name]) for name in names if name in ports}
        with torch.no_grad(), supplied(self.noise, ports):
            if listener is not None:
                inputs = listener.inputs(node, inputs)
                state = listener.state(node, state) if state else {}
                if isinstance(self.code.owner, torch.nn.Module):
                    listener.module(node, self.code.owner, None)
            for name in filter(self.attributes.__contains__, state):
                self.attributes[name].set(state[name])
            outputs = pick_outputs(self.arguments.call(self.code.function, inputs | state), self.recipe)
            for name in names:
                if name in outputs:
                    state[name] = outputs.pop(name)
                elif name in self.attributes:
                    state[name] = self._state(name, self.attributes[name].get())
            if listener is not None:
                if state:
                    listener.update_state(node, state)
                static = {
                    each.name: outputs[each.name]
                    for each in self.recipe.outputs
                    if each.static and each.name in outputs
                }
                listener.outputs(
                    node, {name: outputs[name] for name in outputs if name not in static}, static, None, {}
                )
        with paused():
            return {name: snapshot(value) for name, value in (outputs | state).items()}

    def _state(self, name: str, value: Any) -> Any:
        spec = next(spec for spec in self.recipe.state if spec.name == name)
        return as_value(value, f"`{spec.attribute}`, the state `{name}` of the node `{self.recipe.name}`,", spec)

    def _to_value(self, name: str, array: Array) -> Any:
        return np.array(array) if self._numpy[name] else to_tensor(np.array(array)).to(self._device)
