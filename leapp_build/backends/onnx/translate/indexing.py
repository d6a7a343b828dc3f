"""Indexed reads and writes, which the exporters get right only in their commonest forms.

A write is reduced to one form: index a tensor of positions in the same way, and scatter to the positions found.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from leapp_build.backends.onnx.translate.rules import Rewrites, When

aten = torch.ops.aten
Indices = Sequence[Tensor | None]


def _positions(x: Tensor) -> Tensor:
    return torch.arange(x.numel()).reshape(x.shape)


def _write(x: Tensor, positions: Tensor, values: Tensor, accumulate: bool = False) -> Tensor:
    while values.dim() > positions.dim():
        values = values.squeeze(0)
    scatter = torch.scatter_add if accumulate else torch.scatter
    values = values.to(x.dtype).expand(positions.shape)
    return scatter(x.reshape(-1), 0, positions.reshape(-1), values.reshape(-1)).reshape(x.shape)


def _is_mask(index: Tensor | None) -> bool:
    return index is not None and index.dtype in (torch.bool, torch.uint8)


def _index(x: Tensor, indices: Indices) -> Tensor:
    """One `index_select` over the indexed axes, flattened together."""
    chosen: dict[int, Tensor] = {}
    axis = 0
    for index in indices:
        if index is not None and _is_mask(index):
            if not index.dim():
                x, index = x.unsqueeze(axis), index.unsqueeze(0)
            chosen.update(enumerate(index.nonzero().unbind(1), axis))
            axis += index.dim()
            continue
        if index is not None:
            chosen[axis] = index.long()
        axis += 1
    axes = list(chosen)
    first, flat = axes[0], chosen[axes[0]]
    if axes != list(range(first, first + len(axes))):
        x, first = x.movedim(axes, list(range(len(axes)))), 0
    if len(axes) > 1:
        flat = torch.zeros((), dtype=torch.int64)
        for index, size in zip(chosen.values(), x.shape[first:], strict=False):
            flat = flat * size + torch.where(index < 0, index + size, index)
        x = x.flatten(first, first + len(axes) - 1)
    if flat.dim() == 1:
        return x.index_select(first, flat)
    return x.index_select(first, flat.reshape(-1)).reshape([*x.shape[:first], *flat.shape, *x.shape[first + 1 :]])


def _index_put(x: Tensor, indices: Indices, values: Tensor, accumulate: bool = False) -> Tensor:
    *skipped, mask = indices
    if mask is not None and _is_mask(mask) and all(each is None for each in skipped):
        after = x.dim() - len(skipped) - mask.dim()
        if values.dim() <= after:  # The same values for each place, so no size depends on the data.
            values = values.to(x.dtype)
            return torch.where(mask.bool()[(..., *[None] * after)], x + values if accumulate else values, x)
    return _write(x, _index(_positions(x), indices), values, accumulate)


def _as_strided(x: Tensor, size: Sequence[int], stride: Sequence[int], storage_offset: int | None = None) -> Tensor:
    positions = torch.full((), storage_offset or 0)
    for count, step in zip(size, stride, strict=True):
        positions = positions.unsqueeze(-1) + torch.arange(count) * step
    return _index(x.reshape(-1), [positions])


def _through(view: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x, values, *args, **kwargs: _write(x, view(_positions(x), *args, **kwargs), values)


def _slice_scatter(
    x: Tensor, values: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Tensor:
    if step != 1 or not all(isinstance(each, int) for each in (x.shape[dim], start or 0, end or 0)):
        return _write(x, aten.slice(_positions(x), dim, start, end, step), values)
    size = x.shape[dim]
    start, end, _ = slice(start, end).indices(size)
    if end <= start:
        return x
    parts = [x.narrow(dim, 0, start), values, x.narrow(dim, end, size - end)]
    return torch.cat([part for part in parts if part.shape[dim]], dim)


def _select_scatter(x: Tensor, values: Tensor, dim: int, index: int) -> Tensor:
    if not isinstance(index, int):
        return _write(x, _positions(x).select(dim, index), values)
    return _slice_scatter(x, values.unsqueeze(dim), dim, index, index + 1 or None)


def _scatter(x: Tensor, dim: int, index: Tensor, source: Any, *, reduce: str | None = None) -> Tensor:
    source = _cropped(source, index) if isinstance(source, Tensor) else torch.full_like(index, source, dtype=x.dtype)
    if reduce is None:
        return x.scatter(dim, index, source)
    return _scatter_reduce(x, dim, index, source, {"add": "sum", "multiply": "prod"}[reduce])


def _cropped(source: Tensor, index: Tensor) -> Tensor:
    """torch ignores the part of the source that the index does not reach, and ONNX rejects it."""
    for axis, (have, want) in enumerate(zip(source.shape, index.shape, strict=True)):
        if not (isinstance(have, int) and isinstance(want, int)):
            source = source.index_select(axis, torch.arange(want))  # Older torch cannot slice by a size from data.
        elif have > want:
            source = source.narrow(axis, 0, want)
    return source


def _scatter_reduce(
    x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    source = _cropped(source, index)
    if not include_self:
        # Any of the values that meet at a place leaves their maximum or minimum as it is.
        neutral = source if reduce in ("amax", "amin") else torch.full_like(source, int(reduce == "prod"))
        x = x.scatter(dim, index, neutral)
    if reduce == "sum":
        return x.scatter_add(dim, index, source)
    if reduce != "mean":
        return x.scatter_reduce(dim, index, source, reduce)
    counts = torch.full_like(x, int(include_self)).scatter_add(dim, index, torch.ones_like(source)).clamp(min=1)
    return x.scatter_add(dim, index, source).div(counts, rounding_mode=None if x.is_floating_point() else "floor")


def _index_add(x: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: float = 1) -> Tensor:
    return _write(x, _positions(x).index_select(dim, index), source * alpha, accumulate=True)


def _index_reduce(x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, **options: bool) -> Tensor:
    index = index.long().reshape(-1, *[1] * (x.dim() - 1 - dim)).expand(source.shape)
    return _scatter_reduce(x, dim, index, source, reduce, **options)


def _diagonal(x: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """The exporters multiply by a mask, which spreads a NaN from beside the diagonal."""
    x = x.movedim((dim1, dim2), (-2, -1))
    rows, columns = x.shape[-2:]
    row, column = max(-offset, 0), max(offset, 0)
    length = torch.sym_max(torch.sym_min(rows - row, columns - column), 0)
    return x.flatten(-2).index_select(-1, torch.arange(length) * (columns + 1) + (row * columns + column))


def _index_fill(x: Tensor, dim: int, index: Tensor, value: Any) -> Tensor:
    value = value if isinstance(value, Tensor) else torch.full((), value, dtype=x.dtype)
    return _write(x, torch.atleast_1d(_positions(x)).index_select(dim, index.reshape(-1)), value)


def _masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(x, mask)
    counts = mask.reshape(-1).cumsum(0).reshape(mask.shape)
    return torch.where(mask, _index(torch.cat([source.new_zeros(1), source.reshape(-1)]), [counts]), x)


def _roll(x: Tensor, shifts: Sequence[int], dims: Sequence[int] = ()) -> Tensor:
    if not dims:
        return _roll(x.reshape(-1), shifts, [0]).reshape(x.shape)
    for shift, dim in zip(shifts, dims, strict=True):
        size = x.shape[dim]
        x = x.roll(shift, dim) if isinstance(size, int) else x.index_select(dim, (torch.arange(size) - shift) % size)
    return x


def _pad(x: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Tensor:
    if mode == "constant":
        return aten.constant_pad_nd(x, pad, value or 0)  # type: ignore[no-any-return]
    if mode != "circular":
        return aten.pad(x, pad, mode)  # type: ignore[no-any-return]
    for back, (before, after) in enumerate(zip(pad[::2], pad[1::2], strict=True)):
        # A negative amount crops, and what is left wraps around.
        start, size = max(-before, 0), x.shape[-1 - back] + min(before, 0) + min(after, 0)
        x = x.index_select(-1 - back, torch.arange(-max(before, 0), size + max(after, 0)) % size + start)
    return x


REWRITES: Rewrites = {
    "aten._unsafe_index": _index,
    "aten._unsafe_index_put": _index_put,
    "aten.as_strided": _as_strided,
    "aten.as_strided_scatter": _through(_as_strided),
    "aten.diag": lambda x, diagonal=0: _diagonal(x, diagonal) if x.dim() == 2 else x.diag_embed(diagonal),
    **dict.fromkeys(("aten.diagonal", "aten.diagonal_copy"), _diagonal),
    "aten.linalg_diagonal": lambda x, *, offset=0, dim1=-2, dim2=-1: _diagonal(x, offset, dim1, dim2),
    "aten.diagonal_scatter": _through(torch.diagonal),
    "aten.flip": When(lambda x, dims: not (dims and x.shape), lambda x, dims: x),
    "aten.gather": When(
        lambda x, dim, index, **_: not (x.shape and index.shape),
        lambda x, dim, index, **_: _index(x.reshape(-1), [index]),
    ),
    "aten.index": _index,
    "aten.index_add": _index_add,
    "aten.index_fill": _index_fill,
    "aten.index_put": _index_put,
    "aten.index_reduce": _index_reduce,
    "aten.masked_scatter": _masked_scatter,
    "aten.masked_select": lambda x, mask: _index((both := torch.broadcast_tensors(x, mask))[0], both[1:]),
    "aten.pad": _pad,
    "aten.put": lambda x, index, values, accumulate=False: _write(x, index.reshape(-1), values.reshape(-1), accumulate),
    "aten.roll": _roll,
    "aten.scatter": _scatter,
    "aten.scatter_add": lambda x, dim, index, source: x.scatter_add(dim, index, _cropped(source, index)),
    "aten.scatter_reduce": _scatter_reduce,
    "aten.select_scatter": _select_scatter,
    "aten.slice_scatter": _slice_scatter,
    "aten.squeeze.dims": lambda x, dims: functools.reduce(torch.squeeze, sorted(dims, reverse=True), x),
    "aten.take": lambda x, index: _index(x.reshape(-1), [index]),
    "aten.trace": lambda x: _diagonal(x).sum(),
}
