"""Noise inputs: ports that stand for the random draws of a node's code."""

from __future__ import annotations

from dataclasses import dataclass

from leapp_build.ir.port import Port

NORMAL = "noise/normal"
"""Mean 0 and variance 1."""
UNIFORM = "noise/uniform"
"""From 0 up to, and without, 1."""
VARIES = -1

SIGNIFICANT_BITS = {"bfloat16": 8, "float16": 11, "float32": 24, "float64": 53}


@dataclass(frozen=True)
class Draw:
    """What tells one draw of a tick from the others, whichever branches the tick takes."""

    place: str
    """The user's file and line."""
    kind: str
    dtype: str
    shape: tuple[int, ...]
    """With `VARIES` on a dynamic axis."""
    count: int = 0
    """How many draws that are alike in all else the tick has made before."""


def noise_kind(port: Port) -> str | None:
    kind = port.semantics.get("kind")
    return kind if kind in (NORMAL, UNIFORM) and port.dtype in SIGNIFICANT_BITS else None
