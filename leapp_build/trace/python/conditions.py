"""Boolean formulas over the tests that a tick makes, as a binary decision diagram.

Equal formulas are the same integer, so a path that contradicts itself is seen to be FALSE and is never run.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from functools import reduce

Condition = int
FALSE, TRUE = 0, 1


class Conditions:
    def __init__(self) -> None:
        self._nodes: list[tuple[int, Condition, Condition]] = [(sys.maxsize, FALSE, FALSE), (sys.maxsize, TRUE, TRUE)]
        self._numbers: dict[tuple[int, Condition, Condition], Condition] = {}
        self._chosen: dict[tuple[Condition, Condition, Condition], Condition] = {}

    @property
    def size(self) -> int:
        return len(self._nodes)

    def test(self, number: int) -> Condition:
        """That the test with this number comes out true. Later tests have higher numbers."""
        return self._node(number, FALSE, TRUE)

    def split(self, condition: Condition) -> tuple[int, Condition, Condition]:
        """Its earliest test, and what is left of it where that is false and where it is true."""
        return self._nodes[condition]

    def both(self, first: Condition, second: Condition) -> Condition:
        return self._choose(first, second, FALSE)

    def any(self, conditions: Iterable[Condition]) -> Condition:
        return reduce(lambda first, second: self._choose(first, TRUE, second), conditions, FALSE)

    def unless(self, condition: Condition, excluded: Condition) -> Condition:
        return self._choose(excluded, FALSE, condition)

    def given(self, condition: Condition, known: Condition) -> Condition:
        """A short formula that agrees with `condition` wherever `known` holds, and has no test that it lacks."""
        found: dict[tuple[Condition, Condition], Condition] = {}

        def restrict(part: Condition, care: Condition) -> Condition:
            if part <= TRUE or care <= TRUE:
                return part
            if (part, care) not in found:
                test = min(self._nodes[part][0], self._nodes[care][0])
                (low, high), (care_low, care_high) = self._sides(part, test), self._sides(care, test)
                if FALSE in (care_low, care_high):
                    found[part, care] = restrict(high, care_high) if care_low == FALSE else restrict(low, care_low)
                elif low == high:
                    found[part, care] = restrict(part, self.any((care_low, care_high)))
                else:
                    found[part, care] = self._node(test, restrict(low, care_low), restrict(high, care_high))
            return found[part, care]

        return restrict(condition, known)

    def before(self, condition: Condition, test: int) -> Condition:
        """Where it may hold, as far as the tests before this one tell."""
        found: dict[Condition, Condition] = {}

        def cut(part: Condition) -> Condition:
            own, low, high = self._nodes[part]
            if part not in found:
                found[part] = min(part, TRUE) if own >= test or part <= TRUE else self._node(own, cut(low), cut(high))
            return found[part]

        return cut(condition)

    def holds(self, condition: Condition, outcomes: list[bool]) -> bool:
        while condition > TRUE:
            test, low, high = self._nodes[condition]
            condition = high if outcomes[test] else low
        return condition == TRUE

    def ways(self, condition: Condition) -> Iterator[dict[int, bool]]:
        """Each set of outcomes that makes it true."""
        pending: list[tuple[Condition, dict[int, bool]]] = [(condition, {})]
        while pending:
            condition, outcomes = pending.pop()
            if condition == TRUE:
                yield outcomes
            elif condition != FALSE:
                test, low, high = self._nodes[condition]
                pending += [(low, {**outcomes, test: False}), (high, {**outcomes, test: True})]

    def _node(self, test: int, low: Condition, high: Condition) -> Condition:
        if low == high:
            return low
        if (node := (test, low, high)) not in self._numbers:
            self._numbers[node] = len(self._nodes)
            self._nodes.append(node)
        return self._numbers[node]

    def _sides(self, condition: Condition, test: int) -> tuple[Condition, Condition]:
        own, low, high = self._nodes[condition]
        return (low, high) if own == test else (condition, condition)

    def _choose(self, by: Condition, then: Condition, otherwise: Condition) -> Condition:
        if by <= TRUE or then == otherwise:
            return then if by == TRUE else otherwise
        if (then, otherwise) == (TRUE, FALSE):
            return by
        if (found := self._chosen.get(key := (by, then, otherwise))) is None:
            # Written out, since a long loop spends most of its time here.
            (a, a0, a1), (b, b0, b1), (c, c0, c1) = self._nodes[by], self._nodes[then], self._nodes[otherwise]
            test = min(a, b, c)
            low = self._choose(a0 if a == test else by, b0 if b == test else then, c0 if c == test else otherwise)
            high = self._choose(a1 if a == test else by, b1 if b == test else then, c1 if c == test else otherwise)
            found = self._chosen[key] = self._node(test, low, high)
        return found
