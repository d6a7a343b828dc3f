"""Reductions, scans and sorting in torch. `want` is NumPy's own result, which settles the dtype."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from leapp_build.trace.numpy import memory
from leapp_build.trace.numpy.bridge import operand, plain
from leapp_build.trace.numpy.elementwise import KERNELS

_UNSET: Any = object()


def _axes(axis: Any, x: Tensor) -> list[int]:
    chosen = range(x.ndim) if axis is None else axis if isinstance(axis, tuple) else [axis]
    return sorted(int(each) % x.ndim for each in chosen) if x.ndim else []


def _each_axis(reduce: Callable[[Tensor, int, bool], Tensor]) -> Callable[[Tensor, list[int], bool], Tensor]:
    return lambda x, axes, keep: functools.reduce(lambda rest, axis: reduce(rest, axis, keep), reversed(axes), x)


def _ordered(reduce: Callable[[Tensor, list[int], bool], Tensor]) -> Callable[[Tensor, list[int], bool], Tensor]:
    return lambda x, axes, keep: reduce(x if x.is_floating_point() else x.long(), axes, keep)


_REDUCERS: dict[str, Callable[[Tensor, list[int], bool], Tensor]] = {
    "add": torch.sum,
    "multiply": _each_axis(torch.prod),
    "maximum": _ordered(torch.amax),
    "minimum": _ordered(torch.amin),
    "logical_or": lambda x, axes, keep: x.long().sum(axes, keep) > 0,
    "logical_and": lambda x, axes, keep: (~x).long().sum(axes, keep) == 0,
}


def _steps(ufunc: np.ufunc, x: Tensor, axis: int) -> list[Tensor]:
    steps: list[Tensor] = []
    for item in x.unbind(axis):
        steps.append(KERNELS[ufunc.__name__](steps[-1], item) if steps else item)
    return steps


def reduce(
    want: Any,
    ufunc: np.ufunc,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = _UNSET,
    where: Any = True,
) -> Tensor:
    x, has_initial = operand(array, want.dtype), initial is not _UNSET and initial is not None
    if where is not True:
        neutral = initial if ufunc.identity is None else ufunc.identity
        x = torch.where(operand(where, np.dtype(bool)), x, operand(neutral, want.dtype))
    if has_initial and x.ndim == 1 and ufunc.identity is None and memory.varying(np.asarray(array)) is not None:
        x = torch.cat([operand(initial, want.dtype).reshape(1), x])  # torch has no extreme of an empty selection.
        has_initial = False
    one_by_one = _each_axis(
        lambda rest, axis, keep: _steps(ufunc, rest.unsqueeze(axis + 1) if keep else rest, axis)[-1]
    )
    if axes := _axes(axis, x):
        x = _REDUCERS.get(ufunc.__name__, one_by_one)(x, axes, bool(keepdims)).to(x.dtype)
    return KERNELS[ufunc.__name__](x, operand(initial, want.dtype)) if has_initial else x


def accumulate(want: Any, ufunc: np.ufunc, array: Any, axis: int = 0, dtype: Any = None, out: Any = None) -> Tensor:
    x = operand(array, want.dtype)
    return x.cumsum(axis) if ufunc is np.add else torch.stack(_steps(ufunc, x, axis), axis)


def mean(
    want: Any,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    *,
    where: Any = True,
) -> Tensor:
    x = operand(a, want.dtype)
    if where is not True:
        axes, chosen = _axes(axis, x), operand(where, np.dtype(bool)).expand_as(x)
        return torch.where(chosen, x, torch.zeros_like(x)).sum(axes, keepdims) / chosen.to(x.dtype).sum(axes, keepdims)
    return x.mean(_axes(axis, x), keepdims) if x.ndim else x


def var(
    want: Any, a: Any, axis: Any = None, dtype: Any = None, out: Any = None, ddof: float = 0, keepdims: bool = False
) -> Tensor:
    x = operand(a, want.dtype)
    deviation = x - mean(want, x, axis, keepdims=True)
    if not ddof:
        return mean(want, deviation * deviation, axis, keepdims=keepdims)
    axes = _axes(axis, x)
    return (deviation * deviation).sum(axes, keepdims) / (torch.ones_like(x).sum(axes, keepdims) - ddof)


def std(
    want: Any, a: Any, axis: Any = None, dtype: Any = None, out: Any = None, ddof: float = 0, keepdims: bool = False
) -> Tensor:
    return var(want, a, axis, ddof=ddof, keepdims=keepdims).sqrt()


def nanmean(want: Any, a: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    x = operand(a, want.dtype)
    return mean(want, x, axis, keepdims=keepdims, where=x == x)


def nanvar(want: Any, a: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    x = operand(a, want.dtype)
    deviation = x - nanmean(want, x, axis, keepdims=True)
    return mean(want, deviation * deviation, axis, keepdims=keepdims, where=x == x)


def _skipping_nan(extreme: Callable[..., Tensor], neutral: float) -> Callable[..., Tensor]:
    def skipping(want: Any, a: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
        x = _comparable(a)
        axes, known = _axes(axis, x), x == x
        if not x.is_floating_point():
            return extreme(x, axes, keepdims)
        found = extreme(torch.where(known, x, torch.full_like(x, neutral)), axes, keepdims)
        return torch.where(known.long().sum(axes, keepdims) > 0, found, torch.full_like(found, np.nan))

    return skipping


def ptp(want: Any, a: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    highest, lowest = (reduce(want, ufunc, a, axis, keepdims=keepdims) for ufunc in (np.maximum, np.minimum))
    return highest - lowest


def quantile(want: Any, a: Any, q: Any, axis: int | None = None) -> Tensor:
    x = operand(a, want.dtype)
    ordered = sort(want, x.reshape(-1) if axis is None else x.movedim(axis, 0), 0)
    last = torch.ones_like(ordered, dtype=torch.int64).sum(0).reshape(-1)[0] - 1  # The length may vary.
    places = operand(q, np.dtype(np.float64)).reshape(-1) * last
    low, fractions = places.long(), (places - places.floor()).to(x.dtype)[(..., *[None] * (ordered.ndim - 1))]
    below, above = (ordered.index_select(0, index) for index in (low, torch.minimum(low + 1, last)))
    nan = torch.where(ordered != ordered, ordered, torch.zeros_like(ordered)).sum(0)
    values = torch.lerp(below, above, fractions) + nan
    return values if np.ndim(plain(q)) else values[0]


def count_nonzero(want: Any, a: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    x = operand(a, np.dtype(bool)).long()
    return x.sum(_axes(axis, x), keepdims)


def _comparable(a: Any) -> Tensor:
    x = operand(a)
    return x if x.is_floating_point() else x.long()


def _position_of(extreme: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def position(want: Any, a: Any, axis: int | None = None, out: Any = None, *, keepdims: bool = False) -> Tensor:
        x = _comparable(a)
        return extreme(x.reshape(-1), 0).reshape(want.shape) if axis is None else extreme(x, axis, keepdims)

    return position


def _sorted(a: Any, axis: int | None) -> Any:
    x = _comparable(a)
    return torch.sort(x.reshape(-1)) if axis is None else torch.sort(x, dim=axis)


def sort(want: Any, a: Any, axis: int | None = -1, kind: Any = None, order: Any = None, *, stable: Any = None) -> Any:
    return _sorted(a, axis).values


def argsort(
    want: Any, a: Any, axis: int | None = -1, kind: Any = None, order: Any = None, *, stable: Any = None
) -> Any:
    return _sorted(a, axis).indices


argmax, argmin = _position_of(torch.argmax), _position_of(torch.argmin)

FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.count_nonzero: count_nonzero,
    np.mean: mean,
    np.median: lambda want, a, axis=None: quantile(want, a, 0.5, axis),
    np.nanmax: _skipping_nan(torch.amax, -np.inf),
    np.nanmean: nanmean,
    np.nanmin: _skipping_nan(torch.amin, np.inf),
    np.nanstd: lambda want, a, axis=None, *, keepdims=False: nanvar(want, a, axis, keepdims=keepdims).sqrt(),
    np.nanvar: nanvar,
    np.percentile: lambda want, a, q, axis=None: quantile(want, a, operand(q, np.dtype(np.float64)) / 100, axis),
    np.ptp: ptp,
    np.quantile: quantile,
    np.sort: sort,
    np.std: std,
    np.var: var,
}
