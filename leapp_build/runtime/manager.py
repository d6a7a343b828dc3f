"""Runs a bundle tick by tick, with the surface of LEAPP's `InferenceManager`."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np

from leapp_build.errors import Diagnostic, did_you_mean
from leapp_build.ir.pipeline import Endpoint
from leapp_build.ir.tensors import Array, numpy_dtype
from leapp_build.runtime.bound_buffers import BoundBuffers
from leapp_build.runtime.models import Provider
from leapp_build.runtime.nodes import LoadedNode, ValueView
from leapp_build.runtime.noise import NoiseSource
from leapp_build.runtime.plan import LoadOptions, load_plan
from leapp_build.runtime.sizes import InputError, mock_array, zeros
from leapp_build.runtime.values import NUMPY, Convention, as_array, convention_of, default_convention

RESULTS = "==out=="
_Taken = tuple[Convention, list[Array], Sequence[Array]]
"""How the caller passes values, the inputs, and the state."""


class InferenceManager:
    """Checks a bundle's checksums, loads it, and runs it with its feedback state.

    `model_path` is the spec or its folder. `threads` is for each model. `device` is `cpu`, `cuda` or `cuda:N`;
    `providers`, as ONNX Runtime takes them, overrides it for ONNX models. One manager serves one thread at a time.
    Noise inputs that a tick leaves out are drawn from `seed`; without one, they differ from run to run.
    With `engine="c"`, it generates the bundle's C, compiles that for this machine and runs it.
    """

    def __init__(
        self,
        model_path: str | os.PathLike[str],
        *,
        threads: int = 1,
        device: Any = "cpu",
        providers: Sequence[Provider] | str | None = None,
        seed: int | None = None,
        engine: str | None = None,
    ) -> None:
        options = LoadOptions(threads, str(device), [providers] if isinstance(providers, str) else providers, engine)
        self._plan = plan = load_plan(model_path, options)
        spec = plan.spec
        for note in spec.pipeline.notes:
            warnings.warn(str(note), stacklevel=2)

        self.model_path = str(spec.path)
        self.leapp_description = spec.document
        self.models = {str(name): entry for name, entry in spec.document["models"].items()}
        self.pipeline = spec.document["pipeline"]
        self.system_info = spec.document.get("system information") or {}
        self.nodes = {
            name: LoadedNode(step, self.models[name], model.files[0].path, options.device)
            for step, (name, model) in zip(plan.steps, spec.models.items(), strict=True)
        }

        self._ports = spec.ports("input")
        ports = [self._ports[each] for each in spec.inputs]
        self._expected = [(str(key), numpy_dtype(p.dtype), p.shape) for key, p in zip(spec.inputs, ports, strict=True)]
        self._keys = [str(key) for key in spec.inputs]
        self._noise = NoiseSource(dict(zip(spec.inputs, ports, strict=True)), seed)
        self._state_slots = {str(target): index for index, target in enumerate(plan.state)}
        self._buffers = plan.buffers() or BoundBuffers.of(plan)
        # A result is copied only if the state or a bound buffer holds it too.
        kept = plan.output_slots if self._buffers else {edge.source for edge in spec.pipeline.edges if edge.feedback}
        self._results = [(str(each), plan.output_slots[each], each in kept) for each in spec.pipeline.outputs]
        self._convention: Convention | None = None
        self._filled_by: Convention | None = None
        self.reset()

    @property
    def inputs(self) -> list[str]:
        """The `node/port` keys that each tick needs."""
        return [key for key in self._keys if key not in self._noise.ports]

    @property
    def noise_inputs(self) -> list[str]:
        """The keys that a tick may also be given. Otherwise it draws them."""
        return list(self._noise.ports)

    @property
    def outputs(self) -> list[str]:
        return [key for key, _, _ in self._results]

    @property
    def feedback_inputs(self) -> list[str]:
        return list(self._state_slots)

    @property
    def organized_pipeline_connections(self) -> dict[str, dict[str, list[tuple[str, str]]]]:
        """By node and output: each (node, input) that it feeds, and (`==out==`, key) for a result."""
        pipeline = self._plan.spec.pipeline
        routes: dict[str, dict[str, list[tuple[str, str]]]]
        routes = {name: {port: [] for port in node.output_names} for name, node in self.nodes.items()}
        for edge in pipeline.edges:
            routes[edge.source.node][edge.source.port].append((edge.target.node, edge.target.port))
        for each in pipeline.outputs:
            routes[each.node][each.port].append((RESULTS, str(each)))
        return routes

    def reset(self) -> None:
        """Go back to the initial state and the start of the seed's noise, and forget what `set_input_value` gave."""
        self._noise.reset()
        self._plan.reset()
        self._state: Sequence[Array] = self._plan.initial
        self._held: dict[str, Array] = {}
        self._lent: dict[str, Array] = {}
        self._last: Sequence[Array] | None = None

    def run_policy(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """One tick. The results are torch tensors if an input is one, else NumPy arrays, and belong to the caller.

        A key of `feedback_inputs` replaces that state. A tick that raises leaves the state as it was.
        """
        # This is `ClosedLoop.tick` on slots instead of names, since a robot pays for each dictionary on every tick.
        convention, values, state = self._take_usual(inputs) or self._take_any(inputs)
        if (buffers := self._buffers) is not None and state is self._state:
            buffers.run(values, state)
            values, state = buffers.values, buffers.state
        else:
            values += state
            self._plan.run(values)
            state = self._plan.next_state(values)
        results = {}
        for key, slot, shared in self._results:
            array = values[slot].copy() if shared else values[slot]
            results[key] = array if convention is NUMPY else convention.give(array)
        self._state, self._last, self._convention = state, values, convention
        if self._held:
            self._held = {key: array for key, array in self._held.items() if key not in inputs}
        return results

    def __call__(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        return self.run_policy(inputs)

    def _take_usual(self, inputs: Mapping[str, Any]) -> _Taken | None:
        """The quick way in, for exactly the expected keys, dtypes and shapes, given as on the last tick."""
        convention = self._convention
        if convention is None or type(inputs) is not dict or len(inputs) != len(self._expected):
            return None
        if (buffers := self._buffers) is not None:
            if convention is not self._filled_by:
                self._fill = convention.filler(dict(zip(self._keys, buffers.inputs, strict=True)))
                self._filled_by = convention
            if self._fill(inputs):
                return convention, buffers.inputs, self._state
        take, values = convention.take, []
        for key, dtype, shape in self._expected:
            array = take(inputs.get(key))
            if array is None or array.dtype != dtype or array.shape != shape:
                return None
            values.append(array)
        return convention, values, self._state

    def _take_any(self, inputs: Mapping[str, Any]) -> _Taken:
        if not isinstance(inputs, Mapping):
            raise InputError(f"the inputs must be a mapping from `node/port` to array, not {type(inputs).__name__}")
        keys = self._keys
        known = {*keys, *self._state_slots}
        missing = [key for key in keys if key not in inputs and key not in self._held]
        to_draw = [key for key in missing if key in self._noise.ports]
        missing = [key for key in missing if key not in to_draw]
        problems = [self._unknown(key) for key in inputs if key not in known]
        if missing:
            hint = "pass every key of `inputs` on each tick, or hold one with set_input_value"
            problems.append(Diagnostic("missing input: " + ", ".join(f"`{key}`" for key in missing), hint=hint))
        if problems:
            raise InputError(*problems)
        given = {key: self._take(key, value) for key, value in inputs.items()}
        arrays = self._held | given
        values = [self._noise.draw(key, arrays) if key in to_draw else arrays[key] for key in keys]
        state = self._state
        if not given.keys().isdisjoint(self._state_slots):
            state = [given.get(key, array) for key, array in zip(self._state_slots, state, strict=True)]
        return convention_of(inputs.values()) or self._current_convention(), values, state

    def _take(self, key: str, value: Any) -> Array:
        return self._plan.check_input(key, as_array(value, key))

    def _unknown(self, key: Any) -> Diagnostic:
        for edge in self._plan.spec.pipeline.edges:
            if str(edge.target) == key:
                return Diagnostic(f"`{key}` is not an input of the pipeline: `{edge.source}` feeds it")
        known = [*self._keys, *self._state_slots]
        same_port = [each for each in known if each.partition("/")[2] == key]
        hint = f"did you mean `{same_port[0]}`?" if same_port else did_you_mean(str(key), known)
        return Diagnostic(f"there is no input `{key}`", hint=hint)

    def set_input_value(self, node_name: str, input_name: str, value: Any) -> None:
        """Replace a state, or hold an input until `reset` or until a tick passes it. The value is copied."""
        key = f"{node_name}/{input_name}"
        if key not in self._state_slots and key not in self._keys:
            raise InputError(self._unknown(key))
        self._store(key, np.array(self._take(key, value), order="C"))
        self._convention = convention_of([value])

    def _store(self, key: str, array: Array) -> Array:
        if key in self._state_slots:
            self._state = list(self._state)
            self._state[self._state_slots[key]] = array
        else:
            self._held[key] = array
        return array

    def get_mock_input(self) -> dict[str, Any]:
        """Random inputs of the right dtypes and shapes."""
        give, random = self._current_convention().give, np.random.default_rng()
        return {str(each): give(mock_array(self._ports[each], random)) for each in self._plan.spec.inputs}

    @property
    def value_dict(self) -> dict[str, MutableMapping[str, Any]]:
        """Each node's inputs by name, and the last results under `==out==`. Writing to a state here changes it."""
        views: dict[str, MutableMapping[str, Any]] = {
            name: ValueView(name, node.input_names, self._peek, self.set_input_value)
            for name, node in self.nodes.items()
        }
        views[RESULTS] = ValueView(RESULTS, self.outputs, self._peek, self.set_input_value)
        return views

    def _peek(self, node: str, port: str) -> Any:
        plan, key = self._plan, f"{node}/{port}"
        if key in self._state_slots:
            array = self._state[self._state_slots[key]]
            if array is not self._lent.get(key):  # It may be the initial value, or another port's state too.
                array = self._lent[key] = self._store(key, array.copy())
        elif key in self._held:
            array = self._held[key]
        else:
            endpoint = Endpoint(*port.split("/", 1)) if node == RESULTS else Endpoint(node, port)
            if self._last is None:
                array = zeros((plan.spec.ports("output") if node == RESULTS else self._ports)[endpoint])
            else:
                array = self._last[(plan.output_slots if node == RESULTS else plan.input_slots)[endpoint]].copy()
        return self._current_convention().give(array)

    def _current_convention(self) -> Convention:
        return self._convention or default_convention()
