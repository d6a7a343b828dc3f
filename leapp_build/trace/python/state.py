"""Finds the modes and registers of the state that a tick leaves for the next.

The tick is run from each mode with its registers traced, which shows the modes that can follow. Once no run shows a new
mode, slot or register, the runs cover every tick there will ever be.
"""

from __future__ import annotations

import collections
import math
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

import torch
from torch.utils.hooks import RemovableHandle

from leapp_build.aten.private.modules import HOOKS
from leapp_build.errors import Diagnostic, Location
from leapp_build.trace.numpy import bridge
from leapp_build.trace.python import limits
from leapp_build.trace.python.addresses import Addresses
from leapp_build.trace.python.arithmetic import any_traced
from leapp_build.trace.python.choices import OneOf, chosen, held_in, is_choice, wrapped
from leapp_build.trace.python.effects import Reach, reach_of
from leapp_build.trace.python.fields import CONTAINERS, fields_of
from leapp_build.trace.python.heap import WHICH, Snapshot
from leapp_build.trace.python.journal import overwrite
from leapp_build.trace.python.leaves import BOOL, FLOAT, INT, Kind, Leaf, made
from leapp_build.trace.python.merge import shared_leaves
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
from leapp_build.trace.python.sharing import Span, Spans, overlap
from leapp_build.trace.python.stops import Refusal, Restart, TailTooShort, TooManyChoices
from leapp_build.trace.python.tail import Tail
from leapp_build.trace.python.unknown import Source, Unknown, refusal_of
from leapp_build.trace.python.written import learn_written, trace_written
from leapp_build.trace.recorder.layout import Layout
from leapp_build.trace.recorder.object_scan import span_of
from leapp_build.trace.recorder.values import Form, Input, Value, same_data

_LONG, _MANY_RUNS = 24, 1000
_FEW_FLAGS = 4
_UNUSED_HOOK = 2**40
_GROWS = f"can grow past {limits.MOST_ITEMS} items, and an output depends on it"
_BOUND_IT = "give it a bound, such as a deque's `maxlen`, or keep it in a tensor of fixed size"


