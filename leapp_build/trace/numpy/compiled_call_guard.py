"""The safety net: notices a traced value on its way into compiled code, which can read memory with no hook at all.

Python shows a trace function each instruction but not its operands, so the arguments of a call are taken to be the
values that its expression names, and those that calls within the expression returned.
"""

from __future__ import annotations

import functools
import itertools
import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from types import BuiltinFunctionType, FrameType
from typing import Any, Literal, Protocol

from leapp_build.code_owner import owner_of
from leapp_build.trace.numpy.callsites import CallSite, call_sites, resolve
from leapp_build.trace.numpy.compiled import compiled_name, compiled_setter

_CONTAINERS = (list, tuple, deque, set, dict)
_CALL_THEIR_ARGUMENT = (map, filter, functools.partial, functools.reduce, itertools.starmap)
_METADATA = {"shape", "ndim", "size", "dtype", "itemsize", "nbytes", "strides", "device"}
_NUMPY, _TORCH = (f"{os.sep}{name}{os.sep}" for name in ("numpy", "torch"))
_STEPS_AFTER_A_NODE = 5_000
"""Enough to see what joins two nodes. What runs longer is a simulator or the like, which the guard would slow down."""


class Values(Protocol):
    """What the guard needs to know of the front."""

    types: tuple[type, ...]

    def active(self) -> bool: ...

    def in_node(self) -> bool: ...

    def written(self, array: Any) -> None: ...

    def entered(self, values: Iterable[Any], callee: str) -> None:
        """Compiled code is about to run, with these values within its reach."""


class CompiledCallGuard:
    def __init__(self, values: Values) -> None:
        self.values = values
        self.is_running = False
        self._steps_left = 0
        self._displaced_tracer: Any = None
        self._displaced: list[tuple[FrameType, Any, bool, bool]] = []

    def __enter__(self) -> CompiledCallGuard:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def notice(self, value: Any = None) -> None:
        """Start if need be, and take `value` as the result of the instruction that is running."""
        if self.values.in_node():
            self._steps_left = _STEPS_AFTER_A_NODE
        elif not self.is_running:
            return
        innermost = None
        for frame in _running_frames():
            if _kind(frame.f_code.co_filename) not in ("user", "library"):
                continue
            innermost, tracer = innermost or frame, frame.f_trace
            if not isinstance(tracer, _FrameTracer):
                if not self.is_running:
                    self._displaced.append((frame, frame.f_trace, frame.f_trace_lines, frame.f_trace_opcodes))
                tracer = self._attach(frame)
            elif tracer.watched_under is frame.f_back:
                break
            tracer.watched_under = frame.f_back
        if not self.is_running:
            self.is_running, self._displaced_tracer = True, sys.gettrace()
            sys._getframe().f_trace_opcodes = True  # Python 3.12 reports instructions only if a frame asked first.
            sys.settrace(self._on_call)
        if innermost:
            _hand_to(innermost, value)

    def goes_on(self) -> bool:
        """Count a step, and stop after too many outside a node."""
        if self.is_running and not self.values.in_node():
            self._steps_left -= 1
            if self._steps_left <= 0:
                self.stop()
        return self.is_running

    def stop(self) -> None:
        if self.is_running:
            self.is_running = False
            sys.settrace(self._displaced_tracer)
            for frame in _running_frames():
                if isinstance(frame.f_trace, _FrameTracer):
                    frame.f_trace, frame.f_trace_lines, frame.f_trace_opcodes = None, True, False
            while self._displaced:
                frame, frame.f_trace, frame.f_trace_lines, frame.f_trace_opcodes = self._displaced.pop()

    def _attach(self, frame: FrameType) -> _FrameTracer:
        frame.f_trace = tracer = _FrameTracer(self, frame)
        frame.f_trace_lines, frame.f_trace_opcodes = False, True
        return tracer

    def _on_call(self, frame: FrameType, event: str, argument: Any) -> Any:
        kind = _kind(frame.f_code.co_filename)
        if kind == "trusted" or not self.goes_on():
            return None
        caller = frame.f_back or frame
        # A library that is loading goes unwatched: that would cost seconds, and it has no traced value yet.
        wanted = (
            kind == "user"
            or (kind != "import" and isinstance(caller.f_trace, _FrameTracer))
            or (kind == "library" and _kind(caller.f_code.co_filename) == "trusted")
        )
        return self._attach(frame) if wanted and self.values.active() else None


