"""Watches a node's first tick as it really runs: what it can reach, what it changes, and what it calls."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from types import CellType, CodeType, FrameType
from typing import Any

import torch

from leapp_build.errors import Diagnostic, Location
from leapp_build.trace.frames import is_user_file, location, shown_path, stack
from leapp_build.trace.numpy import bridge, memory
from leapp_build.trace.patches.profiling import profiled, skip_import
from leapp_build.trace.python.arithmetic import any_traced
from leapp_build.trace.python.fields import MISSING, has_fields, put
from leapp_build.trace.python.heap import Snapshot, TooLarge
from leapp_build.trace.python.journal import overwrite
from leapp_build.trace.python.libraries import computing_files, role_of_frame
from leapp_build.trace.python.mentions import line_of
from leapp_build.trace.python.opaque import OpaqueObjects, latched
from leapp_build.trace.python.paths import unrecorded
from leapp_build.trace.python.sandbox import role_of
from leapp_build.trace.python.sharing import Spans
from leapp_build.trace.recorder.layout import Layout
from leapp_build.trace.recorder.object_scan import span_of
from leapp_build.trace.warp import arrays as warp_arrays


@dataclass(frozen=True)
class Repeat:
    """How to run a declared node's tick again, and the objects that it starts from."""

    run: Callable[[], Any]
    roots: tuple[Any, ...]
    ranges: Mapping[str, tuple[float, float]]
    """Of the inputs that have one."""


@dataclass(eq=False)
class Running:
    """A function of the program's that was running when the tick began."""

    frame: FrameType
    line: int
    cells: dict[str, CellType]
    """Stand for its variables."""
    is_called_again: bool = False

    def update(self, names: Iterable[str]) -> None:
        """From the function's latest call, if the first has returned."""
        frames = [frame for frame in stack() if frame.f_code is self.frame.f_code]
        if frames and self.frame not in frames:
            self.frame, self.is_called_again = frames[0], True
        variables = self.frame.f_locals
        for name in self.cells.keys() & set(names):
            if (value := variables.get(name, MISSING)) is not MISSING:
                put(self.cells[name], "cell_contents", value)


