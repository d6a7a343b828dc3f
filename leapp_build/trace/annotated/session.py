"""One recording of a pipeline: hears the annotations, and makes a Trace of what the recorder saw between them."""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

from leapp_build.aten.private.dispatch import without_modes
from leapp_build.errors import Diagnostic, TraceError, did_you_mean
from leapp_build.ir.pipeline import Pipeline
from leapp_build.ir.port import Dim, Semantics
from leapp_build.ir.recipe import NodeOptions
from leapp_build.ir.trace import Trace
from leapp_build.trace.annotated.axes import NodeAxes, SizeNames
from leapp_build.trace.annotated.node import NodeRecord, finish_node, unknown_ports
from leapp_build.trace.annotated.python_check import PythonCheck
from leapp_build.trace.annotated.schedule import Ran, check_schedule
from leapp_build.trace.annotated.tick import RunningTick, port_tensor
from leapp_build.trace.annotated.wiring import wire
from leapp_build.trace.annotations import Values, listening
from leapp_build.trace.frames import user_location
from leapp_build.trace.numpy.reentrancy import own_work
from leapp_build.trace.patches import table
from leapp_build.trace.patches.apply import applied
from leapp_build.trace.patches.self_test import check_patches
from leapp_build.trace.python.watch import Repeat
from leapp_build.trace.recorder.core import Recorder
from leapp_build.trace.recorder.values import Phase, same_data

_KEPT_TICKS = 10
_DEFAULTS = NodeOptions()


