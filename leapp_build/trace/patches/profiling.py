"""Python's profile hook, which shows each call that a tick makes."""

from __future__ import annotations

import ctypes
import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any


@contextmanager
def profiled(hook: Callable[[FrameType, str, Any], None]) -> Iterator[None]:
    """The collector waits meanwhile: it would run code that is no part of the tick, at any moment."""
    outer, collects = sys.getprofile(), gc.isenabled()
    gc.disable()
    sys.setprofile(hook)
    try:
        yield
    finally:
        if sys.getprofile() in (hook, None):  # Python removes a hook that raises. Nodes may end in any order.
            sys.setprofile(outer if callable(outer) else None)
        if collects:
            gc.enable()


def skip_import(frame: FrameType, then: Callable[[FrameType], None] = lambda _: None) -> bool:
    """For a profile hook, on a call: if it begins an import, the hook hears nothing more until that is over.

    `then` gets the frame that imported.
    """
    if frame.f_code.co_name != "_find_and_load" or not frame.f_code.co_filename.startswith("<frozen importlib"):
        return False
    hook = sys.getprofile()

    def wait(running: FrameType, event: str, argument: Any) -> None:
        if running is frame and event == "return":
            sys.setprofile(hook)
            then(frame.f_back or frame)

    sys.setprofile(wait)
    return True


def _function(name: str, *signature: Any) -> Any:
    return ctypes.PYFUNCTYPE(*signature)((name, ctypes.pythonapi))


if sys.version_info >= (3, 11):
    _thread = _function("PyThreadState_Get", ctypes.c_void_p)
    _enter, _leave = (_function(f"PyThreadState_{way}Tracing", None, ctypes.c_void_p) for way in ("Enter", "Leave"))

    def suspend_hooks(suspended: bool) -> None:
        """Under hooks, the tracer's own work is several times slower. Each suspension must be ended once."""
        (_enter if suspended else _leave)(_thread())

else:

    def suspend_hooks(suspended: bool) -> None:
        """Python 3.10 has no call for it."""
