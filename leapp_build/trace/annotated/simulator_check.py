"""Work that turns one tick's values into the next tick's input, outside any node.

A simulator does that, and the robot takes its place. So does a forgotten line of the controller, and nothing takes its
place. What tells them apart is that a simulator has state or noise of its own.
"""

from __future__ import annotations

from dataclasses import dataclass

from leapp_build.errors import Diagnostic
from leapp_build.trace.recorder.escapes import Escape
from leapp_build.trace.recorder.values import Constant, Value, same_data


@dataclass(eq=False)
class SimulatorCheck:
    refusal: Escape
    warning: Diagnostic
    _constants: list[Constant] | None = None
    _varies: bool = False
    _is_proven: bool = False

    def observe(self, ingredients: list[Value]) -> None:
        """`ingredients` are all that went in on this tick, besides the values of nodes."""
        before, now = self._constants, [each for each in ingredients if isinstance(each, Constant)]
        self._varies |= len(now) != len(ingredients)
        if before is not None:
            same = len(before) == len(now) and all(same_data(a.data, b.data) for a, b in zip(before, now, strict=True))
            self._varies |= not same
        self._is_proven = before is not None or all(each.place is None for each in now)
        self._constants = now

    @property
    def is_fixed_arithmetic(self) -> bool:
        return self._is_proven and not self._varies
