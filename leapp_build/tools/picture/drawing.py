"""A pipeline as shapes: a title, a card for each node, the edges and a legend."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence

from leapp_build.ir.pipeline import Pipeline
from leapp_build.tools.picture.cards import INK, MUTED, Card, shorten
from leapp_build.tools.picture.routing import STUB, Routes
from leapp_build.tools.picture.shapes import Box, Drawing, Line, Point, Polygon, Shape, Text, text_width

_BACKGROUND = "#f6f8fa"
_INPUT, _OUTPUT, _FORWARD, _FEEDBACK = "#1a8754", "#2563c9", "#59677a", "#d9730d"
_LEGEND = {_INPUT: "input", _OUTPUT: "output", _FORWARD: "same tick", _FEEDBACK: "feedback, next tick"}
_MARGIN = 28


def draw(pipeline: Pipeline, backends: Mapping[str, str], spell: Callable[[str], str]) -> Drawing:
    """`spell` turns a user's text into what the format can show."""
    cards = {
        node.name: Card(node.name, backends.get(node.name) or "none", node.inputs, node.outputs, spell)
        for node in pipeline.nodes
    }
    routes = Routes(cards, pipeline.edges, (_MARGIN, _MARGIN + 42))
    arrows = [(path, _FEEDBACK if edge.feedback else _FORWARD) for edge, path in routes.paths.items()]
    arrows.sort(key=lambda arrow: arrow[1] == _FORWARD)  # Where they share a start, the solid line lies on top.
    fed = {edge.target for edge in pipeline.edges}
    arrows += [([(x - STUB, y), (x, y)], _INPUT) for each, (x, y) in routes.inputs.items() if each not in fed]
    arrows += [([(x, y), (x + STUB, y)], _OUTPUT) for x, y in map(routes.outputs.__getitem__, pipeline.outputs)]

    title = shorten(spell(pipeline.name))
    facts = [f"{len(cards)} node{'' if len(cards) == 1 else 's'}"]
    if isinstance(frequency := pipeline.configs.get("frequency"), (int, float)):
        facts.append(f"{frequency:g} Hz")
    heading = [
        Text(_MARGIN, _MARGIN + 16, title, 20, INK),
        Text(_MARGIN + text_width(title, 20) + 14, _MARGIN + 16, ", ".join(facts), 14, MUTED),
    ]
    legend = list(_legend({colour for _, colour in arrows}, routes.bottom + 34))
    texts = [shape for shape in (*heading, *legend) if isinstance(shape, Text)]
    width = math.ceil(max(routes.right, *(each.left + text_width(each.text, each.size) for each in texts))) + _MARGIN
    height = math.ceil(routes.bottom) + 34 + _MARGIN

    shapes: list[Shape] = [Box(0, 0, width, height, 0, _BACKGROUND), *heading, *legend]
    shapes += [shape for card in cards.values() for shape in card.shapes()]
    shapes += [shape for path, colour in arrows for shape in _arrow(path, colour)]
    starts = {path[0]: colour for path, colour in arrows if colour != _INPUT}
    shapes += [Box(x - 4, y - 4, x + 4, y + 4, 4, colour) for (x, y), colour in starts.items()]
    return Drawing(title, width, height, shapes)


def _arrow(path: Sequence[Point], colour: str) -> Iterator[Shape]:
    """Every arrow ends pointing right."""
    x, y = path[-1]
    yield Line([*path[:-1], (x - 8, y)], colour, dashed=colour == _FEEDBACK)
    yield Polygon([(x, y), (x - 10, y - 5), (x - 10, y + 5)], colour)


def _legend(colours: set[str], y: float) -> Iterator[Shape]:
    x: float = _MARGIN
    for colour, meaning in _LEGEND.items():
        if colour in colours:
            yield from _arrow([(x, y), (x + 30, y)], colour)
            yield Text(x + 37, y + 4, meaning, 12, MUTED)
            x += 37 + round(text_width(meaning, 12)) + 20
