"""Finds the modes and registers of the state that a tick leaves for the next.

The tick is run from each mode with its registers traced, which shows the modes that can follow. Once no run shows a new
mode, slot or register, the runs cover every tick there will ever be.
"""

from __future__ import annotations

import collections
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch.utils.hooks import RemovableHandle

from leapp_build.errors import Location
from leapp_build.trace.python import limits
from leapp_build.trace.python.aliases import Aliases
from leapp_build.trace.python.arithmetic import any_traced
from leapp_build.trace.python.choices import OneOf, chosen, held_in, is_choice, wrapped
from leapp_build.trace.python.fields import CONTAINERS, fields_of
from leapp_build.trace.python.growth import Growth
from leapp_build.trace.python.heap import WHICH, Snapshot
from leapp_build.trace.python.journal import overwrite
from leapp_build.trace.python.leaves import BOOL, FLOAT, INT, Kind, Leaf, made
from leapp_build.trace.python.modes import Mode, Register, Transition, column_of
from leapp_build.trace.python.opaque import changed_among, marks_of
from leapp_build.trace.python.outline import (
    Address,
    Fixed,
    Holder,
    Opaque,
    Outline,
    Position,
    Same,
    assign,
    changed_slots,
    without_repeats,
)
from leapp_build.trace.python.paths import Paths
from leapp_build.trace.python.slots import Slots
from leapp_build.trace.python.stops import Refusal, Restart, TooManyChoices
from leapp_build.trace.python.unknown import Source, Unknown, is_text, refusal_of
from leapp_build.trace.python.written import learn_written, trace_written
from leapp_build.trace.recorder.values import Form, Input, Value, same_data

_UNUSED_HOOK = 2**40


