"""One tick of one node, from its first input until the node's next tick begins."""

from __future__ import annotations

import contextlib
import pickle
import random
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from leapp_build.aten.private.dispatch import without_modes
from leapp_build.aten.tensors import dtype_name, to_array, to_tensor
from leapp_build.errors import Diagnostic, TraceError, did_you_mean
from leapp_build.ir.pipeline import Endpoint
from leapp_build.ir.port import DTYPES
from leapp_build.ir.samples import Tick
from leapp_build.ir.tensors import Array
from leapp_build.trace.annotated.node import NodeRecord
from leapp_build.trace.annotated.python_check import PythonCheck
from leapp_build.trace.annotated.simulator_check import SimulatorCheck
from leapp_build.trace.annotated.wiring import derived_from, is_passed_through, other_ingredients, producer
from leapp_build.trace.frames import stack, user_location
from leapp_build.trace.numpy.bridge import as_tensor, as_traced_array, as_traced_scalar, is_numpy
from leapp_build.trace.numpy.reentrancy import own_work
from leapp_build.trace.patches import table
from leapp_build.trace.patches.apply import applied
from leapp_build.trace.python.leaves import Kind
from leapp_build.trace.python.replay import Given, Interface
from leapp_build.trace.recorder.boundaries import BetweenNodes, InputAlias
from leapp_build.trace.recorder.core import Recorder
from leapp_build.trace.recorder.escapes import Escape
from leapp_build.trace.recorder.hidden_state import FirstTick, own
from leapp_build.trace.recorder.layout import Layout, storage_of
from leapp_build.trace.recorder.numbers import TracedNumber
from leapp_build.trace.recorder.object_scan import ObjectScan
from leapp_build.trace.recorder.values import Constant, Form, Input, NodeTick, Output, Phase, Value, operands, same_data
from leapp_build.trace.warp import arrays as warp_arrays


def port_tensor(node: str, name: str, value: Any) -> torch.Tensor:
    tensor = _tensor_or_none(value)
    with without_modes():
        if tensor is None or storage_of(tensor) is None or dtype_name(tensor.dtype) not in DTYPES:
            found = type(value).__name__ if tensor is None else f"{tensor.layout} tensor of {tensor.dtype}"
            hint = "a port is a dense tensor or NumPy array of real numbers or booleans"
            raise TraceError(f"`{node}/{name}` is a {found}", where=user_location(), hint=hint)
    return tensor


def _tensor_or_none(value: Any) -> torch.Tensor | None:
    if type(value) is TracedNumber:
        return value.tensor
    if is_numpy(value):
        return as_tensor(value) if value.dtype.kind in "biuf" else None
    return value if isinstance(value := warp_arrays.viewed(value), torch.Tensor) else None


