"""Where the cards go. A long pipeline wraps like text into bands, and grandalf lays out each band."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from types import SimpleNamespace

from grandalf import graphs
from grandalf.layouts import SugiyamaLayout

from leapp_build.ir.pipeline import Edge

TRACK = 11
"""The distance between edges that run side by side."""
_GAP = 26
_FEWEST_COLUMNS = 5

Pair = tuple[str, str]


@dataclass
class Band:
    """Heights count from the band's top."""

    cards: dict[str, tuple[int, float]] = field(default_factory=dict)
    """The column and top of each node."""
    passages: dict[Pair, list[tuple[int, float]]] = field(default_factory=dict)
    """For each two nodes with edges inside the band: the room kept for those in each column between them."""
    height: float = 0


def lay_out(heights: Mapping[str, float], forward: Sequence[Edge]) -> list[Band]:
    """`heights` is by node, producers first."""
    pairs = Counter((edge.source.node, edge.target.node) for edge in forward)
    producers = defaultdict(list)
    for source, target in pairs:
        producers[target].append(source)
    ranks: dict[str, int] = {}
    for name in heights:
        ranks[name] = 1 + max((ranks.get(producer, -1) for producer in producers[name]), default=-1)
    depth = 1 + max(ranks.values(), default=0)
    columns = max(_FEWEST_COLUMNS, math.ceil(math.sqrt(len(heights))))
    if depth > columns:
        columns = math.ceil(depth / math.ceil(depth / columns))
    elif depth > 1:
        columns -= columns % depth

    members: list[dict[str, float]] = [{} for _ in range(math.ceil(depth / columns))]
    for name, height in heights.items():
        members[ranks[name] // columns][name] = height
    return [_lay_out_band(each, pairs, columns) for each in members]


def _lay_out_band(heights: Mapping[str, float], pairs: Mapping[Pair, int], columns: int) -> Band:
    vertices = {name: graphs.Vertex(name) for name in heights}
    for name, vertex in vertices.items():
        vertex.view = SimpleNamespace(w=heights[name], h=1)  # grandalf flows downwards, so its width is our height.
    edges = [graphs.Edge(vertices[a], vertices[b], data=(a, b)) for a, b in pairs if a in vertices and b in vertices]
    order = {name: index for index, name in enumerate(heights)}
    components = graphs.Graph(list(vertices.values()), edges).C

    band, skyline = Band(), [0.0] * columns
    for component in sorted(components, key=lambda each: min(order[vertex.data] for vertex in each.sV)):
        layout = SugiyamaLayout(component)
        layout.xspace = _GAP
        roots = sorted(component.roots(), key=lambda vertex: order[vertex.data])
        layout.init_all(roots, inverted_edges=[], optimize=True)
        for edge, points in layout.ctrls.items():
            for point in points.values():
                if point not in edge.v:
                    point.view.w = TRACK * pairs[edge.data]
        layout.draw(2.5)
        if all(len(layer) == 1 for layer in layout.layers):  # A chain reads best with its headers in line.
            for vertex in component.sV:
                vertex.view.xy = (vertex.view.w / 2, 0)

        depth = len(layout.layers)
        first = min(range(columns - depth + 1), key=lambda column: max(skyline[column : column + depth]))
        highest = min(each.view.xy[0] - each.view.w / 2 for layer in layout.layers for each in layer)
        shift = max(skyline[first : first + depth]) - highest
        places = {}
        for column, layer in enumerate(layout.layers, first):
            for each in layer:
                # The skyline also parts what grandalf leaves overlapping, which it does on some graphs.
                top = round(max(each.view.xy[0] - each.view.w / 2 + shift, skyline[column]))
                places[each], skyline[column] = (column, top), top + each.view.w + _GAP
        skyline[first : first + depth] = [max(skyline[first : first + depth])] * depth
        band.cards |= {vertex.data: places[vertex] for vertex in component.sV}
        for edge in component.sE:
            band.passages[edge.data] = sorted(places[p] for p in layout.ctrls.get(edge, {}).values() if p not in edge.v)
    band.height = max(skyline) - _GAP
    return band
