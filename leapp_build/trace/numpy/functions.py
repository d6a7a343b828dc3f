"""NumPy's compiled functions in torch, and a few Python ones whose own code would make a clumsy graph.

Each takes `want`, NumPy's own result, and then NumPy's arguments. One that cannot take the arguments leaves the call to
NumPy's Python code, where there is any, and that is followed step by step.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from leapp_build.trace.numpy.bridge import carriers, constant_like, is_traced, operand, plain, sizes
from leapp_build.trace.numpy.follow import choose_by

_INDEX, _BOOL = np.dtype(np.int64), np.dtype(bool)


def converted(want: Any, value: Any, *how: Any, **options: Any) -> Tensor:
    """The same elements in the same order, as `np.array`, `astype` and `copy` give."""
    x = operand(value, want.dtype)
    return x[(None,) * (want.ndim - x.ndim)] if want.ndim > x.ndim else x


def reshaped(want: Any, a: Any, *shape: Any, order: str = "C", **options: Any) -> Tensor:
    if shape and isinstance(shape[-1], str):
        shape, order = shape[:-1], shape[-1]
    x = operand(a)
    if order == "K":
        x = x.permute(sorted(range(x.ndim), key=lambda axis: -abs(a.strides[axis])))
    elif order == "F" or (order == "A" and np.isfortran(a)):
        return x.permute([*range(x.ndim)[::-1]]).reshape(want.shape[::-1]).permute([*range(want.ndim)[::-1]])
    return x.reshape(sizes(shape[0] if len(shape) == 1 else shape) if shape else [-1])


def concatenate(
    want: Any, arrays: Any, axis: int | None = 0, out: Any = None, *, dtype: Any = None, casting: Any = None
) -> Tensor:
    parts = [operand(each, want.dtype) for each in arrays]
    return torch.cat([part.reshape(-1) for part in parts]) if axis is None else torch.cat(parts, axis)


def stack(want: Any, arrays: Any, axis: int = 0, out: Any = None, *, dtype: Any = None) -> Tensor:
    return torch.stack([operand(each, want.dtype) for each in arrays], axis)


def nonzero(want: Any, a: Any) -> tuple[Tensor, ...]:
    return operand(a, _BOOL).nonzero().unbind(1)


def where(want: Any, condition: Any, *choices: Any) -> Any:
    if not choices:
        return nonzero(want, condition)
    mask, (yes, no) = operand(condition, _BOOL), (operand(each, want.dtype) for each in choices)
    return choose_by(mask, yes, no)


def clip(
    want: Any, a: Any, min: Any = None, max: Any = None, out: Any = None, *, dtype: Any = None, casting: Any = None
) -> Tensor:
    x = operand(a, want.dtype)
    for bound, limit in ((min, torch.maximum), (max, torch.minimum)):
        if bound is not None:
            x = limit(x, operand(bound, want.dtype))
    return x


def rounded(want: Any, a: Any, decimals: int = 0, out: Any = None) -> Tensor:
    x = operand(a)
    if not x.is_floating_point():
        if decimals >= 0:
            return x
        x = x.double()
    if decimals == 0:
        return x.round()
    scale = torch.tensor(10.0 ** abs(decimals), dtype=x.dtype)
    return (x * scale).round() / scale if decimals > 0 else (x / scale).round() * scale


def take(want: Any, a: Any, indices: Any, axis: int | None = None, out: Any = None, mode: str = "raise") -> Tensor:
    x, index = (operand(a).reshape(-1) if axis is None else operand(a)), operand(indices, _INDEX)
    axis = (axis or 0) % x.ndim
    key: Any = (*[slice(None)] * axis, _in_range(index, x.shape[axis], mode).unsqueeze(0))
    return x[key].squeeze(axis)


def _in_range(index: Tensor, size: int, mode: str) -> Tensor:
    return index.clamp(0, size - 1) if mode == "clip" else index.remainder(size) if mode == "wrap" else index


def delete(want: Any, arr: Any, obj: Any, axis: int | None = None) -> Tensor:
    return take(want, arr, np.delete(np.arange(np.size(plain(arr), axis)), plain(obj)), axis)


def insert(want: Any, arr: Any, obj: Any, values: Any, axis: int | None = None) -> Tensor:
    old, new = operand(arr), operand(values, want.dtype)
    old_numbers = np.arange(old.numel()).reshape(old.shape)
    numbers = np.insert(old_numbers, plain(obj), old.numel() + np.arange(new.numel()).reshape(new.shape), axis)
    return take(want, torch.cat([old.reshape(-1), new.reshape(-1)]), numbers)


def block(want: Any, arrays: Any) -> Tensor:
    def joined(part: Any) -> tuple[Tensor, int]:
        if type(part) is not list:
            return converted(want, part), 0
        pieces, depths = zip(*map(joined, part), strict=True)
        return torch.cat(pieces, -1 - depths[0]), depths[0] + 1

    return joined(arrays)[0]


def repeat(want: Any, a: Any, repeats: Any, axis: int | None = None) -> Tensor:
    x = operand(a).reshape(-1) if axis is None else torch.atleast_1d(operand(a))
    size = x.shape[axis or 0]
    if type(repeats) is int and type(size) is not int:
        return x.index_select(axis or 0, torch.arange(size * repeats) // repeats)
    return take(want, x, np.arange(operator.index(size)).repeat(plain(repeats)), axis or 0)


def compress(want: Any, a: Any, condition: Any, axis: int | None = None, out: Any = None) -> Tensor:
    return take(want, a, nonzero(want, condition)[0], axis)


def choose(want: Any, a: Any, choices: Any, out: Any = None, mode: str = "raise") -> Tensor:
    index, (result, *others) = operand(a, _INDEX), (operand(each, want.dtype) for each in choices)
    index = _in_range(index, 1 + len(others), mode)
    for number, other in enumerate(others, 1):
        result = choose_by(index == number, other, result)
    return result


def roll(want: Any, a: Any, shift: int, axis: int | None = None) -> Tensor:
    x = operand(a).reshape(-1) if axis is None else operand(a)
    size = x.shape[axis or 0]
    if type(size) is int and not any(map(is_traced, carriers(shift))):
        cut = -operator.index(shift) % size
        rolled = torch.cat([x.narrow(axis or 0, cut, size - cut), x.narrow(axis or 0, 0, cut)], axis or 0) if cut else x
    else:
        rolled = x.index_select(axis or 0, (torch.arange(size) - operand(shift, _INDEX).reshape(())) % size)
    return rolled.reshape(operand(a).shape) if axis is None else rolled


def pad(want: Any, array: Any, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Tensor:
    if mode not in ("constant", "edge", "reflect", "symmetric", "wrap") or np.ndim(plain(constant_values)):
        raise NotImplementedError
    x = operand(array)
    for axis, (before, after) in enumerate(np.broadcast_to(plain(pad_width), (x.ndim, 2)).tolist()):
        if mode == "constant":
            fill = operand(constant_values, want.dtype)
            ends = [fill.expand(*x.shape[:axis], width, *x.shape[axis + 1 :]) for width in (before, after)]
            x = torch.cat([*ends[:1] * bool(before), x, *ends[1:] * bool(after)], axis)
        elif before or after:
            x = take(want, x, np.pad(np.arange(x.shape[axis]), (before, after), mode), axis)  # type: ignore[call-overload]
    return x


def searchsorted(want: Any, a: Any, v: Any, side: str = "left", sorter: None = None) -> Tensor:
    if sorter is not None:
        raise NotImplementedError("`sorter`")
    dtype = np.result_type(np.asarray(plain(a)), np.asarray(plain(v)))
    edges, x = operand(a, dtype), operand(v, dtype).unsqueeze(-1)
    return (~(x <= edges) if side == "left" else ~(x < edges)).long().sum(-1)


def digitize(want: Any, x: Any, bins: Any, right: bool = False) -> Tensor:
    dtype = np.dtype(np.float64)
    edges, points = operand(bins, dtype), operand(x, dtype)
    passed = searchsorted(want, edges, points, "left" if right else "right")
    return torch.where(edges[0] <= edges[-1], passed, torch.ones_like(edges).long().sum() - passed)


def bincount(want: Any, x: Any, weights: Any = None, minlength: int = 0) -> Tensor:
    index = operand(x, _INDEX)
    hits = index.unsqueeze(-1) == torch.arange((index.max() + 1).clamp(min=minlength).item())
    return (hits.long() if weights is None else hits * operand(weights, want.dtype).unsqueeze(-1)).sum(0)


def histogram(want: Any, a: Any, bins: Any = 10, range: Any = None) -> tuple[Tensor, Tensor]:
    if range is None and not np.ndim(plain(bins)):
        raise NotImplementedError("edges that follow the data")
    x = operand(a, want[1].dtype).reshape(-1, 1)
    edges = operand(bins, want[1].dtype) if np.ndim(plain(bins)) else constant_like(want[1])
    below = torch.cat([x < edges[:-1], x <= edges[-1:]], 1).long().sum(0)  # The last bin is closed.
    return below[1:] - below[:-1], edges.clone()


def interp(want: Any, x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None) -> Tensor:
    points, knots, values = (operand(each, want.dtype) for each in (x, xp, fp))
    if period is not None:
        turn, left, right = operand(period, want.dtype).abs(), None, None
        points, (knots, order) = points % turn, (knots % turn).sort()
        values = values.index_select(0, order)
        knots = torch.cat([knots[-1:] - turn, knots, knots[:1] + turn])
        values = torch.cat([values[-1:], values, values[:1]])
    flat, last = points.reshape(-1), knots.shape[0] - 1
    low = (searchsorted(want, knots, flat, "right") - 1).clamp(max=last - 1).clamp(min=0)
    high = (low + 1).clamp(max=last)
    (x0, x1), (y0, y1) = ([each.index_select(0, end) for end in (low, high)] for each in (knots, values))
    result = torch.where(flat >= knots[-1], values[-1], (y1 - y0) / (x1 - x0) * (flat - x0) + y0)
    result = torch.where(flat < knots[0], values[0] if left is None else operand(left, want.dtype), result)
    if right is not None:
        result = torch.where(flat > knots[-1], operand(right, want.dtype), result)
    return result.reshape(points.shape)


def _sliding(flipped: bool, default_mode: str) -> Callable[..., Tensor]:
    def slide(want: Any, a: Any, v: Any, mode: str = default_mode) -> Tensor:
        signal, kernel = (operand(each, want.dtype).reshape(-1) for each in (a, v))
        count, width = len(signal), len(kernel)
        start = (count + width - 1 - len(want) + (not flipped and width > count)) // 2
        windows = np.arange(start, start + len(want))[:, None] + np.arange(width)
        padded = pad(want, signal, width - 1)
        return (take(want, padded, windows[:, ::-1] if flipped else windows) * kernel).sum(-1)

    return slide


def linspace(want: Any, start: Any, stop: Any, num: int = 50, endpoint: bool = True, *, dtype: Any = None) -> Tensor:
    if want.dtype.kind != "f":
        raise NotImplementedError
    first, last = operand(start, want.dtype), operand(stop, want.dtype)
    fractions = operand(np.linspace(0, 1, num, endpoint).reshape(-1, *[1] * (want.ndim - 1)), want.dtype)
    return first + fractions * (last - first)


def unravel_index(want: Any, indices: Any, shape: Any) -> tuple[Tensor, ...]:
    flat, counts = operand(indices, _INDEX), sizes(shape)
    return tuple(flat // math.prod(counts[axis + 1 :]) % count for axis, count in enumerate(counts))


def isin(want: Any, element: Any, test_elements: Any, assume_unique: bool = False, invert: bool = False) -> Tensor:
    dtype = np.result_type(np.asarray(plain(element)), np.asarray(plain(test_elements)))
    matches = (operand(element, dtype).unsqueeze(-1) == operand(test_elements, dtype).reshape(-1)).long().sum(-1)
    return matches == 0 if invert else matches > 0


def isclose(want: Any, a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8) -> Tensor:
    dtype = np.result_type(*(each if np.isscalar(each) else np.asarray(each) for each in plain([a, b])), 1.0)
    x, y, relative, absolute = (operand(each, dtype) for each in (a, b, rtol, atol))
    return ((x - y).abs() <= absolute + relative * y.abs()) & torch.isfinite(y) | (x == y)


def nan_to_num(want: Any, x: Any, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Tensor:
    result = values = operand(x)
    if values.is_floating_point():
        largest = np.finfo(want.dtype).max
        for found, fill in (
            (values != values, nan),
            (values == operand(np.inf, want.dtype), largest if posinf is None else posinf),
            (values == operand(-np.inf, want.dtype), -largest if neginf is None else neginf),
        ):
            result = torch.where(found, operand(fill, want.dtype), result)
    return result


FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.bincount: bincount,
    np.block: block,
    np.concatenate: concatenate,
    np.convolve: _sliding(flipped=True, default_mode="full"),
    np.correlate: _sliding(flipped=False, default_mode="valid"),
    np.delete: delete,
    np.digitize: digitize,
    np.histogram: histogram,
    np.insert: insert,
    np.interp: interp,
    np.isclose: isclose,
    np.isin: isin,
    np.linspace: linspace,
    np.nan_to_num: nan_to_num,
    np.pad: pad,
    np.roll: roll,
    np.stack: stack,
    np.unravel_index: unravel_index,
    np.where: where,
}
