"""Fields of compiled objects that an output depends on, such as a simulator's time step.

Each is taken for a constant, and is read again before every later tick.
"""

from __future__ import annotations

import ast
import dis
import functools
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import pairwise
from types import CodeType
from typing import Any

import numpy as np

from leapp_build.errors import Location


@dataclass(eq=False)
class Field:
    """A compiled object, or what a chain of attributes leads to from it. All of one object share the last two."""

    root: Any
    name: str
    path: tuple[str, ...] = ()
    taken: dict[tuple[str, ...], Reading] = field(default_factory=dict)
    stored: set[tuple[str, ...]] = field(default_factory=set)
    """What some path through the tick assigns to."""

    def child(self, name: str) -> Field:
        return Field(self.root, f"{self.name}.{name}", (*self.path, name), self.taken, self.stored)

    def first_readable(self) -> Field | None:
        """The rest of the chain may be an array's own attributes, as in `model.range.copy`."""
        paths = (self.path[:count] for count in range(1, len(self.path) + 1))
        fields = (replace(self, name=self.name.rsplit(".", len(self.path) - len(p))[0], path=p) for p in paths)
        return next((each for each in fields if each.read() is not None), None)

    def read(self) -> Any:
        """A copy, or None if it is no number, text or array of numbers."""
        try:
            value = functools.reduce(getattr, self.path, self.root)
        except Exception:
            return None
        if type(value) is np.ndarray and value.dtype.kind in "biuf":
            return value.copy()
        return value if type(value) in (bool, int, float, str) or isinstance(value, np.number) else None


@dataclass(eq=False)
class Reading:
    field: Field
    value: Any
    where: Location | None

    @property
    def has_changed(self) -> bool:
        path, now = self.field.path, self.field.read()
        is_set = any(path[: len(each)] == each for each in self.field.stored)
        return is_set or now is None or not np.array_equal(now, self.value, equal_nan=type(now) is not str)


def whose_attributes_are_read(codes: Iterable[CodeType], nodes: Iterable[ast.AST]) -> set[str]:
    """The names that stand before a dot."""
    owners = (each.value for node in nodes for each in ast.walk(node) if isinstance(each, ast.Attribute))
    return {getattr(each, "id", None) or getattr(each, "attr", "") for each in owners}.union(*map(_before_dots, codes))


@functools.lru_cache(maxsize=1024)
def _before_dots(code: CodeType) -> set[str]:
    pairs = pairwise(each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG")
    found = (first.argval for first, second in pairs if second.opname == "LOAD_ATTR")
    return {str(name[-1] if type(name) is tuple and name else name) for name in found}
