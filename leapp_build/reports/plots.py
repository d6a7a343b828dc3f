"""Where the marks of report.html's plots go. The template draws them.

Those of validation show a difference as a share of its tolerance, on one logarithmic scale, so 1 is always the limit.
"""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from leapp_build.reports.outcome import Candidate, Ranking
from leapp_build.reports.scales import Scale
from leapp_build.reports.view import CheckView

_LOWEST, _HIGHEST = -5, 2
_MOST_POINTS = 120
_MOST_LINES = 6
_MOST_LABELS = 8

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


@dataclass(frozen=True)
class Score:
    candidate: Candidate
    x: float
    y: float | None
    """Both are in a unit square, from its top left. A combination without a finite value has no `y`."""


@dataclass(frozen=True)
class Scores:
    points: Sequence[Score]
    line: str
    rows: Sequence[tuple[float, str]]
    columns: Sequence[tuple[float, str]]
    """Like `rows`, the place and label of each grid line."""


def scores(ranking: Ranking, family: str) -> Scores | None:
    """The metric over the combinations. Names that differ only in a number, as checkpoints do, are spaced by it."""
    candidates = ranking.candidates
    values = {each.name: each.value for each in candidates if each.value is not None and math.isfinite(each.value)}
    if not values:
        return None
    labels = [each.name.removeprefix(f"{family}-") for each in candidates]
    stem = labels[0].rstrip("0123456789")
    numbered = all(re.fullmatch(re.escape(stem) + "[0-9]{1,15}", label) for label in labels)
    steps = [int(label[len(stem) :]) if numbered else index for index, label in enumerate(labels)]
    first, span, scale = min(steps), max(steps) - min(steps), Scale.around(values.values())
    heights = {name: 1 - scale.share(value) for name, value in values.items()}
    points = [
        Score(each, (step - first) / span if span else 0.5, heights.get(each.name))
        for each, step in zip(candidates, steps, strict=True)
    ]
    columns: list[tuple[float, str]] = []
    for x, label in sorted(zip((point.x for point in points), labels, strict=True)):
        if not columns or x - columns[-1][0] >= 1 / _MOST_LABELS:
            columns.append((x, label if len(label) <= 20 else f"...{label[-17:]}"))
    drawn = sorted((point.x, point.y) for point in points if point.y is not None)
    rows = [(1 - scale.share(mark), f"{mark:.6g}") for mark in scale.marks]
    return Scores(points, " ".join(f"{x:.4f},{y:.4f}" for x, y in drawn), rows, columns)
