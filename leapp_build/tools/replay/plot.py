"""The first elements that differ, as the bundle gives them and as the robot logged them, as SVG."""

from __future__ import annotations

import html
import math
from collections.abc import Iterator, Sequence

from leapp_build.reports.scales import Scale
from leapp_build.reports.text import printable
from leapp_build.tools.replay.run import Replayed

_MOST_PANELS = 4
_WIDTH, _LEFT, _RIGHT, _TOP, _HEIGHT, _BETWEEN = 860, 70, 20, 76, 130, 58
_STYLE = (
    "text{font:13px sans-serif;fill:#24292f} .soft{fill:#656d76} .grid{stroke:#e4e7eb} "
    ".first{stroke:#cf222e;stroke-dasharray:3 3} polyline{fill:none;stroke-width:2;stroke-linejoin:round} "
    ".bundle{stroke:#0969da} .logged{stroke:#d4760a;stroke-dasharray:6 3}"
)


def draw_difference(found: Replayed) -> str:
    first = found.first
    assert first
    ticks = [each for each in found.around if first.output in each[1]]
    ticks = [each for each in ticks if each[1][first.output].shape == each[2][first.output].shape == first.got.shape]
    elements = list(first.elements.items())[: _MOST_PANELS if ticks else 0]
    height = _TOP + len(elements) * (_HEIGHT + _BETWEEN) - 20
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" viewBox="0 0 {_WIDTH} {height}">',
        f'<style>{_STYLE}</style><rect width="100%" height="100%" fill="#fff"/>',
        _text(_LEFT, 26, f"{first.output} first differs on tick {first.tick}", 'font-weight="bold"'),
    ]
    for x, name in ((_WIDTH - 220, "bundle"), (_WIDTH - 110, "logged")):
        parts += [f'<polyline class="{name}" points="{x},22 {x + 30},22"/>', _text(x + 38, 26, name)]
    for place, (index, name) in enumerate(elements):
        series = [[float(each[side][first.output].ravel()[index]) for each in ticks] for side in (1, 2)]  # type: ignore[index]
        parts += _panel(_TOP + place * (_HEIGHT + _BETWEEN), name, [each[0] for each in ticks], first.tick, *series)
    return "\n".join([*parts, "</svg>", ""])


def _panel(top: int, name: str, ticks: Sequence[int], first: int, *series: Sequence[float]) -> Iterator[str]:
    scale = Scale.around([value for values in series for value in values if math.isfinite(value)] or [0])

    def x(tick: float) -> float:
        return round(_LEFT + (tick - ticks[0]) / max(ticks[-1] - ticks[0], 1) * (_WIDTH - _LEFT - _RIGHT), 1)

    def y(value: float) -> float:
        return round(top + (1 - scale.share(value)) * _HEIGHT, 1)

    yield _text(_LEFT, top - 12, name)
    for mark in scale.marks:
        yield f'<line class="grid" x1="{_LEFT}" x2="{_WIDTH - _RIGHT}" y1="{y(mark)}" y2="{y(mark)}"/>'
        yield _text(_LEFT - 8, y(mark) + 4, f"{mark:.4g}", 'class="soft" text-anchor="end"')
    for mark in Scale.around(ticks).marks:
        if ticks[0] <= mark <= ticks[-1] and mark == int(mark):
            yield _text(x(mark), top + _HEIGHT + 18, f"{mark:.0f}", 'class="soft" text-anchor="middle"')
    yield f'<line class="first" x1="{x(first)}" x2="{x(first)}" y1="{top}" y2="{top + _HEIGHT}"/>'
    for kind, values in zip(("bundle", "logged"), series, strict=True):
        points = (f"{x(tick)},{y(value)}" for tick, value in zip(ticks, values, strict=True) if not math.isnan(value))
        yield f'<polyline class="{kind}" points="{" ".join(points)}"/>'


def _text(x: float, y: float, text: str, attributes: str = "") -> str:
    return f'<text x="{x}" y="{y}" {attributes}>{html.escape(printable(text))}</text>'
