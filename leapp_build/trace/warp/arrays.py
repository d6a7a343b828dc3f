"""Warp arrays as tensors on the same memory. Nothing here imports Warp: only a program that has can hold an array."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from leapp_build.aten.private.dispatch import without_modes
from leapp_build.trace.numpy.reentrancy import own_work


@contextlib.contextmanager
def unseen() -> Iterator[None]:
    """Torch, NumPy and Warp run as they are."""
    with own_work(), without_modes():
        yield


def warp() -> Any:
    return sys.modules["warp"]


def is_array(value: Any) -> bool:
    """Whether it is a plain Warp array, and not the annotation of one."""
    kind = getattr(sys.modules.get("warp"), "array", None)
    return isinstance(kind, type) and issubclass(type(value), kind) and vars(value).get("device") is not None


def is_struct_type(kind: Any) -> bool:
    return type(kind).__name__ == "Struct" and hasattr(kind, "vars")


def is_struct(value: Any) -> bool:
    return "warp" in sys.modules and is_struct_type(getattr(type(value), "_cls", None))


def holds_numbers(value: Any) -> bool:
    """Whether it is a Warp array that one tensor can stand for."""
    return is_array(value) and torch_dtype(value.dtype) is not None and min(value.strides) >= 0


def viewed(value: Any) -> Any:
    """A tensor in place of a Warp array of numbers. Anything else stays as it is."""
    return tensor_of(value) if holds_numbers(value) else value


def torch_dtype(kind: Any) -> torch.dtype | None:
    """Of a number, or of the numbers in a vector or a matrix."""
    scalar = getattr(kind, "_wp_scalar_type_", kind)
    name = {float: "float32", int: "int32"}.get(scalar) or getattr(scalar, "__name__", "")
    found = getattr(torch, name, None) if isinstance(scalar, type) else None
    return found if isinstance(found, torch.dtype) else None


def tensor_of(array: Any) -> Tensor:
    """The axes of a vector or a matrix come after the array's own."""
    return _tensor(array, array.dtype, 0)


def fields_of(array: Any, kind: Any = None, offset: int = 0) -> Any:
    """A tensor, or for an array of structs a dict of the same by field."""
    kind = kind or array.dtype
    if not is_struct_type(kind):
        return _tensor(array, kind, offset)
    offsets = {name: offset + getattr(kind.ctype, name).offset for name in kind.vars}
    return {name: fields_of(array, each.type, offsets[name]) for name, each in kind.vars.items()}


def is_on(array: Any, tensor: Tensor) -> bool:
    with unseen():
        return bool(array.ptr == tensor.data_ptr())


def like(element: Any, tensor: Tensor) -> Any:
    """An array of such elements on the tensor's memory."""
    with unseen():
        return warp().from_torch(tensor.detach(), dtype=element)


def set_field(struct: Any, name: str, value: Any, plain: Any) -> None:
    """A translated launch reads `value`, which may be traced. Warp's own copy of the struct gets `plain`."""
    with unseen():
        setattr(struct, name, plain)
    vars(struct)[name] = value


def _tensor(array: Any, kind: Any, offset: int) -> Tensor:
    if (dtype := torch_dtype(kind)) is None:
        raise TypeError(f"no tensor can hold a Warp array of `{getattr(kind, '__name__', kind)}`")
    inner, size = tuple(getattr(kind, "_shape_", ())), dtype.itemsize
    shape = (*array.shape, *inner)
    steps = (*(stride // size for stride in array.strides), *(*inner[1:], 1)[: len(inner)])
    with unseen():
        if not array.size:
            return torch.empty(shape, dtype=dtype, device=str(array.device))
        if min(steps) < 0:
            raise TypeError("no tensor can hold a Warp array that runs backwards")
        start = array.ptr + offset
        length = size * (1 + sum((extent - 1) * step for extent, step in zip(shape, steps, strict=True)))
        storage = _storage(array, start, length)
        view = torch.empty(0, dtype=dtype, device=storage.device)
        return view.set_(storage, (start - storage.data_ptr()) // size, shape, steps)


def _storage(array: Any, start: int, length: int) -> torch.UntypedStorage:
    """Torch's own where the memory is a tensor's: the recorder takes two such storages for two allocations."""
    owner = array
    while is_array(owner):
        owner = vars(owner).get("_tensor", vars(owner).get("_ref"))
    if isinstance(owner, Tensor):
        storage = owner.untyped_storage()
        if storage.data_ptr() <= start and start + length <= storage.data_ptr() + storage.nbytes():
            return storage
    interface = {"data": (start, False), "shape": (length,), "typestr": "|u1", "version": 2}
    if array.device.is_cpu:
        return torch.from_numpy(
            np.asarray(SimpleNamespace(__array_interface__=interface, owner=array))
        ).untyped_storage()
    memory = SimpleNamespace(__cuda_array_interface__=interface, owner=array)
    return torch.as_tensor(memory, device=str(array.device)).untyped_storage()
