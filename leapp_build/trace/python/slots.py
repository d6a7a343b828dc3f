"""Names the slots of the state, and gives up those that cannot be followed."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

from leapp_build.errors import Diagnostic, Location
from leapp_build.trace.python.addresses import Addresses
from leapp_build.trace.python.effects import Reach, reach_of
from leapp_build.trace.python.modes import column_of
from leapp_build.trace.python.outline import (
    Address,
)
from leapp_build.trace.python.paths import Paths
from leapp_build.trace.python.stops import Refusal, Restart
from leapp_build.trace.python.unknown import Unknown, refusal_of


class Slots:
    def __init__(self, paths: Paths, line_of: Callable[[str], Location | None]) -> None:
        self._paths, self._line_of, self._facts, self._start = paths, line_of, paths.facts, paths.start
        self.addresses = Addresses(paths.start, paths.facts)
        paths.forget = self._forget

    def name_of(self, address: Address) -> str:
        return self._start.name_of(address[0], *(key for key in address[1:] if key is not ...))

    def problem(self, address: Address, problem: str, hint: str = "") -> Diagnostic:
        hint = hint or "keep in it only numbers, tensors, arrays, Enums and texts, or make it an input"
        return Diagnostic(f"`{(name := self.name_of(address))}` {problem}", self._line_of(name), hint)

    def refuse(self, address: Address, problem: str, hint: str) -> NoReturn:
        self._paths.end(Refusal(self.problem(address, problem, hint)))

    def reach_of(self, values: Any) -> Reach:
        return reach_of(values, self.addresses.is_old)

    def give_up(self, address: Address, unknown: Unknown) -> None:
        """From the next round on, the slot holds this. An item takes its whole list with it."""
        if (row := column_of(address))[1] is not None:
            address = row[0][: row[0].index(...)]
        slots = [address] if address[1:] else self._start.slots_holding(self._start.contents[address[0]].holder)
        if slots and not any(self._start.contents[slot[0]].is_frozen for slot in slots):
            self._facts.unknown |= dict.fromkeys(slots, unknown)
            self._facts.slots |= {slot[:2]: None for slot in slots if (slot[0],) not in self._facts.slots}
            self._paths.has_learnt = True
        elif address not in self._facts.logs:
            self._paths.end(refusal_of(unknown))

    def _forget(self, container: Any, unknown: Unknown) -> NoReturn:
        if id(container) in self._start.contents:
            self.give_up((id(container),), unknown)
        self._paths.end(Restart() if self._paths.has_learnt else refusal_of(unknown))
