"""The NumPy front's state for one trace. Arrays stay plain `ndarray`s, and one is traced when its memory is."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from torch import Tensor

from leapp_build.trace.numpy import bridge, follow, memory, rotation
from leapp_build.trace.numpy.compiled_call_guard import CompiledCallGuard
from leapp_build.trace.numpy.reentrancy import own_work, this_thread
from leapp_build.trace.recorder.escapes import CompiledCode


def new_guard() -> CompiledCallGuard:
    return CompiledCallGuard(_TracedValues())


@contextmanager
def following(guard: CompiledCallGuard) -> Iterator[None]:
    this_thread.guard = guard
    try:
        yield
    finally:
        this_thread.guard = None
        memory.forget()
        follow.picked.clear()


class _TracedValues:
    types = bridge.CARRIERS

    def __init__(self) -> None:
        self._exposed: dict[int, memory.Array] = {}
        """Arrays written to whose memory is compiled code's own, such as a simulator's."""

    def active(self) -> bool:
        return not this_thread.busy

    def in_node(self) -> bool:
        return memory.any_node_open()

    def written(self, array: memory.Array) -> None:
        owner: Any = array
        while isinstance(owner, np.ndarray) and owner.base is not None:
            owner = owner.base
        if not isinstance(owner, np.ndarray | Tensor):
            with own_work():
                self._exposed[array.__array_interface__["data"][0]] = array

    def entered(self, values: Iterable[Any], callee: str) -> None:
        with own_work():
            arrays = [np.asarray(each) if bridge.exposes_memory(each) else each for each in values]
            if callee != "__reduce_ex__":  # `copy` calls it, and then copies the array in the open.
                arrays = rotation.quaternions_in(arrays)
            reached = [each for each in arrays if issubclass(type(each), self.types)]
            bridge.escape([*reached, *self._exposed.values()], CompiledCode.named(callee))
            self._exposed.clear()
