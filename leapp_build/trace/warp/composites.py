"""Makes vectors, matrices and structs in a kernel, and reads and replaces their parts."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from leapp_build.trace.warp import arrays, geometry
from leapp_build.trace.warp.values import (
    Kind,
    Struct,
    Var,
    apply,
    cast,
    dtype_of,
    integer,
    kind_of,
    spread,
    static,
    where,
)

Key = str | Var | slice
_TRANSFORM_PARTS: dict[str, tuple[int, int, Kind]] = {"p": (0, 3, "vector"), "q": (3, 4, "quaternion")}


def construct(warp_type: Any, *parts: Any, **named: Any) -> Any:
    if arrays.is_struct_type(warp_type):
        given = dict(zip(warp_type.vars, parts, strict=False)) | named
        fields = {name: given[name] if name in given else _zero(each.type) for name, each in warp_type.vars.items()}
        return Struct(fields, warp_type)
    dtype, kind = dtype_of(warp_type), kind_of(warp_type)
    if kind == "scalar":
        return cast(parts[0], dtype) if parts else static(0, dtype)
    return _composite(kind, *parts, shape=tuple(warp_type._shape_), dtype=dtype, **named)


def _zero(warp_type: Any) -> Any:
    if arrays.is_struct_type(warp_type):
        return construct(warp_type)
    if arrays.torch_dtype(warp_type) is None:
        return None
    return static(np.zeros(getattr(warp_type, "_shape_", ())), dtype_of(warp_type), kind_of(warp_type))


def _composite(kind: Kind, *given: Var, shape: Any = None, dtype: Any = None, **named: Var) -> Var:
    """From its numbers, from shorter vectors, or from one number for all."""
    parts = [*given, *(named[name] for name in ("x", "y", "z", "w", "p", "q") if name in named)]
    if dtype is None:
        dtype = parts[0].data.dtype if parts else torch.float32
    dtype = dtype if isinstance(dtype, torch.dtype) else dtype_of(dtype)
    if kind == "transform" and [each.inner for each in parts] == [(3,)]:
        parts.append(static([0, 0, 0, 1], dtype, "quaternion"))
    parts = [cast(each, dtype) for each in parts] or [static(0, dtype)]
    shape = shape or (sum(math.prod(each.inner) for each in parts),)
    if parts[0].inner == shape:
        return apply(kind, lambda data: data, parts[0])
    if len(parts) == 1:
        return apply(kind, lambda data: spread(data, len(shape)).expand(*data.shape, *shape), parts[0])
    if kind == "matrix" and parts[0].rank:
        return apply(kind, lambda *columns: geometry.stack(columns), *parts)
    rows = [each if each.rank else apply("vector", lambda data: data.unsqueeze(-1), each) for each in parts]
    joined = apply(kind, geometry.join, *rows)
    return apply(kind, lambda data: data.unflatten(-1, shape), joined) if kind == "matrix" else joined


def _sizes(sizes: Any) -> tuple[int, ...] | None:
    each = sizes if isinstance(sizes, tuple) else (sizes,)
    return None if sizes is None else tuple(integer(size, "the size of a vector") for size in each)


def _matrix(*parts: Var, shape: Any = None, dtype: Any = None) -> Var:
    return _composite("matrix", *parts, shape=_sizes(shape) or parts[0].inner, dtype=dtype)


def _unit(kind: Kind, data: Any) -> Callable[..., Var]:
    return lambda dtype=float: static(data, dtype_of(dtype), kind)


CONSTRUCTORS: dict[str, Callable[..., Any]] = {
    "vector": lambda *parts, length=None, **named: _composite("vector", *parts, shape=_sizes(length), **named),
    "matrix": lambda *parts, shape=None, **named: _composite(
        "matrix", *parts, shape=_sizes(shape) or parts[0].inner, **named
    ),
    "quaternion": lambda *parts, **named: _composite("quaternion", *parts, shape=(4,), **named),
    "transformation": lambda *parts, **named: _composite("transform", *parts, shape=(7,), **named),
    "identity": lambda n, dtype: static(np.eye(integer(n, "the size of a matrix")), dtype_of(dtype), "matrix"),
    "quat_identity": _unit("quaternion", [0, 0, 0, 1]),
    "transform_identity": _unit("transform", [0, 0, 0, 0, 0, 0, 1]),
}


def named_part(kind: Kind, name: str) -> Var | tuple[int, int, Kind]:
    """The index of `x`, or the start, length and kind of a transform's `p`."""
    return _TRANSFORM_PARTS[name] if kind == "transform" else static("xyzw".index(name), torch.int32)


def part(value: Any, keys: Sequence[Key]) -> Any:
    for key in keys:
        if isinstance(value, Struct):
            value = value.fields[str(key)]
        elif isinstance(value, tuple):
            value = value[integer(key, "an index into a tuple") if isinstance(key, Var) else key]  # type: ignore[index]
        else:
            value = _component(value, named_part(value.kind, key) if isinstance(key, str) else key)
    return value


def with_part(value: Any, keys: Sequence[Key], new: Any) -> Any:
    if not keys:
        return new
    key, new = keys[0], with_part(part(value, keys[:1]), keys[1:], new) if keys[1:] else new
    if isinstance(value, Struct):
        return Struct({**value.fields, str(key): new}, value.type)
    found, size = named_part(value.kind, key) if isinstance(key, str) else key, value.inner[0]
    new = cast(new, value.data.dtype)
    if isinstance(found, Var):
        return apply(
            value.kind,
            lambda hit, row, old: where(hit, row.unsqueeze(-value.rank), old),
            _hits(found, size, value.rank),
            new,
            value,
        )
    items = geometry.components(value)
    places = range(size)[found if isinstance(found, slice) else slice(found[0], found[0] + found[1])]
    for place, item in zip(places, geometry.components(new) if new.rank else [new] * len(places), strict=True):
        items[place] = item
    return apply(value.kind, lambda *data: geometry.stack(data, -value.rank), *items)


def _hits(index: Var, size: int, rank: int) -> Var:
    def hits(data: Tensor) -> Tensor:
        place = torch.where(data < 0, data + size, data).unsqueeze(-1)
        return spread(place == torch.arange(size, dtype=data.dtype), rank - 1)

    return apply("scalar", hits, index)


def _component(value: Var, key: Var | slice | tuple[int, int, Kind]) -> Var:
    axis, size = -value.rank, value.inner[0]
    if isinstance(key, tuple):
        return apply(key[2], lambda data: data.narrow(-1, *key[:2]), value)
    if isinstance(key, slice):
        kind: Kind = "matrix" if value.kind == "matrix" else "vector"
        return apply(
            kind, lambda data, places: data.index_select(axis, places), value, static(range(size)[key], torch.int64)
        )
    kind = "vector" if value.kind == "matrix" else "scalar"
    if key.static and len(places := np.unique(key.numpy())) == 1:
        return apply(kind, lambda data: data.select(axis, int(places[0]) % size), value)

    def pick(hit: Tensor, data: Tensor) -> Tensor:
        return where(hit, data, data.new_zeros(())).sum(axis).to(data.dtype)

    return apply(kind, pick, _hits(key, size, value.rank), value)
