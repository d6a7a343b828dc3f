"""The form of the tables that say how an operator is rewritten."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from leapp_build.ir.graph import Value


@dataclass(frozen=True)
class When:
    """A rewrite for some calls only. `applies` takes the same arguments, with a `Value` for each tensor."""

    applies: Callable[..., object]
    rewrite: Callable[..., Any]


Rewrites = dict[str, Callable[..., Any] | When]
"""By overload, or by operator for all its overloads."""


def on_integers(x: Value, *_: Any, **__: Any) -> bool:
    return "int" in x.dtype


def on_doubles(x: Value, *_: Any, **__: Any) -> bool:
    return x.dtype == "float64"