class Session:
    """A `Listener`. It records while it is entered; ticks after entering it again are only compared with the first."""

    def __init__(
        self,
        name: str,
        nodes: Mapping[str, NodeOptions] | None = None,
        shared: NodeOptions = _DEFAULTS,
        warn_one_tick: bool = True,
    ) -> None:
        self._name, self._options, self._shared, self._warn_one_tick = name, nodes or {}, shared, warn_one_tick
        self._records: dict[str, NodeRecord] = {}
        self._order: dict[str, int] = {}
        """The nodes that have finished a tick, producers first."""
        self._latest: dict[str, RunningTick] = {}
        self._serials = itertools.count()
        self._ran: list[Ran] = []
        self._checks: list[PythonCheck] = []
        self._recorder = Recorder()
        self._stack = contextlib.ExitStack()
        self._configs: dict[str, Any] = {}
        self._assume: list[str] = []
        self._disabled: set[str] | Literal["all"] = set()
        self._kept_ticks = _KEPT_TICKS
        self._first_sizes: dict[tuple[str, int], int] = {}
        self._size_names = SizeNames()
        self.has_inputs = False
        self.repeat: Repeat | None = None
        """For a declared node, which has no statements of the user's to run again."""

    def __enter__(self) -> Session:
        check_patches()
        with applied(table.session(self._recorder)) as stack:
            stack.enter_context(listening(self))
            stack.callback(self._end)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    def finish(self) -> Trace:
        if not self._order:
            hint = "call `annotate.input_tensors` and then `annotate.output_tensors`, with the same node name"
            raise TraceError("no node finished a tick, so there is nothing to export", hint=hint)
        if unfinished := [record for record in self._records.values() if record.inputs and not record.first]:
            record = unfinished[0]
            hint = did_you_mean(record.name, self._order) + " If not, call `annotate.output_tensors` for it"
            raise TraceError(f"the node `{record.name}` has inputs but no outputs", where=record.where, hint=hint)
        records = [self._records[name] for name in self._order]
        if problems := [problem for record in records for problem in unknown_ports(record)]:
            raise TraceError(*problems)
        done = {}
        with without_modes():
            for record in records:
                assume = [*self._options_of(record.name).assume, *self._assume]
                done[record.name] = finish_node(record, assume, self._is_disabled(record.name), self._warn_one_tick)
        trace = wire(self._name, records, done, self._configs)
        notes = (*self._check_rates(trace.pipeline), *self._unused_assumptions(records))
        return replace(trace, pipeline=replace(trace.pipeline, notes=notes))

    def inputs(self, node: str, values: Values) -> dict[str, Any]:
        self._apply_input_axes(node, values)
        return self._declare(node, values, state=False)

    def state(self, node: str, values: Values) -> dict[str, Any]:
        return self._declare(node, values, state=True)

    def update_state(self, node: str, values: Values) -> dict[str, Any]:
        running = self._running(node, "update_state", closed_too=True)
        for name, value in values.items():
            tensor = port_tensor(node, name, value)
            with _own_work():
                running.update(name, tensor)
        if running.tick.phase == Phase.CLOSED:
            running.check_python()
        return dict(values)

    def buffers(self, node: str, values: Values) -> dict[str, Any]:
        """Writes into any buffer are followed, registered or not."""
        return dict(values)

    def module(self, node: str, module: Any, buffer_names: Sequence[str] | None) -> None:
        """State is found in every buffer, so `buffer_names` is only checked."""
        known = [name for name, _ in module.named_buffers()]
        for name in buffer_names or ():
            if name not in known:
                raise TraceError(
                    f"the module has no buffer `{name}`", where=user_location(), hint=did_you_mean(name, known)
                )
        with _own_work():
            self._open(node).add_module(module)

    def mirror(self, source: Any, target: Any) -> None:
        original, copy = port_tensor("mirror", "source", source), port_tensor("mirror", "target", target)
        with _own_work():
            if not same_data(original, copy):
                hint = "only an exact copy can stand for its source; do any other work inside a node"
                raise TraceError("`mirror_leapp_tags` got two different values", where=user_location(), hint=hint)
            memory = self._recorder.memory
            if memory.held(original, Phase.SETTLED):
                value = memory.read(original, Phase.SETTLED)
                memory.label(copy, value, value.source or self._recorder.tape.tick_of())
                self._recorder.between.accept_copy(value)

    def outputs(
        self, node: str, values: Values, static: Values, export_with: str | None, backend_params: Mapping[str, Any]
    ) -> None:
        running = self._running(node, "output_tensors")
        if path := self._options_of(node).model_path:
            backend_params = {"model_path": path, **backend_params}
        tensors = [{name: port_tensor(node, name, each) for name, each in side.items()} for side in (values, static)]
        with _own_work():
            running.close(*tensors)
        self._ran.append(Ran(node, running.tick.serial, running.reads))
        running.check_python()
        if node not in self._order:
            self._order[node] = len(self._order)
            running.record.export_with, running.record.backend_params = export_with, dict(backend_params)

    def describe(
        self, node: str, side: Literal["input", "output"], port: str, semantics: Semantics, dynamic: Mapping[int, Dim]
    ) -> None:
        record = self._record(node)
        record.semantics[side, port] = {**record.semantics.get((side, port), {}), **semantics}
        if dynamic:
            record.axes.ask(port, dynamic)

    def configure(
        self,
        *,
        configs: Mapping[str, Any] | None = None,
        assume: Sequence[str] = (),
        disabled: Sequence[str] | Literal["all"] = (),
        kept_ticks: int | None = None,
    ) -> None:
        self._configs |= configs or {}
        self._assume += assume
        self._disabled = "all" if disabled == "all" or self._disabled == "all" else {*self._disabled, *disabled}
        self._kept_ticks = max(kept_ticks or self._kept_ticks, 1)

    def _apply_input_axes(self, node: str, values: Values) -> None:
        """leapp.yaml can make an axis of every input dynamic. Inputs whose sizes differ there get axes of their own."""
        for axis, dim in self._options_of(node).input_axes.items():
            for port, value in values.items():
                if axis < value.ndim:
                    size = int(value.shape[axis])
                    shared = self._first_sizes.setdefault((node, axis), size) == size
                    name = dim.name if shared else re.sub(r"\W", "_", f"{port}_{dim.name}")
                    self.describe(node, "input", port, {}, {axis: replace(dim, name=name)})

    def _check_rates(self, pipeline: Pipeline) -> list[Diagnostic]:
        """Refuses nodes that run at different rates, unless an `assume` entry accepts that."""
        found = check_schedule(self._ran, pipeline, {name: record.where for name, record in self._records.items()})
        if found is None or self._disabled == "all":
            return []
        node, escape = found
        entries = list(filter(escape.is_named_by, [*self._options_of(node).assume, *self._assume]))
        if not entries:
            raise TraceError(escape.problem)
        self._records[node].assumed.update(entries)
        return [escape.assumed(entries[0])]

    def _unused_assumptions(self, records: list[NodeRecord]) -> list[Diagnostic]:
        used = {entry for record in records for entry in record.assumed}
        given = [entry for record in records for entry in self._options_of(record.name).assume]
        hint = "if the code has moved, use the entry that the refusal gives; else remove it"
        return [
            Diagnostic(f"the `assume` entry `{entry}` matches nothing in the trace", hint=hint, level="warning")
            for entry in dict.fromkeys((*given, *self._assume))
            if entry not in used
        ]

    def _options_of(self, node: str) -> NodeOptions:
        return self._options.get(node, self._shared)

    def _is_disabled(self, node: str) -> bool:
        return self._disabled == "all" or node in self._disabled

    def _record(self, node: str) -> NodeRecord:
        if node not in self._records:
            asked = {port: dict(axes) for port, axes in self._options_of(node).dynamic_axes.items()}
            self._records[node] = NodeRecord(node, NodeAxes(node, asked, self._size_names))
        return self._records[node]

    def _open(self, node: str) -> RunningTick:
        previous = self._latest.get(node)
        if previous is not None and previous.tick.phase == Phase.OPEN:
            return previous
        if previous is not None:
            previous.settle(self._kept_ticks)
        recorded = not self._is_disabled(node)

        def python() -> PythonCheck:
            options = self._options_of(node)
            assume = [*options.assume, *self._assume]
            return PythonCheck(self._recorder, self.repeat, assume, options.probes != 0, self._checks)

        record, serial = self._record(node), next(self._serials)
        running = RunningTick(self._recorder, record, serial, previous, self._order, recorded, python)
        self._latest[node] = running
        return running

    def _running(self, node: str, call: str, closed_too: bool = False) -> RunningTick:
        running = self._latest.get(node)
        if running is None or not (closed_too or running.tick.phase == Phase.OPEN):
            hint = "call `annotate.input_tensors` first, and `output_tensors` once a tick"
            hint = hint if running or not self._latest else f"{hint}; {did_you_mean(node, self._latest)}"
            raise TraceError(
                f"`{call}` was called for `{node}`, which is not running", where=user_location(), hint=hint
            )
        return running

    def _declare(self, node: str, values: Values, state: bool) -> dict[str, Any]:
        self.has_inputs = True
        previous = self._latest.get(node)
        if previous is not None and previous.tick.phase == Phase.CLOSED and previous.record.python is not None:
            previous.record.python.at_inputs()
        with _own_work():
            self._open(node)
        return {name: self._latest[node].declare(name, value, state) for name, value in values.items()}

    def _end(self) -> None:
        with _own_work():
            for running in self._latest.values():
                running.abandon()
            for running in self._latest.values():
                running.settle(self._kept_ticks)
            for running in self._latest.values():
                running.retire()
            for check in self._checks:
                check.at_end()
        self._recorder.watches.clear()
        self._latest.clear()


@contextlib.contextmanager
def _own_work() -> Iterator[None]:
    with own_work(), without_modes():
        yield
