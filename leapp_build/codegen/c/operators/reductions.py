"""Operators that combine or rank the elements along some axes."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from leapp_build.codegen.c.operators.elementwise import apply, convert
from leapp_build.codegen.c.operators.registry import OPERATORS, fixed, fixed_list, operator, require
from leapp_build.codegen.c.tensor import Tensor, with_item
from leapp_build.codegen.c.writer import Writer

_LANES = 16
_LONGEST_FLOAT32_SUM = 4096
"""The error of a running sum grows with its length, so longer ones are kept in float64."""


def neutral(name: str, dtype: str) -> float:
    if name in ("add", "mul"):
        return int(name == "mul")
    low, high = (0, 1) if dtype == "bool" else (-math.inf, math.inf)
    if "int" in dtype:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    return low if name == "max" else high


def reduce(p: Writer, name: str, x: Tensor, axes: Iterable[int]) -> Tensor:
    """By `add`, `mul`, `max` or `min`. The axes stay, with size 1."""
    axes, order = set(axes), x.memory_order()
    shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    if x.is_float and x.rank and order[-1] in axes and (size := x.shape[order[-1]]) > _LANES and size % _LANES == 0:
        # A compiler may not reorder a sum of floats, so it vectorises one only if we keep several.
        last = order[-1]
        split = x.reshaped(with_item(x.shape, last, size // _LANES, _LANES))
        lanes = reduce(p, name, split, {axis + (axis > last) for axis in axes})
        return reduce(p, name, lanes, [last + 1]).reshaped(shape)
    if name == "add" and x.dtype == "float32" and x.size > _LONGEST_FLOAT32_SUM * math.prod(shape):
        return p.store(convert(p, reduce(p, name, convert(p, x, "float64"), axes), "float32"))
    result = p.assign(p.new(x.dtype, shape, order), neutral(name, x.dtype))
    running = result.restrided(x.shape, lambda old: [0 if axis in axes else old[axis] for axis in range(x.rank)])
    p.assign(running, apply(p, name, running, x), order)
    return result


def mean(p: Writer, x: Tensor, axes: Sequence[int]) -> Tensor:
    return apply(p, "div", reduce(p, "add", x, axes), math.prod(x.shape[axis] for axis in axes))


def _in_floats(p: Writer, name: str, x: Tensor) -> Tensor:
    return apply(p, name, x) if x.is_float else convert(p, apply(p, name, convert(p, x, "float64")), x.dtype)


def _log_sum_exp(p: Writer, x: Tensor, axes: Sequence[int]) -> Tensor:
    top = reduce(p, "max", x := p.store(x), axes)
    top = p.store(apply(p, "where", apply(p, "equal", apply(p, "abs", top), math.inf), 0, top))
    return apply(p, "add", apply(p, "log", reduce(p, "add", apply(p, "exp", apply(p, "sub", x, top)), axes)), top)


_Reduction = Callable[[Writer, Tensor, Sequence[int]], Tensor]
_REDUCTIONS: dict[str, _Reduction] = {
    "Sum": lambda p, x, axes: reduce(p, "add", x, axes),
    "Prod": lambda p, x, axes: reduce(p, "mul", x, axes),
    "Max": lambda p, x, axes: reduce(p, "max", x, axes),
    "Min": lambda p, x, axes: reduce(p, "min", x, axes),
    "Mean": mean,
    "L1": lambda p, x, axes: reduce(p, "add", apply(p, "abs", x), axes),
    "L2": lambda p, x, axes: _in_floats(p, "sqrt", reduce(p, "add", apply(p, "square", x), axes)),
    "SumSquare": lambda p, x, axes: reduce(p, "add", apply(p, "square", x), axes),
    "LogSum": lambda p, x, axes: _in_floats(p, "log", reduce(p, "add", x, axes)),
    "LogSumExp": _log_sum_exp,
}


def _as_operator(reduction: _Reduction) -> Callable[..., Tensor]:
    def handler(
        p: Writer,
        x: Tensor,
        given: Tensor | None = None,
        *,
        axes: Sequence[int] = (),
        keepdims: int = 1,
        noop_with_empty_axes: int = 0,
    ) -> Tensor:
        along = sorted({*map(x.axis, fixed_list(given or axes, "axes"))})
        along = along or ([] if noop_with_empty_axes else list(range(x.rank)))
        result = reduction(p, x, along)
        return result if keepdims else result.reshaped([n for axis, n in enumerate(x.shape) if axis not in along])

    return handler


OPERATORS |= {f"Reduce{name}": _as_operator(reduction) for name, reduction in _REDUCTIONS.items()}


def _running(name: str) -> Callable[..., Tensor]:
    def handler(p: Writer, x: Tensor, axis: Tensor, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
        along, result = x.axis(fixed(axis, "axis").item()), p.new(x.dtype, x.shape)
        if not x.size:
            return result
        count = x.shape[along]
        source, target = (each.moved(along, 0) for each in (x, result))
        if reverse:
            source, target = (each.sliced(0, count - 1, count, -1) for each in (source, target))
        p.assign(target[[0]], neutral(name, x.dtype) if exclusive else source[[0]])
        earlier, later = target.sliced(0, 0, count - 1), target.sliced(0, 1, count - 1)
        p.assign(later, apply(p, name, earlier, source.sliced(0, 1 - exclusive, count - 1)), range(x.rank))
        return result

    return handler


OPERATORS |= {"CumSum": _running("add"), "CumProd": _running("mul")}


def _best(wins: str) -> Callable[..., Tensor]:
    def handler(p: Writer, x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
        rows = p.store(x).moved(axis, -1)
        result = p.assign(p.new("int64", rows.shape[:-1]), 0)
        if result.size and rows.shape[-1] > 1:
            with p.loops(rows.shape) as at:
                new, best = rows[at], rows[[*at[:-1], p.read(result[at[:-1]])]]
                better = apply(p, "not", apply(p, wins, best, new)) if select_last_index else apply(p, wins, new, best)
                p.line(f"if ({p.read(better)}) {p.place(result[at[:-1]])} = {at[-1]};")
        return result.reshaped(with_item(x.shape, x.axis(axis), 1)) if keepdims else result

    return handler


OPERATORS |= {"ArgMax": _best("outranks"), "ArgMin": _best("undercuts")}


@operator("TopK")
def top_k(
    p: Writer, x: Tensor, given: Tensor | None = None, *, k: int = 0, axis: int = -1, largest: int = 1, sorted: int = 1
) -> list[Tensor]:
    """An insertion sort, so equal elements keep their order. As in torch, NaN is the largest."""
    rows, count = p.store(x).moved(axis, -1), fixed(given or k, "k").item()
    require(0 <= count <= rows.shape[-1], "its `k` is larger than the axis")
    # The place after the last takes the element that drops out.
    values, places = (p.new(dtype, [*rows.shape[:-1], count + 1]) for dtype in (x.dtype, "int64"))
    if x.size and count:
        with p.loops(rows.shape) as at:
            kept, kept_places, new, index = values[at[:-1]], places[at[:-1]], rows[at], at[-1]
            pair = (new, kept[["(rank - 1)"]])
            with p.block(""):
                p.line(f"int rank = {index} < {count} ? {index} : {count};")
                ahead = p.read(apply(p, "outranks", *(pair if largest else pair[::-1])))
                with p.block(f"for (; rank > 0 && {ahead}; rank--)"):
                    for each in (kept, kept_places):
                        p.assign(each[["rank"]], each[["(rank - 1)"]])
                p.assign(kept[["rank"]], new)
                p.line(f"{p.place(kept_places[['rank']])} = {index};")
    return [each.sliced(x.rank - 1, 0, count).moved(-1, axis) for each in (values, places)]
