"""Warp's operators and its functions of numbers, by Warp's rules: those of C, where they differ from Python's."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from leapp_build.trace.warp import arrays, geometry
from leapp_build.trace.warp.values import Var, apply, cast, select, spread

BUILTINS: dict[str, Callable[..., Any]] = dict(geometry.BUILTINS)


def elementwise(function: Callable[..., Tensor]) -> Callable[..., Var]:
    """A number goes with every component of a vector, and a literal takes the type of the other operands."""

    def call(*operands: Var) -> Var:
        widest = max(operands, key=lambda each: each.rank)
        typed = next((each.data.dtype for each in operands if each.literal is None), None)
        if typed is not None and typed.is_floating_point:
            operands = tuple(each if each.literal is None else cast(each, typed) for each in operands)
        ranks = [widest.rank - each.rank for each in operands]
        return apply(widest.kind, lambda *data: function(*map(spread, data, ranks)), *operands)

    return call


def bounds(value: Var) -> tuple[float, float]:
    """The least and the most that an integer can be, which is what bounds a loop."""
    return (float(value.numpy().min()), float(value.numpy().max())) if value.static else value.bounds


def _bounded(function: Callable[..., Var], rule: Callable[..., tuple[float, float]]) -> Callable[..., Var]:
    def call(*operands: Var) -> Var:
        result = function(*operands)
        if len(operands) != 2 or result.static or result.data.is_floating_point() or result.data.dtype == torch.bool:
            return result
        limits = torch.iinfo(result.data.dtype)
        low, high = rule(*(np.clip(bounds(each), limits.min, limits.max).tolist() for each in operands))
        return replace(result, bounds=(low, high)) if limits.min <= low and high <= limits.max else result

    return call


def _extreme(beats: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Var]:
    """A NaN loses to any number."""

    def pair(a: Var, b: Var) -> Var:
        a, b = (b, a) if a.static else (a, b)
        if not b.data.is_floating_point() or (b.static and not np.isnan(b.numpy()).any()):
            return elementwise(lambda x, y: torch.where(beats(x, y), x, y))(a, b)
        return elementwise(lambda x, y: torch.where(beats(x, y) | y.isnan(), x, y))(a, b)

    return lambda *operands: functools.reduce(pair, operands if operands[1:] else geometry.components(operands[0]))


def _place_of_extreme(beats: Callable[[Tensor, Tensor], Tensor]) -> Callable[[Var], Var]:
    def place(data: Tensor) -> Tensor:
        best, *others = data.unbind(-1)
        found = torch.zeros_like(best, dtype=torch.int32)
        for index, each in enumerate(others, 1):
            wins = beats(each, best) | ((best != best) & (each == each))
            best, found = torch.where(wins, each, best), found.masked_fill(wins, index)
        return found

    return lambda value: apply("scalar", place, value)


def _division(of_floats: Callable[[Tensor, Tensor], Tensor], of_integers: Callable[..., Tensor]) -> Callable[..., Var]:
    def divide(a: Var, b: Var) -> Var:
        if a.data.is_floating_point() or b.data.is_floating_point():
            return elementwise(of_floats)(a, b)
        # Threads that are not running compute too.
        return elementwise(of_integers)(a, apply(b.kind, lambda data: data.masked_fill(data == 0, 1), b))

    return divide


def _floor_divide(a: Tensor, b: Tensor) -> Tensor:
    floors = int(arrays.warp().floordiv(-1, 2)) == -1  # Older releases round towards zero.
    return torch.div(a, b, rounding_mode="floor" if floors else "trunc")


def _multiply(a: Var, b: Var) -> Var:
    return geometry.product(a, b) if a.rank and b.rank else elementwise(operator.mul)(a, b)


def _sign(x: Tensor) -> Tensor:
    return 1 - 2 * (x < 0).to(x.dtype)


def _round(x: Tensor) -> Tensor:
    """Halves go away from zero."""
    whole = x.trunc()
    return torch.where((x - whole).abs() >= 0.5, whole + _sign(x), whole)


def _clamp(x: Var, low: Var, high: Var) -> Var:
    clamped: Var = BUILTINS["min"](BUILTINS["max"](low, x), high)
    return clamped


def _unit(x: Tensor, low: float) -> Tensor:
    return torch.where(x > low, x, low).clamp(max=1)


def _smoothstep(low: Tensor, high: Tensor, x: Tensor) -> Tensor:
    x = _unit((x - low) / (high - low), 0)
    return x * x * (3 - 2 * x)


def _of_components(test: Callable[[Tensor], Tensor], needs_all: bool) -> Callable[[Var], Var]:
    def call(value: Var) -> Var:
        found = apply(value.kind, test, value)
        join = torch.all if needs_all else torch.any
        return apply("scalar", lambda data: join(data.flatten(-value.rank), -1), found) if value.rank else found

    return call


def compare(relation: Callable[[Any, Any], Any], a: Var, b: Var) -> Var:
    """Vectors are equal if all of their components are."""
    return _of_components(lambda data: data, relation is operator.eq)(elementwise(relation)(a, b))


_AS_IN_TORCH = ("sin", "cos", "tan", "atan", "atan2", "sinh", "cosh", "tanh", "exp", "log", "log2", "log10", "sqrt")
_ELEMENTWISE: dict[str, Callable[..., Tensor]] = {
    **{name: getattr(torch, name) for name in (*_AS_IN_TORCH, "abs", "floor", "ceil", "trunc", "erf", "erfc", "pow")},
    "neg": operator.neg,
    "pos": lambda x: x,
    "invert": operator.invert,
    "bit_and": operator.and_,
    "bit_or": operator.or_,
    "bit_xor": operator.xor,
    "lshift": torch.bitwise_left_shift,
    "rshift": torch.bitwise_right_shift,
    "cw_mul": operator.mul,
    "sign": _sign,
    "step": lambda x: (x < 0).to(x.dtype),
    "nonzero": lambda x: (x != 0).to(x.dtype),
    "round": _round,
    "rint": torch.round,
    "frac": lambda x: x - x.trunc(),
    "asin": lambda x: _unit(x, -1).asin(),
    "acos": lambda x: _unit(x, -1).acos(),
    "cbrt": lambda x: _sign(x) * x.abs() ** (1 / 3),
    "copysign": torch.copysign,
    "degrees": lambda x: x * (180 / math.pi),
    "radians": lambda x: x * (math.pi / 180),
    "lerp": lambda a, b, t: a * (1 - t) + b * t,
    "smoothstep": _smoothstep,
}
_DIVIDE = _division(operator.truediv, functools.partial(torch.div, rounding_mode="trunc"))

BUILTINS |= {name: elementwise(function) for name, function in _ELEMENTWISE.items()}
BUILTINS |= {
    "add": _bounded(elementwise(operator.add), lambda a, b: (a[0] + b[0], a[1] + b[1])),
    "sub": _bounded(elementwise(operator.sub), lambda a, b: (a[0] - b[1], a[1] - b[0])),
    "min": _bounded(_extreme(operator.lt), lambda a, b: (min(a[0], b[0]), min(a[1], b[1]))),
    "max": _bounded(_extreme(operator.gt), lambda a, b: (max(a[0], b[0]), max(a[1], b[1]))),
    "mod": _bounded(_division(torch.fmod, torch.fmod), lambda a, b: (-max(map(abs, b)), max(map(abs, b)))),
    "mul": _multiply,
    "div": _DIVIDE,
    "cw_div": _DIVIDE,
    "floordiv": _division(lambda a, b: (a / b).floor(), _floor_divide),
    "clamp": _clamp,
    "argmin": _place_of_extreme(operator.lt),
    "argmax": _place_of_extreme(operator.gt),
    "isnan": _of_components(torch.isnan, needs_all=False),
    "isinf": _of_components(torch.isinf, needs_all=False),
    "isfinite": _of_components(torch.isfinite, needs_all=True),
    "where": lambda test, a, b: select(cast(test, torch.bool), a, b),
}
