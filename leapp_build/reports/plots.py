"""Where the marks of report.html's plots go. The template draws them.

Both plots show a difference as a share of its tolerance, on one logarithmic scale, so 1 is the limit for every output.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from leapp_build.reports.view import CheckView

_LOWEST, _HIGHEST = -5, 2
_MOST_POINTS = 120
_MOST_LINES = 6

GRID = ((0.0, "0"), (1e-4, "0.01%"), (1e-2, "1%"), (1.0, "100%"), (1e2, "100\N{MULTIPLICATION SIGN}"))


@dataclass(frozen=True)
class Line:
    label: str
    points: str
    """For a polyline in a unit square."""


@dataclass(frozen=True)
class Drift:
    ticks: int
    lines: Sequence[Line]


def position(margin: float) -> float:
    """From 0 to 1. What lies beyond the scale, exact results and infinity included, sits at its ends."""
    exponent = math.log10(margin) if margin > 0 else _LOWEST
    return round((min(max(exponent, _LOWEST), _HIGHEST) - _LOWEST) / (_HIGHEST - _LOWEST), 3)


def dots(check: CheckView) -> list[tuple[float, bool]]:
    """The position of each tick in percent, and whether it fails. Those that would overlap are drawn once."""
    return sorted({(round(200 * position(margin)) / 2, margin > 1) for margin in check.margins})


def drift(checks: Sequence[CheckView]) -> Drift | None:
    """The closed-loop runs that come nearest to their tolerance."""
    runs = [check for check in checks if check.kind == "closed loop" and len(check.margins) > 1]
    runs = sorted(runs, key=lambda check: -check.margin)[:_MOST_LINES]
    if not runs:
        return None
    ticks = max(len(check.margins) for check in runs)
    step = math.ceil(ticks / _MOST_POINTS)
    lines = [
        Line(
            check.output,
            # The worst of each step, so that thinning never hides a spike.
            " ".join(
                f"{tick / (ticks - 1):.3f},{1 - position(max(check.margins[tick : tick + step])):.3f}"
                for tick in range(0, len(check.margins), step)
            ),
        )
        for check in runs
    ]
    return Drift(ticks, lines)
