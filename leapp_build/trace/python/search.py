"""Searches for inputs and state on which some tests come out a given way, by climbing towards each test's threshold."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from leapp_build.aten.interpreter import resolve_target
from leapp_build.trace.recorder.values import Constant, Result, Value, ancestry
from leapp_build.trees import map_leaves

Data = dict[Value, Any]
Bounds = Mapping[Value, tuple[float, float]]

_TRIES = 200
_BUDGET, _PER_OPERATION = 1.5e8, 5000
"""In elements. The graph's size decides, never the clock, so that every machine finds the same."""
_COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
_SAME_TRUTH = ("to", "reshape", "any", "all", "select", "logical_and", "logical_or", "bitwise_and", "bitwise_or")
_FINDS_FAULTS = ("isnan", "isfinite", "isinf", "isposinf", "isneginf")


def cost_of(values: Sequence[Value]) -> float:
    return sum(_PER_OPERATION + math.prod(value.form.shape) for value in values)


def computed(order: Sequence[Value], given: Data) -> Data:
    """A value is None where it cannot be computed, as on a side that its test guards."""
    known = dict(given)
    for value in order:
        if isinstance(value, Constant):
            known[value] = value.data.cpu()
        elif value not in known:
            known[value] = _result(value, known) if isinstance(value, Result) else None
    return known


def _result(value: Result, known: Data) -> Any:
    call = value.call
    args, kwargs = map_leaves(Value, known.__getitem__, (call.args, call.kwargs))
    if call.target == "aten.where.self" and args[0] is not None and not args[0].dim():
        side = args[1 if args[0] else 2]
        if isinstance(side, torch.Tensor) and (side.dtype, side.shape) == value.form[:2]:
            return side
    try:
        result = resolve_target(call.target)(*args, **kwargs)
    except (ArithmeticError, IndexError, RuntimeError, TypeError, ValueError):
        return None
    return result[value.index] if call.unpacks else result


class Search:
    """`bounds` has each value that may be changed."""

    def __init__(self, bounds: Bounds) -> None:
        self._bounds, self._random, self._budget = bounds, np.random.default_rng(0), _BUDGET

    def fresh(self, start: Data) -> Data:
        """Unlike the last, so that it takes many sides by chance."""
        scale = self._random.choice([1.0, 1.0, 3.0, 10.0])
        drawn = (value for value in self._bounds if value.form.dtype.is_floating_point and value in start)
        return start | {value: self._fitted(value, self._drawn(value, scale)) for value in drawn}

    def find(self, start: Data, wanted: Mapping[Value, bool]) -> Data | None:
        order = ancestry(list(wanted))
        changeable = [value for value in order if value in self._bounds and 0 not in value.form.shape]
        names = {_name(value) for value in order}
        numbers, cost = _numbers_in(order), cost_of(order)
        best, least = start, math.inf
        for attempt in range(_TRIES if changeable else 1):
            if attempt and self._budget < 0:
                break
            self._budget -= cost
            tried = dict(best)
            if attempt:
                value = changeable[self._random.integers(len(changeable))]
                tried[value] = self._fitted(value, self._changed(value, best[value], numbers, names))
            known = computed(order, tried)
            distance = sum(_distance(test, outcome, known) for test, outcome in wanted.items())
            if not distance:
                return tried
            if distance <= least:
                best, least = tried, distance
        return None

    def _drawn(self, value: Value, scale: float) -> Any:
        low, high = self._bounds[value]
        if math.isfinite(high - low):
            return self._random.uniform(low, high, value.form.shape)
        return scale * self._random.standard_normal(value.form.shape)

    def _changed(self, value: Value, data: torch.Tensor, numbers: Sequence[float], names: set[str]) -> Any:
        random, old = self._random, data.double().numpy()
        size, is_float = 10 ** random.uniform(-2, 3), value.form.dtype.is_floating_point
        number = random.choice(numbers)
        # A float on a threshold would leave the side to rounding.
        near = number * random.choice([0.98, 1.02, -0.98, -1.02]) if is_float else number + random.integers(-1, 2)
        options = [
            self._drawn(value, size),
            near,
            old * random.choice([0, -1, 0.1, 0.5, 2, 10, 1000]),
            old + random.choice([-1, 1]) * (size if is_float else random.integers(1, 4)),
            *([number] if names & {"eq", "ne"} else []),
            *([random.choice([math.nan, math.inf, -math.inf])] if is_float and names & {*_FINDS_FAULTS} else []),
            *([1 - old] if value.form.dtype == torch.bool else []),
        ]
        new = options[random.integers(len(options))]
        one = np.arange(old.size).reshape(old.shape) == random.integers(old.size)
        return np.where(one | (random.random() < 0.5), new, old)

    def _fitted(self, value: Value, data: Any) -> torch.Tensor:
        dtype, data = value.form.dtype, np.clip(data, *self._bounds[value])
        if not dtype.is_floating_point:
            least, most = (0, 1) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
            data = np.clip(np.rint(data), max(least, -(2**52)), min(most, 2**52))
        return torch.as_tensor(data).to(dtype)


def _name(value: Value) -> str:
    return value.call.target.split(".")[1] if isinstance(value, Result) else ""


def _numbers_in(order: Sequence[Value]) -> list[float]:
    found: list[Any] = [0, 1]
    for value in order:
        if isinstance(value, Constant) and value.data.numel() <= 64 and not value.data.is_complex():
            found += value.data.flatten().tolist()
        elif isinstance(value, Result):
            found += [each for each in value.call.args if type(each) in (int, float)]
    return [float(each) for each in dict.fromkeys(found) if math.isfinite(each)]


def _distance(test: Value, outcome: bool, known: Data) -> float:
    """Zero if the test comes out so, and otherwise more the further its comparisons are from that."""
    if known[test] is not None and bool(known[test]) == outcome:
        return 0.0
    pending, gap = [(test, outcome)], 0.0
    for value, wanted in pending:
        if not isinstance(value, Result) or not isinstance(known[value], torch.Tensor):
            continue
        if (name := _name(value)) in _COMPARISONS:
            left, right = map(torch.as_tensor, map_leaves(Value, known.__getitem__, value.call.args))
            gap += float(((left.double() - right.double()).abs() * (known[value] != wanted)).nan_to_num(1e9).sum())
        elif name in (*_SAME_TRUTH, "logical_not", "bitwise_not") and len(pending) < 64:
            pending += [(each, wanted != name.endswith("not")) for each in value.call.operands]
    return 100.0 + math.log1p(gap)