@dataclass
class State:
    paths: Paths
    line_of: Callable[[str], Location | None]
    modes: list[Mode] = field(default_factory=list)
    registers: dict[tuple[Address, Kind], Register] = field(default_factory=dict)
    memory: dict[int, Input] = field(default_factory=dict)
    transitions: list[Transition] = field(default_factory=list)
    has_learnt: bool = False
    has_traced_keys: bool = False
    long: list[Address] = field(default_factory=list)
    """Containers that may be growing for ever."""

    def __post_init__(self) -> None:
        self._facts, self._start, self._recorder = self.paths.facts, self.paths.start, self.paths.recorder
        self._numbers: dict[Hashable, int] = {}
        self._seen: dict[Any, Any] = {}
        self._combinations: list[dict[Address, Any]] = []
        self._made, self._marks = Spans(()), marks_of(self._start)
        self._made_for: dict[int, Address] = {}
        self._addresses = Addresses(self._start, self._facts)
        self._facts.unknown |= {
            self._addresses.outermost(address): each for address, each in self._facts.unknown.items()
        }
        self.paths.on_write, self.paths.list_integers = self._on_write, self._list_integers
        self.paths.forget = self._forget
        self.paths.on_excess = self._on_excess

    def name_of(self, address: Address) -> str:
        return self._start.name_of(address[0], *(key for key in address[1:] if key is not ...))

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
                register, row = self.register_at(address, part.kind)
                if register is None and id(part.held) in self._start.arrays:
                    continue
                traced = (self.value_at(address, part.kind) or part.value) if plain is None else None
                data = plain[register.value][... if row is None else row] if register and plain else part.data
                objects[address] = made(part.kind, traced, data, recorder)
                assign(mode.snapshot, address, objects[address])
                if register and traced and address[-1] == WHICH:
                    self.paths.logic.options[traced] = self._facts.options[column_of(address)[0]]
        for address, choice in mode.choices.items() if plain is not None else ():
            assign(mode.snapshot, address, chosen(choice, vars(choice)[WHICH], self._facts))
        self._made, self._made_for = Spans(objects.values()), {id(each): key for key, each in objects.items()}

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
        self._cut_tails()
        end, memory = self._start.again(), self._recorder.memory
        self.has_learnt |= learn_written(self.paths, self._refuse)
        for number in set(self._start.moved()) - self._facts.renewed:
            problem = self._problem((number,), "is given other memory or another shape in place", "assign a new tensor")
            self.paths.end(Refusal(problem, certain=False))
        for number in changed_among(self._marks, self._start):
            self._refuse((number,), "changes, and the trace cannot look into it", "keep its value in an attribute")
        changed = (each for each in changed_slots(self._start, end) if not self._facts.renewed & {each, each[0]})
        if new := [each for each in map(self._addresses.slot, changed) if each not in self._facts.slots]:
            self._facts.slots |= dict.fromkeys(new)
            self.has_learnt = True
            self._structure(self.outline(self._start))
            end.restore()
        following, leaves = self._mode_of(end)
        self._check_copies(leaves)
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
                optional[column], self.has_learnt = self._seen[column, "leaf"], True
            if is_choice(held) or column in optional:
                yield address, held, optional.get(column)

    def _check_copies(self, leaves: dict[Address, Leaf]) -> None:
        """A copy that lasts into the next tick is wrong if that tick writes into it or into an original."""
        facts, kept = self._facts, {key: leaf.held for key, leaf in leaves.items() if leaf.kind.has_memory}
        written = [held for key, held in kept.items() if column_of(key)[0] in facts.written]
        lasting, changing = Spans(kept.values()), Spans([*written, *(tensor for tensor, _ in facts.memory.values())])
        for place, arrays in self.paths.copies:
            if lasting.meeting(span_of(arrays[0])):
                facts.keeps_copies = True
                if place not in facts.keep_aliases and any(changing.meeting(span_of(each)) for each in arrays):
                    facts.keep_aliases.add(place)
                    self.has_learnt = True

    def _cut_tails(self) -> None:
        for address in filter(self._facts.tails.get, self._facts.tails):
            held = (fields_of(self._start.contents[address[0]].holder) or {}).get(address[1])
            if type(held) is list and len(held) >= self._facts.tail_length:
                if self._start.again().slots_holding(held)[1:]:
                    raise TailTooShort(math.inf)
                assign(self._start, address, Tail(held, self._facts.tail_length))

    def _mode_of(self, snapshot: Snapshot) -> tuple[int, dict[Address, Leaf]]:
        parts = self._structure(outline := self.outline(snapshot))
        # One that the outline reaches by a new way, and not by its own, could not be told from a copy.
        if aliased := {
            each
            for each in outline.met.keys() & self._addresses.by_value
            if self._addresses.outermost((each,)) == (each,)
        }:
            self._facts.aliased |= aliased
            self.has_learnt = True
        key = tuple(
            (address, (Leaf, part.kind) if isinstance(part, Leaf) else (type(part), part))
            for address, part in parts.items()
        )
        if key not in self._numbers:
            self._numbers[key] = len(self.modes)
            choices = {address: held for address, held in outline.held.items() if type(held) is OneOf}
            self.modes.append(Mode(outline.snapshot, parts, choices, RemovableHandle.next_id))
            self._count_combinations(outline)
            if len(self.modes) > limits.MOST_MODES:
                self._too_many(self._most_varied(), f"takes the state past {limits.MOST_MODES} modes")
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
        columns = {column_of(each)[0] for each in shared_leaves(outline.leaves, outline.snapshot, set())}
        if shared := columns - self._facts.shared:
            self._facts.shared |= shared
            self.has_learnt |= bool(shared & self._facts.written)
        self._keep_aliases(parts)
        for address, part in parts.items():
            if isinstance(part, Leaf):
                parts[address] = self._settle(address, part, parts)
            elif isinstance(part, Holder) and issubclass(part.kind, CONTAINERS):
                self._notice_length(address, part, outline)
                self.has_traced_keys |= issubclass(part.kind, set | dict) and any_traced([*part.keys])
            elif isinstance(part, Opaque):
                held = outline.held[address]
                problem = self._problem(address, f"holds a new {type(held).__name__}, which the trace cannot look into")
                self._give_up(address, Unknown(problem, source=Source(holds=self._reach_of(held))))
            elif part == Fixed(Unknown, None) and address not in self._facts.unknown:
                refusal = refusal_of(outline.held[address])
                if refusal.problem in self._facts.as_logs:
                    self._give_up(address, outline.held[address])
                    continue
                message = f"{refusal.problem.message}; `{self.name_of(address)}` carries it to the next tick"
                is_item = Position in map(type, address)  # Then its whole list is given up.
                source = Source(is_container=is_item, holds=self._reach_of(outline.held[address]))
                self._give_up(
                    address, Unknown(replace(refusal.problem, message=message), refusal.certain, source=source)
                )
        return parts

    def _keep_aliases(self, parts: dict[Address, Any]) -> None:
        """A register is a copy. Memory that is written into, and that two names reach, must stay one."""
        written = Spans(tensor for tensor, _ in self._facts.memory.values())
        leaves = {key: part for key, part in parts.items() if isinstance(part, Leaf) and part.kind.has_memory}
        aliased = self._facts.shared & self._facts.written
        kept = Spans(leaf.held for key, leaf in leaves.items() if column_of(key)[0] in aliased)
        first: dict[Span | None, Address] = {}
        for address, leaf in leaves.items():
            span = span_of(leaf.held)
            if written.meeting(span) or (kept.meeting(span) and self.paths.old.meeting(span)):
                tensor = leaf.held if leaf.kind.family == "tensor" else bridge.as_tensor(leaf.held)
                if self._recorder.memory.varies(tensor):
                    self._refuse(address, "keeps a view, at a traced index, of memory that is written", "keep a copy")
                parts[address] = Fixed(Layout, (leaf.kind.family, Layout.of(tensor)))
            elif kept.meeting(span) and (other := first.setdefault(span, address)) != address:
                if leaves[other].kind != leaf.kind:
                    self._refuse(
                        address, f"is a view of `{self.name_of(other)}`, and one is written into", "keep a copy"
                    )
                parts[address] = Same(other)
            elif kept.meeting(span) and any(each != span and overlap(each, span) for each in first):
                self._refuse(address, "shares a part of its memory with other state that is written", "keep a copy")

    def _settle(self, address: Address, leaf: Leaf, parts: dict[Address, Any]) -> Any:
        facts, column = self._facts, column_of(address)[0]
        if address[-1] == WHICH:
            options = facts.options.setdefault(column, [])
            if new := [each for each in self.paths.logic.cases(leaf.value) if each not in options]:
                facts.options[column], self.has_learnt = sorted([*options, *new]), True
        if column in facts.keep_types:
            facts.floats.discard(column)
        elif leaf.kind in (INT, FLOAT) and self._seen.setdefault((column, "kind"), leaf.kind) != leaf.kind:
            self.has_learnt |= column not in facts.floats
            facts.floats.add(column)
        if leaf.kind == INT and column in facts.floats:
            leaf = Leaf(FLOAT, leaf.held, self.paths.tape.cast(leaf.value, torch.float64), leaf.data.double())
        if leaf.kind == BOOL and column in facts.listed_flags:
            return Fixed(bool, self.paths.decide(leaf.value, bool(leaf.data)))
        if leaf.kind == INT and column in facts.listed:
            if (known := int(leaf.data) if leaf.value.source is None else self.paths.integer(leaf.value)) is None:
                self._refuse(
                    address, "is used where Python must know it, and has no bound", "limit it with `min` and `max`"
                )
            return Fixed(int, known)
        if (column, leaf.kind) not in facts.varying:
            before = self._seen.setdefault((address, leaf.kind), leaf.data)
            if leaf.value.source is not None or not same_data(before, leaf.data):
                facts.varying.add((column, leaf.kind))
                facts.varying.update((each, leaf.kind) for each in _further_on(column, address, parts))
                self.has_learnt = True
        self.register_at(address, leaf.kind)
        return leaf

    def _notice_length(self, address: Address, holder: Holder, outline: Outline) -> None:
        length = len(holder.keys)
        if self._seen.setdefault((address, "length"), length) == length or Position in map(type, address):
            return
        is_long = length > (_LONG if self.paths.runs < _MANY_RUNS else _LONG // 4)
        is_hooks = self.name_of(address).endswith(HOOKS)  # torch keeps these tables, so they cannot be replaced.
        if address not in self._facts.logs and not is_hooks:
            self._facts.logs.add(address)
            self._facts.as_logs.add(problem := self._problem(address, "changes its length"))
            self._facts.keyed_logs.update([problem] if issubclass(holder.kind, set | dict) else [])
            first = self._start.contents.get(id(held := outline.held[address]))
            items = [*outline.snapshot.contents[id(held)].fields.values(), *(first.fields.values() if first else ())]
            is_plain = type(held).__module__ in ("builtins", "collections")
            source = Source(is_container=is_plain, holds=self._reach_of(items) & ~Reach.RECORDS)
            source.holds |= Reach.NOTHING if source.is_container else self._reach_of(held)
            source.holds |= Reach.OBJECTS if _shares_an_item(address, outline) else Reach.NOTHING
            self._give_up(address, Unknown(problem, source=source))
        elif holder.kind is list and len(address) == 2 and is_long and address not in self._facts.tails:
            self._facts.tails[address] = self.has_learnt = True
        elif address not in self._facts.unknown and length > limits.MOST_ITEMS:
            self._too_many(address, _GROWS)
        elif is_long and (holder.extra or math.inf) > limits.MOST_ITEMS and (address, "long") not in self._seen:
            self._seen[address, "long"] = True
            self.long.append(address)

    def _reach_of(self, values: Any) -> Reach:
        return reach_of(values, self._addresses.is_old)

    def growth_of(self, address: Address) -> Transition | None:
        """The latest path on which the container gets longer."""
        parts = (mode.parts.get(address) for mode in self.modes)
        lengths = [len(part.keys) if isinstance(part, Holder) else 0 for part in parts]
        return next((each for each in self.transitions[::-1] if lengths[each.following] > lengths[each.mode] > 0), None)

    def check_length(self, address: Address) -> None:
        part = self.outline(self._start.again()).parts.get(address)
        if isinstance(part, Holder) and len(part.keys) > limits.MOST_ITEMS:
            self._too_many(address, _GROWS)

    def hold_numbers(self, plain: Mapping[Value, torch.Tensor]) -> None:
        """Put the attributes that hold a number back to this data."""
        for (address, kind), register in self.registers.items():
            if len(address) == 2 and register.rows is None and kind.family == "number":
                held = (fields_of(self._start.contents[address[0]].holder) or {}).get(address[1])
                if type(held) in (bool, int, float):
                    assign(self._start, address, plain[register.value].item())

    def _give_up(self, address: Address, unknown: Unknown) -> None:
        if (row := column_of(address))[1] is not None:
            address = row[0][: row[0].index(...)]
        slots = [address] if address[1:] else self._start.slots_holding(self._start.contents[address[0]].holder)
        if slots and not any(self._start.contents[slot[0]].is_frozen for slot in slots):
            self._facts.unknown |= dict.fromkeys(slots, unknown)
            self._facts.slots |= {slot[:2]: None for slot in slots if (slot[0],) not in self._facts.slots}
            self.has_learnt = True
        elif address not in self._facts.logs:
            self.paths.end(refusal_of(unknown))

    def _forget(self, container: Any, unknown: Unknown) -> NoReturn:
        if id(container) in self._start.contents:
            self._give_up((id(container),), unknown)
        self.paths.end(Restart() if self.has_learnt else refusal_of(unknown))

    def _on_write(self, span: Span | None) -> None:
        for each in self._made.meeting(span):
            if (column := column_of(self._made_for[id(each)])[0]) not in self._facts.written:
                self._facts.written.add(column)
                self.has_learnt |= column in self._facts.shared or self._facts.keeps_copies

    def _list_integers(self, inputs: list[Value]) -> None:
        integers = {each.value: each.address for each in self.registers.values() if each.kind == INT}
        if inputs and all(each in integers for each in inputs):
            self._facts.listed.update(integers[each] for each in inputs)  # type: ignore[index]
            self.paths.end(Restart())

    def _most_varied(self) -> Address:
        seen: dict[Address, set[Any]] = collections.defaultdict(set)
        for mode in self.modes:
            for address, part in mode.parts.items():
                seen[address].add(part.kind if isinstance(part, Leaf) else part)
        return max(seen, key=lambda address: len(seen[address]))

    def _on_excess(self) -> None:
        if len(self.modes) > limits.MOST_COMBINATIONS:
            message = f"takes so many forms that over {limits.MOST_RUNS:,} runs do not cover them"
            self._refuse(self._most_varied(), message, _BOUND_IT)

    def _too_many(self, address: Address, problem: str) -> None:
        """A set, a flag or a counter may be what bounds it. Then only some of their values go with each length."""
        facts, inputs = self._facts, set(self.paths.tested_inputs())
        tested = [
            each for each in self.registers.values() if each.value in inputs and each.address not in facts.options
        ]
        flags = {each.address for each in tested if each.kind == BOOL and each.rows is None}
        counters = {each.address for each in tested if each.kind == INT}
        facts.first_excess = facts.first_excess or self._problem(address, problem, _BOUND_IT)
        if guards := facts.keyed_logs & facts.guessed_at & facts.as_logs:
            for guard in guards:
                facts.read_log(guard)
        elif 0 < len(flags) <= _FEW_FLAGS and not facts.listed_flags:
            facts.listed_flags |= flags
        elif counters and not facts.listed:
            facts.listed |= counters
        else:
            self.paths.end(Refusal(facts.first_excess))
        self.paths.end(Restart())

    def _problem(self, address: Address, problem: str, hint: str = "") -> Diagnostic:
        hint = hint or "keep in it only numbers, tensors, arrays, Enums and texts, or make it an input"
        return Diagnostic(f"`{(name := self.name_of(address))}` {problem}", self.line_of(name), hint)

    def _refuse(self, address: Address, problem: str, hint: str) -> Any:
        self.paths.end(Refusal(self._problem(address, problem, hint)))


def _shares_an_item(container: Address, outline: Outline) -> bool:
    """Whether a new object is both in it and elsewhere."""
    places = ((key, part.place) for key, part in outline.parts.items() if isinstance(part, Same))
    depth, pairs = len(container), ((key, place) for key, place in places if isinstance(place, tuple))
    return any((first[:depth] == container) != (second[:depth] == container) for first, second in pairs)


def _further_on(column: Address, address: Address, parts: dict[Address, Any]) -> Iterator[Address]:
    """Each place in an inner list has its own register. If the last item varies, so will those that follow it."""
    depth = max((depth for depth, key in enumerate(column) if type(key) is Position), default=0)
    if depth and (*address[:depth], column[depth] + 1) not in parts:
        for place in range(column[depth], limits.MOST_ITEMS):
            yield *column[:depth], Position(place), *column[depth + 1 :]
