"""Everything that the NumPy front changes while a trace runs.

Arrays stay plain `ndarray`s, and one is traced when its memory is. So the front cannot live in a subclass: a buffer
from `np.zeros` may be older than the trace. It replaces the methods of NumPy's own types instead, until the trace ends.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import FunctionType
from typing import Any

import numpy as np
from torch import Tensor

from leapp_build.errors import TraceError
from leapp_build.trace.numpy import bridge, follow, memory, methods, noise, routines, ufuncs
from leapp_build.trace.numpy.compiled_call_guard import Watch
from leapp_build.trace.numpy.crossings import Crossings
from leapp_build.trace.numpy.reentrancy import gate, hooked, own_work
from leapp_build.trace.patches.patch_c_types import Patches, constructor_of

_SCALAR_TYPES = dict.fromkeys(np.dtype(code).type for code in "?bBhHiIlLqQefd")


@contextmanager
def numpy_front() -> Iterator[None]:
    if gate.watch is not None:
        yield
        return
    dispatcher: Any = type(np.concatenate)
    if dispatcher is FunctionType:
        raise TraceError(f"NumPy {np.__version__} is too old to trace", hint="install NumPy 1.25 or later")
    with Patches() as patches:
        patches.callback(_forget)
        gate.watch = Watch(_TracedValues())
        patches.replace(np.ndarray, methods.replacements())
        patches.replace(np.ufunc, {name: hooked(vars(np.ufunc)[name], each) for name, each in ufuncs.HANDLERS.items()})
        patches.replace(dispatcher, {"__call__": hooked(vars(dispatcher)["__call__"], routines.dispatch)})
        for cls in _SCALAR_TYPES:
            patches.replace(cls, {"__new__": staticmethod(hooked(constructor_of(cls), routines.scalar_type))})
        patches.rebind({native: hooked(native, handler) for native, handler in routines.UNDISPATCHED.items()})
        noise.replace_draws(patches)
        patches.enter_context(Crossings())
        patches.callback(gate.watch.stop)
        yield


def _forget() -> None:
    gate.watch = None
    memory.forget()
    follow.picked.clear()


class _TracedValues:
    types = bridge.CARRIERS

    def __init__(self) -> None:
        self._exposed: dict[int, memory.Array] = {}
        """Arrays written to whose memory is compiled code's own, such as a simulator's."""

    def active(self) -> bool:
        return not gate.busy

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
            reached = [each for each in arrays if issubclass(type(each), self.types)]
            bridge.escape([*reached, *self._exposed.values()], f"compiled code (`{callee}`)")
            self._exposed.clear()
