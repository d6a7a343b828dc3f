"""Gives each value of the state one address.

A container that one slot holds counts by its contents, so that it may be replaced. Any other counts by identity.
"""

from __future__ import annotations

import collections
from typing import Any, cast

from leapp_build.trace.python.facts import Facts
from leapp_build.trace.python.fields import CONTAINERS, SEQUENCES
from leapp_build.trace.python.heap import Slot, Snapshot
from leapp_build.trace.python.outline import (
    Address,
    Position,
)


class Addresses:
    def __init__(self, start: Snapshot, facts: Facts) -> None:
        self._start, self._facts = start, facts
        holders = collections.Counter(
            id(item) for each in self._start.contents.values() for item in each.fields.values()
        )
        self.by_value = {
            number
            for number, content in self._start.contents.items()
            if type(content.holder) in CONTAINERS and holders[number] == 1 and self._has_a_slot(number)
        } - self._facts.aliased

    def is_old(self, number: int) -> bool:
        return number in self._start.found_in and number not in self.by_value

    def slot(self, address: Address) -> Address:
        """A container that only one slot holds is the same state whether it is changed or replaced."""
        if len(address) == 1 and address[0] in self.by_value:
            slot: Any = self._start.found_in[address[0]]
            address = slot[:1] if isinstance(self._start.contents[slot[0]].holder, SEQUENCES) else slot
        return address

    def outermost(self, address: Address) -> Address:
        """From the outermost slot that holds it by value. With two addresses, a value would get two registers."""
        found = address
        while address[0] in self.by_value:
            holder, key = cast(Slot, self._start.found_in[address[0]])
            is_item = type(key) is int and isinstance(self._start.contents[holder].holder, SEQUENCES)
            address = holder, Position(key) if is_item else key, *address[1:]
            if address[:1] in self._facts.slots or address[:2] in self._facts.slots:
                found = address
        return found

    def _has_a_slot(self, number: int) -> bool:
        place = self._start.found_in[number]
        if isinstance(place, str) or (parent := self._start.contents[place[0]]).is_frozen:
            return False
        return id(parent.fields.get(place[1])) == number
