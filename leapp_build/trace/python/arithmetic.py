"""Python's functions of numbers, for numbers that are traced. Each gives NotImplemented if none of them is."""

from __future__ import annotations

import collections
import functools
import math
import operator
import statistics
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch

from leapp_build.trace.frames import user_location
from leapp_build.trace.numpy import bridge
from leapp_build.trace.numpy.scalar import TracedScalar
from leapp_build.trace.python.conditions import TRUE
from leapp_build.trace.python.leaves import leaf_of
from leapp_build.trace.python.merge import merged
from leapp_build.trace.python.paths import Paths, unrecorded
from leapp_build.trace.python.unknown import members_unless_unknown
from leapp_build.trace.recorder.canonical import value_of
from leapp_build.trace.recorder.numbers import TracedNumber
from leapp_build.trees import leaves

_ELEMENTWISE = (
    *("sin", "cos", "tan", "atan", "sinh", "cosh", "tanh", "asinh", "exp", "exp2", "expm1", "erf", "erfc"),
    *("isnan", "isinf", "isfinite", "atan2", "copysign"),
)
_WITH_DOMAIN = ("asin", "acos", "acosh", "atanh", "log1p", "log2", "log10", "sqrt", "pow", "fmod", "lgamma")
SORTED_BY_PYTHON = 3
_SMALL_EXPONENT = 16
_SPLITTER = 2.0**27 + 1


def as_number(value: Any) -> Any:
    """A tensor, an array or a NumPy scalar with one element as a Python number, which is traced if that is."""
    kind = type(value)
    if kind is TracedScalar or (kind is np.ndarray and value.size == 1 and value.dtype.kind in "biuf"):
        value = bridge.as_tensor(value)
    return value.item() if isinstance(value, torch.Tensor) and value.numel() == 1 else value


def is_traced(value: Any) -> bool:
    with unrecorded():
        return issubclass(type(value), bridge.CARRIERS) and bridge.is_traced(value)


def any_traced(values: Any) -> bool:
    return any(map(is_traced, leaves(values, members_unless_unknown)))


def as_tensor(value: Any, dtype: torch.dtype = torch.float64) -> torch.Tensor:
    value = as_number(value)
    return value.tensor.to(dtype) if type(value) is TracedNumber else torch.tensor(value, dtype=dtype)


def _float(paths: Paths, value: Any) -> Any:
    if type(value) is TracedNumber and value.symbol.value in paths.tape.float32_numbers:
        return (as_tensor(value) * 1).item()  # Another value, which is Python's on every path.
    return as_tensor(value).item()


def _int(paths: Paths, value: Any) -> Any:
    if isinstance(value := as_number(value), float):
        paths.recorder.may_fault(ValueError, OverflowError)
    return as_tensor(value, torch.int64).item()


def _whole(name: str) -> Callable[..., Any]:
    def whole(paths: Paths, value: Any) -> Any:
        is_float = isinstance(value := as_number(value), float)
        return _int(paths, getattr(torch, name)(as_tensor(value)) if is_float else value)

    return whole


def _round(paths: Paths, number: Any, ndigits: Any = None) -> Any:
    if ndigits is None:
        return _whole("round")(paths, number)
    if type(number) is not TracedNumber or type(ndigits) is not int or not 0 <= ndigits <= 8:
        return NotImplemented
    if not isinstance(number, float):
        return number
    # Python rounds the exact product. Where the rounded one lies halfway, the sign of its error decides.
    x, scale = as_tensor(number), 10.0**ndigits
    scaled, spread = x * scale, x * _SPLITTER
    high = spread - (spread - x)
    error = (high * scale - scaled) + (x - high) * scale
    halfway = (scaled - scaled.floor() == 0.5) & (error != 0)
    rounded = torch.where(halfway, torch.where(error > 0, scaled.ceil(), scaled.floor()), scaled.round())
    return torch.where(scaled.abs() < 2.0**52, rounded / scale, x).item()


