"""A node's `precision`, and what converting its model came to."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from leapp_build.errors import Location

EVERY_OUTPUT = "*"


@dataclass(frozen=True)
class Precision:
    to: Literal["fp16", "int8"]
    budget: Mapping[str, float] = field(default_factory=dict)
    """The largest absolute error of each output, by `node/port`, `port` or `EVERY_OUTPUT`."""
    where: Location | None = field(default=None, compare=False)


@dataclass(frozen=True)
class OutputError:
    output: str
    error: float
    """The largest absolute difference from the pipeline in float."""
    magnitude: float
    """The largest absolute value that it had there."""
    budget: float | None


@dataclass(frozen=True)
class Conversion:
    to: str
    sizes: tuple[int, ...]
    """In bytes, before and after."""
    seconds: tuple[float, ...]
    """Of one run on one thread of the machine that converted it, before and after."""
    errors: tuple[OutputError, ...]
    layers: int
    kept: tuple[str, ...]
    """The layers that stayed in float, the most sensitive first."""
    ticks: int
    calibration_ticks: int
    """How many of the `ticks` chose the ranges and ranked the layers."""
