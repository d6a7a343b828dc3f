"""The least and the greatest that a value can be, whatever the inputs are."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import torch

from leapp_build.trace.recorder.values import Constant, Form, Input, Result, Value, ancestry, operands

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
_OPPOSITE = {"lt": "ge", "ge": "lt", "le": "gt", "gt": "le", "eq": "ne", "ne": "eq"}
_MIRRORED = {"lt": "gt", "gt": "lt", "le": "ge", "ge": "le"}


def affine(value: Any) -> tuple[Value | None, int, int]:
    """An integer as `root * scale + offset`. A constant has no root."""
    if not isinstance(value, Value):
        return None, 0, value
    if isinstance(value, Constant) and value.place is None and _is_integer(value):
        return None, 0, int(value.data)
    if isinstance(value, Result) and _is_integer(value) and not value.call.kwargs.keys() - {"dtype"}:
        name, args = value.call.target.split(".")[1], value.call.args
        if name == "full" and _is_integer(args[1]):
            return affine(args[1])
        if name in ("add", "sub", "mul") and len(args) == 2 and all(map(_is_integer, args)):
            (root, scale, offset), (other, _, number) = map(affine, args)
            if root is None and name != "sub":
                (root, scale, offset), (other, _, number) = map(affine, reversed(args))
            if other is None and name == "mul":
                return root, scale * number, offset * number
            if other is None:
                return root, scale, offset + (number if name == "add" else -number)
    return value, 1, 0


def congruence(test: Value) -> tuple[Value, int, int, bool] | None:
    """For `(root + offset) % modulus == number`: the root, the modulus, the root's residue, and False for `!=`."""
    if not isinstance(test, Result) or (name := test.call.target.split(".")[1]) not in ("eq", "ne"):
        return None
    left, right = test.call.args
    if not (isinstance(left, Result) and left.call.target.startswith("aten.remainder.")):
        return None
    if not all(map(_is_integer, (*left.call.args, right))):
        return None
    (root, scale, offset), (by, _, modulus), (other, _, number) = map(affine, (*left.call.args, right))
    if root is None or scale != 1 or by is not None or other is not None or not 0 <= number < modulus:
        return None
    return root, modulus, (number - offset) % modulus, name == "eq"


def inputs_in(value: Value) -> list[Value]:
    """Those that it is computed from, and not only chosen by."""
    return [each for each in ancestry([value], _data_operands) if isinstance(each, Input)]


def _only_integer_in(value: Value) -> Value | None:
    """The one traced operand, if that is a single integer."""
    traced = [each for each in operands(value) if each.source is not None]
    form = traced[0].form if len(traced) == 1 else None
    is_integer = form is not None and not (form.dtype.is_floating_point or form.trials) and math.prod(form.shape) == 1
    return traced[0] if is_integer else None


def _data_operands(value: Value) -> list[Value]:
    is_choice = isinstance(value, Result) and value.call.target == "aten.where.self"
    return operands(value)[is_choice:]


def _is_float(value: Any) -> bool:
    return value.form.dtype.is_floating_point if isinstance(value, Value) else isinstance(value, float)


def _is_integer(value: Any) -> bool:
    return value.form == Form(torch.int64, ()) if isinstance(value, Value) else type(value) is int


