"""Plays recorded ticks through a model, and compares what comes out with the record."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from leapp_build.backends.base import Backend
from leapp_build.ir.files import Model
from leapp_build.ir.pipeline import Node
from leapp_build.ir.samples import EDGE, Run, Tick
from leapp_build.ir.tensors import Array
from leapp_build.ir.verdict import Check, Tolerances
from leapp_build.runtime.closed_loop import ClosedLoop, Ports, TickFunction
from leapp_build.runtime.models import reset_model
from leapp_build.runtime.values import Function
from leapp_build.validate.compare import Difference, compare, is_float
from leapp_build.validate.rounding import ATTEMPTS, Rounding
from leapp_build.validate.sizes import show_sizes, sizes_of

CLOSED_LOOP = "closed loop"
_TITLES = {"trace": "traced tick", "rollout": "rollout tick", "probe": "probe", "rate": "sample of the rate"}
_TITLES["branch"] = "sample of a branch"


@dataclass(frozen=True)
class Sample:
    kind: str
    title: str
    """Such as `probe 3`. Ticks and probes count from 1."""
    tick: Tick
    strict: bool = False
    """Whether the tolerance holds with no allowance for rounding."""


@dataclass(frozen=True, eq=False)
class Comparison:
    sample: Sample
    inputs: Ports
    """What the model was given, its own state included."""
    differences: Mapping[str, Difference] = field(default_factory=dict)
    crash: str = ""
    rounded: bool = False
    """Whether it passed only by the allowance for rounding."""

    @property
    def failing(self) -> list[str]:
        return [name for name, difference in self.differences.items() if difference.problem]

    @property
    def problem(self) -> str:
        """The crash, or what is wrong with the first failing output. Empty for a pass."""
        return self.crash or next((f"`{name}` {self.differences[name].problem}" for name in self.failing), "")


def load_step(backend: Backend, model: Model, folder: Path, threads: int = 1) -> TickFunction:
    return as_step(backend.load(model, folder, threads), model)


def as_step(function: Function, model: Model) -> TickFunction:
    """The loaded model as a function on ports by their traced names."""

    def step(inputs: Ports) -> Ports:
        results = function([np.array(inputs[name], order="C") for name in model.inputs])
        if len(results) != len(model.outputs):
            raise ValueError(f"it returned {len(results)} outputs for the ports {', '.join(model.outputs)}")
        return {name: np.array(result) for name, result in zip(model.outputs, results, strict=True)}

    return step


def is_complete(node: Node, tick: Tick) -> bool:
    return all(port.name in tick.inputs for port in node.inputs)


def state_of(node: Node, initial: Ports) -> dict[str, str]:
    """The output that feeds each state input."""
    return {port.name: port.name for port in node.outputs if port.name in initial}


def chains_of(node: Node, runs: Sequence[Run]) -> list[tuple[list[Sample], bool]]:
    """Consecutive samples, and whether they begin at the initial state.

    A run that lacks state and does not start afresh goes on from the run before it.
    """
    chains: list[tuple[list[Sample], bool]] = []
    counts: dict[str, int] = {}
    for run in runs:
        samples = []
        for tick in run.ticks:
            counts[run.kind] = counts.get(run.kind, 0) + 1
            if run.kind == "size":
                title = f"the sample with {show_sizes(sizes_of(node.inputs, tick.inputs))}"
            else:
                title = f"{_TITLES[run.kind]} {counts[run.kind]}"
            samples.append(Sample(run.kind, title, tick, strict=run.kind == "trace"))
        if chains and not run.from_start and not all(is_complete(node, tick) for tick in run.ticks):
            chains[-1][0].extend(samples)
        else:
            chains.append((samples, run.from_start))
    return chains


@dataclass(frozen=True)
class Replay:
    step: TickFunction
    tolerances: Tolerances
    rounding: Rounding
    feedback: Mapping[str, str] = field(default_factory=dict)
    """For a closed loop, the output that feeds each such input on the next tick."""
    initial: Ports = field(default_factory=dict)
    loaded: Sequence[Function] = ()
    """The models behind `step` that each run must start afresh."""

    def judge(self, samples: Sequence[Sample]) -> list[Comparison]:
        """One result per sample, up to the first on which the model raises.

        A failure that may be rounding is tried again with the slack that nudged inputs show (see `rounding.py`).
        """
        played = list(self._play(samples))
        results = [
            Comparison(sample, inputs, crash=got)
            if isinstance(got, str)
            else Comparison(sample, inputs, self._diff(sample, got))
            for sample, (inputs, got) in zip(samples, played, strict=False)
        ]
        doubtful = {index: got for index, (_, got) in enumerate(played) if not isinstance(got, str)}
        doubtful = {index: got for index, got in doubtful.items() if _may_be_rounding(results[index])}
        slacks = {index: self._floors(results[index]) for index in doubtful}
        for attempt in range(ATTEMPTS + 1):
            if attempt and doubtful:
                nudged = self._play(samples[: max(doubtful) + 1], np.random.default_rng(attempt))
                for index, (_, moved) in enumerate(nudged):
                    if index in doubtful and not isinstance(moved, str):
                        for name, slack in slacks[index].items():
                            spread = self.rounding.spread(doubtful[index][name], moved[name])
                            slacks[index][name] = np.maximum(slack, spread)
            for index, got in list(doubtful.items()):
                differences = self._diff(samples[index], got, slacks[index])
                if not any(difference.problem for difference in differences.values()):
                    results[index] = Comparison(samples[index], results[index].inputs, differences, rounded=True)
                    del doubtful[index]
        return results

    def _play(
        self, samples: Sequence[Sample], rng: np.random.Generator | None = None
    ) -> Iterator[tuple[Ports, Ports | str]]:
        """What the model took on each sample, and what it gave or raised. With `rng`, its inputs are nudged."""
        step = (lambda inputs: self.step(self.rounding.nudge(inputs, rng))) if rng else self.step
        loop = ClosedLoop(step, self.feedback, self.initial)
        for model in self.loaded:
            reset_model(model)
        before: Ports = {}
        for sample in samples:
            recorded = sample.tick.inputs
            # Where the Python did not feed its own output back, as on an episode's reset, the replay does the same.
            resets = {
                name: recorded[name]
                for name, source in self.feedback.items()
                if name in recorded and source in before and not np.array_equal(recorded[name], before[source])
            }
            loop.state, before = {**loop.state, **resets}, sample.tick.outputs
            try:
                tick = loop.tick(recorded)
            except Exception as error:
                yield loop.with_state(recorded), str(error).strip() or type(error).__name__
                return
            yield tick.inputs, tick.outputs

    def _diff(self, sample: Sample, got: Ports, slack: Mapping[str, Array | float] = {}) -> dict[str, Difference]:
        wanted = sample.tick.outputs
        differences = {
            name: compare(value, wanted[name], self.tolerances.of(name), slack.get(name, 0.0), sample.kind == EDGE)
            for name, value in got.items()
            if name in wanted
        }
        missing = Difference(math.inf, math.inf, "is missing", malformed=True)
        return differences | {name: missing for name in wanted if name not in got}

    def _floors(self, result: Comparison) -> dict[str, Array | float]:
        wanted = result.sample.tick.outputs
        return {name: self.rounding.floor(wanted[name], self.tolerances.of(name)) for name in result.failing}


def _may_be_rounding(result: Comparison) -> bool:
    wanted = result.sample.tick.outputs
    numeric = [is_float(wanted[name]) and math.isfinite(result.differences[name].error) for name in result.failing]
    return not result.sample.strict and bool(numeric) and all(numeric)


def checks_of(kind: str, results: Iterable[Comparison], tolerances: Tolerances) -> list[Check]:
    by_output: dict[str, list[Difference]] = {}
    for result in results:
        for name, difference in result.differences.items():
            by_output.setdefault(name, []).append(difference)
    return [
        Check(name, kind, tolerances.of(name), tuple(d.error for d in found), tuple(d.margin for d in found))
        for name, found in by_output.items()
    ]
