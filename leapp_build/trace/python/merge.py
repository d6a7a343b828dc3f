"""Makes one state of the states in which the paths through a statement end, where they have the same structure."""

from __future__ import annotations

import collections
import functools
import itertools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from leapp_build.trace.python.choices import OneOf, held_in, is_choice, wrapped
from leapp_build.trace.python.conditions import Condition
from leapp_build.trace.python.facts import Facts
from leapp_build.trace.python.heap import Snapshot
from leapp_build.trace.python.journal import Held, Journal
from leapp_build.trace.python.leaves import FLOAT, Leaf, common_kind, leaf_of, made
from leapp_build.trace.python.logic import Logic
from leapp_build.trace.python.outline import Address, Outline, assign, changed_slots, without_repeats
from leapp_build.trace.python.sharing import Spans
from leapp_build.trace.recorder.core import Recorder
from leapp_build.trace.recorder.object_scan import span_of
from leapp_build.trace.recorder.values import Value


@dataclass(eq=False)
class End:
    condition: Condition
    exit: Hashable
    """How the path left the statement. Paths that leave in different ways are not merged."""
    snapshot: Snapshot
    writes: list[Held]
    dead: set[int]
    """The cells of variables that will not be read again."""
    draws: dict[Any, int]
    guesses: collections.Counter[Any]
    error: BaseException | None = None
    leaves: dict[Address, Leaf] = field(default_factory=dict)
    shared: set[Address] = field(default_factory=set)
    """The leaves whose memory something else holds too."""


@dataclass
class Merge:
    start: Snapshot
    mark: int
    recorder: Recorder
    journal: Journal
    logic: Logic
    facts: Facts
    site: object
    result: int | None
    """The cell of the value that the statement gives, which may go to code that is not rewritten."""
    earlier: Sequence[list[Any]]
    """The `copies` of earlier merges. A copy of one of those stands for its originals too."""
    copies: list[list[Any]] = field(default_factory=list)
    """Each merged tensor whose originals are still held, followed by them. A write to one would miss the others."""
    blurred: list[Value] = field(default_factory=list)
    keeps_choices_apart: bool = False

    def groups(self, ends: Sequence[End]) -> list[list[End]]:
        by_exit: dict[Hashable, list[End]] = {}
        for end in ends:
            now = end.snapshot.placements
            moved = tuple((n, now[n].key) for n, before in self.start.placements.items() if now[n] is not before)
            by_exit.setdefault((end.exit, frozenset(end.draws.items()), moved), []).append(end)
        groups: dict[Hashable, list[End]] = {}
        for way, alike in by_exit.items():
            changed = (address for end in alike for address in changed_slots(self.start, end.snapshot))
            addresses = [address for address in without_repeats(changed) if address[0] not in alike[0].dead]
            outlines = [self._outline(end, addresses) for end in alike if alike[1:]]
            choices = self._choices(outlines)
            self.keeps_choices_apart |= bool(choices)
            for end, outline in itertools.zip_longest(alike, outlines):
                if choices and self.facts.merges_choices:
                    end.snapshot.restore()
                    held = [(key, outline.held[key], each) for key, each in choices.items() if key in outline.held]
                    end.snapshot = wrapped(end.snapshot, held, self.facts, self.recorder)
                    outline = self._outline(end, addresses)
                groups.setdefault((way, outline and self._structure(end, outline)), []).append(end)
        return list(groups.values())

    def enter(self, group: Sequence[End]) -> None:
        """Leave the program in the merged state."""
        journal, last = self.journal, group[-1]
        last.snapshot.restore()
        if not group[1:]:
            journal.write(last.writes)
            return
        conditions = [end.condition for end in group]
        real = next((i for i, each in enumerate(conditions) if self.logic.holds(each, self.logic.outcomes)), 0)
        places: dict[Any, Any] = {}
        for end in group:
            journal.write(end.writes)
            places |= journal.places_since(self.mark)
            journal.rewind(self.mark)
        contents = []
        for end in group:
            journal.write(end.writes)
            contents.append([journal.held(place) for place in places.values()])
            journal.rewind(self.mark)
        journal.write(
            Held(each[0].place, select(self.logic, conditions, [held.value for held in each]), each[real].data)
            for each in zip(*contents, strict=True)
        )
        for address in last.leaves:
            leaves = [end.leaves[address] for end in group]
            if all(_is_the_same(leaves[0], leaf) for leaf in leaves[1:]):
                continue
            assign(last.snapshot, address, new := merged(self.recorder, self.logic, conditions, leaves, real))
            if len({leaf.kind for leaf in leaves}) > 1 and (leaf := leaf_of(new, self.recorder)):
                self.blurred.append(leaf.value)
            if shared := [end.leaves[address].held for end in group if address in end.shared]:
                spans = Spans(shared)
                further = (each for arrays in self.earlier if spans.meeting(span_of(arrays[0])) for each in arrays[1:])
                self.copies.append([new, *{id(each): each for each in (*shared, *further)}.values()])

    @functools.cached_property
    def _copied(self) -> Spans:
        return Spans(arrays[0] for arrays in self.earlier)

    def _choices(self, outlines: Sequence[Outline]) -> dict[Address, Leaf | None]:
        """Where the paths hold different Enums, texts or None, with an example if some hold a leaf there."""
        found: dict[Address, list[tuple[Any, Leaf | None]]] = {}
        for address, held, leaf in (each for outline in outlines for each in held_in(outline)):
            found.setdefault(address, []).append((held, leaf))
        return {
            address: next((leaf for _, leaf in sides if leaf), None)
            for address, sides in found.items()
            if address[0] != self.result
            and len(sides) == sum(address in outline.held for outline in outlines)
            and any(is_choice(held) for held, _ in sides)
            and any(held is not sides[0][0] or type(held) is OneOf for held, _ in sides)
        }

    def _outline(self, end: End, addresses: list[Address]) -> Outline:
        end.snapshot.restore()
        self.journal.write(end.writes)
        outline = Outline(end.snapshot, self.start.found_in.__contains__, self.recorder)
        outline.asks_for_identity = self.facts.asks_for_identity
        outline.add(addresses)
        self.journal.rewind(self.mark)
        return outline

    def _structure(self, end: End, outline: Outline) -> Hashable:
        end.leaves = outline.leaves
        end.shared = shared_leaves(end.leaves, end.snapshot, end.dead)
        with_memory = ((address, leaf.held) for address, leaf in end.leaves.items() if leaf.kind.has_memory)
        end.shared |= {address for address, held in with_memory if self._copied.meeting(span_of(held))}

        def loosely(address: Address, part: Any) -> Any:
            if not isinstance(part, Leaf):
                return type(part), part
            apart = self.site in self.facts.keep_aliases and address in end.shared
            apart |= (
                part.kind.family == "tensor" and part.held.requires_grad and self.recorder.tape.open[-1].differentiates
            )
            kind = part.kind if self.site in self.facts.keep_types else part.kind.loosely()
            return (span_of(part.held), part.kind) if apart else kind

        return tuple((address, loosely(address, part)) for address, part in outline.parts.items())


