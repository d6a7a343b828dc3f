"""What a kernel's variables hold, for all of its threads at once.

A tensor's last axes are those of a vector or a matrix. The axes before them broadcast against the threads.
"""

from __future__ import annotations

import contextlib
import enum
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from leapp_build.aten.private.dispatch import without_modes
from leapp_build.trace.recorder import hooks
from leapp_build.trace.warp import arrays

Kind = Literal["scalar", "vector", "quaternion", "transform", "matrix"]
_KINDS: dict[str, Kind] = {"vec_t": "vector", "quat_t": "quaternion", "transform_t": "transform", "mat_t": "matrix"}
_WITHOUT_ARITHMETIC = (torch.uint16, torch.uint32, torch.uint64)


class Untranslatable(Exception):
    """Takes a message and a hint. The walker adds the line."""


@dataclass(frozen=True, eq=False)
class Var:
    data: Tensor
    kind: Kind = "scalar"
    static: bool = False
    """Whether it follows from thread numbers and constants alone. Such values are computed unrecorded."""
    literal: float | None = None
    """A number as it was written, before Warp narrows it to 32 bits."""
    bounds: tuple[float, float] = (-math.inf, math.inf)

    @property
    def rank(self) -> int:
        return rank_of(self.kind)

    @property
    def inner(self) -> tuple[int, ...]:
        return tuple(self.data.shape[self.data.dim() - self.rank :])

    @property
    def outer(self) -> tuple[int, ...]:
        return tuple(self.data.shape[: self.data.dim() - self.rank])

    @functools.cached_property
    def recorded(self) -> Tensor:
        """As an operand of recorded operations."""
        if not self.static:
            return self.data
        with without_modes():
            if self.data.dim():
                return self.data.clone(memory_format=torch.contiguous_format)
            number = self.data.item()
        return torch.full((), number, dtype=self.data.dtype, device=self.data.device)

    def numpy(self) -> Any:
        """The data of this tick."""
        with without_modes():
            return np.array(self.data.tolist(), dtype=str(self.data.dtype).removeprefix("torch."))


@dataclass(frozen=True, eq=False)
class Struct:
    fields: dict[str, Any]
    type: Any


def rank_of(kind: Kind) -> int:
    return {"scalar": 0, "matrix": 2}.get(kind, 1)


def kind_of(warp_type: Any) -> Kind:
    return _KINDS.get(getattr(warp_type, "_wp_generic_type_str_", ""), "scalar")


def dtype_of(warp_type: Any) -> torch.dtype:
    if (dtype := arrays.torch_dtype(warp_type)) is None or dtype in _WITHOUT_ARITHMETIC:
        name = getattr(getattr(warp_type, "_wp_scalar_type_", warp_type), "__name__", warp_type)
        hint = "use signed integers; meshes, volumes and hash grids must be queried before the node"
        raise Untranslatable(f"a value of the Warp type `{name}` cannot be exported", hint)
    return dtype


def warp_type(kind: Kind, dtype: torch.dtype, inner: tuple[int, ...]) -> Any:
    types = arrays.warp().types
    scalar = getattr(arrays.warp(), str(dtype).removeprefix("torch."))
    if kind in ("vector", "matrix"):
        return getattr(types, kind)(inner if kind == "matrix" else inner[0], scalar)
    return scalar if kind == "scalar" else (types.quaternion if kind == "quaternion" else types.transformation)(scalar)


def static(data: Any, dtype: torch.dtype, kind: Kind = "scalar") -> Var:
    with without_modes():
        return Var(torch.tensor(np.asarray(data).tolist(), dtype=dtype), kind, True)


def constant(value: Any, declared: Any = None) -> Any:
    """A Python value as a kernel sees it. What is no number, such as a module or a function, stays as it is."""
    if arrays.is_struct(value):
        return Struct(
            {name: constant(getattr(value, name), each.type) for name, each in value._cls.vars.items()}, value._cls
        )
    value = value.value if isinstance(value, enum.IntEnum | enum.IntFlag) else value
    if declared is None and type(value) in (bool, int, float):
        made = static(value, dtype_of(type(value)) if type(value) is not int or abs(value) < 2**31 else torch.int64)
        return Var(made.data, static=True, literal=value)
    declared = declared or type(value)
    if arrays.torch_dtype(declared) is None:
        return value
    dtype, kind, inner = dtype_of(declared), kind_of(declared), getattr(declared, "_shape_", ())
    value = declared(value) if inner and not hasattr(value, "_shape_") else value
    numbers = (
        [_number(value[index if inner[1:] else index[0]]) for index in np.ndindex(inner)] if inner else _number(value)
    )
    return static(np.reshape(numbers, inner), dtype, kind)


def _number(value: Any) -> Any:
    return getattr(value, "value", value)


def apply(kind: Kind, function: Callable[..., Tensor], *operands: Var) -> Var:
    is_static = all(each.static for each in operands)
    with without_modes() if is_static else contextlib.nullcontext():
        return Var(function(*(each.data if is_static else each.recorded for each in operands)), kind, is_static)


def cast(value: Var, dtype: torch.dtype) -> Var:
    if value.data.dtype == dtype:
        return value
    if value.literal is not None and dtype.is_floating_point:
        return static(value.literal, dtype)
    return apply(value.kind, lambda data: data != 0 if dtype == torch.bool else data.to(dtype), value)


def spread(data: Tensor, rank: int) -> Tensor:
    """One number for each thread, in a shape that broadcasts over a vector or a matrix."""
    return data.reshape(*data.shape, *[1] * rank) if rank and data.dim() else data


def compact(data: Any, axes: int) -> Any:
    """With size 1 along each of the first axes where it does not vary."""
    for axis in range(axes):
        if (data == (first := data.take([0], axis))).all():
            data = first
    return data


def select(test: Var, if_true: Any, if_false: Any) -> Any:
    if if_true is if_false:
        return if_true
    if isinstance(if_true, Struct):
        fields = {name: select(test, each, if_false.fields[name]) for name, each in if_true.fields.items()}
        return Struct(fields, if_true.type)
    if isinstance(if_true, tuple):
        return tuple(select(test, *pair) for pair in zip(if_true, if_false, strict=True))
    if not isinstance(if_true, Var):
        return if_true.select(test, if_false) if hasattr(type(if_true), "select") else None
    return apply(if_true.kind, lambda c, a, b: where(spread(c, if_true.rank), a, b), test, if_true, if_false)


def where(test: Tensor, if_true: Tensor, if_false: Tensor) -> Tensor:
    if if_true.dtype == torch.bool:  # ONNX Runtime has no `Where` for them.
        return (test & if_true) | (~test & if_false)
    return torch.where(test, if_true, if_false)


def settled(value: Var, use: str) -> Var:
    """Static, if it comes from arrays that no input has reached. The node is refused should those be state."""
    if value.static or hooks.is_traced(value.data):
        return value
    hooks.escaped(value.data, use)
    return static(value.numpy(), value.data.dtype, value.kind)


def integer(value: Var, use: str) -> int:
    """For what must be one number, the same in every thread and on every tick."""
    if not (value := settled(value, use)).static or len(numbers := np.unique(value.numpy())) != 1:
        raise Untranslatable(f"{use} varies here", "make it a constant")
    return int(numbers[0])
