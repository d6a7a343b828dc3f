"""Notices where two names reach one piece of memory, so that a register, which is a copy, would not do."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NoReturn

from leapp_build.trace.numpy import bridge
from leapp_build.trace.python.leaves import Leaf
from leapp_build.trace.python.merge import shared_leaves
from leapp_build.trace.python.modes import column_of
from leapp_build.trace.python.outline import (
    Address,
    Fixed,
    Outline,
    Same,
)
from leapp_build.trace.python.paths import Paths
from leapp_build.trace.python.sharing import Span, Spans, overlap
from leapp_build.trace.python.slots import Slots
from leapp_build.trace.recorder.layout import Layout
from leapp_build.trace.recorder.object_scan import span_of


class Aliases:
    def __init__(self, paths: Paths, slots: Slots) -> None:
        self._paths, self._slots, self._facts, self._recorder = paths, slots, paths.facts, paths.recorder
        self.note_made({})
        paths.on_write = self._on_write

    def note_made(self, objects: Mapping[Address, Any]) -> None:
        """Those that stand for the registers on the running path."""
        self._made, self._made_for = Spans(objects.values()), {id(each): key for key, each in objects.items()}

    def keep_together(self, outline: Outline) -> None:
        """Memory that is written into, and that two names reach, must stay one."""
        parts = outline.parts
        columns = {column_of(each)[0] for each in shared_leaves(outline.leaves, outline.snapshot, set())}
        if shared := columns - self._facts.shared:
            self._facts.shared |= shared
            self._paths.has_learnt |= bool(shared & self._facts.written)
        written = Spans(tensor for tensor, _ in self._facts.memory.values())
        leaves = {key: part for key, part in parts.items() if isinstance(part, Leaf) and part.kind.has_memory}
        aliased = self._facts.shared & self._facts.written
        kept = Spans(leaf.held for key, leaf in leaves.items() if column_of(key)[0] in aliased)
        first: dict[Span | None, Address] = {}
        for address, leaf in leaves.items():
            span = span_of(leaf.held)
            if written.meeting(span) or (kept.meeting(span) and self._paths.old.meeting(span)):
                tensor = leaf.held if leaf.kind.family == "tensor" else bridge.as_tensor(leaf.held)
                if self._recorder.memory.varies(tensor):
                    self._refuse(address, "keeps a view, at a traced index, of memory that is written")
                parts[address] = Fixed(Layout, (leaf.kind.family, Layout.of(tensor)))
            elif kept.meeting(span) and (other := first.setdefault(span, address)) != address:
                if leaves[other].kind != leaf.kind:
                    self._refuse(address, f"is a view of `{self._slots.name_of(other)}`, and one is written into")
                parts[address] = Same(other)
            elif kept.meeting(span) and any(each != span and overlap(each, span) for each in first):
                self._refuse(address, "shares a part of its memory with other state that is written")

    def check_copies(self, leaves: dict[Address, Leaf]) -> None:
        """A copy that lasts into the next tick is wrong if that tick writes into it or into an original."""
        facts, kept = self._facts, {key: leaf.held for key, leaf in leaves.items() if leaf.kind.has_memory}
        written = [held for key, held in kept.items() if column_of(key)[0] in facts.written]
        lasting, changing = Spans(kept.values()), Spans([*written, *(tensor for tensor, _ in facts.memory.values())])
        for place, arrays in self._paths.copies:
            if lasting.meeting(span_of(arrays[0])):
                facts.keeps_copies = True
                if place not in facts.keep_aliases and any(changing.meeting(span_of(each)) for each in arrays):
                    facts.keep_aliases.add(place)
                    self._paths.has_learnt = True

    def _on_write(self, span: Span | None) -> None:
        for each in self._made.meeting(span):
            if (column := column_of(self._made_for[id(each)])[0]) not in self._facts.written:
                self._facts.written.add(column)
                self._paths.has_learnt |= column in self._facts.shared or self._facts.keeps_copies

    def _refuse(self, address: Address, problem: str) -> NoReturn:
        self._slots.refuse(address, problem, "keep a copy")
