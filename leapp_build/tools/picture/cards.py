"""One node as a card: its name and backend on top, inputs down the left and outputs down the right."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from leapp_build.ir.port import Port, shape_text
from leapp_build.tools.picture.shapes import Box, Point, Shape, Text, text_width

INK, MUTED, BORDER, PAPER = "#1b2430", "#66717f", "#c5ccd6", "#ffffff"
_HEADER_FILL, _BADGE_FILL, _BADGE_INK = "#263445", "#43566d", "#e6edf5"
_TITLE_SIZE, _NAME_SIZE, _SMALL_SIZE = 16, 14, 12
_HEADER, _ROW, _PADDING, _RADIUS = 36, 38, 14, 8
_LONGEST_TEXT = 44


@dataclass
class Card:
    name: str
    backend: str
    inputs: Sequence[Port]
    outputs: Sequence[Port]
    """Inputs and outputs are listed from top to bottom."""
    spell: Callable[[str], str]
    left: float = 0
    top: float = 0
    right: float = 0

    @property
    def height(self) -> int:
        return _HEADER + _ROW * max(len(self.inputs), len(self.outputs), 1) + 10

    @property
    def width(self) -> float:
        """The least that it needs."""
        header = text_width(self._fit(self.name), _TITLE_SIZE) + self._badge_width() + 16
        sides = (max(map(self._port_width, ports), default=0) for ports in (self.inputs, self.outputs))
        return round(max(header, sum(sides) + 28, 130) + 2 * _PADDING)

    def sockets(self, ports: Sequence[Port], x: float) -> dict[str, Point]:
        return {port.name: (x, self.top + _HEADER + 24 + _ROW * row) for row, port in enumerate(ports)}

    def shapes(self) -> Iterator[Shape]:
        left, top, right, bottom = self.left, self.top, self.right, self.top + self.height
        yield Box(left, top, right, bottom, _RADIUS, BORDER)
        yield Box(left + 1, top + 1, right - 1, bottom - 1, _RADIUS - 1, PAPER)
        yield Box(left, top, right, top + _HEADER, _RADIUS, _HEADER_FILL)
        yield Box(left, top + _HEADER - _RADIUS, right, top + _HEADER, 0, _HEADER_FILL)
        yield Text(left + _PADDING, top + 24, self._fit(self.name), _TITLE_SIZE, PAPER)
        badge = right - 10 - self._badge_width()
        yield Box(badge, top + 8, right - 10, top + 28, 10, _BADGE_FILL)
        yield Text(badge + 9, top + 22, self._fit(self.backend), _SMALL_SIZE, _BADGE_INK)
        for ports, x in ((self.inputs, left + _PADDING), (self.outputs, right - _PADDING)):
            for port, (_, y) in zip(ports, self.sockets(ports, x).values(), strict=True):
                for (text, size, colour), baseline in zip(self._lines(port), (y - 2, y + 13), strict=True):
                    yield Text(x, baseline, text, size, colour, "left" if x == left + _PADDING else "right")

    def _lines(self, port: Port) -> list[tuple[str, int, str]]:
        kind = self._fit(f"{port.dtype} {shape_text(port)}")
        return [(self._fit(port.name), _NAME_SIZE, INK), (kind, _SMALL_SIZE, MUTED)]

    def _port_width(self, port: Port) -> float:
        return max(text_width(text, size) for text, size, _ in self._lines(port))

    def _badge_width(self) -> float:
        return round(text_width(self._fit(self.backend), _SMALL_SIZE)) + 18

    def _fit(self, text: str) -> str:
        return shorten(self.spell(text))


def shorten(text: str) -> str:
    """On one line. A long text loses its middle, as names often differ only at the end."""
    if len(text) > _LONGEST_TEXT:
        half = (_LONGEST_TEXT - 3) // 2
        text = f"{text[:half]}...{text[-half:]}"
    return "".join(character if character.isprintable() else "?" for character in text)
