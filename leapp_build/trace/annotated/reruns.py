"""Explores a node's tick, or the whole loop around it, given what the code outside the node changes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from leapp_build.errors import Diagnostic, Location
from leapp_build.trace.annotated.tick_code import TickCode
from leapp_build.trace.python.around import from_input_to_input
from leapp_build.trace.python.explore import Explored, Plan, Subject, explore
from leapp_build.trace.python.fragment import Fragment
from leapp_build.trace.python.outline import Address
from leapp_build.trace.python.outside import Outside
from leapp_build.trace.python.paths import unrecorded
from leapp_build.trace.python.runtime import Runtime
from leapp_build.trace.python.sharing import Spans
from leapp_build.trace.python.stops import OutputMissing, Refusal
from leapp_build.trace.python.unknown import Unknown
from leapp_build.trace.recorder.values import Constant, Phase

MAKE_INPUT = "pass it through `annotate.input_tensors`, or change it inside the node"
_NOT_REPEATABLE = Diagnostic(
    "the node's statements cannot be run again",
    hint="call `input_tensors` and `output_tensors` from one function whose source file is present, or declare the "
    "node in leapp.yaml",
)


@dataclass(frozen=True)
class ChangedOutside(Diagnostic):
    name: str = field(default="", compare=False)


class Reruns:
    def __init__(self, subject: Subject, code: TickCode) -> None:
        self._subject, self._watch, self._code = subject, subject.watch, code
        self.follows_loop = False
        """Whether the latest result covers the loop too."""

    def tick(self, outside: Outside, changed: Sequence[Address] = ()) -> Explored | Refusal:
        """The tick alone or, if that lacks something, with the loop around it."""
        running, fragment = self._code.running, self._code.fragment
        if (repeat := self._watch.repeat) is not None:
            return self._try(Plan(lambda _: repeat.run), outside)
        found: Explored | Refusal = Refusal(_NOT_REPEATABLE, certain=False)
        if running is None:
            return found
        if fragment is not None:
            unknown = self._unknown(outside.values)
            plan = Plan(self._maker(fragment), False, unknown, outside.renewed)
            passes_values = bool(unknown) and not (running is self._watch.running[0] and fragment.in_tick)
            found = self._try(replace(plan, starts_early=passes_values), outside)
            if passes_values and isinstance(found, Refusal) and not found.certain:
                found = self._try(plan, outside)
        # What the loop does between two ticks may be what the node lacks, as in `counter += 1` or `last = action`.
        lacks = isinstance(found, Refusal) and (
            fragment is None or isinstance(found, OutputMissing) or isinstance(found.problem, ChangedOutside)
        )
        self.follows_loop = False
        return (self.loop(outside, changed) if lacks else None) or found

    def loop(self, outside: Outside, changed: Sequence[Address]) -> Explored | None:
        """`changed` is all that was seen to change between the ticks. What the loop does not explain is unknown."""
        if (running := self._code.running) is None or not (loop := from_input_to_input(running)):
            return None
        whole = self._try(plan := Plan(self._maker(loop), whole_loop=True), Outside())
        if isinstance(whole, Explored):
            facts = whole.state.paths.facts
            explained = {*facts.slots, *facts.memory, *((key,) for key in facts.memory)}
            values = [each for each in (*outside.values, *changed) if not explained & {each, each[:1]}]
            arrays = {key: each for key, each in outside.arrays.items() if not explained & {each[0], each[0][:1]}}
            if values:
                whole = self._try(replace(plan, unknown=self._unknown(values)), Outside(values, arrays))
            else:
                with unrecorded():
                    whole = self.read_from_outside(whole, Outside(values, arrays)) or whole
        self.follows_loop = isinstance(whole, Explored)
        return whole if isinstance(whole, Explored) else None

    def depended_on(self, addresses: list[Address], outside: Outside) -> Iterator[Address]:
        """Those that an output depends on, as runs show in which they hold an Unknown."""
        while addresses and self._code.fragment is not None:
            plan = Plan(self._maker(self._code.fragment), False, self._unknown(addresses), outside.renewed)
            found = self._try(plan, Outside())
            problem = found.problem if isinstance(found, Refusal) else None
            name = problem.name if isinstance(problem, ChangedOutside) else None
            named = [each for each in addresses if self._watch.start.name_of(*each) == name]
            yield from named
            addresses = [each for each in addresses if named and each not in named]

    def read_from_outside(self, explored: Explored, outside: Outside) -> Refusal | None:
        changed = {id(array): address for address, array in outside.arrays.values()}
        spans, start = Spans(array for _, array in outside.arrays.values()), self._watch.start
        for value in explored.live:
            if isinstance(value, Constant) and value.layout and (arrays := spans.meeting(value.layout[:2])):
                name = start.name_of(*changed[id(arrays[0])])
                return Refusal(changed_outside(name, value.origin.where))
        names = {start.name_of(*address) for address in changed.values()}
        for port in explored.ports:
            if port.path in names:
                return Refusal(changed_outside(port.path, port.value.origin.where))
        return None

    def _maker(self, fragment: Fragment) -> Callable[[Runtime], Callable[[], Any]]:
        running = self._code.running
        assert running is not None
        return lambda runtime: fragment.function(runtime, running.frame.f_globals, running.cells)

    def _unknown(self, addresses: Sequence[Address]) -> dict[Address, Unknown]:
        start, found = self._watch.start, dict[Address, Unknown]()
        for address in addresses:
            slots = [address] if address[1:] else start.slots_holding(start.contents[address[0]].holder)
            name = start.name_of(*address)
            unknown = Unknown(changed_outside(name, self._watch.line_of(name)))
            found |= {slot: unknown for slot in slots if not start.contents[slot[0]].is_frozen}
        return found

    def _try(self, plan: Plan, outside: Outside) -> Explored | Refusal:
        try:
            explored = explore(self._subject, plan)
        except Refusal as refusal:
            return refusal.with_traceback(None)
        with unrecorded():
            return self.read_from_outside(explored, outside) or self._read_from_other_node(explored) or explored

    def _read_from_other_node(self, explored: Explored) -> Refusal | None:
        memory, node = self._subject.recorder.memory, self._subject.tick.node
        for value in explored.live:
            if isinstance(value, Constant) and value.place is not None:
                for held in memory.held(value.place, Phase.SETTLED):
                    if held.source is not None and held.source.node != node:
                        return Refusal(from_another_node(held.source.node, node, value))
        return None


def changed_outside(name: str, where: Location | None) -> Diagnostic:
    message = f"an output depends on `{name}`, which changes between the node's ticks and is not an input"
    return ChangedOutside(message, where, MAKE_INPUT, name=name)


def from_another_node(other: str, node: str, value: Any) -> Diagnostic:
    message = f"this uses a value of the node `{other}` that is not an input of `{node}`"
    return Diagnostic(
        message, value.origin.where, "make it an output there, and pass it through `annotate.input_tensors` here"
    )
