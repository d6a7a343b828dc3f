"""A node's named inputs and outputs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

DTYPES = (
    *("float16", "bfloat16", "float32", "float64"),
    *("int8", "int16", "int32", "int64"),
    *("uint8", "uint16", "uint32", "uint64"),
    "bool",
)

Semantics = Mapping[str, Any]
"""A port's meaning as the spec writes it: `kind`, `element_names`, `axes`, ..., with `extra` flattened in."""


Formula = tuple[int | str, ...]
"""Numbers, names of sizes, and `+`, `*`, `//` and `%`, each after its two operands: `("n", 2, "*")`."""


@dataclass(frozen=True)
class Size:
    name: str
    min: int = 1
    max: int | None = None
    multiple_of: int = 1

    def broken_rule(self, size: int) -> str | None:
        if size < self.min or (self.max is not None and size > self.max):
            return f"at least {self.min}" if self.max is None else f"from {self.min} to {self.max}"
        return f"a multiple of {self.multiple_of}" if size % self.multiple_of else None

    def fit(self, size: int) -> int:
        """The smallest allowed size from this one up, or else the largest."""
        step = self.multiple_of
        size = -(-max(size, self.min) // step) * step
        return size if self.max is None else min(size, self.max // step * step)


@dataclass(frozen=True)
class Root(Size):
    """A size that another is computed from."""

    traced: int = 1


@dataclass(frozen=True)
class Dim(Size):
    """A size that varies at run time. Axes that share a name share a size."""

    formula: Formula = ()
    """Empty unless it follows from other sizes."""
    roots: tuple[Root, ...] = ()


DynamicAxes = Mapping[str, Mapping[int, Dim]]
"""By port, then by axis."""


@dataclass(frozen=True)
class Port:
    name: str
    dtype: str
    shape: tuple[int, ...]
    """The sizes that were traced, on dynamic axes too."""
    dynamic: Mapping[int, Dim] = field(default_factory=dict)
    semantics: Semantics = field(default_factory=dict)


def shape_text(port: Port) -> str:
    sizes = (port.dynamic[axis].name if axis in port.dynamic else str(size) for axis, size in enumerate(port.shape))
    return f"[{', '.join(sizes)}]"
