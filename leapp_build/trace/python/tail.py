"""What stands for a list that grows for ever, and of which the program reads only the end."""

from __future__ import annotations

import collections
import math
import operator
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

from leapp_build.trace.python.stops import TailTooShort
from leapp_build.trace.recorder.core import Recorder

_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv")


class Tail:
    """No list, since compiled code would take its items for all that there are."""

    holds_state = True

    def __init__(self, items: Iterable[Any], length: int) -> None:
        self.last = collections.deque(items, length)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return list

    def append(self, item: Any) -> None:
        self.last.append(item)

    def extend(self, items: Iterable[Any]) -> None:
        self.last.extend(items)

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> int:
        """Outside a recording, it is one list that has this end."""
        return len(self.last) if Recorder.active is None else _need(math.inf)

    def __getitem__(self, key: Any) -> Any:
        start, *ends = (key.start, key.stop or -1, -(key.step or 1)) if type(key) is slice else (key,)
        if not all(type(each) is int and each < 0 for each in (start, *ends)) or getattr(key, "stop", None) == 0:
            _need(math.inf)
        return list(self.last)[key] if -start <= len(self.last) else _need(-start)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        _need(math.inf)


class AtLeast:
    """A tail's length. It can be compared with a smaller number, and nothing else."""

    def __init__(self, tail: Tail) -> None:
        self.least = len(tail.last)

    def __bool__(self) -> bool:
        return True

    def __format__(self, spec: str) -> NoReturn:
        _need(math.inf)


def _need(length: float) -> NoReturn:
    if Recorder.active is not None and Recorder.active.paths is not None:
        Recorder.active.paths.end(TailTooShort(length))
    raise TailTooShort(length)


def _comparison(compare: Callable[[int, int], bool], margin: int) -> Callable[..., bool]:
    def method(self: AtLeast, other: Any) -> bool:
        needed = other + margin if type(other) is int else math.inf
        return compare(self.least, other) if needed <= self.least else _need(needed)

    return method


for _name, _margin in {"lt": 0, "ge": 0, "le": 1, "gt": 1, "eq": 1, "ne": 1}.items():
    setattr(AtLeast, f"__{_name}__", _comparison(getattr(operator, _name), _margin))
for _name in ("iter", "setitem", "delitem", "add", "radd", "iadd", "contains", "reversed", "repr", "eq"):
    setattr(Tail, f"__{_name}__", lambda *_: _need(math.inf))
for _name in ("hash", "index", "float", "repr", "mod", *_ARITHMETIC, *(f"r{name}" for name in _ARITHMETIC)):
    setattr(AtLeast, f"__{_name}__", lambda *_: _need(math.inf))
