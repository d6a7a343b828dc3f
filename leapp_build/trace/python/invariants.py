"""The range that a counter stays in on every tick: each candidate is proved by induction, or dropped."""

from __future__ import annotations

import math

from leapp_build.trace.python.bounds import Bounds, Range, affine
from leapp_build.trace.python.conditions import FALSE
from leapp_build.trace.python.leaves import INT, Leaf
from leapp_build.trace.python.modes import Register
from leapp_build.trace.python.outline import Address
from leapp_build.trace.python.state import State
from leapp_build.trace.recorder.values import Result, Value, ancestry

_MOST_CANDIDATES = 32


def ranges_of(state: State) -> dict[Address, Range]:
    found = {}
    for register in _counters(state):
        leaves = (each.leaves.get(register.address) for each in state.transitions)
        values = ancestry([*(leaf.value for leaf in leaves if leaf), *state.paths.logic.tests])
        operands = (each for value in values if isinstance(value, Result) for each in value.call.args)
        terms = (affine(each) for each in operands if type(each) is int or isinstance(each, Value))
        numbers = list(dict.fromkeys(offset for root, _, offset in terms if root is None))
        near = sorted({0, *(number + step for number in numbers[:_MOST_CANDIDATES] for step in (-1, 0, 1))})
        lows = (low for low in reversed(near) if holds(state, register, (low, math.inf)))
        low = next(lows, -math.inf)
        high = next((high for high in near if high >= low and holds(state, register, (low, high))), math.inf)
        found[register.address] = low, high
    return found


def all_hold(state: State, ranges: dict[Address, Range]) -> bool:
    return all(holds(state, each, ranges[each.address]) for each in _counters(state) if each.address in ranges)


def holds(state: State, register: Register, claim: Range) -> bool:
    """Whether it starts within the range, and no tick takes it from inside to outside."""
    logic, first = state.paths.logic, state.modes[0].parts.get(register.address)
    if isinstance(first, Leaf) and first.kind == INT and not claim[0] <= int(first.data) <= claim[1]:
        return False
    bounds = Bounds({register.value: claim})
    for transition in state.transitions:
        if (leaf := transition.leaves.get(register.address)) is not None and leaf.kind == INT:
            low, high = bounds.of(leaf.value)
            for number, test in enumerate(logic.tests):
                for outcome, limited in ((True, logic.unless), (False, logic.both)):
                    if limited(transition.condition, logic.test(number)) == FALSE:
                        low, high = bounds.narrowed(leaf.value, (low, high), test, outcome)
            if low <= high and not claim[0] <= low <= high <= claim[1]:
                return False
    return True


def _counters(state: State) -> list[Register]:
    return [each for each in state.registers.values() if each.kind == INT and each.rows is None]
