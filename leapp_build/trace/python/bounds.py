"""The least and the greatest that a value can be, whatever the inputs are."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch

from leapp_build.trace.recorder.values import Constant, Result, Value

Range = tuple[float, float]
_ANY: Range = (-math.inf, math.inf)
_SAME_ELEMENTS = {"reshape", "select", "squeeze", "unsqueeze", "index_select", "index", "slice", "expand", "clone"}
_DECIDED: dict[str, Callable[[Range, Range], tuple[bool, bool]]] = {
    "lt": lambda a, b: (a[1] < b[0], a[0] >= b[1]),
    "le": lambda a, b: (a[1] <= b[0], a[0] > b[1]),
    "gt": lambda a, b: (a[0] > b[1], a[1] <= b[0]),
    "ge": lambda a, b: (a[0] >= b[1], a[1] < b[0]),
    "eq": lambda a, b: (False, a[1] < b[0] or a[0] > b[1]),
    "ne": lambda a, b: (a[1] < b[0] or a[0] > b[1], False),
}
"""From the ranges of two integers: whether their comparison is always true, and whether it is always false."""


class Bounds:
    def __init__(self) -> None:
        self._known: dict[Value, Range] = {}

    def of(self, value: Any) -> Range:
        """NaN does not count: Python raises where it would become an integer."""
        if not isinstance(value, Value):
            return (value, value) if isinstance(value, int | float) and value == value else _ANY
        if value not in self._known:
            low, high = self._of(value)
            low, high = (low, high) if low <= high else _ANY
            if not value.form.dtype.is_floating_point:
                is_bool = value.form.dtype == torch.bool
                limits = (0, 1) if is_bool else ((info := torch.iinfo(value.form.dtype)).min, info.max)
                fits = limits[0] <= low and high <= limits[1]
                # What is too large for a narrow type wraps. int64 stands for Python's integers, which do not.
                low, high = (low, high) if fits or value.form.dtype == torch.int64 else limits
            self._known[value] = low, high
        return self._known[value]

    def _of(self, value: Value) -> Range:
        if isinstance(value, Constant) and value.place is None and value.data.numel():
            return float(value.data.min()), float(value.data.max())
        if not isinstance(value, Result):
            return _ANY
        name, args, kwargs = value.call.target.split(".")[1], value.call.args, value.call.kwargs
        if name in _SAME_ELEMENTS or name == "full":
            return self.of(args[name == "full"])
        if name == "to" and value.form.dtype != torch.bool:
            low, high = self.of(args[0])
            return (low, high) if value.form.dtype.is_floating_point else (_down(low), -_down(-high))
        if name in ("floor", "ceil", "round", "trunc"):
            return _down(self.of(args[0])[0]), -_down(-self.of(args[0])[1])
        if name in ("argmax", "argmin") and not args[0].form.trials:
            shape, axis = args[0].form.shape, args[1] if args[1:] else kwargs.get("dim")
            return 0, (math.prod(shape) if axis is None or not shape else shape[axis]) - 1
        if name == "sum" and not args[0].form.trials:
            count, (low, high) = math.prod(args[0].form.shape), self.of(args[0])
            return min(low, low * count), max(high, high * count)
        if name == "clamp":
            low, high = self.of(args[0])
            least, most = (*args[1:], None, None)[:2]
            if least is not None:
                low, high = max(low, self.of(least)[0]), max(high, self.of(least)[1])
            return (low, high) if most is None else (min(low, self.of(most)[0]), min(high, self.of(most)[1]))
        if name == "where" and len(args) == 3:
            return min(self.of(args[1])[0], self.of(args[2])[0]), max(self.of(args[1])[1], self.of(args[2])[1])
        if len(args) != 2 or kwargs or name not in (*_DECIDED, "add", "sub", "mul", "minimum", "maximum", "remainder"):
            return _ANY
        return self._of_two(name, *args)

    def _of_two(self, name: str, left: Any, right: Any) -> Range:
        first, second = self.of(left), self.of(right)
        if name in _DECIDED:
            floats = any(isinstance(each, Value) and each.form.dtype.is_floating_point for each in (left, right))
            true, false = (False, False) if floats else _DECIDED[name](first, second)
            return int(true), int(not false)
        if name == "remainder":
            whole = isinstance(left, Value) and not left.form.dtype.is_floating_point
            return (0, second[1] - whole) if second[0] > 0 else _ANY
        if name in ("minimum", "maximum"):
            pick = min if name == "minimum" else max
            return pick(first[0], second[0]), pick(first[1], second[1])
        if name == "mul":
            products = [a * b if a and b else 0 for a in first for b in second]
            return min(products), max(products)
        second = second if name == "add" else (-second[1], -second[0])
        return first[0] + second[0], first[1] + second[1]


def _down(number: float) -> float:
    return math.floor(number) if math.isfinite(number) else number
