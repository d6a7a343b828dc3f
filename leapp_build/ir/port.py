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


@dataclass(frozen=True)
class Dim:
    """A size that varies at run time. Axes that share a name share a size."""

    name: str
    min: int = 1
    max: int | None = None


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