def shared_leaves(leaves: dict[Address, Leaf], snapshot: Snapshot, dead: set[int]) -> set[Address]:
    """Those whose memory more than one slot of the snapshot holds."""
    if not (with_memory := {address: leaf for address, leaf in leaves.items() if leaf.kind.has_memory}):
        return set()
    alive = (content for number, content in snapshot.contents.items() if number not in dead)
    held = Spans(item for content in alive for item in content.fields.values() if id(item) in snapshot.arrays)
    return {address for address, leaf in with_memory.items() if held.meeting(span_of(leaf.held))[1:]}


def merged(recorder: Recorder, logic: Logic, conditions: Sequence[Condition], leaves: Sequence[Leaf], real: int) -> Any:
    """An object that is each leaf where its condition holds. It gets the data of the leaf numbered `real`."""
    kind = common_kind([leaf.kind for leaf in leaves])
    values = [recorder.tape.cast(leaf.value, kind.form.dtype) for leaf in leaves]
    value, narrow = select(logic, conditions, values), recorder.tape.float32_numbers
    if kind == FLOAT and any(leaf.kind.rounds_numbers or leaf.value in narrow for leaf in leaves):
        narrow.add(value)
    return made(kind, value, leaves[real].data, recorder)


def select(logic: Logic, conditions: Sequence[Condition], values: Sequence[Value]) -> Value:
    where: dict[Value, list[Condition]] = {}
    for condition, value in zip(conditions, values, strict=True):
        where.setdefault(value, []).append(condition)
    *others, result = where
    rest = logic.any(where[result])
    for value in reversed(others):
        own = logic.any(where[value])
        rest = logic.any((own, rest))
        result = logic.select(logic.value(logic.given(own, rest)), value, result)
    return result


def _is_the_same(first: Leaf, second: Leaf) -> bool:
    if first.held is second.held:
        return True
    if first.kind != second.kind:
        return False
    if not first.kind.has_memory:
        return first.value is second.value
    strides = [each.held.stride() if each.kind.family == "tensor" else each.held.strides for each in (first, second)]
    return span_of(first.held) == span_of(second.held) and strides[0] == strides[1] and first.value is second.value
