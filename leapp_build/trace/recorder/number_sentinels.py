"""Carries traced numbers through torch's argument parser, which takes only plain ones.

Each goes in as a number that no program uses, and the dispatcher swaps it back before the operation runs.
"""

from __future__ import annotations

from typing import Any

from leapp_build.trace.recorder.values import Symbol
from leapp_build.trees import map_leaves

_FIRST = (1 << 52) + 0x5EED5EED5EED
"""Exact as a double too, since the parser turns an integer into one where the operator wants that."""
_STEP = 1_000_003


class Sentinels:
    def __init__(self) -> None:
        self.symbols: dict[int | float, Symbol] = {}
        self.arrived: set[int | float] = set()

    def __bool__(self) -> bool:
        return bool(self.symbols)

    def add(self, symbol: Symbol) -> int | float:
        number: int | float = _FIRST + _STEP * len(self.symbols)
        number = float(number) if isinstance(symbol.plain, float) else number
        self.symbols[number] = symbol
        return number

    def resolve(self, tree: Any) -> Any:
        return map_leaves((int, float), self._symbol, tree)

    def all_arrived(self) -> bool:
        return len(self.arrived) == len(self.symbols)

    def _symbol(self, number: int | float) -> Any:
        if number not in self.symbols:
            return number
        self.arrived.add(number)
        return self.symbols[number]