def _by_torch(name: str, has_domain: bool) -> Callable[..., Any]:
    def function(paths: Paths, *numbers: Any) -> Any:
        if has_domain:
            paths.recorder.may_fault(ValueError)
        return getattr(torch, name)(*map(as_tensor, numbers)).item()

    return function


def _log(paths: Paths, x: Any, *base: Any) -> Any:
    log = _by_torch("log", has_domain=True)
    return log(paths, x) / log(paths, *base) if base else log(paths, x)


def _hypot(paths: Paths, *sides: Any) -> Any:
    return functools.reduce(torch.hypot, map(as_tensor, sides)).abs().item()


def _isclose(paths: Paths, a: Any, b: Any, *, rel_tol: Any = 1e-09, abs_tol: Any = 0.0) -> Any:
    a, b = as_tensor(a), as_tensor(b)
    allowed = torch.maximum(as_tensor(rel_tol) * torch.maximum(a.abs(), b.abs()), as_tensor(abs_tol))
    return ((a == b) | (a.isfinite() & b.isfinite() & ((a - b).abs() <= allowed))).item()


def either(paths: Paths, test: Any, then: Any, otherwise: Any) -> Any:
    """`then if test else otherwise` for two numbers, with no path for each."""
    if not is_traced(test):
        return then if test else otherwise
    with unrecorded():
        truth, *sides = filter(None, (leaf_of(each, paths.recorder) for each in (test, then, otherwise)))
        is_blurred = sides[0].kind != sides[1].kind
        is_alike = not (is_blurred and any(side.kind.wraps_around for side in sides))
        if is_alike and not (is_blurred and user_location() in paths.facts.keep_types):
            holds = paths.logic.formula(truth.value, bool(truth.data))
            conditions = [holds, paths.logic.unless(TRUE, holds)]
            result = merged(paths.recorder, paths.logic, conditions, sides, int(not truth.data))
            return blurred(paths, result) if is_blurred else result
    return then if test else otherwise


def blurred(paths: Paths, number: Any) -> Any:
    """Note that the running line gives a number of one type in place of several."""
    with unrecorded():
        if leaf := leaf_of(number, paths.recorder):
            paths.blurred[leaf.value] = user_location()
    return number


def power(paths: Paths, base: Any, exponent: Any) -> Any:
    """A power of integers soon leaves 64 bits, which a back-off's cap hides. A float stands for it there."""
    if type(exponent) is TracedNumber and isinstance(exponent, int) and isinstance(base, int):
        with unrecorded():
            value = value_of(paths.tape, exponent.symbol)
            low, high = (0, 0) if value.form.number is not None else paths.logic.bounds.of(value)
        if (low < 0 or high > _SMALL_EXPONENT) and user_location() not in paths.facts.keep_types:
            return blurred(paths, base ** _float(paths, exponent))
    return NotImplemented


def _extreme(is_better: Callable[[Any, Any], Any], of_integers: Callable[..., torch.Tensor]) -> Callable[..., Any]:
    def pick(paths: Paths, best: Any, other: Any) -> Any:
        if all(isinstance(each, int) and not isinstance(each, bool) for each in (best, other)):
            return of_integers(as_tensor(best, torch.int64), as_tensor(other, torch.int64)).item()
        return either(paths, is_better(other, best), other, best)

    def extreme(paths: Paths, *values: Any) -> Any:
        items = values if values[1:] else values[0]
        items = numbers_in(list(items) if isinstance(items, np.ndarray) else items)
        return functools.reduce(functools.partial(pick, paths), items) if items else NotImplemented

    return extreme


def _truths(combine: Callable[[torch.Tensor], torch.Tensor]) -> Callable[..., Any]:
    def truths(paths: Paths, values: Iterable[Any]) -> Any:
        if isinstance(values, torch.Tensor | np.ndarray) and values.ndim == 1:
            return combine(values if isinstance(values, torch.Tensor) else bridge.as_tensor(values)).item()
        return NotImplemented

    return truths


