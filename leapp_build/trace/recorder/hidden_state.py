"""State that nobody declared, and the comparison of each later tick with the first."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from leapp_build.errors import Diagnostic
from leapp_build.trace.recorder.core import Recorder
from leapp_build.trace.recorder.numbers import TracedNumber
from leapp_build.trace.recorder.object_scan import ObjectScan, Slot, span_of
from leapp_build.trace.recorder.values import (
    Constant,
    Input,
    NodeTick,
    Output,
    Phase,
    Refused,
    Result,
    Value,
    ancestry,
    evaluate,
    operands,
    same_data,
)
from leapp_build.trees import leaves, map_leaves

DECLARE = "if it is state, declare it with `annotate.state_tensors` and `update_state`, or under `state:` in leapp.yaml"
TWO_TICKS = f"trace two ticks or more, which shows whether it carries over; {DECLARE}"


@dataclass
class Hidden:
    following: Value
    """Its value on the next tick."""
    name: str
    certain: bool
    initial: torch.Tensor | None = None
    """Its value on the first tick, unless it is a constant that holds that."""
    suffix: str = ""
    """What its port's name has after the attribute's, such as `_length`."""
    table: tuple[str, ...] = ()
    """What each value of an integer stands for."""


def own(value: Value, tick: NodeTick) -> Value:
    """What the tick computed, where `value` is that as another node or a later tick sees it."""
    found = [each for each in value.chain() if each.source is tick and not isinstance(each, Output)]
    if mine := [each for each in found if not isinstance(each, Constant)]:
        return mine[0]
    return own(value.was, tick) if isinstance(value, Output) and value.was else value


class Carried:
    """What a tick of a node computes, and what it leaves for the next."""

    def __init__(self, tick: NodeTick) -> None:
        self.tick = tick
        self.results: dict[str, Value] = {}
        self.hidden: dict[Value, Hidden] = {}

    def parents(self, value: Value) -> list[Value]:
        return [] if value in self.hidden else [own(each, self.tick) for each in operands(value)]

    def is_state(self, value: Value) -> bool:
        return value in self.hidden and self.hidden[value].certain

    def live(self) -> list[Value]:
        roots, done = list(self.results.values()), set[Value]()
        while True:
            order = ancestry(roots, self.parents)
            if not (new := [value for value in order if value in self.hidden and value not in done]):
                return order
            done.update(new)
            roots += [self.hidden[value].following for value in new]


class FirstTick(Carried):
    """As the recording of the first tick shows it."""

    def __init__(
        self, recorder: Recorder, tick: NodeTick, scan: ObjectScan, as_tensor: Callable[[Any], Any], recorded: bool
    ) -> None:
        super().__init__(tick)
        self.recorded = recorded
        self._recorder, self.scan, self._as_tensor = recorder, scan, as_tensor
        self.problems: list[Diagnostic] = []
        self.unconfirmed: list[Diagnostic] = []
        """Problems unless a second tick is traced."""
        self._previous: _Pairing | None = None

    def search(self) -> None:
        """Find constants that were overwritten or reassigned. Runs when the tick closes, and as it settles."""
        moved = [slot for slot in self.scan.slots if slot.span and span_of(slot.now()) != slot.span]
        seen: set[Value] = set()
        asked = ancestry(
            [each.if_state for each in (*self.tick.escapes, *self.tick.checks) if each.if_state], self.parents
        )
        while new := [each for each in (*self.live(), *asked) if isinstance(each, Constant) and each not in seen]:
            seen.update(new)
            for constant in new:
                self._examine(constant, moved)
        for slot in self.scan.slots:
            if slot.span is None and (now := slot.now()) is not None and self._holds_traced(now) and slot.is_read():
                self.unconfirmed.append(
                    Diagnostic(f"`{slot.name}` was unset, and now holds a value of this tick", hint=TWO_TICKS)
                )

    def _holds_traced(self, now: Any) -> bool:
        held: list[Value] = []
        for item in leaves(list(now) if hasattr(now, "maxlen") else now):
            if type(item) is TracedNumber:
                held += [item.symbol.value] if item.symbol.value else []
            elif (tensor := self._as_tensor(item)) is not None:
                held += self._recorder.memory.held(tensor, Phase.CLOSED)
        return any(own(value, self.tick).source is self.tick for value in held)

    def _examine(self, constant: Constant, moved: list[Slot]) -> None:
        memory, layout, place = self._recorder.memory, constant.layout, constant.place
        if layout is None or place is None:
            return

        def overlapping(slots: list[Slot]) -> list[Slot]:
            return [slot for slot in slots if slot.span and slot.span[0] < layout.end and layout.start < slot.span[1]]

        def read(tensor: torch.Tensor) -> Value:
            return own(memory.read(tensor, Phase.CLOSED), self.tick)

        where, layers, replaced = constant.origin.where, memory.overwritten(constant), overlapping(moved)
        if not (layers or replaced):
            return
        slots = overlapping(self.scan.slots)
        lasting = [slot for slot in slots if slot.lasting]
        name = next((slot.name for slot in (*replaced, *lasting, *slots)), "")
        if replaced:
            following = self._as_tensor(replaced[0].now())
            whole = replaced[0].span == layout[:2] and tuple(replaced[0].held.shape) == layout.shape
            if following is None or not whole or (following.dtype, following.shape) != (layout.dtype, layout.shape):
                self.unconfirmed.append(Diagnostic(f"`{name}` is read here and then replaced", where, TWO_TICKS))
                return
            agree = len({span_of(slot.now()) for slot in lasting}) == 1
            self.hidden[constant] = Hidden(read(following), name, agree and any(slot.lasting for slot in replaced))
        elif any(not layer.written and isinstance(layer.value, Input) and layer.tick is self.tick for layer in layers):
            hint = "call `annotate.input_tensors` before the value is used"
            self.problems.append(Diagnostic("this reads a tensor that only later becomes an input", where, hint))
        elif any(
            layer.value is not None and (layer.written or own(layer.value, self.tick) is not layer.value)
            for layer in layers
        ):
            certain = bool(lasting) and place.untyped_storage() not in self._recorder.cleared
            self.hidden[constant] = Hidden(read(place), name, certain)
        elif constant not in self.hidden and lasting and not _holds(constant, place):
            self.unconfirmed.append(
                Diagnostic(f"`{name}` is read here and then changed outside the graph", where, TWO_TICKS)
            )

    def compare(self, results: Mapping[str, Value], tick: NodeTick, previous: NodeTick | None) -> None:
        """`previous` is the tick just before, if that was recorded."""
        if self.problems:
            return
        pairing = _Pairing(self, tick, previous)
        try:
            for name, value in self.results.items():
                pairing.pair(value, results[name])
            for first, was in pairing.carried:
                if self._previous is not None and self._previous.tick is previous:
                    self._previous.pair(self.hidden[first].following, was)
        except _Differs as differs:
            self.problems.append(differs.args[0])
        self._previous = pairing

    def unproven(self) -> list[Diagnostic]:
        """What one tick leaves open."""
        doubtful = [(value, self.hidden[value]) for value in self.live() if value in self.hidden]
        message = "`{}` is read here and then overwritten, and one tick cannot show whether it carries over"
        return self.unconfirmed + [
            Diagnostic(message.format(each.name or "a tensor"), value.origin.where, TWO_TICKS)
            for value, each in doubtful
            if not each.certain
        ]


class _Differs(Exception):
    pass


class _Pairing:
    """Walks the first tick's graph and a later one's together."""

    def __init__(self, first: FirstTick, tick: NodeTick, previous: NodeTick | None) -> None:
        self._first, self.tick, self._before = first, tick, previous
        self._paired: set[tuple[Value, Value]] = set()
        self._roles: dict[Value, Any] = {}
        self.carried: list[tuple[Value, Value]] = []

    def pair(self, first: Value, later: Value) -> None:
        pending = [(first, later)]
        while pending:
            first, later = pending.pop()
            first, later = own(first, self._first.tick), own(later, self.tick)
            if (first, later) in self._paired or isinstance(first, Refused):
                continue
            self._paired.add((first, later))
            if isinstance(later, Refused):
                raise _Differs(later.problem)
            if isinstance(later, Constant):
                self._pair_constant(first, later)
            elif isinstance(first, Result) and isinstance(later, Result) and _signature(first) == _signature(later):
                pending += zip(first.call.operands, later.call.operands, strict=True)
            elif not (isinstance(first, Input) and isinstance(later, Input) and first.name == later.name):
                raise _differs(later, "this line computes something else than on the first tick")

    def _pair_constant(self, first: Value, later: Constant) -> None:
        hidden, before = self._first.hidden, self._before
        if first.source is self._first.tick or first.form[:2] != later.form[:2]:
            raise _differs(later, "this line reads a value kept from an earlier tick, and on the first tick did not")
        was = own(later.was, before) if later.was and before else None
        known = hidden.get(first)
        if before is self._first.tick:
            if was is not None and was is not first and (was.source or known or not _holds(later, evaluate(first))):
                known = hidden[first] = Hidden(was, known.name if known else "", True)
            elif known and first not in self._roles and not isinstance(known.following, Constant):
                known = None  # It is made anew for each tick.
                del hidden[first]
        elif known and not known.certain and before is None and _holds(later, evaluate(first)):
            known = None
            del hidden[first]
        role = known and (later.layout, was is None)
        if self._roles.setdefault(first, role) != role:
            message = "one tensor is the first value of several things that then go their own ways"
            hint = "start each with a tensor of its own: `[torch.zeros(3) for _ in range(n)]`, not `[zeros] * n`"
            raise _Differs(Diagnostic(message, later.origin.where, hint))
        if known:
            known.certain = True
            if was is not None and before is not self._first.tick:
                self.carried.append((first, was))
        elif not _holds(later, evaluate(first)):
            span = first.layout[:2] if isinstance(first, Constant) and first.layout else (0, 0)
            slots = (each for each in self._first.scan.slots if each.span)
            names = (f"`{each.name}`" for each in slots if each.span[0] < span[1] and span[0] < each.span[1])  # type: ignore[index]
            what = next(names, "a tensor that this line reads")
            raise _differs(later, f"{what} is not an input, yet it changes from tick to tick")


def _holds(constant: Constant, data: torch.Tensor | None) -> bool:
    if data is not None and constant.needed is not None:
        data = data.masked_fill(torch.tensor(~constant.needed, device=data.device).reshape(data.shape), 0)
    return data is not None and same_data(constant.data, data)


def _signature(value: Result) -> tuple[str, int, str]:
    arguments = map_leaves(Value, lambda _: ..., (value.call.args, value.call.kwargs))
    return value.call.target, value.index, repr(arguments)


def _differs(value: Value, message: str) -> _Differs:
    hint = f"a counter, a clock or a random number in Python does this; make it an input, or {DECLARE}"
    return _Differs(Diagnostic(message, value.origin.where, hint))
