"""Operators that make constants, or rearrange elements in a way that is known while generating."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from leapp_build.codegen.c.operators.elementwise import apply
from leapp_build.codegen.c.operators.indexing import take
from leapp_build.codegen.c.operators.registry import dtype_of, fixed, fixed_list, operator, require
from leapp_build.codegen.c.tensor import Tensor, with_item
from leapp_build.codegen.c.unit import check_fits
from leapp_build.codegen.c.writer import Operand, Writer
from leapp_build.ir.tensors import Array

Integers = Tensor | Sequence[int]


@operator("Constant")
def constant(
    p: Writer,
    *,
    value: Array | None = None,
    value_float: Any = None,
    value_floats: Any = None,
    value_int: Any = None,
    value_ints: Any = None,
) -> Tensor:
    if value is not None:
        return p.unit.constant(value)
    if value_float is not None or value_floats is not None:
        return p.number(value_floats if value_float is None else value_float, "float32")
    return p.number(value_ints if value_int is None else value_int, "int64")


@operator("ConstantOfShape")
def constant_of_shape(p: Writer, shape: Tensor, *, value: Array | None = None) -> Tensor:
    one = p.number(0, "float32") if value is None else p.unit.constant(value.reshape(()))
    return one.broadcast(fixed_list(shape, "shape"))


@operator("Range")
def arange(p: Writer, start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Tensor:
    first, end, step = fixed(start, "start").item(), fixed(limit, "limit").item(), fixed(delta, "delta").item()
    count = max(0, math.ceil((end - first) / step) if start.is_float else -((first - end) // step))
    check_fits(start.dtype, count)
    return p.number(first + np.arange(count) * step, start.dtype)


@operator("EyeLike")
def eye_like(p: Writer, x: Tensor, *, dtype: int = 0, k: int = 0) -> Tensor:
    return p.number(np.eye(x.shape[0], x.shape[1], k), dtype_of(dtype) if dtype else x.dtype)


@operator("Shape")
def shape_of(p: Writer, x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return p.number(np.array(x.shape[start:end]), "int64")


@operator("Size")
def size_of(p: Writer, x: Tensor) -> Tensor:
    return p.number(x.size, "int64")


@operator("Identity")
def identity(p: Writer, x: Tensor) -> Tensor:
    return x


@operator("Reshape")
def reshape(p: Writer, x: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    sizes = [size if size or allowzero else x.shape[at] for at, size in enumerate(fixed_list(shape, "shape"))]
    return p.reshape(x, [x.size // -math.prod(sizes) if size == -1 else size for size in sizes])


@operator("Flatten")
def flatten(p: Writer, x: Tensor, *, axis: int = 1) -> Tensor:
    return p.reshape(x, [math.prod(x.shape[:axis]), math.prod(x.shape[axis:])])


@operator("Squeeze")
def squeeze(p: Writer, x: Tensor, given: Tensor | None = None, *, axes: Integers = ()) -> Tensor:
    dropped = [*map(x.axis, fixed_list(given or axes, "axes"))]
    return x.reshaped([size for at, size in enumerate(x.shape) if (at not in dropped if dropped else size != 1)])


@operator("Unsqueeze")
def unsqueeze(p: Writer, x: Tensor, given: Tensor | None = None, *, axes: Integers = ()) -> Tensor:
    return x.reshaped(np.expand_dims(np.broadcast_to(0, x.shape), fixed_list(given or axes, "axes")).shape)


@operator("Transpose")
def transpose(p: Writer, x: Tensor, *, perm: Sequence[int] | None = None) -> Tensor:
    return x.transposed(range(x.rank)[::-1] if perm is None else perm)


@operator("Expand")
def expand(p: Writer, x: Tensor, shape: Tensor) -> Tensor:
    return p.store(x).broadcast(np.broadcast_shapes(x.shape, tuple(fixed_list(shape, "shape"))))


@operator("Tile")
def tile(p: Writer, x: Tensor, repeats: Tensor) -> Tensor:
    pairs = list(zip(fixed_list(repeats, "repeats"), x.shape, strict=True))
    spread = p.store(x).reshaped([size for _, own in pairs for size in (1, own)])
    return p.reshape(spread.broadcast([size for pair in pairs for size in pair]), [*map(math.prod, pairs)])


@operator("Slice")
def slice_of(
    p: Writer, x: Tensor, *given: Tensor | None, starts: Integers = (), ends: Integers = (), axes: Integers = ()
) -> Tensor:
    names, values = ("starts", "ends", "axes", "steps"), [*(given or (starts, ends, axes)), None, None]
    firsts, lasts, along, steps = (fixed_list(each or (), name) for name, each in zip(names, values, strict=False))
    for first, last, axis, step in zip(firsts, lasts, along or range(x.rank), steps or [1] * x.rank, strict=False):
        size = x.shape[x.axis(axis)]
        kept = range(size)[max(first, -size) : last : step]
        x = x.sliced(x.axis(axis), kept.start, len(kept), step if len(kept) > 1 else 1)
    return x


@operator("Split")
def split_up(
    p: Writer,
    x: Tensor,
    given: Tensor | None = None,
    *,
    axis: int = 0,
    split: Integers = (),
    num_outputs: int = 0,
    outputs: Sequence[str],
) -> list[Tensor]:
    axis = x.axis(axis)
    most = -(-x.shape[axis] // len(outputs))
    even = [max(0, min(most, x.shape[axis] - most * at)) for at in range(len(outputs))]
    sizes = fixed_list(given or split, "split") or even
    return [x.sliced(axis, sum(sizes[:at]), size) for at, size in enumerate(sizes)]


@operator("Concat")
def concatenate(p: Writer, *parts: Tensor, axis: int) -> Tensor:
    parts = tuple(each for each in parts if each.size) or parts
    axis, start = parts[0].axis(axis), 0
    require(len({(each.dtype, with_item(each.shape, axis)) for each in parts}) == 1, "its inputs do not fit together")
    if len(parts) == 1:
        return parts[0]
    whole = p.new(parts[0].dtype, with_item(parts[0].shape, axis, sum(each.shape[axis] for each in parts)))
    for each in parts:
        p.assign(whole.sliced(axis, start, each.shape[axis]), each)
        start += each.shape[axis]
    return whole


def padded(p: Writer, x: Tensor, before: Sequence[int], after: Sequence[int], value: Operand) -> Tensor:
    """A negative amount cuts."""
    shape = [size + low + high for size, low, high in zip(x.shape, before, after, strict=True)]
    for axis, (low, high) in enumerate(zip(before, after, strict=True)):
        x = x.sliced(axis, max(-low, 0), max(x.shape[axis] + min(low, 0) + min(high, 0), 0))
    if list(x.shape) == shape:
        return x
    inner = whole = p.new(x.dtype, shape, x.memory_order())
    for axis in x.memory_order():
        low = min(max(before[axis], 0), shape[axis])
        end = low + x.shape[axis]
        p.assign(inner.sliced(axis, 0, low), value)
        p.assign(inner.sliced(axis, end, shape[axis] - end), value)
        inner = inner.sliced(axis, low, x.shape[axis])
    p.assign(inner, x)
    return whole


@operator("Pad")
def pad(
    p: Writer,
    x: Tensor,
    given: Tensor | None = None,
    filler: Tensor | None = None,
    axes: Tensor | None = None,
    *,
    mode: Any = "constant",
    pads: Integers = (),
    value: float = 0,
) -> Tensor:
    along = range(x.rank) if axes is None else [*map(x.axis, fixed_list(axes, "axes"))]
    amounts = np.zeros((2, x.rank), int)
    amounts[:, along] = fixed(given or pads, "pads").reshape(2, -1)
    before, after = amounts.tolist()
    if mode == "constant":
        return padded(p, x, before, after, value if filler is None else p.store(filler.reshaped(())))
    x = padded(p, x, [min(each, 0) for each in before], [min(each, 0) for each in after], 0)
    for axis in along:
        x = take(p, x, axis, np.pad(np.arange(x.shape[axis]), amounts[:, axis].clip(0), mode))
    return x


@operator("Trilu")
def triangle(p: Writer, x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Tensor:
    rows, columns = x.shape[-2:]
    diagonals = p.number(np.arange(columns) - np.arange(rows)[:, None], "int64")
    if k is None or k.known is not None:
        above = fixed(diagonals, "") - (0 if k is None else fixed(k, "k").item())
        return apply(p, "where", p.number(above >= 0 if upper else above <= 0, "bool"), x, 0)
    return apply(p, "where", apply(p, "greater_or_equal" if upper else "less_or_equal", diagonals, k), x, 0)


@operator("DepthToSpace")
def depth_to_space(p: Writer, x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    (batch, channels, height, width), block = x.shape, (blocksize, blocksize)
    depth = channels // blocksize**2
    inner, order = ((*block, depth), (0, 3, 4, 1, 5, 2)) if mode == "DCR" else ((depth, *block), (0, 1, 4, 2, 5, 3))
    spread = x.reshaped([batch, *inner, height, width]).transposed(order)
    return p.reshape(spread, [batch, depth, height * blocksize, width * blocksize])


@operator("SpaceToDepth")
def space_to_depth(p: Writer, x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    batch, channels, height, width = x.shape
    spread = x.reshaped([batch, channels, height // blocksize, blocksize, width // blocksize, blocksize])
    spread = spread.transposed((0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4))
    return p.reshape(spread, [batch, channels * blocksize**2, height // blocksize, width // blocksize])
