"""Writes a drawing as SVG or PNG."""

from __future__ import annotations

import functools
import html
import itertools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

from PIL import Image, ImageDraw

from leapp_build.tools.picture.shapes import (
    TEXT_OVERSAMPLING,
    Box,
    Drawing,
    Line,
    Point,
    Polygon,
    Shape,
    Text,
    font,
    text_width,
    towards,
)

_STROKE, _DASH, _DASH_GAP = 2, 6, 4
_OVERSAMPLING = 3
"""Pillow draws shapes with hard edges, so they are drawn larger and scaled down."""
_STRIP = 128
"""The rows that are oversampled at a time, which bounds the memory."""


def to_svg(drawing: Drawing) -> str:
    size = f'width="{drawing.width}" height="{drawing.height}" viewBox="0 0 {drawing.width} {drawing.height}"'
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" {size} role="img" font-family="Helvetica, Arial, sans-serif">',
            f"<title>{html.escape(drawing.title)}</title>",
            *map(_element, drawing.shapes),
            "</svg>",
        ]
    )


def _element(shape: Shape) -> str:
    if isinstance(shape, Box):
        size = f'width="{shape.right - shape.left:g}" height="{shape.bottom - shape.top:g}"'
        return f'<rect x="{shape.left:g}" y="{shape.top:g}" {size} rx="{shape.radius:g}" fill="{shape.fill}"/>'
    if isinstance(shape, Text):
        # The viewer picks the font, so each text is held to the width that the layout gave it.
        fit = f'textLength="{text_width(shape.text, shape.size):g}" lengthAdjust="spacingAndGlyphs"'
        style = f'font-size="{shape.size}" fill="{shape.colour}"'
        return f'<text x="{shape.left:g}" y="{shape.baseline:g}" {style} {fit}>{html.escape(shape.text)}</text>'
    points = " ".join(f"{x:.1f},{y:.1f}" for x, y in shape.points)
    if isinstance(shape, Polygon):
        return f'<polygon points="{points}" fill="{shape.fill}"/>'
    dashes = f' stroke-dasharray="{_DASH} {_DASH_GAP}"' if shape.dashed else ""
    return f'<polyline points="{points}" fill="none" stroke="{shape.colour}" stroke-width="{_STROKE}"{dashes}/>'


def to_png(drawing: Drawing, path: Path) -> None:
    strips: list[list[Box | Line | Polygon]] = [[] for _ in range(math.ceil(drawing.height / _STRIP))]
    for shape in drawing.shapes:
        for piece in () if isinstance(shape, Text) else _dashes(shape) if isinstance(shape, Line) else [shape]:
            rows = [piece.top, piece.bottom] if isinstance(piece, Box) else [y for _, y in piece.points]
            for strip in strips[max(int(min(rows) - _STROKE) // _STRIP, 0) : int(max(rows) + _STROKE) // _STRIP + 1]:
                strip.append(piece)
    image = Image.new("RGB", (drawing.width, drawing.height))
    large = Image.new("RGB", (drawing.width * _OVERSAMPLING, _STRIP * _OVERSAMPLING))
    canvas = ImageDraw.Draw(large)
    for index, strip in enumerate(strips):
        for piece in strip:
            _paint(canvas, piece, index * _STRIP)
        image.paste(large.reduce(_OVERSAMPLING), (0, index * _STRIP))
    for text in drawing.shapes:
        if isinstance(text, Text):
            mask = _lettering(text.text, text.size)
            image.paste(text.colour, (round(text.left) - 1, round(text.baseline) - text.size), mask)
    image.save(path, "PNG", compress_level=3)


def _paint(canvas: ImageDraw.ImageDraw, shape: Box | Line | Polygon, top: int) -> None:
    def scaled(points: Sequence[Point], nudge: float = 0) -> list[Point]:
        return [(x * _OVERSAMPLING + nudge, (y - top) * _OVERSAMPLING + nudge) for x, y in points]

    if isinstance(shape, Box):
        corners = scaled([(shape.left, shape.top)]) + scaled([(shape.right, shape.bottom)], nudge=-1)
        canvas.rounded_rectangle([*corners[0], *corners[1]], shape.radius * _OVERSAMPLING, shape.fill)
    elif isinstance(shape, Polygon):
        canvas.polygon(scaled(shape.points, nudge=-0.5), shape.fill)
    else:
        canvas.line(scaled(shape.points), shape.colour, _STROKE * _OVERSAMPLING)


@functools.lru_cache(maxsize=256)
def _lettering(text: str, size: int) -> Image.Image:
    scale = TEXT_OVERSAMPLING
    mask = Image.new("L", ((math.ceil(text_width(text, size)) + size) * scale, size * 3 // 2 * scale))
    ImageDraw.Draw(mask).text((scale, size * scale), text, 255, font(size * scale), anchor="ls")
    return mask.reduce(scale)


def _dashes(line: Line) -> Iterator[Line]:
    if not line.dashed:
        yield line
        return
    dash, drawing, left = [line.points[0]], True, float(_DASH)
    for start, end in itertools.pairwise(line.points):
        while math.dist(start, end) > left:
            start = towards(start, end, left)
            if drawing:
                yield Line([*dash, start], line.colour)
            dash, drawing, left = [start], not drawing, _DASH_GAP if drawing else _DASH
        left -= math.dist(start, end)
        dash.append(end)
    if drawing:
        yield Line(dash, line.colour)
