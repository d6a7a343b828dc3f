"""Joins the paths from all modes into one tick: its outputs, and the next value of each port that holds state."""

from __future__ import annotations

import enum
import functools
import itertools
from collections.abc import Generator, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from leapp_build.errors import Diagnostic, Location
from leapp_build.trace.python.conditions import Condition
from leapp_build.trace.python.facts import NUMERIC
from leapp_build.trace.python.fields import MISSING, SEQUENCES
from leapp_build.trace.python.leaves import Leaf
from leapp_build.trace.python.modes import Register
from leapp_build.trace.python.outline import Address, Fixed, Holder, Same
from leapp_build.trace.python.sharing import frozen
from leapp_build.trace.python.state import State
from leapp_build.trace.python.stops import BadOutput
from leapp_build.trace.recorder.layout import Layout
from leapp_build.trace.recorder.values import Form, Input, Result, Value

Choices = Mapping[int, Value]
"""A value for each of some transitions, by their numbers."""
_TRUTH, _INTEGER = Form(torch.bool, ()), Form(torch.int64, ())


@dataclass(eq=False)
class StatePort:
    value: Input
    path: str
    """The attribute that it stands for."""
    initial: torch.Tensor
    following: Value
    suffix: str = ""
    table: Sequence[str] = ()
    """What each value of an integer stands for."""
    by_mode: Mapping[int, int] = field(default_factory=dict)
    """For a port that tells modes apart: its value in each mode that has it."""
    register: Register | None = None
    holder: int = 0
    address: Address | None = None
    """For a port that tells modes apart: where they differ."""


