"""Between a tick's truth values, which are in the graph, and formulas over them."""

from __future__ import annotations

import torch

from leapp_build.trace.python.bounds import Bounds, affine, congruence
from leapp_build.trace.python.conditions import FALSE, TRUE, Condition, Conditions
from leapp_build.trace.recorder.tape import Tape
from leapp_build.trace.recorder.values import Constant, Form, Result, Value

_TRUTH = Form(torch.bool, ())


class Logic(Conditions):
    def __init__(self, tape: Tape) -> None:
        super().__init__()
        self.tape, self.bounds = tape, Bounds()
        self.tests: list[Value] = []
        self.outcomes: list[bool] = []
        """Of each test, on the data that it last saw."""
        self.options: dict[Value, list[int]] = {}
        self._cases: dict[Value, dict[int, Condition]] = {}
        self._formulas: dict[Value, Condition] = {}
        self._values: dict[Condition, Value] = {}
        self._residues: dict[tuple[Value, int], dict[int, Condition]] = {}

    def formula(self, value: Value, outcome: bool = False) -> Condition:
        """For the truth of a value with one element."""
        value = self.tape.cast(self.tape.reshape(value, []), torch.bool)
        if value not in self._formulas:
            low, high = self.bounds.of(value)
            self._formulas[value] = int(low) if low == high else self._new_formula(value)
        test, low, high = self.split(found := self._formulas[value])
        if (low, high) == (FALSE, TRUE):
            self.outcomes[test] = outcome
        return found

    def _new_formula(self, value: Value) -> Condition:
        """A counter has one of its remainders, so a loop that waits for `counter % n == 0` is seen to end."""
        if (found := congruence(value)) is None:
            return self.new_test(value)
        root, modulus, residue, is_equal = found
        known = self._residues.setdefault((root, modulus), {})
        if residue not in known and len(known) == modulus - 1:
            known[residue] = self.unless(TRUE, self.any(known.values()))
        elif residue not in known:
            test = self.new_test(value)
            known[residue] = test if is_equal else self.unless(TRUE, test)
        return known[residue] if is_equal else self.unless(TRUE, known[residue])

    def cases(self, value: Value) -> dict[int, Condition]:
        """Where an integer has each of its values. It is chosen from constants, and from state that has `options`."""
        if value not in self._cases:
            root, _, number = affine(value)
            if root is None:
                found = {number: TRUE}
            elif value in self.options:
                found, (*others, last) = {}, self.options[value]
                for each in others:
                    test = self.tape.call("aten.eq.Scalar", [value, each], {}, [_TRUTH])[0]
                    found[each] = self.unless(self.formula(test), self.any(found.values()))
                found[last] = self.unless(TRUE, self.any(found.values()))
            else:
                assert isinstance(value, Result)
                chooses, (then, otherwise) = self._formulas[value.call.args[0]], map(self.cases, value.call.args[1:])
                found = {
                    each: self._choose(chooses, then.get(each, FALSE), otherwise.get(each, FALSE))
                    for each in sorted({*then, *otherwise})
                }
            self._cases[value] = {each: where for each, where in found.items() if where != FALSE}
        return self._cases[value]

    def new_test(self, value: Value) -> Condition:
        self.tests.append(value)
        self.outcomes.append(False)
        return self.test(len(self.tests) - 1)

    def value(self, condition: Condition) -> Value:
        """Earlier tests come first, so that a later one matters only where Python would have made it."""
        if condition <= TRUE:
            return self.tape.full([], condition == TRUE, torch.bool)
        if condition not in self._values:
            test, low, high = self.split(condition)
            found = self._values[condition] = self.select(self.tests[test], self.value(high), self.value(low))
            self._formulas.setdefault(found, condition)
        return self._values[condition]

    def select(self, test: Value, then: Value, otherwise: Value) -> Value:
        if then is otherwise or (settled := constant_truth(test)) is not None:
            return then if then is otherwise or settled else otherwise
        if then.form != _TRUTH or (sides := (constant_truth(then), constant_truth(otherwise))) == (None, None):
            form = Form(then.form.dtype, then.form.shape)
            return self.tape.call("aten.where.self", [test, then, otherwise], {}, [form])[0]
        if sides[0] == sides[1]:
            return then
        if sides[1] is not None:
            test, sides, otherwise = self.negation(test), sides[::-1], then
        if sides[1] is not None:
            return test if sides[0] else self.negation(test)
        name, test = ("logical_or", test) if sides[0] else ("logical_and", self.negation(test))
        return self.tape.op(f"{name}.default", test, otherwise, like=test)

    def negation(self, test: Value) -> Value:
        inner, sign = positive(test)
        return self.tape.op("logical_not.default", test, like=test) if sign else inner


def positive(test: Value) -> tuple[Value, bool]:
    """What it negates and False, or itself and True."""
    if isinstance(test, Result) and test.call.target == "aten.logical_not.default":
        return (inner, False) if (inner := test.call.operands[0]).form == _TRUTH else (test, True)
    return test, True


def constant_truth(value: Value) -> bool | None:
    if value.form != _TRUTH:
        return None
    if isinstance(value, Result) and value.call.target == "aten.full.default":
        return bool(value.call.args[1])
    return bool(value.data) if isinstance(value, Constant) and value.place is None else None
