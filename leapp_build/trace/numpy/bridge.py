"""Between NumPy values and tensors on the same memory."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from leapp_build.aten.private.dispatch import without_modes
from leapp_build.trace.numpy import memory
from leapp_build.trace.numpy.memory import Array
from leapp_build.trace.numpy.reentrancy import own_work, programs_work, this_thread
from leapp_build.trace.numpy.scalar import TracedScalar
from leapp_build.trace.recorder import hooks
from leapp_build.trace.warp import arrays as warp_arrays
from leapp_build.trees import SEQUENCES, array_like_members, leaves, map_leaves

CARRIERS: tuple[type, ...] = (np.ndarray, TracedScalar, Tensor, hooks.TracedNumber)
"""The kinds of value that can be traced."""

_WIDENED = {"uint16", "uint32", "uint64"}


def is_numpy(value: Any) -> bool:
    return isinstance(value, np.ndarray | np.generic)


def as_tensor(value: Any) -> Tensor:
    """Shares an array's memory, unless it has negative steps or a dtype in another byte order."""
    if warp_arrays.holds_numbers(value):
        return warp_arrays.tensor_of(value)
    with own_work():
        array = value.array if type(value) is TracedScalar else np.asarray(value)
        if not array.dtype.isnative and not memory.is_traced(array):
            array = array.astype(array.dtype.newbyteorder())
        tensor, backwards = memory.shared(array)
        return tensor.flip(backwards) if backwards else tensor


def as_traced_array(tensor: Tensor) -> Array:
    with own_work():
        on_cpu = tensor.cpu()
        with without_modes():
            array = on_cpu.numpy(force=True)
        memory.remember(array, on_cpu)
    if this_thread.guard is not None:
        this_thread.guard.notice(array)
    return array


def as_traced_scalar(tensor: Tensor) -> TracedScalar:
    return TracedScalar(as_traced_array(tensor))


def carriers(value: Any) -> Iterator[Any]:
    for each in leaves(value, array_like_members):
        kind = type(each)
        if issubclass(kind, CARRIERS):
            yield each
        elif hasattr(kind, "__array__") and not issubclass(kind, np.generic):
            yield unwrapped(each)


def exposes_memory(value: Any) -> bool:
    """Whether it is another library's array, such as Warp's, that NumPy reads in place."""
    kind = type(value)
    if issubclass(kind, (*CARRIERS, np.generic)) or not hasattr(kind, "__array_interface__"):
        return False
    with own_work():
        return bool(getattr(value, "__array_interface__", None))


def unwrapped(wrapper: Any) -> Any:
    """The array within another library's wrapper, such as a pandas Series."""
    if exposes_memory(wrapper):
        with own_work():
            return np.asarray(wrapper)
    with programs_work():
        return wrapper.__array__()


def is_traced(carrier: Any) -> bool:
    if isinstance(carrier, Tensor):
        return hooks.is_traced(carrier)
    if type(carrier) is TracedScalar:
        return memory.is_traced(carrier.array)
    return memory.is_traced(carrier) if isinstance(carrier, np.ndarray) else hooks.is_traced(carrier.tensor)


def escape(value: Any, how: str) -> None:
    for each in carriers(value):
        if type(each) is TracedScalar:
            memory.escape(each.array, how)
        elif isinstance(each, np.ndarray):
            memory.escape(each, how)
        else:
            hooks.escaped(each if isinstance(each, Tensor) else each.tensor, how)


def plain(value: Any) -> Any:
    """What the program would hold if it were not traced."""
    return map_leaves((TracedScalar, hooks.TracedNumber), _plain, value, keep_unchanged=True)


def _plain(value: Any) -> Any:
    if type(value) is TracedScalar:
        return value.value
    with without_modes():
        return value.tensor.item()


def working_dtype(dtype: np.dtype[Any]) -> torch.dtype:
    """torch computes little in its wider unsigned types. int64 holds them, and the final cast wraps as NumPy does."""
    found: torch.dtype = torch.int64 if dtype.name in _WIDENED else getattr(torch, dtype.name)
    return found


def cast(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    return tensor if tensor.dtype == dtype else tensor.to(dtype)


def operand(value: Any, dtype: np.dtype[Any] | None = None) -> Tensor:
    """Anything that NumPy takes for an array, as a tensor to compute with."""
    if dtype is None:
        with hooks.paused():
            dtype = np.asarray(plain(value)).dtype
    if issubclass(type(value), CARRIERS):
        this_thread.used.add(id(value))
        tensor = as_tensor(value) if is_numpy(value) else value if isinstance(value, Tensor) else value.tensor
        return cast(tensor, working_dtype(dtype))
    if isinstance(value, SEQUENCES) and next(carriers(value), None) is not None:
        return torch.stack([operand(item, dtype) for item in value])
    return constant_like(np.array(value, dtype) if type(value) is int else np.asarray(value).astype(dtype))


def sizes(shape: Any) -> list[Any]:
    """A shape for torch, in which sizes that vary stay traced."""
    given = list(shape) if np.ndim(plain(shape)) else [shape]
    this_thread.used.update(id(size) for size in given if type(size) is hooks.TracedNumber)
    return [size if type(size) is hooks.TracedNumber else operator.index(size) for size in given]


def constant_like(array: Array) -> Tensor:
    """A copy, which the recorder knows to be made anew on each tick."""
    copy = (
        torch.tensor(array.item(), dtype=getattr(torch, array.dtype.name))
        if array.ndim == 0
        else as_tensor(array.copy()).clone()
    )
    return cast(copy, working_dtype(array.dtype))
