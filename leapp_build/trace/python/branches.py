"""The lines at which a tick decides by a traced value, and the conditions under which it takes each side."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from leapp_build.errors import Location
from leapp_build.trace.python.conditions import FALSE, Condition, Conditions
from leapp_build.trace.recorder.escapes import Escape


@dataclass
class Tested:
    where: Location | None
    test: str
    sides: dict[bool, dict[int, Condition]] = field(default_factory=lambda: {True: {}, False: {}})
    """Where each side is taken, by mode."""


class Branches:
    def __init__(self, logic: Conditions) -> None:
        self._logic, self._found = logic, dict[Any, Tested]()

    def __iter__(self) -> Iterator[Tested]:
        return iter(self._found.values())

    def note(self, frames: list[FrameType], test: Condition, mode: int, condition: Condition) -> None:
        escape, logic = Escape.here("branch", "", frames), self._logic
        where = escape.problem.where
        text = escape.test or (where.text.strip() if where else "")
        sides = self._found.setdefault(tuple(place[:2] for place in escape.places), Tested(where, text)).sides
        for outcome, taken in ((True, logic.both(condition, test)), (False, logic.unless(condition, test))):
            sides[outcome][mode] = logic.any((sides[outcome].get(mode, FALSE), taken))
