"""Decides what becomes of a container that changes its length, and of state that takes too many forms.

A container is first taken for a log, then followed item by item, then by its end alone, and at last refused.
"""

from __future__ import annotations

import collections
import math
from collections.abc import Collection, Sequence
from typing import Any

from leapp_build.aten.private.modules import HOOKS
from leapp_build.trace.python import limits
from leapp_build.trace.python.effects import Reach
from leapp_build.trace.python.fields import fields_of
from leapp_build.trace.python.leaves import BOOL, INT, Leaf
from leapp_build.trace.python.modes import Mode, Register, Transition
from leapp_build.trace.python.outline import (
    Address,
    Holder,
    Outline,
    Position,
    Same,
    assign,
)
from leapp_build.trace.python.paths import Paths
from leapp_build.trace.python.slots import Slots
from leapp_build.trace.python.stops import Refusal, Restart, TailTooShort
from leapp_build.trace.python.tail import Tail
from leapp_build.trace.python.unknown import Source, Unknown

_LONG, _MANY_RUNS = 24, 1000
_FEW_FLAGS = 4
_GROWS = f"can grow past {limits.MOST_ITEMS} items, and an output depends on it"
_BOUND_IT = "give it a bound, such as a deque's `maxlen`, or keep it in a tensor of fixed size"


class Growth:
    def __init__(self, paths: Paths, slots: Slots, modes: Sequence[Mode], registers: Collection[Register]) -> None:
        """`modes` and `registers` grow as the runs find more."""
        self._paths, self._slots, self._modes, self._registers = paths, slots, modes, registers
        self._facts, self._start = paths.facts, paths.start
        self._first_lengths: dict[Address, int] = {}
        self._watched: set[Address] = set()
        self.long: list[Address] = []
        """Containers that may be growing for ever."""
        paths.on_excess = self._on_excess

    def notice_length(self, address: Address, holder: Holder, outline: Outline) -> None:
        length = len(holder.keys)
        if self._first_lengths.setdefault(address, length) == length or Position in map(type, address):
            return
        is_long = length > (_LONG if self._paths.runs < _MANY_RUNS else _LONG // 4)
        is_hooks = self._slots.name_of(address).endswith(HOOKS)  # torch keeps these tables, so they cannot be replaced.
        if address not in self._facts.logs and not is_hooks:
            self._facts.logs.add(address)
            self._facts.as_logs.add(problem := self._slots.problem(address, "changes its length"))
            self._facts.keyed_logs.update([problem] if issubclass(holder.kind, set | dict) else [])
            first = self._start.contents.get(id(held := outline.held[address]))
            items = [*outline.snapshot.contents[id(held)].fields.values(), *(first.fields.values() if first else ())]
            is_plain = type(held).__module__ in ("builtins", "collections")
            source = Source(is_container=is_plain, holds=self._slots.reach_of(items) & ~Reach.RECORDS)
            source.holds |= Reach.NOTHING if source.is_container else self._slots.reach_of(held)
            source.holds |= Reach.OBJECTS if _shares_an_item(address, outline) else Reach.NOTHING
            self._slots.give_up(address, Unknown(problem, source=source))
        elif holder.kind is list and len(address) == 2 and is_long and address not in self._facts.tails:
            self._facts.tails[address] = self._paths.has_learnt = True
        elif address not in self._facts.unknown and length > limits.MOST_ITEMS:
            self._too_many(address, _GROWS)
        elif is_long and (holder.extra or math.inf) > limits.MOST_ITEMS and address not in self._watched:
            self._watched.add(address)
            self.long.append(address)

    def cut_tails(self) -> None:
        for address in filter(self._facts.tails.get, self._facts.tails):
            held = (fields_of(self._start.contents[address[0]].holder) or {}).get(address[1])
            if type(held) is list and len(held) > self._facts.tail_length:
                if self._start.again().slots_holding(held)[1:]:
                    raise TailTooShort(math.inf)
                assign(self._start, address, Tail(held, self._facts.tail_length))

    def step_of(self, address: Address, transitions: Sequence[Transition]) -> Transition | None:
        """The latest path on which the container gets longer."""
        parts = (mode.parts.get(address) for mode in self._modes)
        lengths = [len(part.keys) if isinstance(part, Holder) else 0 for part in parts]
        return next((each for each in transitions[::-1] if lengths[each.following] > lengths[each.mode] > 0), None)

    def check_length(self, address: Address, outline: Outline) -> None:
        part = outline.parts.get(address)
        if isinstance(part, Holder) and len(part.keys) > limits.MOST_ITEMS:
            self._too_many(address, _GROWS)

    def check_modes(self) -> None:
        if len(self._modes) > limits.MOST_MODES:
            self._too_many(self._most_varied(), f"takes the state past {limits.MOST_MODES} modes")

    def _most_varied(self) -> Address:
        seen: dict[Address, set[Any]] = collections.defaultdict(set)
        for mode in self._modes:
            for address, part in mode.parts.items():
                seen[address].add(part.kind if isinstance(part, Leaf) else part)
        return max(seen, key=lambda address: len(seen[address]))

    def _on_excess(self) -> None:
        if len(self._modes) > limits.MOST_COMBINATIONS:
            message = f"takes so many forms that over {limits.MOST_RUNS:,} runs do not cover them"
            self._slots.refuse(self._most_varied(), message, _BOUND_IT)

    def _too_many(self, address: Address, problem: str) -> None:
        """A set, a flag or a counter may be what bounds it. Then only some of their values go with each length."""
        facts, inputs = self._facts, set(self._paths.tested_inputs())
        tested = [each for each in self._registers if each.value in inputs and each.address not in facts.options]
        flags = {each.address for each in tested if each.kind == BOOL and each.rows is None}
        counters = {each.address for each in tested if each.kind == INT}
        facts.first_excess = facts.first_excess or self._slots.problem(address, problem, _BOUND_IT)
        if guards := facts.keyed_logs & facts.guessed_at & facts.as_logs:
            for guard in guards:
                facts.read_log(guard)
        elif 0 < len(flags) <= _FEW_FLAGS and not facts.listed_flags:
            facts.listed_flags |= flags
        elif counters and not facts.listed:
            facts.listed |= counters
        else:
            self._paths.end(Refusal(facts.first_excess))
        self._paths.end(Restart())


def _shares_an_item(container: Address, outline: Outline) -> bool:
    """Whether a new object is both in it and elsewhere."""
    places = ((key, part.place) for key, part in outline.parts.items() if isinstance(part, Same))
    depth, pairs = len(container), ((key, place) for key, place in places if isinstance(place, tuple))
    return any((first[:depth] == container) != (second[:depth] == container) for first, second in pairs)
