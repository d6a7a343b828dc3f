"""Where the cards go. A long pipeline wraps like text into bands, each of a few columns."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from leapp_build.ir.pipeline import Edge
from leapp_build.tools.picture.columns import GAP, Pair, arrange, ranks_of

TRACK = 11
"""The distance between edges that run side by side."""
_FEWEST_COLUMNS = 5


@dataclass
class Band:
    """Heights count from the band's top."""

    cards: dict[str, tuple[int, float]] = field(default_factory=dict)
    """The column and top of each node."""
    passages: dict[Pair, list[tuple[int, float]]] = field(default_factory=dict)
    """For each two nodes with edges inside the band: the room kept for those in each column between them."""
    height: float = 0


def lay_out(heights: Mapping[str, float], forward: Sequence[Edge]) -> list[Band]:
    """`heights` is by node."""
    pairs = Counter((edge.source.node, edge.target.node) for edge in forward)
    ranks = ranks_of([*heights], [*pairs])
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
    """Each connected part goes where the band is lowest so far."""
    widths = {pair: TRACK * count for pair, count in pairs.items() if {*pair} <= heights.keys()}
    parts = {name: {name} for name in heights}
    for source, target in widths:
        joined = parts[source] | parts[target]
        parts |= dict.fromkeys(joined, joined)

    band, bottoms = Band(), [0.0] * columns
    for part in dict.fromkeys(map(frozenset, parts.values())):
        inner = {pair: width for pair, width in widths.items() if pair[0] in part}
        boxes = arrange({name: height for name, height in heights.items() if name in part}, inner)
        depth = len(boxes)
        first = min(range(columns - depth + 1), key=lambda column: max(bottoms[column : column + depth]))
        shift = max(bottoms[first : first + depth]) - min(top for column in boxes for top, _ in column.values())
        places = {
            box: (at, round(top + shift)) for at, each in enumerate(boxes, first) for box, (top, _) in each.items()
        }
        bottom = max(places[box][1] + height for column in boxes for box, (_, height) in column.items())
        bottoms[first : first + depth] = [bottom + GAP] * depth
        band.cards |= {name: places[name] for name in heights if name in part}
        band.passages |= {pair: [places[pair, at] for at in range(depth) if (pair, at) in places] for pair in inner}
    band.height = max(bottoms) - GAP
    return band
