"""How a caller passes values: as NumPy arrays, or as torch tensors on some device. Never imports torch first."""

from __future__ import annotations

import ctypes
import functools
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from leapp_build.ir.tensors import Array
from leapp_build.runtime.sizes import InputError

Function = Callable[[Sequence[Array]], Sequence[Array]]
"""A loaded model."""
Filler = Callable[[dict[str, Any]], bool]
"""Copies a tick's inputs to their buffers. It gives False, and leaves them to a slower way, on anything unusual."""


@dataclass(frozen=True, slots=True)
class Convention:
    take: Callable[[Any], Array | None]
    """Gives None for a value of another convention."""
    give: Callable[[Array], Any]
    filler: Callable[[Mapping[str, Array]], Filler] = lambda _: lambda _: False


def _array_filler(buffers: Mapping[str, Array]) -> Filler:
    ports, array = [(key, each.dtype, each.shape, each) for key, each in buffers.items()], np.ndarray

    def fill(inputs: dict[str, Any]) -> bool:
        for key, dtype, shape, buffer in ports:
            value = inputs.get(key)
            if type(value) is not array or value.dtype is not dtype or value.shape != shape:
                return False
            buffer[...] = value
        return True

    return fill


def _tensor_filler(buffers: Mapping[str, Array]) -> Filler:
    """By address, because `Tensor.numpy` alone takes about as long as a small policy does in C."""
    import torch

    tensor, memory = torch.Tensor, memoryview((ctypes.c_ubyte * sys.maxsize).from_address(0)).cast("B")
    ports = [
        (key, getattr(torch, each.dtype.name), each.shape, each.reshape(-1).view(np.uint8).data, each.nbytes)
        for key, each in buffers.items()
    ]

    def fill(inputs: dict[str, Any]) -> bool:
        try:
            for key, dtype, shape, buffer, size in ports:
                value = inputs.get(key)
                if not (type(value) is tensor and value.dtype is dtype and value.is_cpu and value.shape == shape):
                    return False
                if not value.is_contiguous() or value.is_neg() or not (start := value.data_ptr()):
                    return False
                buffer[:] = memory[start : start + size]
        except (RuntimeError, ValueError):  # It is sparse or nested, or lies in the upper half of a 32-bit machine.
            return False
        return True

    return fill


NUMPY = Convention(lambda value: value if type(value) is np.ndarray else None, lambda array: array, _array_filler)


def as_array(value: Any, key: str) -> Array:
    """Shares memory where it can."""
    if isinstance(value, (np.ndarray, np.generic)):
        return np.asarray(value)
    if not _is_tensor(value):
        raise InputError(f"`{key}` is a {type(value).__name__}", hint="pass a NumPy array or a torch tensor")
    from leapp_build.aten.tensors import to_array

    try:
        return to_array(value)
    except (TypeError, RuntimeError, NotImplementedError) as error:
        raise InputError(f"`{key}` is not a plain dense tensor: {error}") from error


def convention_of(values: Iterable[Any]) -> Convention | None:
    """That of the first tensor, else NumPy's. None for no values."""
    convention = None
    for value in values:
        if _is_tensor(value):
            return _torch_convention(value.device)
        convention = NUMPY
    return convention


def default_convention() -> Convention:
    """Before a caller has passed anything: torch's if the process uses torch."""
    torch = sys.modules.get("torch")
    return NUMPY if torch is None else _torch_convention(torch.device("cpu"))


def _is_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


@functools.cache
def _torch_convention(device: Any) -> Convention:
    import torch

    from leapp_build.aten.tensors import to_array, to_tensor

    def take_from_cpu(value: Any) -> Array | None:
        try:
            return value.numpy() if type(value) is torch.Tensor else None
        except (TypeError, RuntimeError):  # On another device, bfloat16, or it needs a gradient.
            return None

    def take_from_device(value: Any) -> Array | None:
        return to_array(value) if type(value) is torch.Tensor and value.device == device else None

    if device.type == "cpu":
        return Convention(take_from_cpu, to_tensor, _tensor_filler)
    return Convention(take_from_device, lambda array: to_tensor(array, device))