class Joined:
    def __init__(self, state: State) -> None:
        self._state, self._logic, self._tape = state, state.paths.logic, state.paths.tape
        self._transitions = state.transitions
        self._chosen: dict[Hashable, Value] = {}
        self._guards: dict[Hashable, Value] = {}
        self._selectors = dict(self._find_selectors())
        self.results = {name: self._result(name) for name in self._transitions[0].results}
        for port in self._selectors.values():
            port.following = self.choose({i: self._next_selector(port, i) for i in range(len(self._transitions))})
        self.ports = [*self._selectors.values(), *map(self._register, state.registers.values()), *self._memory()]

    def choose(self, choices: Choices) -> Value:
        """Where the paths apply one operation to different operands, it is applied once, to a choice of operands.

        So a network that runs in every mode is in the graph once. The recursion is as deep as the network.
        """
        pending = [self._choose(choices)]
        result: Value | None = None
        while pending:
            try:
                pending.append(self._choose(pending[-1].send(result)))  # type: ignore[arg-type]
                result = None
            except StopIteration as done:
                result = done.value
                pending.pop()
        assert result is not None
        return result

    def _choose(self, choices: Choices) -> Generator[Choices, Value, Value]:
        if len(set(choices.values())) == 1:
            return next(iter(choices.values()))
        if (key := tuple(choices.items())) in self._chosen:
            return self._chosen[key]
        alike: dict[Hashable, dict[int, Value]] = {}
        signatures = {value: _signature(value) for value in set(choices.values())}
        for number, value in choices.items():
            alike.setdefault(signatures[value], {})[number] = value
        options = []
        for members in sorted(alike.values(), key=len):
            first = next(iter(members.values()))
            if isinstance(first, Result) and any(each is not first for each in members.values()):
                operands = []
                for place in range(len(first.call.operands)):
                    operands.append((yield {n: each.call.operands[place] for n, each in members.items()}))  # type: ignore[attr-defined]
                first = self._with_operands(first, operands)
            options.append((frozenset(members), first))
        among, result = options.pop()
        for members_, value in reversed(options):
            among |= members_
            result = self._logic.select(self._guard(members_, among), value, result)
        self._chosen[key] = result
        return result

    def _with_operands(self, like: Result, operands: Sequence[Value]) -> Value:
        new, call = iter(operands), like.call

        def swapped(argument: Any) -> Any:
            if isinstance(argument, list | tuple):
                return [swapped(each) for each in argument]
            return next(new) if isinstance(argument, Value) else argument

        args, kwargs = swapped(call.args), {name: swapped(each) for name, each in call.kwargs.items()}
        with self._tape.placed_at(like.origin):
            return self._tape.call(call.target, args, kwargs, list(call.forms), unpacks=call.unpacks)[like.index]

    def _guard(self, chosen: frozenset[int], among: frozenset[int]) -> Value:
        """True on the chosen transitions, and false on the others of `among`."""
        if (chosen, among) not in self._guards:
            logic, by_mode = self._logic, dict[int, list[int]]()
            for number in sorted(among):
                by_mode.setdefault(self._transitions[number].mode, []).append(number)
            conditions = {}
            for mode, numbers in by_mode.items():
                own, any_ = (
                    logic.any(self._transitions[n].condition for n in numbers if n in side) for side in (chosen, among)
                )
                conditions[mode] = logic.given(own, any_)
            self._guards[chosen, among] = self.by_mode(conditions)
        return self._guards[chosen, among]

    def by_mode(self, conditions: Mapping[int, Condition]) -> Value:
        """In each of these modes, whether its condition holds."""
        alike: dict[Condition, set[int]] = {}
        for mode, condition in conditions.items():
            alike.setdefault(condition, set()).add(mode)
        (last, rest), *others = sorted(alike.items(), key=lambda each: -len(each[1]))
        result = self._logic.value(last)
        for condition, modes in others:
            result = self._logic.select(self._is_in(modes, rest), self._logic.value(condition), result)
            rest = rest | modes
        return result

    def _is_in(self, modes: set[int], others: set[int]) -> Value:
        """True in `modes`, and false in `others`."""
        if not modes or not others:
            return self._tape.full([], bool(modes), torch.bool)
        candidates: list[tuple[int, int, StatePort, set[int], set[int]]] = []
        for port in self._selectors.values():
            if all(mode in port.by_mode for mode in modes | others):
                inside, outside = ({port.by_mode[mode] for mode in side} for side in (modes, others))
                if len(inside | outside) > 1:
                    candidates.append((len(inside & outside), len(candidates), port, inside, outside))
        *_, port, inside, outside = min(candidates)
        result = self._has_value(port, inside - outside, outside - inside)
        for number in sorted(inside & outside):
            sides = ({mode for mode in side if port.by_mode[mode] == number} for side in (modes, others))
            test = self._has_value(port, {number}, (inside | outside) - {number})
            result = self._logic.select(test, self._is_in(*sides), result)
        return result

    def _has_value(self, port: StatePort, wanted: set[int], unwanted: set[int]) -> Value:
        tape, value = self._tape, port.value
        if not wanted or not unwanted:
            return tape.full([], bool(wanted), torch.bool)
        if value.form == _TRUTH:
            return value if 1 in wanted else self._logic.negation(value)
        if len(wanted) == 1 or len(unwanted) == 1:
            (number,) = wanted if len(wanted) == 1 else unwanted
            equal = tape.call("aten.eq.Scalar", [value, number], {}, [_TRUTH])[0]
            return equal if number in wanted else self._logic.negation(equal)
        if max(wanted) < min(unwanted) or min(wanted) > max(unwanted):
            name, limit = ("le", max(wanted)) if max(wanted) < min(unwanted) else ("ge", min(wanted))
            return tape.call(f"aten.{name}.Scalar", [value, limit], {}, [_TRUTH])[0]
        table = tape.literal(torch.tensor(sorted(wanted)))
        matches = tape.call("aten.eq.Tensor", [table, value], {}, [Form(torch.bool, table.form.shape)])[0]
        return tape.call("aten.any.default", [matches], {}, [_TRUTH])[0]

    def _find_selectors(self) -> Iterable[tuple[Address, StatePort]]:
        """A port for each address at which two modes differ."""
        found: dict[Address, dict[int, Any]] = {}
        for number, mode in enumerate(self._state.modes):
            for address, part in mode.parts.items():
                found.setdefault(address, {})[number] = (
                    (Leaf, part.kind) if isinstance(part, Leaf) else (type(part), part)
                )
        for address, parts in found.items():
            if len(kinds := list(dict.fromkeys(parts.values()))) == 1:
                continue
            form, numbers, suffix, table = (
                _INTEGER,
                range(len(kinds)),
                "_mode",
                [self._shown(part) for _, part in kinds],
            )
            lengths = [len(part.keys) for kind, part in kinds if kind is Holder and issubclass(part.kind, SEQUENCES)]
            unset = [kind is Fixed and (part.value is None or part.value is MISSING) for kind, part in kinds]
            if len(set(lengths)) == len(kinds):
                numbers, suffix, table = lengths, "_length", []  # type: ignore[assignment]
            elif sorted(unset) == [False, True]:
                form, numbers, suffix, table = _TRUTH, [int(not each) for each in unset], "_is_set", []  # type: ignore[assignment]
            elif all(kind is Fixed and part.kind is int for kind, part in kinds):
                numbers, suffix, table = [part.value for _, part in kinds], "", []  # type: ignore[assignment]
            elif all(kind in (Fixed, Same) for kind, _ in kinds):
                suffix = ""
            by_kind = dict(zip(kinds, numbers, strict=True))
            by_mode = {mode: by_kind[part] for mode, part in parts.items()}
            value = Input(form, self._tape.origin(), self._state.paths.tick)
            initial = torch.tensor(by_mode.get(0, 0), dtype=form.dtype)
            path = self._state.slots.name_of(address)
            yield address, StatePort(value, path, initial, value, suffix, table, by_mode, None, address[0], address)

    def _shown(self, part: Any) -> str:
        if isinstance(part, Fixed):
            if isinstance(part.value, enum.Enum):
                return f"{part.kind.__name__}.{part.value.name}"
            return "a view" if part.kind is Layout else repr(part.value)
        if isinstance(part, Holder):
            return f"a {part.kind.__name__} of {len(part.keys)}"
        if isinstance(part, Same):
            return (
                self._state.slots.name_of(part.place if isinstance(part.place, tuple) else (part.place,)) or "an object"
            )
        return f"{str(part.form.dtype).removeprefix('torch.')} {list(part.form.shape)}"

    def _next_selector(self, port: StatePort, number: int) -> Value:
        transition, tape = self._transitions[number], self._tape
        now, then = port.by_mode.get(transition.mode), port.by_mode.get(transition.following, 0)
        if now is None or port.table or port.value.form == _TRUTH or not now:
            return tape.full([], then, port.value.form.dtype)
        return port.value if then == now else tape.op("add.Tensor", port.value, then - now, like=port.value)

    def _result(self, name: str) -> Value:
        values = [transition.results[name] for transition in self._transitions]
        if len(shapes := {value.form.shape: value for value in values}) > 1:
            first, second = list(shapes.values())[:2]
            both = f"{list(first.form.shape)} on one path and {list(second.form.shape)} on another"
            message = f"the output `{name}` has the shape {both}"
            raise BadOutput(Diagnostic(message, _made_at(second) or _made_at(first), "give it one shape on all sides"))
        dtype = functools.reduce(torch.promote_types, (value.form.dtype for value in values))
        return self.choose({number: self._tape.cast(value, dtype) for number, value in enumerate(values)})

    def _memory(self) -> Iterable[StatePort]:
        for key, value in self._state.memory.items():
            following = self.choose({number: each.memory[key] for number, each in enumerate(self._transitions)})
            tensor = self._state.paths.facts.memory[key][0]
            yield StatePort(value, self._state.slots.name_of((key,)), tensor.clone(), following, holder=key)

    def _register(self, register: Register) -> StatePort:
        initial, choices = self._content(register, 0), {}
        for number, transition in enumerate(self._transitions):
            rows = {row: leaf.value for row, leaf in self._rows(register, transition.leaves).items()}
            if not rows or None in rows:
                choices[number] = rows.get(None, register.value)
            else:
                choices[number] = self._packed(register, rows, transition.mode)
        path = self._state.slots.name_of(register.address)
        port = StatePort(register.value, path, initial, self.choose(choices), register=register)
        port.holder, facts = register.address[0], self._state.paths.facts
        if options := facts.options.get(register.address):
            shown = ("a value" if each is NUMERIC else self._shown(Fixed(type(each), each)) for each in facts.choices)
            port.table = [text if number in options else "" for number, text in enumerate(shown)]
            port.suffix = "_mode" if register.address[:-1] in facts.optional else ""
        return port

    def data_in(self, port: StatePort, mode: int) -> torch.Tensor:
        """A value that the port can have in this mode."""
        if port.address is not None:
            return torch.tensor(port.by_mode.get(mode, 0), dtype=port.value.form.dtype)
        return self._content(port.register, mode) if port.register else port.initial

    def _content(self, register: Register, mode: int) -> torch.Tensor:
        data = torch.zeros(register.value.form.shape, dtype=register.kind.form.dtype)
        for row, leaf in self._rows(register, self._state.modes[mode].parts).items():
            data[... if row is None else row] = leaf.data
        return data

    def _rows(self, register: Register, parts: Mapping[Address, Any]) -> dict[Any, Leaf]:
        return {row: parts[place] for row, place in self.places(register, parts).items()}

    def places(self, register: Register, parts: Mapping[Address, Any]) -> dict[Any, Address]:
        """Of the register's leaves among the parts, by row."""
        address = register.address
        if register.rows is None:
            places: dict[Any, Address] = {None: address}
        else:
            at = address.index(...)
            places = {row: (*address[:at], row, *address[at + 1 :]) for row in range(register.rows)}
        found = ((row, place, parts.get(place)) for row, place in places.items())
        return {row: place for row, place, leaf in found if isinstance(leaf, Leaf) and leaf.kind == register.kind}

    def _packed(self, register: Register, rows: Mapping[int, Value], mode: int) -> Value:
        """The buffer with these rows. The others are free, and are chosen so that modes of any length agree."""
        tape, buffer, capacity = self._tape, register.value, register.rows or 0
        sources = [_source(rows[row]) if row in rows else (buffer, row) for row in range(max(rows) + 1)]
        runs: list[list[Any]] = []
        for source, row in sources:
            if runs and row is not None and runs[-1][0] is source and runs[-1][2] == row:
                runs[-1][2] += 1
            else:
                runs.append([source, row, None if row is None else row + 1])

        def joined(runs: list[list[Any]], filled: int | None = None) -> Value:
            if filled is not None:
                if runs[-1][0] is buffer and runs[-1][1] is not None:
                    more = min(capacity - filled, capacity - runs[-1][2])
                    runs, filled = [*runs[:-1], [buffer, runs[-1][1], runs[-1][2] + more]], filled + more
                runs = [*runs, [buffer, filled, capacity]] if filled < capacity else runs
            parts = [self._cut(*run) for run in runs]
            shape = [sum(part.form.shape[0] for part in parts), *register.kind.form.shape]
            return tape.op("cat.default", parts, 0, like=buffer, shape=shape) if parts[1:] else parts[0]

        length = self._selectors.get(register.address[: register.address.index(...)])
        kept = runs[0][2] - runs[0][1] if runs[0][0] is buffer and runs[0][1] is not None else 0
        if not (kept and runs[1:] and length and length.suffix == "_length" and mode in length.by_mode):
            return joined(runs, len(sources))
        offsets = tape.literal(torch.arange(kept, len(sources)) - length.by_mode[mode])
        places = tape.op("add.Tensor", offsets, length.value, like=offsets)
        return tape.op("index_copy.default", joined(runs[:1], kept), 0, places, joined(runs[1:]), like=buffer)

    def _cut(self, source: Value, start: int | None, end: int | None) -> Value:
        shape = source.form.shape
        if start is None or end is None:
            return self._tape.reshape(source, [1, *shape])
        if (start, end) == (0, shape[0]):
            return source
        return self._tape.op("slice.Tensor", source, 0, start, end, like=source, shape=[end - start, *shape[1:]])


def _made_at(value: Value) -> Location | None:
    return value.origin.where if isinstance(value, Result) else None


def _source(value: Value) -> tuple[Value, int | None]:
    """The tensor that a value is a row of, and the row."""
    if isinstance(value, Result) and (call := value.call).operands and not call.operands[0].form.trials:
        if call.target == "aten.select.int" and call.args[1] == 0 and type(call.args[2]) is int:
            return call.args[0], call.args[2] % call.args[0].form.shape[0]
        if call.target == "aten.unbind.int" and call.args[1:] in ((), (0,)):
            return call.args[0], value.index
    return value, None


def _signature(value: Value) -> Hashable:
    """Equal for results that differ only in traced operands."""
    if (
        not isinstance(value, Result)
        or value.source is None
        or any(each.form.trials for each in (value, *value.call.operands))
    ):
        return value
    call = value.call

    def stand_in(operand: Value) -> Any:
        is_weight = (
            operand.source is None and getattr(operand, "place", None) is not None and len(operand.form.shape) > 1
        )
        return operand if is_weight else operand.form

    return (
        call.target,
        value.index,
        frozen(call.args, stand_in),
        frozen(list(itertools.chain(*call.kwargs.items())), stand_in),
    )
