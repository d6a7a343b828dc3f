"""Times a bundle's ticks, and each node's share of them."""

from __future__ import annotations

import itertools
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from leapp_build.ir.tensors import Array
from leapp_build.runtime.manager import InferenceManager
from leapp_build.runtime.values import Function

_WARM_UP_TICKS = 20
_MOST_TICKS, _FEWEST_TICKS = 20_000, 10
_SECONDS = 2.0


@dataclass(frozen=True)
class Latency:
    p50_us: float
    p99_us: float
    max_us: float

    @staticmethod
    def of(nanoseconds: Sequence[int]) -> Latency:
        return Latency(*(round(float(each) / 1000, 1) for each in np.percentile(nanoseconds, [50, 99, 100])))


@dataclass(frozen=True)
class Timing:
    ticks: int
    tick: Latency
    nodes: Mapping[str, Latency]
    frequency: float | None
    overruns: int | None
    """How many ticks took longer than the period."""


def time_ticks(manager: InferenceManager, inputs: Sequence[Mapping[str, Array]], ticks: int | None = None) -> Timing:
    """Back to back, on `inputs` in turn. Without `ticks`, for about two seconds."""
    plan = manager._plan
    _run(manager, inputs, _WARM_UP_TICKS, _SECONDS / 4)
    whole = _run(manager, inputs, ticks or _MOST_TICKS, None if ticks else _SECONDS)

    # A second pass, so that the nodes' clocks do not count towards the tick.
    shares: dict[str, list[int]] = {step.node.name: [] for step in plan.steps}
    models, buffers = [step.model for step in plan.steps], manager._buffers
    try:
        manager._buffers = None
        for step in plan.steps:
            step.model = _timed(step.loaded, shares[step.node.name])
        _run(manager, inputs, len(whole), None)
    finally:
        manager._buffers = buffers
        for step, model in zip(plan.steps, models, strict=True):
            step.model = model

    given = plan.spec.pipeline.configs.get("frequency")
    frequency = given if isinstance(given, (int, float)) and given > 0 else None
    overruns = sum(each > 1e9 / frequency for each in whole) if frequency else None
    nodes = {name: Latency.of(each) for name, each in shares.items()}
    return Timing(len(whole), Latency.of(whole), nodes, frequency, overruns)


def _run(
    manager: InferenceManager, inputs: Sequence[Mapping[str, Array]], ticks: int, seconds: float | None
) -> list[int]:
    taken: list[int] = []
    began = time.perf_counter()
    for index, tick in itertools.islice(itertools.cycle(enumerate(inputs)), ticks):
        if seconds and len(taken) >= _FEWEST_TICKS and time.perf_counter() - began > seconds:
            break
        if index == 0:
            manager.reset()  # On repeated inputs, state could grow past its bounds or drift to infinity.
        start = time.perf_counter_ns()
        manager.run_policy(tick)
        taken.append(time.perf_counter_ns() - start)
    return taken


def _timed(model: Function, taken: list[int]) -> Function:
    def call(arrays: Sequence[Array]) -> Sequence[Array]:
        start = time.perf_counter_ns()
        results = model(arrays)
        taken.append(time.perf_counter_ns() - start)
        return results

    return call
