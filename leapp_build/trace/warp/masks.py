"""Which threads are running, as a decision diagram over the kernel's tests.

That is how the two sides of a branch are known to add up to all threads, so that a buffer which both write is not
taken for state, and how a loop is known to have ended.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from leapp_build.trace.warp.values import Var, apply, cast, compact, static, where


@dataclass(frozen=True, eq=False)
class Test:
    number: int
    if_true: Mask
    if_false: Mask


Mask = int | Test
"""An integer has a bit for each thread. A test asks a value that is known only when the model runs."""


class Masks:
    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape, self.count = shape, math.prod(shape)
        self.all = (1 << self.count) - 1
        self._tests: list[Var] = []
        self._node = functools.cache(Test)
        self._combined = functools.cache(self._combine)
        self._reach = functools.cache(self._bits)
        self.value = functools.cache(self._value)

    def of(self, value: Var) -> Mask:
        if value.static:
            return self.of_threads(value.numpy() != 0)
        if value not in self._tests:
            self._tests.append(value)
        return self._node(self._tests.index(value), self.all, 0)

    def of_threads(self, chosen: Any) -> int:
        return int.from_bytes(np.packbits(np.broadcast_to(chosen, self.shape), bitorder="little").tobytes(), "little")

    def both(self, first: Mask, second: Mask) -> Mask:
        return self._combined(operator.and_, first, second)

    def either(self, first: Mask, second: Mask) -> Mask:
        return self._combined(operator.or_, first, second)

    def others(self, mask: Mask) -> Mask:
        return self._combined(operator.xor, mask, self.all)

    def possible(self, mask: Mask) -> Any:
        """Whether each thread runs on some tick."""
        packed = np.frombuffer(self._reach(mask).to_bytes(-(-self.count // 8), "little"), np.uint8)
        return np.unpackbits(packed, count=self.count, bitorder="little").reshape(self.shape).astype(bool)

    def _bits(self, mask: Mask) -> int:
        return mask if isinstance(mask, int) else self._reach(mask.if_true) | self._reach(mask.if_false)

    def _combine(self, combine: Callable[[int, int], int], first: Mask, second: Mask) -> Mask:
        if isinstance(first, int) and isinstance(second, int):
            return combine(first, second)
        number = max(each.number for each in (first, second) if isinstance(each, Test))
        sides = [
            (each.if_true, each.if_false) if isinstance(each, Test) and each.number == number else (each, each)
            for each in (first, second)
        ]
        if_true, if_false = (self._combined(combine, *pair) for pair in zip(*sides, strict=True))
        return if_true if if_true == if_false else self._node(number, if_true, if_false)

    def _value(self, mask: Mask) -> Var:
        if isinstance(mask, int):
            return static(compact(self.possible(mask), len(self.shape)), torch.bool)
        test, sides = cast(self._tests[mask.number], torch.bool), (mask.if_true, mask.if_false)
        if not any(side in (0, self.all) for side in sides):
            return apply("scalar", where, test, *map(self.value, sides))
        fixed, rest = sides if sides[0] in (0, self.all) else sides[::-1]
        if (fixed == self.all) != (fixed == mask.if_true):
            test = apply("scalar", operator.invert, test)
        if rest in (0, self.all):
            return test
        return apply("scalar", operator.or_ if fixed else operator.and_, test, self.value(rest))