class RunningTick:
    def __init__(
        self,
        recorder: Recorder,
        record: NodeRecord,
        serial: int,
        previous: RunningTick | None,
        order: Mapping[str, int],
        recorded: bool,
        python: Callable[[], PythonCheck],
    ) -> None:
        self._recorder, self.record, self._previous, self._order = recorder, record, previous, order
        self._recorded, self._scan = recorded, ObjectScan()
        self.tick = tick = NodeTick(record.name, serial, first=record.first is None)
        self._inputs: dict[str, Input] = {}
        self.reads: dict[str, int] = {}
        """For each input that a node's output feeds, the serial of the tick that gave it."""
        self._states: list[str] = []
        self._updates: dict[str, tuple[torch.Tensor, Value, Array]] = {}
        self._results: dict[str, Value] = {}
        self._given: dict[str, Array] = {}
        self._produced: dict[str, Array] = {}
        self._draws: list[tuple[Any, bytes]] = []
        self._patches = contextlib.ExitStack()
        self._between, self._aliases = recorder.between, dict[str, InputAlias]()
        self._given_as: dict[str, Given] = {}
        record.where = record.where or user_location()
        if recorded:
            recorder.tape.axes[record.name] = record.axes.known
            if not recorder.tape.open:
                self._patches.enter_context(applied(table.node(recorder)))
            recorder.tape.open.append(tick)
            tick.opened_at = {id(frame): (frame.f_code.co_filename, frame.f_lineno) for frame in stack()}
        if recorded and tick.first:
            self._scan.search_frames(at_start=True)
            tick.on_constant = self._scan_for
            self._patches.callback(setattr, recorder.tape, "module", ("", ()))
            hooks = record.modules.hooks(recorder.tape, self._search_module)
            self._patches.enter_context(applied(table.first_tick(*hooks)))
            record.python = python()
            self._patches.enter_context(record.python.watch.listening())

    def add_module(self, module: torch.nn.Module) -> None:
        if self.tick.first and self._recorded:
            self.record.modules.add(module)
            self._search_module(module)

    def declare(self, name: str, value: Any, state: bool) -> Any:
        record, memory, tensor = self.record, self._recorder.memory, port_tensor(self.record.name, name, value)
        if name in self._inputs:
            raise _misuse(f"`{record.name}` has two inputs named `{name}`", "give each input and state its own name")
        with own_work(), without_modes():
            held = memory.held(tensor, Phase.SETTLED)
            was = memory.read(tensor, Phase.SETTLED) if held else None
            self._given[name] = to_array(tensor.detach().clone())
            form = self._form(name, tensor, was)
            declared = self._inputs[name] = Input(form, self._recorder.tape.origin(), self.tick, was, name)
            self.tick.keepers[declared] = None
            self._states += [name] if state else []
            self._connect(name, was, state)
            if was is None and self._between.may_carry(tensor):
                self.tick.escapes += self._escapes_upstream()
            # Ports are independent, so one that shares memory with another gets its own.
            copied = self._recorded and (
                any(each.source is not None and each.source.phase == Phase.OPEN for each in held)
                or Layout.of(tensor).repeats
                or isinstance(value, np.generic)
                or (is_numpy(value) and min(value.strides, default=0) < 0)
                or bool((view := memory.view(tensor, Phase.SETTLED)) and view.indexed)
            )
            tensor = tensor.detach().clone() if copied else tensor
            if self._recorded:
                memory.label(tensor, declared, self.tick)
            if self.tick.first:
                record.inputs[name] = declared
                family = "scalar" if isinstance(value, np.generic) else "array" if is_numpy(value) else "tensor"
                kind = Kind(family, form, str(tensor.device))  # type: ignore[arg-type]
                self._given_as[name] = Given(kind, to_tensor(self._given[name]), not copied)
                self._draws = [(each, _state_of(each)) for each in (random, np.random, *self._scan.generators)]
            if self._recorded and type(value) is torch.Tensor and not (copied or value.requires_grad):
                return self._alias(name, value)
        if not (self._recorded and is_numpy(value)):
            return tensor if copied else value
        if isinstance(value, np.generic):
            return as_traced_scalar(tensor)
        array = as_traced_array(tensor)
        return array if copied else value

    def update(self, name: str, tensor: torch.Tensor) -> None:
        if name not in self._states:
            hint = did_you_mean(name, self._states) or "declare it with `annotate.state_tensors` first"
            raise _misuse(f"`{self.record.name}` has no state `{name}`", hint)
        before, now = self._inputs[name].form, Form.of(tensor)
        if before.trials is None and before != now:
            shown = [f"{dtype_name(form.dtype)} {list(form.shape)}" for form in (before, now)]
            message = f"the state `{name}` is {shown[0]}, but its update is {shown[1]}"
            raise _misuse(message, "state keeps its dtype and shape from tick to tick")
        self._updates[name] = tensor, self._read(tensor), to_array(tensor.detach().clone())
        if self.tick.phase == Phase.CLOSED:
            self._add_result(name, *self._updates[name])

    def close(self, values: Mapping[str, torch.Tensor], static: Mapping[str, torch.Tensor]) -> None:
        record, tick = self.record, self.tick
        if twice := [name for name in static if name in values or name in self._updates]:
            raise _misuse(f"`{record.name}` has two outputs named `{twice[0]}`", "give each output its own name")
        for name, tensor in values.items():
            self._add_result(name, tensor, self._read(tensor), to_array(tensor.detach().clone()))
        for name in filter(self._updates.__contains__, self._states):
            self._add_result(name, *self._updates[name])
        for name, tensor in static.items():
            self._results[name], self._produced[name] = self._read(tensor), to_array(tensor.detach().clone())
        self._stop(Phase.CLOSED)
        self._recorder.tape.latest, self._recorder.between = tick, BetweenNodes()
        if tick.first:
            record.where, record.states, record.static = user_location(), self._states, list(static)
            record.first = FirstTick(self._recorder, tick, self._scan, _tensor_or_none, self._recorded)
            record.first.results = self._results
            record.first.search()
            self._check_aliases(record.first)
            if any(_state_of(generator) != before for generator, before in self._draws):
                message = "Python or NumPy drew random numbers in this node, and one tick cannot show where they go"
                record.unconfirmed[Escape(Diagnostic(message, record.where, "trace two ticks or more"))] = None

    def check_python(self) -> None:
        """After the outputs, and after each state that is updated later than they."""
        record = self.record
        if record.python is not None and record.first is not None:
            interface = Interface(record.name, self._given_as, tuple(self._results))
            record.python.at_outputs(self.tick, interface, record.modules, record.first)

    def abandon(self) -> None:
        if self.tick.phase == Phase.OPEN:
            self._stop(Phase.SETTLED)

    def settle(self, kept_ticks: int) -> None:
        """Judge the tick, now that nothing more can be done with its values."""
        record, tick, previous = self.record, self.tick, self._previous
        if tick.phase != Phase.CLOSED or record.first is None:
            return
        if tick.first:
            record.first.search()
        elif self._has_the_same_ports(record.first) and self._recorded:
            record.first.compare(self._results, tick, previous.tick if previous else None)
        ways: dict[Escape, list[bool | None]] = {}
        for each in tick.escapes:
            ways.setdefault(each, []).append(each.truth)
        for each, truths in ways.items():
            if record.ways.setdefault(each, truths) != truths:
                record.flipped.setdefault(each, record.ticks + 1)
        for each in tick.escapes:
            if tick.first or each.if_state is None:
                record.add_escape(each)
        if len(record.samples) == record.ticks < kept_ticks and (tick.first or previous):
            record.samples += [Tick(self._given, self._produced)] if self._given.keys() == record.inputs.keys() else []
        record.drawn += [tick.draws.values] if record.ticks < max(kept_ticks, 2) else []
        record.ticks += 1
        tick.phase = Phase.SETTLED
        if previous is not None:
            previous.retire()
        self._previous = None

    def retire(self) -> None:
        if self._previous is not None:
            self._previous.retire()
        self.tick.retire()

    def _alias(self, name: str, tensor: torch.Tensor) -> torch.Tensor:
        """Another object on the same memory, so that the trace sees which of the two the node reads."""
        returned = tensor.detach()
        if self.tick.first and name not in self.record.sources:
            alias = self._aliases[name] = InputAlias(returned, [tensor, *self._scan.sharing(tensor)])
            self._recorder.aliases.add(alias)
            self._patches.callback(self._recorder.aliases.remove, alias)
        return returned

    def _check_aliases(self, first: FirstTick) -> None:
        doubted = {name: alias for name, alias in self._aliases.items() if alias.is_used and alias.bypasses}
        live = first.live() if doubted else []
        for name, alias in doubted.items():
            declared = self._inputs[name]
            if self._read(alias.returned) is not declared or declared not in live:
                continue
            lines = {value.origin.where for value in live if declared in operands(value)}
            message = f"this reads the tensor that is also the input `{name}`, and no tick shows if it is a constant"
            hint = "if it is a constant, give `input_tensors` a `.clone()` of it; else use what that call returns"
            reads = [where for where, copies in alias.bypasses.items() if copies or where in lines]
            self.record.aliases[name] = [Escape.unless_sensor(message, where, hint) for where in reads]

    def _stop(self, phase: Phase) -> None:
        self.tick.phase, self.tick.on_constant = phase, None
        if self._recorded:
            self._recorder.tape.open.remove(self.tick)
        self._patches.close()

    def _read(self, tensor: torch.Tensor) -> Value:
        if not self._recorded:
            return Value(Form.of(tensor), self._recorder.tape.origin())
        return own(self._recorder.memory.read(tensor, self.tick.phase), self.tick)

    def _add_result(self, name: str, tensor: torch.Tensor, value: Value, data: Array) -> None:
        if name in self._results and not _equal(data, self._produced[name]):
            message = f"`{self.record.name}` has an output and a state named `{name}`, with different values"
            raise _misuse(message, "give the output another name")
        self._results[name], self._produced[name] = value, data
        dynamic = self.record.axes.of_output(name, value, self._inputs)
        output = Output(value.form, value.origin, self.tick, value, name, data, dynamic)
        self.tick.outputs.append(output)
        if _equal(data, to_array(tensor.detach().clone())):
            self._recorder.memory.publish(tensor, output, self.tick)

    def _form(self, name: str, tensor: torch.Tensor, was: Value | None) -> Form:
        output = producer(was) if was else None
        arriving = output.dynamic if output and _equal(self._given[name], output.data) else {}
        form = self.record.axes.input_form(name, Form.of(tensor), arriving)
        if form.trials:
            self._recorder.tape.on_variation()
        return form

    def _connect(self, name: str, was: Value | None, state: bool) -> None:
        record, data, previous = self.record, self._given[name], self._previous
        if previous and not _equal(data, previous._given.get(name)):
            record.aliases.pop(name, None)
        output = producer(was) if was else None
        if output and (is_passed_through(output, record.name, name) or not _equal(data, output.data)):
            output = was = None
        if state:
            if previous and name in previous._produced and not _equal(data, previous._produced[name]):
                record.from_start = False
                if was is not None and derived_from(was):
                    message = f"the state `{name}` changes after `update_state`, and the bundle will not do that"
                    self._check_for_simulator(name, was, message, "do this arithmetic before `update_state`")
        elif output and output.source:
            source, self.reads[name] = Endpoint(output.source.node, output.name), output.source.serial
            if (known := record.sources.setdefault(name, source)) != source:
                message = f"`{record.name}/{name}` comes from `{known}` on one tick and from `{source}` on another"
                self._refuse(Diagnostic(message, user_location(), "choose between them inside a node"))
            if self._is_upstream(output.source):
                for each in self._between.escapes:
                    (self.tick.escapes.append if each.kind == "branch" else record.unconfirmed.setdefault)(each)
        elif was is not None and (tick := derived_from(was)):
            message = f"`{record.name}/{name}` is computed from values of `{tick.node}`, but is not one of its outputs"
            if self._is_upstream(tick):
                hint = "do this arithmetic inside one of the two nodes, and pass the output on unchanged"
                self._refuse(Diagnostic(message, was.origin.where, hint))
            else:
                hint = f"for a feedback edge, compute it inside `{tick.node}` and make it an output or a state there"
                self._check_for_simulator(name, was, f"{message}, so the bundle cannot feed it back", hint)
        elif name in record.sources:
            record.from_start = False
            self._warn(f"`{record.name}/{name}` does not come from `{record.sources[name]}` on every tick")

    def _check_for_simulator(self, name: str, was: Value, message: str, hint: str) -> None:
        warning = Diagnostic(message, user_location(), f"that is right for a simulator; {hint}", "warning")
        check = SimulatorCheck(Escape.unless_sensor(message, was.origin.where, hint), warning)
        self.record.simulator_checks.setdefault(name, check).observe(other_ingredients(was))

    def _escapes_upstream(self) -> list[Escape]:
        return [each for each, left in self._between.escapes.items() if left.source and self._is_upstream(left.source)]

    def _is_upstream(self, tick: NodeTick) -> bool:
        return self._order.get(tick.node, 0) < self._order.get(self.record.name, len(self._order))

    def _has_the_same_ports(self, first: FirstTick) -> bool:
        sides = (self.record.inputs, self._inputs), (first.results, self._results)
        is_explored = self.record.python is not None and self.record.python.has_branches
        for before, now in sides:
            odd = [name for name in (*before, *now) if name not in before or name not in now]
            start = int(now is self._results and is_explored)  # The sides of a branch may give different dtypes.
            odd += [n for n in now if n in before and _fixed(before[n].form)[start:] != _fixed(now[n].form)[start:]]
            if odd and not first.problems:
                message = f"the port `{odd[0]}` of `{self.record.name}` is not the same on every tick"
                hint = "give a node the same ports on each tick; list an axis that changes size in `dynamic_axes`"
                self._refuse(Diagnostic(message, self.record.where, hint))
                return False
        return True

    def _refuse(self, problem: Diagnostic) -> None:
        self.tick.escapes.append(Escape(problem))

    def _warn(self, message: str) -> None:
        self.record.notes[Diagnostic(message, user_location(), level="warning")] = None

    def _search_module(self, module: torch.nn.Module) -> None:
        with own_work():
            self._scan.search_module(module)

    def _scan_for(self, constant: Constant) -> None:
        if constant.layout and constant.layout.start not in self._scan.starts:
            with own_work():
                self._scan.search_frames(at_start=False)


def _fixed(form: Form) -> tuple[Any, ...]:
    return form.dtype, [None if form.sizes_of(axis) else size for axis, size in enumerate(form.shape)]


def _equal(first: Array, second: Array | None) -> bool:
    return second is not None and same_data(to_tensor(first), to_tensor(second))


def _state_of(generator: Any) -> bytes:
    if isinstance(generator, np.random.Generator):
        return pickle.dumps(generator.bit_generator.state)
    return pickle.dumps(generator.getstate() if hasattr(generator, "getstate") else generator.get_state(legacy=False))


def _misuse(message: str, hint: str) -> TraceError:
    return TraceError(message, where=user_location(), hint=hint)