class _FrameTracer:
    def __init__(self, guard: CompiledCallGuard, frame: FrameType) -> None:
        self._guard, self._values = guard, guard.values
        self._sites = call_sites(frame.f_code)
        self.results: dict[int, Any] = {}
        """What the instruction at each offset last gave."""
        self.watched_under: FrameType | None = None
        """The calling frame, once all that are further out are watched too."""

    def __call__(self, frame: FrameType, event: str, argument: Any) -> _FrameTracer | None:
        if not self._guard.goes_on():
            return None
        if event == "opcode":
            if (site := self._sites.get(frame.f_lasti)) and self._values.active():
                self._check(frame, site)
        elif event == "return" and frame.f_back is not None:
            _hand_to(frame.f_back, argument)
        return self

    def _check(self, frame: FrameType, site: CallSite) -> None:
        leaves = self._values.types
        results = [value for offset, value in self.results.items() if site.start <= offset < frame.f_lasti]
        head = resolve(site.paths[0], frame, leaves)[0] if site.paths else None

        def named() -> Iterator[Any]:
            resolved = (resolve(path, frame, leaves) for path in site.paths)
            return (value for value, attribute in resolved if attribute not in _METADATA)

        if site.stores:
            callee = compiled_setter(head)
        else:
            callee = _first_compiled(_within(head), leaves) or _first_compiled(results, leaves)
            if any(head is each for each in _CALL_THEIR_ARGUMENT):
                callee = _first_compiled(named(), leaves)
        if callee is not None:
            self._values.entered((item for value in (*named(), *results) for item in _within(value)), callee)


def _first_compiled(candidates: Iterable[Any], leaves: tuple[type, ...]) -> str | None:
    names = (compiled_name(each) for each in candidates if not issubclass(type(each), leaves))
    return next((name for name in names if name is not None), None)


def _within(value: Any) -> Iterator[Any]:
    """The value, or the items of nested containers, or what a bound method or a partial holds."""
    pending, seen = [value], set()
    while pending:
        value = pending.pop()
        kind = type(value)
        if not issubclass(kind, _CONTAINERS):
            yield value
            if kind is BuiltinFunctionType and not isinstance(value.__self__, _CONTAINERS):
                yield value.__self__
            elif kind is functools.partial:
                pending += [value.args, value.keywords]
        elif id(value) not in seen:
            seen.add(id(value))
            pending += dict.values(value) if issubclass(kind, dict) else value


def calling_code() -> Literal["user", "library", "import"]:
    """Whose code called NumPy: "import" while a library is loading."""
    through_library = False
    for frame in _running_frames():
        path = frame.f_code.co_filename
        kind = _kind(path)
        if kind == "import":
            return kind
        if kind == "user":
            return "library" if through_library else kind
        through_library |= kind == "library" and _NUMPY not in path
    return "library"


def _hand_to(frame: FrameType, value: Any) -> None:
    tracer: Callable[..., Any] | None = frame.f_trace
    if isinstance(tracer, _FrameTracer):
        tracer.results[frame.f_lasti] = value


def _running_frames() -> Iterator[FrameType]:
    frame = sys._getframe().f_back
    while frame is not None:
        yield frame
        frame = frame.f_back


@functools.cache
def _kind(path: str) -> Literal["trusted", "import", "standard", "library", "user"]:
    if path.startswith("<frozen importlib"):
        return "import"
    owner = owner_of(path)
    if owner == "user":
        return owner
    if owner == "ours" or _TORCH in path:
        return "trusted"
    return owner if owner == "standard" else "library"
