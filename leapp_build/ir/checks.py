"""A user's checks of a bundle, and how their metrics choose among the combinations of a matrix."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from leapp_build.errors import Location

Value = float | int | bool | str
"""What a metric can be."""

DEFAULT_TIMEOUT = 600.0
PICTURES_FOLDER = "report-pictures"
"""In the output folder, beside the reports."""


@dataclass(frozen=True)
class Bounds:
    min: float | None = None
    max: float | None = None
    equals: bool | None = None
    where: Location | None = field(default=None, compare=False)

    def hold(self, value: Value) -> bool:
        """NaN is within no bounds."""
        if isinstance(value, str) or math.isnan(value) or (self.equals is not None and value != self.equals):
            return False
        return (self.min is None or value >= self.min) and (self.max is None or value <= self.max)

    def __str__(self) -> str:
        if self.equals is not None:
            return show_value(self.equals)
        if self.min is not None and self.max is not None:
            return f"from {self.min:.12g} to {self.max:.12g}"
        return f"at most {self.max:.12g}" if self.min is None else f"at least {self.min:.12g}"


@dataclass(frozen=True)
class CheckRecipe:
    """What a check runs. Its digest is part of the check's key, so it holds no bounds."""

    name: str = field(compare=False)
    entry: str | None = None
    args: Any = None
    command: tuple[str, ...] = ()
    seed: int = 0
    where: Location | None = field(default=None, compare=False)


@dataclass(frozen=True)
class CheckConfig:
    recipe: CheckRecipe
    expect: Mapping[str, Bounds] = field(default_factory=dict)
    timeout: float = DEFAULT_TIMEOUT
    deps: tuple[str, ...] = ()
    env: tuple[str, ...] = ()
    gpus: float = 0


@dataclass(frozen=True)
class Selector:
    goal: Literal["max", "min"]
    check: str
    metric: str
    where: Location | None = field(default=None, compare=False)

    def __str__(self) -> str:
        return f"{self.check}.{self.metric}"


def show_value(value: Value) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:.6g}".replace("nan", "NaN") if isinstance(value, float) else str(value)