class Bounds:
    def __init__(self, given: Mapping[Value, Range] | None = None) -> None:
        self._known = dict(given or {})

    def assume(self, value: Value, known: Range) -> None:
        self._known[value] = known

    def root_of(self, value: Value) -> Value:
        """The integer that it is computed from, if that has no more values: `i` and `i + 1` are one choice."""
        (low, high), inner = self.of(value), _only_integer_in(value)
        return self.root_of(inner) if inner and self.of(inner)[1] - self.of(inner)[0] <= high - low else value

    def narrowed(self, value: Any, known: Range, test: Value, outcome: bool) -> Range:
        """What is left of an integer's range where a test of it comes out so. It may be empty."""
        name = test.call.target.split(".")[1] if isinstance(test, Result) else ""
        args = test.call.args if isinstance(test, Result) else ()
        if name == "logical_not":
            return self.narrowed(value, known, args[0], not outcome)
        if name not in _DECIDED or not all(map(_is_integer, (value, *args))):
            return known
        name, (root, scale, offset), (low, high) = name if outcome else _OPPOSITE[name], affine(value), known
        for own, other, how in ((*args, name), (*reversed(args), _MIRRORED.get(name, name))):
            if affine(own)[:2] == (root, scale) and root is not None:
                least, most = (each + offset - affine(own)[2] for each in self.of(other))
                low = max(low, least + (how == "gt")) if how in ("gt", "ge", "eq") else low
                high = min(high, most - (how == "lt")) if how in ("lt", "le", "eq") else high
                if how == "ne" and least == most:
                    low, high = low + (low == least), high - (high == most)
        return low, high

    def of(self, value: Any) -> Range:
        """NaN does not count: Python raises where it would become an integer."""
        if not isinstance(value, Value):
            return (value, value) if isinstance(value, int | float) and value == value else _ANY
        if value not in self._known:
            low, high = self._of(value)
            low, high = (low, high) if low <= high else _ANY
            if value.form.dtype.is_floating_point:
                low, high = _rounded((low, high), value.form.dtype)
            else:
                is_bool = value.form.dtype == torch.bool
                limits = (0, 1) if is_bool else ((info := torch.iinfo(value.form.dtype)).min, info.max)
                fits = limits[0] <= low and high <= limits[1]
                # What is too large for a narrow type wraps. int64 stands for Python's integers, which do not.
                low, high = (low, high) if fits or value.form.dtype == torch.int64 else limits
            self._known[value] = low, high
        return self._known[value]

    def _of(self, value: Value) -> Range:
        if isinstance(value, Constant) and value.place is None and value.data.numel():
            return float((data := value.data.real.double()).min()), float(data.max())
        if not isinstance(value, Result):
            return _ANY
        name, args, kwargs = value.call.target.split(".")[1], value.call.args, value.call.kwargs
        if name in _SAME_ELEMENTS or name == "full":
            return self.of(args[name == "full"])
        if name == "to" and value.form.dtype != torch.bool:
            low, high = self.of(args[0])
            return (low, high) if value.form.dtype.is_floating_point else (_down(low), -_down(-high))
        if name in ("floor", "ceil", "round", "trunc") and not kwargs:
            return _down(self.of(args[0])[0]), -_down(-self.of(args[0])[1])
        if name in ("argmax", "argmin") and not args[0].form.trials:
            shape, axis = args[0].form.shape, args[1] if args[1:] else kwargs.get("dim")
            return 0, (math.prod(shape) if axis is None or not shape else shape[axis]) - 1
        if name == "sum" and not args[0].form.trials:
            count, (low, high) = math.prod(args[0].form.shape), self.of(args[0])
            is_exact = not _is_float(value) or all(each % 1 == 0 and abs(each) * count <= 256 for each in (low, high))
            return (min(low, low * count), max(high, high * count)) if is_exact else _ANY
        if name == "clamp":
            low, high = self.of(args[0])
            least, most = (*args[1:], None, None)[:2]
            if least is not None:
                low, high = max(low, self.of(least)[0]), max(high, self.of(least)[1])
            return (low, high) if most is None else (min(low, self.of(most)[0]), min(high, self.of(most)[1]))
        if name == "where" and len(args) == 3:
            sides = [self.narrowed(args[n], self.of(args[n]), args[0], n == 1) for n in (1, 2)]
            sides = [side for side in sides if side[0] <= side[1]] or [_ANY]
            return min(low for low, _ in sides), max(high for _, high in sides)
        if len(args) != 2 or kwargs or name not in (*_DECIDED, "add", "sub", "mul", "minimum", "maximum", "remainder"):
            return _ANY
        if value.form.dtype in (torch.float16, torch.bfloat16):
            return _ANY  # torch computes them in float32, so it rounds twice.
        return self._of_two(name, value.form.dtype, *args)

    def _of_two(self, name: str, dtype: torch.dtype, left: Any, right: Any) -> Range:
        first, second = (_rounded(self.of(each), dtype) for each in (left, right))
        if name in _DECIDED:
            floats = any(isinstance(each, Value) and each.form.dtype.is_floating_point for each in (left, right))
            true, false = (False, False) if floats else _DECIDED[name](first, second)
            return int(true), int(not false)
        if name == "remainder":
            whole = not any(map(_is_float, (left, right)))
            return (0, second[1] - whole) if second[0] > 0 else _ANY
        if name in ("minimum", "maximum"):
            pick = min if name == "minimum" else max
            return pick(first[0], second[0]), pick(first[1], second[1])
        if name == "mul":
            products = [a * b if a and b else 0 for a in first for b in second]
            return min(products), max(products)
        second = second if name == "add" else (-second[1], -second[0])
        return first[0] + second[0], first[1] + second[1]


def _rounded(known: Range, dtype: torch.dtype) -> Range:
    """As the program's own numbers are. Rounding keeps their order."""
    if dtype == torch.float64 or not dtype.is_floating_point:
        return known
    low, high = torch.tensor(known, dtype=torch.float64).to(dtype).tolist()
    return low, high


def _down(number: float) -> float:
    return math.floor(number) if math.isfinite(number) else number