def numbers_in(values: Any) -> list[Any]:
    """Empty unless they are all numbers."""
    items = list(values) if isinstance(values, list | tuple | collections.deque) else []
    return items if all(isinstance(each, int | float | np.number) for each in items) else []


def _sorted(paths: Paths, values: Any, *, key: Any = None, reverse: Any = False) -> Any:
    """Python's own compares pairs, which makes a path of each order. Only it says where a NaN goes."""
    if key is not None or len(items := numbers_in(values)) <= SORTED_BY_PYTHON:
        return NotImplemented
    return stacked(items).sort(descending=bool(reverse)).values.tolist()


def stacked(numbers: Sequence[Any]) -> torch.Tensor:
    dtype = torch.int64 if all(isinstance(each, int | np.integer) for each in numbers) else torch.float64
    return torch.stack([as_tensor(each, dtype) for each in numbers])


def _median(paths: Paths, values: Any) -> Any:
    if (items := _sorted(paths, values)) is NotImplemented:
        return items
    half, is_odd = divmod(len(items), 2)
    return items[half] if is_odd else (items[half - 1] + items[half]) / 2


def _mean(paths: Paths, values: Any) -> Any:
    items = numbers_in(values)
    return torch.stack([*map(as_tensor, items)]).mean().item() if items else NotImplemented


def _spread(name: str, correction: int) -> Callable[..., Any]:
    def spread(paths: Paths, values: Any, *mean: Any) -> Any:
        if mean or len(items := numbers_in(values)) <= correction:
            return NotImplemented
        return getattr(torch.stack([*map(as_tensor, items)]), name)(correction=correction).item()

    return spread


def _remainder(paths: Paths, x: Any, y: Any) -> Any:
    paths.recorder.may_fault(ValueError)
    x, y = as_tensor(x), as_tensor(y)
    return (x - (x / y).round() * y).item()


def _modf(paths: Paths, x: Any) -> Any:
    x = as_tensor(x)
    return torch.where(x.isinf(), 0, x - x.trunc()).item(), x.trunc().item()


def _cbrt(paths: Paths, x: Any) -> Any:
    return (as_tensor(x).sign() * as_tensor(x).abs() ** (1 / 3)).item()


AVERAGES: dict[Any, Callable[..., Any]] = {statistics.median: _median, statistics.mean: _mean, statistics.fmean: _mean}
AVERAGES |= {statistics.stdev: _spread("std", 1), statistics.variance: _spread("var", 1)}
AVERAGES |= {statistics.pstdev: _spread("std", 0), statistics.pvariance: _spread("var", 0)}
FUNCTIONS: dict[Any, Callable[..., Any]] = {
    float: _float,
    int: _int,
    round: _round,
    sorted: _sorted,
    **AVERAGES,
    min: _extreme(operator.lt, torch.minimum),
    max: _extreme(operator.gt, torch.maximum),
    any: _truths(lambda values: values.bool().any()),
    all: _truths(lambda values: values.bool().all()),
    **{getattr(math, name): _by_torch(name, False) for name in _ELEMENTWISE if hasattr(math, name)},
    **{getattr(math, name): _by_torch(name, True) for name in _WITH_DOMAIN},
    **{getattr(math, name): _whole(name) for name in ("floor", "ceil", "trunc")},
    math.fabs: _by_torch("abs", False),
    math.log: _log,
    math.remainder: _remainder,
    math.modf: _modf,
    **({math.cbrt: _cbrt} if hasattr(math, "cbrt") else {}),
    math.hypot: _hypot,
    math.dist: lambda paths, p, q: _hypot(paths, *(as_tensor(a) - as_tensor(b) for a, b in zip(p, q, strict=True))),
    math.fsum: lambda paths, values: sum(
        (as_tensor(each) for each in values), torch.zeros((), dtype=torch.float64)
    ).item(),
    math.isclose: _isclose,
    math.radians: lambda paths, x: _float(paths, x) * (math.pi / 180),
    math.degrees: lambda paths, x: _float(paths, x) * (180 / math.pi),
}