class Watch:
    def __init__(self, repeat: Repeat | None) -> None:
        self.repeat, self.start = repeat, Snapshot()
        self.running: list[Running] = []
        self.codes: set[CodeType] = set()
        self.later_codes: set[CodeType] = set()
        """What only the further runs of the tick called."""
        self.calls_out = self.is_too_large = False
        """Whether the tick called something that may act on the world or give another result each time."""
        self.saved: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
        """The memory that has been written since the tick began, with what it held then."""
        self.latch: Diagnostic | None = None
        """The problem, if a cache has kept a traced value."""
        self.written: set[int] = set()
        self._spans, self._counted = Spans(()), 0
        self.opaque = OpaqueObjects(self.start)
        with self._bounded():
            self.start.add(("", root) for root in (repeat.roots if repeat else ()))
            for frame in () if repeat else _program_frames():
                self._add_frame(frame)
        self.opaque.notice_new()

    def listening(self) -> contextlib.AbstractContextManager[None]:
        outer: Any = sys.getprofile()

        def on_event(frame: FrameType, event: str, argument: Any) -> None:
            if frame.f_globals.get("__file__") in passed:
                pass
            elif event == "call":
                if frame.f_code not in seen and not skip_import(frame, lambda importer: self._on_call(importer, seen)):
                    passed.update(computing_files(frame))
                    self._on_call(frame, seen)
            elif event == "return" and self.start.cached_codes and frame.f_code in self.start.cached_codes:
                self._on_cached(frame, argument)
            elif event == "c_call" and not self.calls_out and role_of_frame(frame) == "program":
                self.opaque.calls_next |= argument is next or argument.__name__ in ("__next__", "send")
                self.calls_out = role_of(argument) == "acts"
            if shares:
                outer(frame, event, argument)

        seen, passed = set[CodeType](), set[str]()
        shares = getattr(outer, "__code__", None) is on_event.__code__  # With the watch on another open node.
        return profiled(on_event)

    def line_of(self, path: str) -> Location | None:
        in_tick = line_of(path, self.codes | self.later_codes)
        return in_tick or line_of(path, [each.frame.f_code for each in self.running])

    def function_at(self, where: Location) -> str:
        codes = (*self.codes, *self.later_codes, *(each.frame.f_code for each in self.running))
        in_file = (code for code in codes if shown_path(code.co_filename) == where.file)
        around = [code for code in in_file if any(line == where.line for *_, line in code.co_lines())]
        return min(around, key=lambda code: (code.co_firstlineno, code.co_name)).co_name if around else ""

    def before_write(self, target: torch.Tensor) -> None:
        if self._counted != len(self.start.arrays):
            self._spans, self._counted = Spans(self.start.arrays.values()), len(self.start.arrays)
        for holder in self._spans.meeting(span_of(target)):
            self.written.add(id(holder))
            if id(holder) not in self.saved and (tensor := tensor_on(holder)) is not None:
                self.saved[id(holder)] = tensor, tensor.clone()

    @contextlib.contextmanager
    def rewound(self) -> Iterator[list[Snapshot]]:
        """Memory is as it was when the tick began. Afterwards all is as it is now, by the snapshot in the list."""
        with unrecorded():
            now = [self.start.again()]
            current = [(tensor, tensor.clone()) for tensor, _ in self.saved.values()]
            for tensor, data in reversed(self.saved.values()):
                overwrite(tensor, data)
        try:
            yield now
        finally:
            with unrecorded():
                self.start.restore()
                now[0].restore()
                for tensor, data in current:
                    overwrite(tensor, data)

    def _on_call(self, frame: FrameType, seen: set[CodeType]) -> None:
        code, role = frame.f_code, role_of_frame(frame)
        if role == "acts":
            self.calls_out |= role_of_frame(frame.f_back or frame) == "program"
        elif role != "program":
            seen.add(code)
        else:
            seen.add(code)
            self.codes.add(code)
            with unrecorded(), self._bounded():
                self.start.add_globals(code, frame.f_globals)
                self.opaque.notice_new()

    def _on_cached(self, frame: FrameType, result: Any) -> None:
        """Later ticks get the same object, as if it had always been there."""
        code = frame.f_code
        with unrecorded(), self._bounded():
            self.start.add([(code.co_name, result)] if has_fields(result) else [])
            arguments = [frame.f_locals.get(name) for name in code.co_varnames[: code.co_argcount]]
            if any_traced(result) and not any_traced(arguments):
                self.latch = self.latch or latched(code.co_name, location(code.co_filename, frame.f_lineno))

    def _add_frame(self, frame: FrameType) -> None:
        code, variables = frame.f_code, frame.f_locals
        names = (
            () if variables is frame.f_globals else sorted({*code.co_varnames, *code.co_cellvars, *code.co_freevars})
        )
        cells = {name: CellType(*[variables[name]] if name in variables else []) for name in names}
        self.start.add(sorted(cells.items(), key=lambda each: each[0] != "self"))
        self.start.add_globals(code, frame.f_globals)
        shared = {*code.co_cellvars, *code.co_freevars}.intersection(variables)
        for number, content in self.start.contents.items() if shared else ():
            # A closure holds the real cell.
            if type(content.holder) is CellType and (name := self.start.found_in[number]) in shared:
                cells |= {name: content.holder} if content.fields.get("cell_contents") is variables[name] else {}
        self.running.append(Running(frame, frame.f_lineno, cells))

    @contextlib.contextmanager
    def _bounded(self) -> Iterator[None]:
        try:
            yield
        except TooLarge:
            self.is_too_large = True


def tensor_on(holder: Any) -> torch.Tensor | None:
    """On the memory of a tensor or an array, if that can be written."""
    holder = warp_arrays.viewed(holder)
    if not isinstance(holder, torch.Tensor):
        if not (memory.is_numeric(holder) and holder.flags.writeable and min(holder.strides, default=0) >= 0):
            return None
        holder = bridge.as_tensor(holder)
    return None if Layout.of(holder).repeats else holder.detach()


def _program_frames() -> list[FrameType]:
    """Innermost first. After the user's first, only the user's: a launcher holds many objects, and no state."""
    frames: list[FrameType] = []
    is_past_user = False
    for frame in stack():
        is_user = is_user_file(frame.f_code.co_filename)
        frames += [frame] if role_of_frame(frame) == "program" and (is_user or not is_past_user) else []
        is_past_user |= is_user
    return frames
