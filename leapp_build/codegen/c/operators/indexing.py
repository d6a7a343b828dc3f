"""Operators that read or write at computed places. Every index is checked before it is used."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from leapp_build.codegen.c.operators.elementwise import apply, convert, modulo
from leapp_build.codegen.c.operators.registry import fixed, operator, require
from leapp_build.codegen.c.tensor import Index, Tensor, with_item
from leapp_build.codegen.c.writer import Writer
from leapp_build.ir.tensors import Array


def _checked(p: Writer, indices: Tensor, size: int) -> Tensor:
    """Counted from the start. The tick ends with a code if one is outside the axis."""
    if (known := indices.known) is not None and ((known >= -size) & (known < size)).all():
        return p.number(np.where(known < 0, known + size, known), "int32")
    given, limit = p.store(convert(p, indices, "int64")), p.number(size, "int64")
    p.fail_if(p.call("out_of_range", "a < -b || a >= b", "bool", given, limit), "BAD_INDEX")
    return p.store(p.call("from_start", "(int32_t)(a < 0 ? a + b : a)", "int32", given, limit))


def take(p: Writer, x: Tensor, axis: int, indices: Array) -> Tensor:
    return gather(p, x, p.number(indices, "int64"), axis=axis)


@operator("Gather")
def gather(p: Writer, x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = x.axis(axis)
    shape, places = with_item(x.shape, axis, *indices.shape), _checked(p, indices, x.shape[axis])
    if (known := places.known) is not None and known.size and len(steps := {*np.diff(known.flat).tolist()}) < 2:
        return x.sliced(axis, int(known.flat[0]), known.size, steps.pop() if steps else 1).reshaped(shape)
    x = p.store(x)
    order = [at for old in x.memory_order() for at in _axes_after_gather(old, axis, indices.rank)]
    result = p.new(x.dtype, shape, order)
    if result.size:
        with p.loops(places.shape) as at:
            target = result
            for index in at:
                target = target.picked(axis, index)
            p.assign(target, x.picked(axis, p.read(places[at])))
    return result


def _axes_after_gather(old: int, axis: int, rank: int) -> range:
    first = old if old <= axis else old + rank - 1
    return range(first, first + (rank if old == axis else 1))


def _check_reach(x: Tensor, indices: Tensor, axis: int) -> None:
    sizes = zip(with_item(indices.shape, axis), with_item(x.shape, axis), strict=True)
    require(all(mine <= theirs for mine, theirs in sizes), "its indices are larger than its data")


@operator("GatherElements")
def gather_elements(p: Writer, x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = x.axis(axis)
    _check_reach(x, indices, axis)
    x, places, result = p.store(x), _checked(p, indices, x.shape[axis]), p.new(x.dtype, indices.shape)
    if result.size:
        with p.loops(result.shape) as at:
            p.assign(result[at], x[[*at[:axis], p.read(places[at]), *at[axis + 1 :]]])
    return result


def _coordinates(p: Writer, x: Tensor, indices: Tensor, first: int) -> list[Tensor]:
    last, indices = indices.rank - 1, p.store(indices)
    return [_checked(p, indices.picked(last, at), x.shape[first + at]) for at in range(indices.shape[last])]


@operator("GatherND")
def gather_nd(p: Writer, x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    x = p.store(x)
    x = x.broadcast([*indices.shape[:batch_dims], *x.shape[batch_dims:]])
    places = _coordinates(p, x, indices, batch_dims)
    result = p.new(x.dtype, [*indices.shape[:-1], *x.shape[batch_dims + len(places) :]])
    if result.size:
        with p.loops(indices.shape[:-1]) as at:
            p.assign(result[at], x[[*at[:batch_dims], *(p.read(each[at]) for each in places)]])
    return result


def _scatter(
    p: Writer, x: Tensor, updates: Tensor, rank: int, place: Callable[[list[Index]], list[Index]], reduction: str
) -> Tensor:
    """`place` tells where in `x` the update goes that has these first `rank` indices."""
    if reduction == "mean":
        one = p.number(1, x.dtype)
        total = _scatter(p, x, updates, rank, place, "add")
        count = _scatter(p, one.broadcast(x.shape), one.broadcast(updates.shape), rank, place, "add")
        return apply(p, "div", total if x.is_float else apply(p, "sub", total, modulo(p, total, count)), count)
    if x.dtype == "bool":
        reduction = {"add": "or", "mul": "and"}.get(reduction, reduction)
    result = p.copy(x)
    if updates.size:
        with p.loops(updates.shape[:rank]) as at:
            target = result[place(at)]
            p.assign(target, updates[at] if reduction == "none" else apply(p, reduction, target, updates[at]))
    return result


@operator("ScatterElements", "Scatter")
def scatter_elements(
    p: Writer, x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none"
) -> Tensor:
    axis = x.axis(axis)
    _check_reach(x, indices, axis)
    require(updates.shape == indices.shape, "its updates and indices differ in shape")
    places = _checked(p, indices, x.shape[axis])
    return _scatter(p, x, updates, x.rank, lambda at: [*at[:axis], p.read(places[at]), *at[axis + 1 :]], reduction)


@operator("ScatterND")
def scatter_nd(p: Writer, x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    places = _coordinates(p, x, indices, 0)
    require(updates.shape == (*indices.shape[:-1], *x.shape[len(places) :]), "its updates do not fit its indices")
    return _scatter(p, x, updates, indices.rank - 1, lambda at: [p.read(each[at]) for each in places], reduction)


@operator("OneHot")
def one_hot(p: Writer, indices: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1, opset: int) -> Tensor:
    count, values = int(fixed(depth, "depth").item()), p.store(values)
    places = p.store(convert(p, indices, "int64")).reshaped([*indices.shape, 1])
    hot = apply(p, "equal", places, p.number(np.arange(count), "int64"))
    if opset >= 11:
        hot = apply(p, "or", hot, apply(p, "equal", places, p.number(np.arange(-count, 0), "int64")))
    return apply(p, "where", hot, values[[1]], values[[0]]).moved(-1, axis)
