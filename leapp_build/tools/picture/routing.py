"""Puts the cards in their places and finds each edge a path that crosses none of them.

An edge inside a band curves from column to column, and state loops under its own card. Every other edge goes
around: along a track beside its source's column, a lane between two bands, and a track beside its target's column.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence

from leapp_build.ir.pipeline import Edge, Endpoint
from leapp_build.tools.picture.cards import Card
from leapp_build.tools.picture.layout import TRACK, lay_out
from leapp_build.tools.picture.shapes import Point, curve, rounded

STUB = 26
"""The length of the arrow at a pipeline's input or output."""
_CLEARANCE = 18


class Routes:
    """Moves and sorts the cards that it is given. The drawing spans from `origin` to (`right`, `bottom`)."""

    def __init__(self, cards: Mapping[str, Card], edges: Sequence[Edge], origin: Point) -> None:
        self._cards = cards
        self._loops: dict[str, list[Edge]] = defaultdict(list)
        for edge in edges:
            if edge.source.node == edge.target.node:
                self._loops[edge.source.node].append(edge)
        between = [edge for edge in edges if edge.source.node != edge.target.node]
        heights = {name: card.height + self._loop_room(name) for name, card in cards.items()}
        self._bands = lay_out(heights, [edge for edge in between if not edge.feedback])
        self._cells = {
            name: (index, column) for index, band in enumerate(self._bands) for name, (column, _) in band.cards.items()
        }
        direct = [edge for edge in between if not edge.feedback and len(set(self._bands_of(edge))) == 1]
        indirect = sorted({*between} - {*direct}, key=lambda edge: (self._span(edge), str(edge.target)))

        self._tracks: dict[Hashable, dict[Endpoint, int]] = defaultdict(dict)
        for edge in indirect:
            for channel in self._channels(edge):
                self._tracks[channel].setdefault(edge.source, len(self._tracks[channel]))
        self._place(origin)
        self._sort_ports(edges)
        self.inputs, self.outputs = self._sockets(inputs=True), self._sockets(inputs=False)
        self._passed: Counter[tuple[str, str]] = Counter()
        self.paths = {edge: self._direct(edge) for edge in sorted(direct, key=lambda each: self.outputs[each.source])}
        self.paths |= {edge: self._around(edge) for edge in indirect}
        for loops in self._loops.values():
            inside_out = sorted(loops, key=lambda each: -self.inputs[each.target][1])
            self.paths |= {edge: self._loop(edge, depth) for depth, edge in enumerate(inside_out)}

    def _loop_room(self, name: str) -> int:
        return len(self._loops[name]) and 6 + TRACK * len(self._loops[name])

    def _bands_of(self, edge: Edge) -> tuple[int, int]:
        return self._cells[edge.source.node][0], self._cells[edge.target.node][0]

    def _span(self, edge: Edge) -> list[int]:
        return [abs(a - b) for a, b in zip(self._cells[edge.source.node], self._cells[edge.target.node], strict=True)]

    def _channels(self, edge: Edge) -> list[tuple[object, ...]]:
        """Those that an edge around the cards takes in turn. Lane N runs under band N, and the margin joins lanes."""
        start, end = self._bands_of(edge)
        first, last = (start, max(start, end - 1)) if end >= start else (start - 1, end)
        lanes: list[tuple[object, ...]] = [("lane", first), ("margin",), ("lane", last)]
        out, back = ("right", *self._cells[edge.source.node]), ("left", *self._cells[edge.target.node])
        return [out, *(lanes if first != last else lanes[:1]), back]

    def _place(self, origin: Point) -> None:
        self._first_track: dict[Hashable, float] = {("margin",): origin[0]}
        self._columns: dict[tuple[int, int], tuple[float, float]] = {}
        self._tops = []
        members = defaultdict(list)
        for name, cell in self._cells.items():
            members[cell].append(name)
        self.right, y = origin
        for index, band in enumerate(self._bands):
            x = origin[0] + self._room("margin")
            for column in range(1 + max((column for column, _ in band.cards.values()), default=-1)):
                names = members[index, column]
                beside = max([STUB, *(_CLEARANCE + TRACK * (len(self._loops[name]) - 1) for name in names)])
                left = x + self._room("left", index, column) + beside
                right = left + max((self._cards[name].width for name in names), default=0)
                self._first_track["left", index, column] = left - beside - TRACK
                self._first_track["right", index, column] = right + beside + TRACK
                self._columns[index, column] = left, right
                for name in names:
                    card = self._cards[name]
                    card.left, card.top, card.right = left, y + band.cards[name][1], right
                x = right + beside + self._room("right", index, column)
                self.right = max(self.right, x)
                x += min(36 + band.height // 12, 160)  # Steep curves need a wider gutter.
            self._tops.append(y)
            self._first_track["lane", index] = y + band.height + _CLEARANCE + 4
            self.bottom = y + band.height + (self._room("lane", index) and self._room("lane", index) + TRACK)
            y = self.bottom + 24

    def _room(self, *channel: object) -> int:
        return TRACK * len(self._tracks[channel])

    def _sort_ports(self, edges: Sequence[Edge]) -> None:
        """So that edges seldom cross: the pipeline's own ports on top, then by the far end, and state at the bottom."""
        inputs: dict[Endpoint, tuple[float, ...]] = {}
        outputs: dict[Endpoint, tuple[float, ...]] = {}
        for index, edge in enumerate(edges):
            source, target = self._cards[edge.source.node], self._cards[edge.target.node]
            if source is target:
                inputs[edge.target] = outputs[edge.source] = (3, index)
            else:
                inputs[edge.target] = (1 + edge.feedback, source.top, source.left, index)
                outputs.setdefault(edge.source, (1 + edge.feedback, target.top, target.left, index))
        for name, card in self._cards.items():
            card.inputs = sorted(card.inputs, key=lambda port: inputs.get(Endpoint(name, port.name), ()))
            card.outputs = sorted(card.outputs, key=lambda port: outputs.get(Endpoint(name, port.name), ()))

    def _sockets(self, inputs: bool) -> dict[Endpoint, Point]:
        return {
            Endpoint(name, port): point
            for name, card in self._cards.items()
            for port, point in card.sockets(
                *((card.inputs, card.left) if inputs else (card.outputs, card.right))
            ).items()
        }

    def _direct(self, edge: Edge) -> list[Point]:
        band, pair = self._bands_of(edge)[0], (edge.source.node, edge.target.node)
        offset = self._tops[band] + TRACK * self._passed[pair] + TRACK // 2
        self._passed[pair] += 1
        path = [self.outputs[edge.source]]
        for column, top in self._bands[band].passages[pair]:
            left, right = self._columns[band, column]
            path += [*curve(path[-1], (left - 8, offset + top)), (right + 8, offset + top)]
        x, y = self.inputs[edge.target]
        return [*path, *curve(path[-1], (x - 16, y)), (x, y)]

    def _around(self, edge: Edge) -> list[Point]:
        path = [self.outputs[edge.source]]
        for channel in self._channels(edge):
            step = -TRACK if channel[0] == "left" else TRACK
            place = self._first_track[channel] + step * self._tracks[channel][edge.source]
            path.append((path[-1][0], place) if channel[0] == "lane" else (place, path[-1][1]))
        end = self.inputs[edge.target]
        return rounded([*path, (path[-1][0], end[1]), end])

    def _loop(self, edge: Edge, depth: int) -> list[Point]:
        card, start, end = self._cards[edge.source.node], self.outputs[edge.source], self.inputs[edge.target]
        reach = _CLEARANCE + TRACK * depth
        left, right, under = card.left - reach, card.right + reach, card.top + card.height + reach - 4
        return rounded([start, (right, start[1]), (right, under), (left, under), (left, end[1]), end], radius=7)
