"""Keeps the further runs of a tick from acting on the world, by swapping in rewritten code."""

from __future__ import annotations

import contextlib
import functools
import gc
import inspect
import io
import os
import random
import sys
import threading
from collections.abc import Callable, Collection, Iterable, Iterator
from types import BuiltinFunctionType, CodeType, FrameType, FunctionType, MethodType
from typing import Any, NoReturn

import numpy as np
import torch

from leapp_build.aten.private.dispatch import without_modes
from leapp_build.errors import Diagnostic
from leapp_build.trace.frames import is_our_file, stack, user_location
from leapp_build.trace.numpy.compiled import compiled_name, defining_class
from leapp_build.trace.numpy.reentrancy import own_work
from leapp_build.trace.patches.profiling import profiled, skip_import
from leapp_build.trace.python.libraries import Role, computing_files, role_of_code, role_of_frame, role_of_module
from leapp_build.trace.python.rewrite.functions import is_rewritten, rewritten
from leapp_build.trace.python.stops import Refusal, Restart, Stop

_ACTIONS = ("socket.", "subprocess.", "shutil.", "os.", "ctypes.call", "mmap.", "sqlite3.", "_thread.start")
_ONLY_LOOKS = ("os.listdir", "os.scandir", "os.walk", "os.fwalk")
_WRITES = os.O_WRONLY | os.O_RDWR | os.O_CREAT
_ACTING_BUILTINS = (open, input, breakpoint)
_HARMLESS = (sys.exit, sys.exc_info, sys._getframe, sys.getsizeof, sys.intern, threading.Lock, threading.RLock)
_FREQUENT = frozenset({"builtins.id", "sys._getframe", "object.__getattr__"})
_WRAPPERS = ("_lru_cache_wrapper", "_ArrayFunctionDispatcher")
_FOREIGN_CALLS = ("builtins", "ctypes", "_ctypes")
_KIND = inspect.CO_OPTIMIZED | inspect.CO_NESTED
_EXTRA_FRAMES = 10_000
NewCode = Callable[[CodeType, dict[str, Any]], None]
_running: dict[int, Sandbox] = {}
"""By thread."""


def role_of(callee: Any) -> Role:
    """By where the code is that a call would run first."""
    while (inner := _wrapped(callee)) is not None:
        callee = inner
    if type(callee) is FunctionType:
        return role_of_code(callee.__code__, callee.__globals__)
    if callee is print or any(callee is each for each in _ACTING_BUILTINS):
        return "prints" if callee is print else "acts"
    if any(callee is each for each in _HARMLESS) or (isinstance(callee, type) and issubclass(callee, BaseException)):
        return "computes"
    owner = getattr(callee, "__self__", None) if type(callee) is BuiltinFunctionType else None
    if owner is not None and owner in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__) and _is_stream(owner):
        return "prints"
    if isinstance(callee, type):
        made_by = (vars(base).get(name) for base in callee.__mro__ for name in ("__init__", "__new__"))
        if (first := next(each for each in made_by if each is not None)) is not None and first is not vars(object)[
            "__init__"
        ]:
            return role_of(first) if not callee.__flags__ & 1 << 8 else _role_of_compiled(callee, callee.__module__)
        return "computes"
    if not isinstance(callee, BuiltinFunctionType) and type(call := type(callee).__call__) is FunctionType:
        return role_of(call)
    return _role_of_compiled(callee, _home(callee))


def _wrapped(callee: Any) -> Any:
    kind = type(callee)
    if kind in (MethodType, staticmethod, classmethod):
        return callee.__func__
    if kind is functools.partial:
        return callee.func
    return getattr(callee, "__wrapped__", None) if kind.__name__ in _WRAPPERS else None


def _is_stream(owner: Any) -> bool:
    return isinstance(owner, io.IOBase)


def _home(callee: Any) -> str:
    if type(callee) is BuiltinFunctionType and not callee.__module__:
        return str(getattr(defining_class(callee), "__module__", ""))
    owner = getattr(callee, "__objclass__", callee)
    return str(getattr(owner, "__module__", None) or getattr(type(callee), "__module__", ""))


def _role_of_compiled(callee: Any, module: str) -> Role:
    # A C type that names no module claims to be a builtin.
    disguised = module == "builtins" and compiled_name(callee) not in (None, "bytes", "bytearray", "memoryview")
    owner = type(getattr(callee, "__self__", None))
    return "acts" if disguised and owner not in (bytes, bytearray, memoryview) else role_of_module(module)


def may_fill_arrays(callee: Any) -> bool:
    """Other people's compiled code often gives its result in an argument. Python's and NumPy's own says so."""
    package = _home(callee).partition(".")[0]
    is_known = package in ("numpy", "torch", "scipy", *sys.stdlib_module_names) and package not in _FOREIGN_CALLS
    return not is_known or name_of(callee).endswith("into")


def name_of(callee: Any) -> str:
    name = getattr(callee, "__qualname__", None) or getattr(callee, "__name__", None) or type(callee).__name__
    name = name.rpartition(".")[2] if name.startswith("pybind11") else name
    module = getattr(callee, "__module__", None)
    return (
        f"{module}.{name}"
        if isinstance(module, str) and "." not in name and module not in ("builtins", "io", "_io")
        else name
    )


def _functions_of(codes: Collection[CodeType]) -> list[FunctionType]:
    return [each for each in gc.get_referrers(*codes) if type(each) is FunctionType] if codes else []


