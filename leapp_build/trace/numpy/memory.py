"""An array is traced when its memory is. These put questions about arrays to the recorder, which knows tensors."""

from __future__ import annotations

import ctypes
import warnings
import weakref
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from leapp_build.aten.private.dispatch import without_modes
from leapp_build.trace.numpy.reentrancy import own_work, this_thread
from leapp_build.trace.recorder import hooks
from leapp_build.trace.recorder.core import Recorder

Array = NDArray[Any]
_WRITEABLE = 0x400

_varying: dict[int, tuple[weakref.ref[Array], Tensor]] = {}
"""The tensor behind each array whose size can vary. Any other array is fully described by its place in memory."""


def is_numeric(array: Array) -> bool:
    return array.dtype.kind in "biuf" and array.dtype.isnative and array.dtype.itemsize <= 8


def shared(array: Array) -> tuple[Tensor, list[int]]:
    """A tensor on the array's memory, and the axes along which it runs the other way: torch has no negative steps."""
    if (tensor := varying(array)) is not None:
        return tensor, []
    return _on_memory(array)


def _on_memory(array: Array) -> tuple[Tensor, list[int]]:
    with own_work(), without_modes():
        backwards = [axis for axis, stride in enumerate(array.strides) if stride < 0]
        forwards = np.flip(array, tuple(backwards)) if backwards else array
        if forwards.flags.num & _WRITEABLE:  # `flags.writeable` warns about a broadcast array.
            return torch.from_numpy(forwards), backwards
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # That the tensor could be written to.
            return torch.from_numpy(forwards), backwards


def remember(array: Array, tensor: Tensor) -> None:
    if _varies(tensor):
        this_thread.sizes_vary, key = True, id(array)
        _varying[key] = weakref.ref(array, lambda _: _varying.pop(key, None)), tensor
        with own_work(), without_modes():
            if not tensor.numel() and (recorder := Recorder.active) is not None:
                # NumPy gives it memory of its own, which is what `from_numpy` will show.
                recorder.memory.label(_on_memory(array)[0], recorder.memory.read(tensor), recorder.tape.tick_of())


def varying(array: Array) -> Tensor | None:
    if id(array) in _varying:
        return _varying[id(array)][1]
    if not this_thread.sizes_vary or not is_numeric(array):
        return None
    try:
        tensor, backwards = _on_memory(array)  # An alias that the front did not make, such as a port's own array.
    except ValueError:  # Steps that are not whole elements.
        return None
    return tensor if not backwards and _varies(tensor) else None


def _varies(tensor: Tensor) -> bool:
    with own_work(), without_modes():
        return Recorder.active is not None and Recorder.active.memory.varies(tensor)


def forget() -> None:
    _varying.clear()
    this_thread.sizes_vary = False


def _covering(array: Array) -> Tensor:
    """A tensor over all of the array's bytes, whatever their dtype."""
    try:
        return shared(array)[0]
    except (TypeError, ValueError):
        with own_work():
            spans = [(size - 1) * stride for size, stride in zip(array.shape, array.strides, strict=True)]
            start = array.__array_interface__["data"][0] + sum(min(span, 0) for span in spans)
        if not array.nbytes:
            return torch.empty(0)
        content = (ctypes.c_char * (sum(map(abs, spans)) + array.itemsize)).from_address(start)
        return torch.frombuffer(content, dtype=torch.uint8)


def is_traced(array: Array) -> bool:
    return hooks.is_traced(_covering(array))


def in_node() -> bool:
    return hooks.recording() and any_node_open()


def any_node_open() -> bool:
    return Recorder.active is not None and bool(Recorder.active.tape.open)


def refine(array: Array, exact: Array) -> None:
    """Replace torch's rounding by NumPy's. A write that the recorder did not see would pass for a new constant."""
    if array.tobytes() != exact.tobytes():
        tensor, backwards = shared(array)
        with hooks.paused():
            tensor.copy_(torch.from_numpy(np.flip(exact, tuple(backwards)).copy()) if exact.ndim else shared(exact)[0])


def escape(array: Array, how: str) -> None:
    if this_thread.guard is not None:
        with own_work():
            hooks.escaped(_covering(array), how)


def shown(array: Array) -> None:
    if this_thread.guard is not None and is_numeric(array):
        with own_work():
            hooks.shown(_covering(array))


def known(array: Array, plain: int, how: str) -> Any:
    return plain if this_thread.guard is None else hooks.known(shared(array)[0], plain, how)


def truth(array: Array) -> bool:
    if this_thread.guard is not None and is_numeric(array):
        with own_work():
            return hooks.branched(shared(array)[0])
    with own_work():
        return bool(array)
