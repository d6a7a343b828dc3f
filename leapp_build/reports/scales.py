"""A linear axis with round marks."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass

_MOST_INTERVALS = 5


@dataclass(frozen=True)
class Scale:
    marks: tuple[float, ...]
    """The first and the last are its ends."""

    @staticmethod
    def around(values: Collection[float]) -> Scale:
        """The values are finite."""
        low, high = max(min(values), -1e300), min(max(values), 1e300)
        if high - low <= max(1e-9 * abs(high), 1e-300):
            low, high = low - (abs(low) / 10 or 1), high + (abs(high) / 10 or 1)
        least = (high - low) / _MOST_INTERVALS
        step = next(each for size in (1, 2, 5, 10) if (each := size * 10.0 ** math.floor(math.log10(least))) >= least)
        return Scale(tuple(count * step for count in range(math.floor(low / step), math.ceil(high / step) + 1)))

    def share(self, value: float) -> float:
        """From 0 at its low end to 1 at its high end."""
        return min(max((value - self.marks[0]) / (self.marks[-1] - self.marks[0]), 0), 1)