def _is_importing() -> bool:
    return any(frame.f_code.co_filename.startswith("<frozen importlib") for frame in stack())


class Sandbox:
    """`on_new_code` hears of code before it first runs, `on_new_object` of what a cache gives. `end` ends the run."""

    _audits = False

    def __init__(self, runtime: object, on_new_code: NewCode, on_new_object: Callable[[str, Any], None]) -> None:
        self._runtime, self._on_new_code, self.on_new_object = runtime, on_new_code, on_new_object
        self.end: Callable[[Stop], NoReturn] = _raise
        self.rewrites = True
        self._rewritten: dict[CodeType, CodeType | None] = {}
        self._originals: dict[FunctionType, CodeType] = {}
        self._known, self._passed = set[CodeType](), set[str]()

    def rewrite(self, codes: Collection[CodeType]) -> bool:
        """Every function with one of these codes. The result says whether there was any."""
        self._known.update(codes)
        found = _functions_of(codes)
        lacking = set(codes) - {each.__code__ for each in found} - set(self._rewritten)
        if gc.get_freeze_count() and any(each.co_flags & _KIND == inspect.CO_OPTIMIZED for each in lacking):
            gc.unfreeze()  # Real-time programs freeze their objects, which hides them from the search.
            found = _functions_of(codes)
        return any([self.prepare(function) for function in found])  # noqa: C419

    def prepare(self, function: FunctionType) -> bool:
        if is_rewritten(code := function.__code__) or not self.rewrites:
            return False
        if code not in self._rewritten:
            self._rewritten[code] = rewritten(code, self._runtime)
        if (new := self._rewritten[code]) is not None:
            self._originals[function], function.__code__ = code, new
        self._on_new_code(code, function.__globals__)
        return new is not None

    def put_code_back(self) -> None:
        while self._originals:
            function, code = self._originals.popitem()
            function.__code__ = code

    @contextlib.contextmanager
    def entered(self, generators: Iterable[Any]) -> Iterator[None]:
        if not Sandbox._audits:
            Sandbox._audits = True
            sys.addaudithook(_audit)
        with contextlib.ExitStack() as undo:
            undo.callback(sys.setrecursionlimit, sys.getrecursionlimit())
            sys.setrecursionlimit(sys.getrecursionlimit() + _EXTRA_FRAMES)
            undo.callback(self.put_code_back)
            undo.enter_context(contextlib.redirect_stdout(io.StringIO()))
            undo.enter_context(contextlib.redirect_stderr(io.StringIO()))
            undo.enter_context(np.errstate(all="ignore"))
            with own_work(), without_modes():
                states = [*filter(None, map(_state_of, (random, np.random, torch.default_generator, *generators)))]
            try:
                yield
            finally:
                with own_work(), without_modes():
                    for put_back in states:
                        put_back()

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """For one run: a hook that raises is removed by Python."""
        _running[threading.get_ident()] = self
        try:
            with profiled(self._on_event):
                yield
        finally:
            del _running[threading.get_ident()]

    def forbid(self, action: str) -> NoReturn:
        message = f"this calls `{action}`, which may act on the world, in code that must be run again for its branches"
        self.end(Refusal(Diagnostic(message, user_location(), "do this outside the node"), certain=False))

    def _on_event(self, frame: FrameType, event: str, argument: Any) -> None:
        if frame.f_globals.get("__file__") in self._passed:
            return
        if event == "call":
            code = frame.f_code
            if code in self._known or skip_import(frame):
                return
            if role_of_frame(frame) != "program" or is_rewritten(code):
                self._known.add(code)
                self._passed.update(computing_files(frame))
            elif self.rewrites:
                self._known.add(code)
                self._on_new_code(code, frame.f_globals)
                if self.rewrite([code]):
                    self.end(Restart())
        elif event == "c_call" and role_of_frame(frame) == "program":
            is_unseen = not is_rewritten(frame.f_code)
            if is_unseen and role_of(argument) == "acts":
                self.forbid(name_of(argument))


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    """The last line of defence, for what libraries do that are trusted to compute."""
    if _running and event not in _FREQUENT and (sandbox := _running.get(threading.get_ident())):
        acts = arguments[2] & _WRITES if event == "open" else event.startswith(_ACTIONS) and event not in _ONLY_LOOKS
        if acts and not _is_importing() and not (event.startswith("ctypes.") and _is_called_by_us(sys._getframe(1))):
            sandbox.forbid(event)


def _is_called_by_us(frame: FrameType) -> bool:
    """Python 3.14 reports each call through ctypes, the tracer's own included."""
    while frame.f_back is not None and frame.f_globals.get("__name__") == "ctypes":
        frame = frame.f_back
    return is_our_file(frame.f_code.co_filename)


def _state_of(generator: Any) -> Callable[[], Any] | None:
    """As a call that puts it back."""
    if isinstance(generator, np.random.Generator):
        return functools.partial(setattr, generator.bit_generator, "state", generator.bit_generator.state)
    if generator is random or type(generator) is random.Random:
        return functools.partial(generator.setstate, generator.getstate())
    if generator is np.random or type(generator) in (np.random.RandomState, torch.Generator):
        return functools.partial(generator.set_state, generator.get_state())
    return None


def _raise(stop: Stop) -> NoReturn:
    raise stop
