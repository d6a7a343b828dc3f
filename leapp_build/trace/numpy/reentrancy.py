"""Whether a call into NumPy is the traced program's, or part of the tracer's own work."""

from __future__ import annotations

import builtins
import functools
import os
import sys
import threading
from collections.abc import Callable
from typing import Any

from leapp_build.trace.frames import is_our_file
from leapp_build.trace.numpy.compiled_call_guard import CompiledCallGuard
from leapp_build.trace.patches import apply
from leapp_build.trace.patches.profiling import suspend_hooks
from leapp_build.trace.recorder import numbers

Handler = Callable[..., Any]
"""Takes NumPy's own function, and then the arguments of the call."""

_TRACE = os.path.dirname(os.path.dirname(__file__))
_FOR_THE_PROGRAM = (os.path.dirname(__file__), numbers.__file__, apply.__file__, os.path.join(_TRACE, "python"))
"""Our code that may call NumPy on the program's behalf, and so marks its own work. So does the recorder's `len`."""


class _ThreadState(threading.local):
    busy = False
    """Whether the tracer is doing its own work, for which NumPy runs unchanged."""
    is_unwatched = False
    """Whether the hook that watches the program's calls is suspended for that work."""
    sizes_vary = False
    """Whether the trace has met an array whose size can vary."""
    guard: CompiledCallGuard | None = None
    """Set in the thread that is traced."""

    def __init__(self) -> None:
        self.used: set[int] = set()
        """The identities of the arguments that the running translation has turned into tensors."""


this_thread = _ThreadState()


class _Working:
    __slots__ = ("_before", "_busy")

    def __init__(self, busy: bool) -> None:
        self._busy = busy

    def __enter__(self) -> None:
        self._before = this_thread.busy, this_thread.is_unwatched
        guard = this_thread.guard
        _set(self._busy, self._busy and (sys.getprofile() is not None or (guard is not None and guard.is_running)))

    def __exit__(self, *exception: object) -> None:
        _set(*self._before)


def _set(busy: bool, is_unwatched: bool) -> None:
    state = this_thread
    if state.is_unwatched != is_unwatched:
        suspend_hooks(is_unwatched)
    state.busy, state.is_unwatched = busy, is_unwatched


own_work = functools.partial(_Working, True)
"""A context in which NumPy runs as it is."""
programs_work = functools.partial(_Working, False)


def call_for_program(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """The function may be NumPy's own, which takes a call from most of our files for the tracer's work."""
    return function(*args, **kwargs)


def hooked(native: Callable[..., Any], handler: Handler) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        if this_thread.busy:
            return native(*args, **kwargs)
        caller = sys._getframe(1).f_code
        if _is_tracer(caller.co_filename) and caller is not getattr(builtins.len, "__code__", None):
            with own_work():
                return native(*args, **kwargs)
        return handler(native, *args, **kwargs)

    return functools.update_wrapper(call, native, updated=())


@functools.cache
def _is_tracer(path: str) -> bool:
    return is_our_file(path) and not path.startswith(_FOR_THE_PROGRAM)
