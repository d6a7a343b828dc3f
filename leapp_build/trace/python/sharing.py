"""A tape and a memory on which the same computation is the same value, in every run of a tick.

That is how a run knows the tests that an earlier run made, and why paths that compute the same need no merging.
"""

from __future__ import annotations

import bisect
import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch

from leapp_build.aten.tensors import to_array
from leapp_build.errors import Diagnostic
from leapp_build.ir.tensors import Array
from leapp_build.trace.recorder.blocks import Block
from leapp_build.trace.recorder.layout import Layout
from leapp_build.trace.recorder.memory import Memory
from leapp_build.trace.recorder.object_scan import span_of
from leapp_build.trace.recorder.tape import Size, Tape
from leapp_build.trace.recorder.values import Constant, Form, Phase, Refused, Value

Span = tuple[int, int]


class Spans:
    """Finds the arrays whose addresses reach into a range."""

    def __init__(self, arrays: Iterable[Any]) -> None:
        found = [(span, array) for array in arrays if (span := span_of(array)) and span[0] < span[1]]
        self._arrays = sorted(found, key=lambda each: each[0])
        self._starts = [span[0] for span, _ in self._arrays]
        self._reach, furthest = [], 0
        for span, _ in self._arrays:
            self._reach.append(furthest := max(furthest, span[1]))

    def meeting(self, span: Span | None) -> list[Any]:
        if span is None or span[0] == span[1]:
            return []
        near = self._arrays[bisect.bisect_right(self._reach, span[0]) : bisect.bisect_left(self._starts, span[1])]
        return [array for own, array in near if own[1] > span[0]]


def overlap(first: Span | None, second: Span | None) -> bool:
    return first is not None and second is not None and first[0] < second[1] and second[0] < first[1]


class SharingTape(Tape):
    def __init__(self) -> None:
        super().__init__()
        self._made: dict[Any, Any] = {}
        self.has_sizes_by_data = False

    def once(self, key: Any, make: Callable[[], Any]) -> Any:
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]

    def call(
        self, target: str, args: Sequence[Any], kwargs: Mapping[str, Any], forms: list[Form], **options: bool
    ) -> list[Value]:
        make = super().call
        key = target, frozen(args), frozen(sorted(kwargs.items())), tuple(form[:2] for form in forms)
        values: list[Value] = self.once(key, lambda: make(target, args, kwargs, forms, **options))
        self.has_sizes_by_data |= any(each.form.by_data and each.form.number is None for each in values)
        return values

    def literal(self, data: torch.Tensor) -> Value:
        make = super().literal
        value: Value = self.once(("literal", content_of(data)), lambda: make(data))
        return value

    def refused(self, form: Form, message: str, hint: str, given: Sequence[Value] = ()) -> Value:
        made = super().refused(form, message, hint, given)
        assert isinstance(made, Refused)
        return self.unknown(form, made.problem)

    def unknown(self, form: Form, problem: Diagnostic, at: object = None) -> Value:
        origin, tick = self.origin(), self.tick_of()
        value: Value = self.once((form, problem, at), lambda: Refused(form, origin, tick, problem=problem))
        return value

    def number(self, value: Value, plain: Any) -> Value:
        make = super().number
        found: Value = self.once(("number", value), lambda: make(value, plain))
        return found

    def size(self, value: Value, axis: int) -> Size:
        make = super().size
        found: Size = self.once(("size", value, axis), lambda: make(value, axis))
        return found


class SharingMemory(Memory):
    """That of one run. `old` is the memory that the program's objects held when the tick began."""

    tape: SharingTape

    def __init__(self, tape: SharingTape, old: Spans) -> None:
        super().__init__(tape)
        self._old = old
        self.follows_program = True
        """False while we undo or merge what the program wrote."""
        self.written: list[tuple[torch.Tensor, Array | None]] = []
        """Old memory that the program wrote, and the addresses if it wrote only some."""
        self.unnamed: list[tuple[torch.Tensor, Value]] = []
        """Memory that the program read, that it had not written, and that no known object holds."""

    def write(
        self, tensor: torch.Tensor, value: Value, scattered: Array | None = None, root: Value | None = None
    ) -> None:
        view = self.view(tensor, self.tape.horizon) if root is not None else None
        place = view.root if view else tensor
        if self.follows_program and self._old.meeting(span_of(place)):
            self.written.append((place, scattered))
        super().write(tensor, value, scattered, root)

    def _constant(
        self, block: Block, tensor: torch.Tensor, layout: Layout, horizon: Phase, needed: Array | None
    ) -> Value:
        constant = super()._constant(block, tensor, layout, horizon, needed)
        assert isinstance(constant, Constant)
        if self._old.meeting(layout[:2]):
            key: Any = layout, None if needed is None else needed.tobytes()
        else:
            key = "unnamed", content_of(constant.data)
        value: Value = self.tape.once(key, lambda: constant)
        if key[0] == "unnamed" and self.follows_program:
            self.unnamed.append((tensor, value))
        return value


def content_of(data: torch.Tensor) -> tuple[Any, ...]:
    return data.dtype, tuple(data.shape), hashlib.sha256(to_array(data.detach().clone()).tobytes()).digest()


def frozen(argument: Any, stand_in: Callable[[Value], Any] = lambda value: value) -> Any:
    """As a key, in which 1, 1.0 and True differ, and so do 0.0 and -0.0."""
    if isinstance(argument, Value):
        return stand_in(argument)
    if isinstance(argument, list | tuple):
        return tuple([frozen(each, stand_in) for each in argument])
    return repr(argument)
