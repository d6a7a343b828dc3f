"""Finishes a node: gives each scratch buffer its place, and writes the calls of the sections."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from leapp_build.codegen.c.tensor import Buffer
from leapp_build.codegen.c.unit import Unit
from leapp_build.codegen.c.writer import Branch, Section, short_name

_ALIGNMENT = 64


@dataclass(frozen=True)
class Function:
    sections: Sequence[Section]
    lines: Sequence[str]
    buffers: Sequence[Buffer]
    """All that it touches."""
    can_fail: bool

    @property
    def scratch(self) -> set[str]:
        return {each.dtype for each in self.buffers if each.home == "scratch"}


def finish(unit: Unit, body: Sequence[Section | Branch]) -> Function:
    steps = list(_in_order(body))
    touched = [list(each.buffers) if isinstance(each, Section) else [each.condition.views[0].buffer] for each in steps]
    offsets = _share_memory(unit, touched)

    def pointer(buffer: Buffer) -> str:
        if buffer.home == "scratch":
            return f"{arena_name(buffer.dtype)} + {offsets[buffer]}".removesuffix(" + 0")
        return buffer.name

    def calls(items: Sequence[Section | Branch]) -> Iterator[str]:
        for item in items:
            if isinstance(item, Section):
                call = f"{item.name}({', '.join(map(pointer, item.buffers))})"
                yield f"if ((status = {call}) != 0) return status;" if item.can_fail else f"{call};"
                continue
            view = item.condition.views[0]
            base = arena_name("bool") if view.buffer in offsets else view.buffer.name
            yield f"if ({base}[{offsets.get(view.buffer, 0) + view.offset}]) {{"
            for side, end in zip(item.sides, ("} else {", "}"), strict=True):
                yield from (f"    {line}" for line in calls(side))
                yield end

    sections = [each for each in steps if isinstance(each, Section)]
    buffers = dict.fromkeys(buffer for each in touched for buffer in each)
    return Function(sections, list(calls(body)), list(buffers), any(each.can_fail for each in sections))


def arena_name(dtype: str) -> str:
    return "flags" if dtype == "bool" else short_name(dtype)


def _in_order(body: Sequence[Section | Branch]) -> Iterator[Section | Branch]:
    for item in body:
        yield item
        for side in item.sides if isinstance(item, Branch) else ():
            yield from _in_order(side)


def _share_memory(unit: Unit, touched: Sequence[Sequence[Buffer]]) -> dict[Buffer, int]:
    """A buffer takes the first gap that is large enough, and leaves it after the last step that touches it."""
    last = {buffer: step for step, buffers in enumerate(touched) for buffer in buffers}
    offsets: dict[Buffer, int] = {}
    live: list[Buffer] = []
    for step, buffers in enumerate(touched):
        live = [each for each in live if last[each] >= step]
        for buffer in (each for each in buffers if each.home == "scratch" and each not in offsets):
            line = _ALIGNMENT // np.dtype(buffer.dtype).itemsize
            start, multiple = 0, line if buffer.size >= line else 1
            for other in sorted((each for each in live if each.dtype == buffer.dtype), key=offsets.__getitem__):
                if start + buffer.size <= offsets[other]:
                    break
                start = -(-(offsets[other] + other.size) // multiple) * multiple
            offsets[buffer] = start
            live.append(buffer)
            unit.scratch[buffer.dtype] = max(unit.scratch.get(buffer.dtype, 1), start + buffer.size)
    return offsets