@dataclass
class State:
    paths: Paths
    line_of: Callable[[str], Location | None]
    modes: list[Mode] = field(default_factory=list)
    registers: dict[tuple[Address, Kind], Register] = field(default_factory=dict)
    memory: dict[int, Input] = field(default_factory=dict)
    transitions: list[Transition] = field(default_factory=list)
    has_traced_keys: bool = False

    def __post_init__(self) -> None:
        self._facts, self._start, self._recorder = self.paths.facts, self.paths.start, self.paths.recorder
        self._numbers: dict[Hashable, int] = {}
        self._seen: dict[Any, Any] = {}
        self._combinations: list[dict[Address, Any]] = []
        self._marks, self.slots = marks_of(self._start), Slots(self.paths, self.line_of)
        self._addresses, self._aliases = self.slots.addresses, Aliases(self.paths, self.slots)
        self.growth = Growth(self.paths, self.slots, self.modes, self.registers.values())
        self._facts.unknown |= {
            self._addresses.outermost(address): each for address, each in self._facts.unknown.items()
        }
        self.paths.list_integers, self.paths.on_many_unlike = self._list_integers, self._give_up_early

    def begin(self) -> None:
        """Find the first mode."""
        self._start.restore()
        self._mode_of(self._start)
        self.modes[0].next_hook = _UNUSED_HOOK

    def enter(self, number: int, plain: Mapping[Value, torch.Tensor] | None = None) -> None:
        """Put the program in a mode. Its registers are traced, unless they are to hold `plain` data."""
        mode, recorder = self.modes[number], self._recorder
        self._start.restore()
        mode.snapshot.restore()
        RemovableHandle.next_id = mode.next_hook
        for key, (tensor, addresses) in self._facts.memory.items():
            if plain is None:
                value = Input(Form.of(tensor), self.paths.tape.origin(), self.paths.tick)
                trace_written(self.paths, tensor, addresses, self.memory.setdefault(key, value))
            else:
                overwrite(tensor, plain[self.memory[key]])
        objects: dict[Address, Any] = {}
        is_known = not number and self._facts.leaves_first_mode
        given_up = [address for address in self._facts.unknown if isinstance(mode.parts.get(address), Holder)]
        for address, part in mode.parts.items():
            if any(address[:-1][: len(holder)] == holder for holder in given_up):
                continue  # The mode is older than that fact.
            if address in self._facts.unknown:
                assign(mode.snapshot, address, self._facts.unknown[address])
            elif isinstance(part, Same) and part.place in objects:
                assign(mode.snapshot, address, objects[part.place])
            elif isinstance(part, Fixed) and part.kind in (int, bool):
                assign(mode.snapshot, address, part.value)
            elif isinstance(part, Leaf):
                register, row = (None, None) if is_known else self.register_at(address, part.kind)
                if register is None and id(part.held) in self._start.arrays:
                    continue
                traced = ((register and self.value_at(address, part.kind)) or part.value) if plain is None else None
                data = plain[register.value][... if row is None else row] if register and plain else part.data
                if traced and part.kind == FLOAT and column_of(address)[0] in self._facts.float32:
                    self.paths.tape.float32_numbers.add(traced)
                objects[address] = made(part.kind, traced, data, recorder)
                assign(mode.snapshot, address, objects[address])
                if register and traced and address[-1] == WHICH:
                    self.paths.logic.options[traced] = self._facts.options[column_of(address)[0]]
        for address, choice in mode.choices.items() if plain is not None else ():
            assign(mode.snapshot, address, chosen(choice, vars(choice)[WHICH], self._facts))
        self._aliases.note_made(objects)

    def register_at(self, address: Address, kind: Kind) -> tuple[Register | None, int | None]:
        column, row = column_of(address)
        if (column, kind) not in self._facts.varying:
            return None, None
        column, row = (address, None) if kind.form.trials else (column, row)
        if (column, kind) not in self.registers:
            value = Input(kind.form, self.paths.tape.origin(), self.paths.tick)
            self.registers[column, kind] = Register(column, kind, value)
            if kind == INT and (known := (self._facts.ranges or {}).get(column)):
                self.paths.logic.bounds.assume(value, known)
            if kind == FLOAT and column in self._facts.floats:
                self.paths.blurred[value] = column
        register = self.registers[column, kind]
        if row is not None and row >= (register.rows or 0):
            register.rows, register.value.form = row + 1, Form(kind.form.dtype, (row + 1, *kind.form.shape))
        return register, row

    def value_at(self, address: Address, kind: Kind) -> Value | None:
        register, row = self.register_at(address, kind)
        if register is None or row is None:
            return None if register is None else register.value
        return self.paths.tape.op("select.int", register.value, 0, row, like=register.value, shape=kind.form.shape)

    def leave(self, results: dict[str, Value]) -> None:
        """Note where the running path ends."""
        self.growth.cut_tails()
        end, memory = self._start.again(), self._recorder.memory
        learn_written(self.paths, self.slots)
        for number in set(self._start.moved()) - self._facts.renewed:
            problem = self.slots.problem(
                (number,), "is given other memory or another shape in place", "assign a new tensor"
            )
            self.paths.end(Refusal(problem, certain=False))
        for number in changed_among(self._marks, self._start):
            self.slots.refuse((number,), "changes, and the trace cannot look into it", "keep its value in an attribute")
        self._learn_slots(end)
        following, leaves = self._mode_of(end)
        if not following and self._facts.leaves_first_mode:
            self._facts.leaves_first_mode = False
            self.paths.end(Restart())
        self._aliases.check_copies(leaves)
        held = {key: memory.read(tensor) for key, (tensor, _) in self._facts.memory.items()}
        if not self.paths.is_void:
            self.transitions.append(Transition(self.paths.mode, self.paths.condition, following, results, leaves, held))

    def outline(self, snapshot: Snapshot) -> Outline:
        def of(snapshot: Snapshot) -> Outline:
            outline = Outline(snapshot, self._addresses.is_old, self._recorder, self._facts.unknown.__contains__)
            outline.asks_for_identity = self._facts.asks_for_identity
            return outline.add(
                each for each in without_repeats(self._facts.slots) if self._addresses.outermost(each) == each
            )

        if not self._facts.merges_choices:
            return of(snapshot)
        snapshot.restore()
        return of(wrapped(snapshot, [*self._choices(of(snapshot))], self._facts, self._recorder))

    def _choices(self, outline: Outline) -> Iterator[tuple[Address, Any, Leaf | None]]:
        """Every Enum, text and None, and the leaves in slots that hold one at other times."""
        optional = self._facts.optional
        for address, held, leaf in held_in(outline):
            column = column_of(address)[0]
            if leaf is not None:
                self._seen.setdefault((column, "leaf"), leaf)
            if is_choice(held):
                self._seen[column, "choice"] = True
            if column not in optional and all((column, each) in self._seen for each in ("leaf", "choice")):
                optional[column], self.paths.has_learnt = self._seen[column, "leaf"], True
            if is_choice(held) or column in optional:
                yield address, held, optional.get(column)

    def _mode_of(self, snapshot: Snapshot) -> tuple[int, dict[Address, Leaf]]:
        parts = self._structure(outline := self.outline(snapshot))
        # One that the outline reaches by a new way, and not by its own, could not be told from a copy.
        if aliased := {
            each
            for each in outline.met.keys() & self._addresses.by_value
            if self._addresses.outermost((each,)) == (each,)
        }:
            self._facts.aliased |= aliased
            self.paths.has_learnt = True
        key = tuple(
            (address, (Leaf, part.kind) if isinstance(part, Leaf) else (type(part), part))
            for address, part in parts.items()
        )
        if key not in self._numbers:
            self._numbers[key] = len(self.modes)
            choices = {address: held for address, held in outline.held.items() if type(held) is OneOf}
            self.modes.append(Mode(outline.snapshot, parts, choices, RemovableHandle.next_id))
            self._count_combinations(outline)
            self.growth.check_modes()
        return self._numbers[key], {address: part for address, part in parts.items() if isinstance(part, Leaf)}

    def _count_combinations(self, outline: Outline) -> None:
        """One Enum may have any number of members: only several multiply."""
        self._combinations.append({address: held for address, held, _ in held_in(outline) if is_choice(held)})
        if len(self.modes) > limits.MOST_COMBINATIONS and not self._facts.merges_choices:
            different = {
                frozenset((key, id(type(each)), each) for key, each in mode.items()) for mode in self._combinations
            }
            values = collections.Counter(address for address, *_ in frozenset().union(*different))
            if len(different) > max(limits.MOST_COMBINATIONS, 2 * max(values.values(), default=0)):
                self.paths.end(TooManyChoices())

    def _structure(self, outline: Outline) -> dict[Address, Any]:
        parts: dict[Address, Any] = outline.parts
        self._aliases.keep_together(outline)
        for address, part in parts.items():
            if isinstance(part, Leaf):
                parts[address] = self._settle(address, part, parts)
            else:
                self._give_up_if_unknown(address, part, outline)
                is_keyed = isinstance(part, Holder) and issubclass(part.kind, set | dict)
                self.has_traced_keys |= is_keyed and any_traced([*part.keys])
        return parts

    def _give_up_if_unknown(self, address: Address, part: Any, outline: Outline) -> None:
        slots, held = self.slots, outline.held.get(address)
        if isinstance(part, Holder) and issubclass(part.kind, CONTAINERS):
            self.growth.notice_length(address, part, outline)
        elif isinstance(part, Opaque):
            problem = slots.problem(address, f"holds a new {type(held).__name__}, which the trace cannot look into")
            slots.give_up(address, Unknown(problem, source=Source(holds=slots.reach_of(held))))
        elif (
            type(held) is Unknown
            and address not in self._facts.unknown
            and not (is_text(held) and self._facts.keeps_texts)
        ):
            slots.give_up(address, self._carried(address, held))

    def _carried(self, address: Address, unknown: Unknown) -> Unknown:
        """What the next tick finds in a slot that this one leaves unknown."""
        if (refusal := refusal_of(unknown)).problem in self._facts.as_logs:
            return unknown
        message = f"{refusal.problem.message}; `{self.slots.name_of(address)}` carries it to the next tick"
        is_item = Position in map(type, address)  # Then its whole list is given up.
        source = Source(is_container=is_item, holds=self.slots.reach_of(unknown))
        return Unknown(replace(refusal.problem, message=message), refusal.certain, source=source)

    def _give_up_early(self, ends: Iterable[Snapshot]) -> None:
        """A log keeps paths apart until the tick's end shows what it is, and twelve conditional entries make 4,096."""
        before = len(self._facts.unknown)
        for end in ends:
            end.restore()
            self._learn_slots(now := self._start.again())
            for address, part in (outline := self.outline(now)).parts.items():
                if not isinstance(part, Leaf | Opaque):
                    self._give_up_if_unknown(address, part, outline)
        if len(self._facts.unknown) > before:
            self.paths.end(Restart())

    def _learn_slots(self, end: Snapshot) -> None:
        changed = (each for each in changed_slots(self._start, end) if not self._facts.renewed & {each, each[0]})
        if new := [each for each in map(self._addresses.slot, changed) if each not in self._facts.slots]:
            self._facts.slots |= dict.fromkeys(new)
            self.paths.has_learnt = True
            self._structure(self.outline(self._start))
            end.restore()

    def _settle(self, address: Address, leaf: Leaf, parts: dict[Address, Any]) -> Any:
        facts, column = self._facts, column_of(address)[0]
        if address[-1] == WHICH:
            options = facts.options.setdefault(column, [])
            if new := [each for each in self.paths.logic.cases(leaf.value) if each not in options]:
                facts.options[column], self.paths.has_learnt = sorted([*options, *new]), True
        if column in facts.keep_types:
            facts.floats.discard(column)
        elif leaf.kind in (INT, FLOAT) and self._seen.setdefault((column, "kind"), leaf.kind) != leaf.kind:
            self.paths.has_learnt |= column not in facts.floats
            facts.floats.add(column)
        if leaf.value in self.paths.tape.float32_numbers and column not in facts.float32:
            facts.float32.add(column)
            self.paths.has_learnt = True
        if leaf.kind == INT and column in facts.floats:
            leaf = Leaf(FLOAT, leaf.held, self.paths.tape.cast(leaf.value, torch.float64), leaf.data.double())
        if leaf.kind == BOOL and column in facts.listed_flags:
            return Fixed(bool, self.paths.decide(leaf.value, bool(leaf.data)))
        if leaf.kind == INT and column in facts.listed:
            if (known := int(leaf.data) if leaf.value.source is None else self.paths.integer(leaf.value)) is None:
                self.slots.refuse(
                    address, "is used where Python must know it, and has no bound", "limit it with `min` and `max`"
                )
            return Fixed(int, known)
        if (column, leaf.kind) not in facts.varying:
            before = self._seen.setdefault((address, leaf.kind), leaf.data)
            if leaf.value.source is not None or not same_data(before, leaf.data):
                facts.varying.add((column, leaf.kind))
                facts.varying.update((each, leaf.kind) for each in _further_on(column, address, parts))
                self.paths.has_learnt = True
        self.register_at(address, leaf.kind)
        return leaf

    def hold_numbers(self, plain: Mapping[Value, torch.Tensor]) -> None:
        """Put the attributes that hold a number back to this data."""
        for (address, kind), register in self.registers.items():
            if len(address) == 2 and register.rows is None and kind.family == "number":
                held = (fields_of(self._start.contents[address[0]].holder) or {}).get(address[1])
                if type(held) in (bool, int, float):
                    assign(self._start, address, plain[register.value].item())

    def _list_integers(self, inputs: list[Value]) -> None:
        integers = {each.value: each.address for each in self.registers.values() if each.kind == INT}
        if inputs and all(each in integers for each in inputs):
            self._facts.listed.update(integers[each] for each in inputs)  # type: ignore[index]
            self.paths.end(Restart())


def _further_on(column: Address, address: Address, parts: dict[Address, Any]) -> Iterator[Address]:
    """Each place in an inner list has its own register. If the last item varies, so will those that follow it."""
    depth = max((depth for depth, key in enumerate(column) if type(key) is Position), default=0)
    if depth and (*address[:depth], column[depth] + 1) not in parts:
        for place in range(column[depth], limits.MOST_ITEMS):
            yield *column[:depth], Position(place), *column[depth + 1 :]
