"""Streams the log through the bundle, and keeps only the ticks around the first difference."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from leapp_build.errors import RecordingError
from leapp_build.ir.recording import Recording
from leapp_build.ir.tensors import Array
from leapp_build.ir.verdict import Tolerance
from leapp_build.recordings.columns import Wanted
from leapp_build.recordings.read import Row, has_topics, read_rows
from leapp_build.runtime.closed_loop import ClosedLoop, Ports
from leapp_build.runtime.plan import Plan
from leapp_build.tools.replay.inputs import Window, wrong_input
from leapp_build.tools.replay.outputs import Cause, Output

_BEFORE, _AFTER = 25, 100
"""How many ticks around the first difference the plot shows."""
_WINDOW = 16
_LATENCY_STEPS = 20


@dataclass(frozen=True)
class FirstDifference:
    tick: int
    place: str
    output: str
    elements: Mapping[int, str]
    """The name of each that differs, by its index in the flattened value."""
    got: Array
    logged: Array


@dataclass
class Replayed:
    outputs: dict[str, Output] = field(default_factory=dict)
    """Those that the log has."""
    unlogged: list[str] = field(default_factory=list)
    ticks: int = 0
    latency: float = 0.0
    """How many seconds before it logged its outputs the robot is taken to have read its inputs."""
    first: FirstDifference | None = None
    cause: Cause | None = None
    around: deque[tuple[int, Ports, Ports]] = field(default_factory=deque)
    """The number of each tick near `first`, what the bundle gave, and what was logged."""
    window: Window | None = None


class Replayer:
    def __init__(self, plan: Plan, recording: Recording, tolerance: Tolerance, warm_up: int) -> None:
        """The first `warm_up` ticks of each episode are run, and not compared."""
        spec, named = plan.spec, recording.reading.ports
        frequency = spec.pipeline.configs.get("frequency")
        if not recording.reading.frequency and isinstance(frequency, int | float) and frequency > 0:
            recording = replace(recording, reading=replace(recording.reading, frequency=frequency))
        self._recording, self._tolerance, self._warm_up = recording, tolerance, warm_up
        inputs, outputs = spec.ports("input"), spec.ports("output")
        self._inputs = {str(each): inputs[each] for each in spec.inputs}
        self._feedback = {str(edge.target): str(edge.source) for edge in spec.pipeline.edges if edge.feedback}
        # The log may have state and inner outputs too, but a name alone does not say so.
        state = [each for each in plan.state if str(each) in named or each.port in named]
        shown = [each for each in outputs if each in spec.pipeline.outputs or str(each) in named or each.port in named]
        self._outputs = {str(each): outputs[each] for each in shown if each not in inputs}
        self._wanted = [Wanted.of(each.node, inputs[each]) for each in (*spec.inputs, *state)]
        self._wanted += [Wanted.of(key.partition("/")[0], port, "output") for key, port in self._outputs.items()]
        self._initial = dict(zip(self._feedback, plan.initial, strict=True))
        self._loop = ClosedLoop(plan.tick, self._feedback, self._initial)

    def run(self) -> Replayed:
        latency = self._latency()
        found = self._scan(read_rows(self._recording, self._wanted, latency))
        found.latency = latency
        if found.window and not found.cause:
            logged = {key: self._outputs[key] for key in found.outputs if key in found.window.rows[0].values}
            found.cause = wrong_input(self._loop, found.window, self._inputs, logged, self._tolerance)
        if found.first and not found.cause and self._period and self._head(self._period).first is None:
            message = "a one-tick delay explains it: each logged output answers the inputs of a tick earlier"
            found.cause = Cause("delay", message)
        return found

    @property
    def _period(self) -> float | None:
        frequency = self._recording.reading.frequency
        return 1 / frequency if frequency and has_topics(self._recording) else None

    def _head(self, latency: float) -> Replayed:
        return self._scan(
            itertools.islice(read_rows(self._recording, self._wanted, latency), self._warm_up + 2 * _WINDOW)
        )

    def _latency(self) -> float:
        """A fast sensor has moved on by the time that the answer to it is logged. Half a tick or more is a delay."""
        for step in range(_LATENCY_STEPS // 2) if self._period else ():
            found = self._head(latency := step * (self._period or 0) / _LATENCY_STEPS)
            if found.first is None or found.cause:
                return latency
        return 0.0

    def _scan(self, rows: Iterable[Row]) -> Replayed:
        found, loop, before, age = Replayed(), self._loop, None, 0
        for tick, row in enumerate(rows):
            age, before = (0, None) if row.starts else (age + 1, before)
            loop.state = state = {
                key: row.values.get(key, (self._initial if row.starts else loop.state)[key]) for key in self._initial
            }
            got = loop.tick({key: row.values[key] for key in self._inputs}).outputs
            logged = {key: row.values[key] for key in self._outputs if key in row.values}
            if not logged:
                problem = (
                    f"{row.place} has none of the bundle's outputs: {', '.join(f'`{key}`' for key in self._outputs)}"
                )
                raise RecordingError(problem, hint="say where the robot logged one, with `--port OUTPUT=COLUMN`")
            agreed = dict(logged)
            for key in logged if age >= self._warm_up else ():
                output = found.outputs.setdefault(key, Output(key, self._outputs[key], self._tolerance))
                if differing := output.add(got[key], logged[key], row.starts):
                    del agreed[key]
                if differing and found.first is None:
                    names = {index: output.name(index, got[key].shape) for index in differing[:_AFTER]}
                    found.first = FirstDifference(tick, row.place, key, names, got[key], logged[key])
                    found.window = Window(state, before, [])
            # The robot went on from its own rounding, which a loop would otherwise magnify.
            loop.state = {key: agreed.get(source, loop.state[key]) for key, source in self._feedback.items()}
            self._keep(found, tick, age, row, {key: got[key] for key in logged}, logged)
            found.ticks, before = found.ticks + (age >= self._warm_up), row
        if not found.ticks:
            raise RecordingError(f"{self._recording.path} has no tick after the {self._warm_up} of `--warm-up`")
        found.unlogged = [key for key in self._outputs if key not in found.outputs]
        found.cause = found.outputs[found.first.output].cause() if found.first else None
        return found

    def _keep(self, found: Replayed, tick: int, age: int, row: Row, got: Ports, logged: Ports) -> None:
        if found.first is None and len(found.around) == _BEFORE:
            found.around.popleft()
        if found.first is None or tick <= found.first.tick + _AFTER:
            found.around.append((tick, got, logged))
        if found.first and found.window and tick - found.first.tick <= min(age, _WINDOW - 1):
            found.window.rows.append(row)
