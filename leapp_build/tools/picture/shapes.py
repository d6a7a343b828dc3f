"""What a drawing is made of, and how wide its text is."""

from __future__ import annotations

import functools
import itertools
import math
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from PIL import ImageFont

Point = tuple[float, float]

TEXT_OVERSAMPLING = 2
"""At its own size, each letter would snap to whole pixels and words would be unevenly spaced."""


@dataclass(frozen=True)
class Box:
    left: float
    top: float
    right: float
    bottom: float
    radius: float
    fill: str


@dataclass(frozen=True)
class Line:
    points: Sequence[Point]
    colour: str
    dashed: bool = False


@dataclass(frozen=True)
class Polygon:
    points: Sequence[Point]
    fill: str


@dataclass(frozen=True)
class Text:
    x: float
    baseline: float
    text: str
    size: int
    colour: str
    align: Literal["left", "right"] = "left"

    @property
    def left(self) -> float:
        return self.x if self.align == "left" else self.x - text_width(self.text, self.size)


Shape = Box | Line | Polygon | Text


@dataclass(frozen=True)
class Drawing:
    title: str
    width: int
    height: int
    shapes: Sequence[Shape]
    """From back to front."""


@functools.cache
def font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    """The one that is built into Pillow."""
    return ImageFont.load_default(size)


def in_font(text: str) -> str:
    """That font has little beyond ASCII, so other letters are transliterated."""
    if text.isascii():
        return text
    from anyascii import anyascii

    return anyascii(text) or text.encode("ascii", "backslashreplace").decode()


def text_width(text: str, size: int) -> float:
    return sum(advance(character, size) for character in text)


@functools.cache
def advance(character: str, size: int) -> float:
    if character.isascii():
        return float(font(size * TEXT_OVERSAMPLING).getlength(character)) / TEXT_OVERSAMPLING
    if unicodedata.combining(character):
        return 0
    return size * (1 if unicodedata.east_asian_width(character) in "WF" else 0.6)


def curve(start: Point, end: Point) -> list[Point]:
    """An S that leaves and arrives level."""
    if start[1] == end[1]:
        return [start, end]
    middle = (start[0] + end[0]) / 2
    return _bezier([start, (middle, start[1]), (middle, end[1]), end], steps=24)


def rounded(points: Sequence[Point], radius: float = 9) -> list[Point]:
    """A path of straight runs, with its corners rounded."""
    path = [points[0]]
    for before, corner, after in zip(points, points[1:], points[2:], strict=False):
        reach = min(radius, math.dist(before, corner) / 2, math.dist(corner, after) / 2)
        if reach:
            path += _bezier([towards(corner, before, reach), corner, towards(corner, after, reach)], steps=5)
    return [*path, points[-1]]


def towards(start: Point, end: Point, distance: float) -> Point:
    return _between(start, end, distance / math.dist(start, end))


def _between(start: Point, end: Point, share: float) -> Point:
    return start[0] + (end[0] - start[0]) * share, start[1] + (end[1] - start[1]) * share


def _bezier(controls: list[Point], steps: int) -> list[Point]:
    path = []
    for step in range(steps + 1):
        points = controls
        while len(points) > 1:
            points = [_between(*pair, step / steps) for pair in itertools.pairwise(points)]
        path.append(points[0])
    return path
