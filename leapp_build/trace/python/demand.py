"""Finds where each value matters, so that the side of a choice that is not taken need not be computed."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch

from leapp_build.ir.conditionals import cause_of_faults
from leapp_build.trace.python.conditions import FALSE, TRUE, Condition
from leapp_build.trace.python.limits import MOST_DIAGRAM_NODES
from leapp_build.trace.python.logic import Logic, positive
from leapp_build.trace.recorder.tape import Tape
from leapp_build.trace.recorder.values import Call, Form, Result, Value, ancestry

_SECOND_OPERAND_IF = {"aten.where.self": True, "aten.logical_and.default": True, "aten.logical_or.default": False}
_LARGE = 1024
_TRUTH = Form(torch.bool, ())


def predicates_of(roots: Sequence[Value]) -> dict[Call, Value]:
    """For each operation that only some sides need, a truth value that holds wherever one of those is taken."""
    logic, order = Logic(Tape()), ancestry(list(roots))
    chooses = {value.call: None for value in order if isinstance(value, Result) and _test_of(value.call)}
    tested = {positive(call.operands[0])[0] for call in chooses}
    tests = {value: logic.new_test(value) for value in order if value in tested}
    numbers = {value: number for number, value in enumerate(tests)}
    # The results of one call share their demand, so the calls go last to first.
    calls = list(dict.fromkeys(value.call for value in order if isinstance(value, Result)))
    demand: dict[Call, Condition] = {value.call: TRUE for value in roots if isinstance(value, Result)}
    feeds: dict[Call, int] = {}
    """The first test that each call is needed for. Only earlier ones can decide whether it runs."""
    for value, number in numbers.items():
        if isinstance(value, Result):
            feeds.setdefault(value.call, number)
    predicates, worth_guarding = {}, _worth_guarding(calls)
    for call in reversed(calls):
        first = feeds.get(call, len(tests))
        needed = logic.before(demand[call], first)
        if needed not in (TRUE, FALSE):
            predicates[call] = logic.value(needed)
        sides = [needed] * len(call.operands)
        if call in chooses:
            test, sign = positive(call.operands[0])
            true, false = logic.both(needed, tests[test]), logic.unless(needed, tests[test])
            sides[1:] = ([true, false] if sign == _SECOND_OPERAND_IF[call.target] else [false, true])[: len(sides) - 1]
        for operand, side in zip(call.operands, sides, strict=True):
            if isinstance(operand, Result):
                is_followed = logic.size <= MOST_DIAGRAM_NODES or operand.call in worth_guarding
                demand[operand.call] = logic.any((demand.get(operand.call, FALSE), side)) if is_followed else TRUE
                feeds[operand.call] = min(feeds.get(operand.call, first), first)
    return predicates


def _worth_guarding(calls: Sequence[Call]) -> set[Call]:
    """Those that are large or can fault, and all that use them. The rest may always run if the formulas grow long."""
    found = set[Call]()
    for call in calls:
        is_large = any(math.prod(each.form.shape) > _LARGE for each in call.operands)
        follows = any(isinstance(each, Result) and each.call in found for each in call.operands)
        if is_large or follows or cause_of_faults(call.target.split(".")[1].lstrip("_")):
            found.add(call)
    return found


def _test_of(call: Call) -> bool:
    return (
        call.target in _SECOND_OPERAND_IF and len(call.operands) == len(call.args) and call.operands[0].form == _TRUTH
    )
