"""A layered drawing of a connected, acyclic graph, by Sugiyama's method: columns, then order, then heights."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from graphlib import TopologicalSorter
from statistics import fmean

GAP = 26
"""The least distance between two boxes of a column."""
_SWEEPS = 8

Pair = tuple[str, str]
Column = list[Hashable]
Neighbours = Mapping[Hashable, Sequence[Hashable]]


def ranks_of(nodes: Sequence[str], pairs: Sequence[Pair]) -> dict[str, int]:
    """The first column that each node can be in, producers first."""
    producers: dict[str, list[str]] = {name: [] for name in nodes}
    for source, target in pairs:
        producers[target].append(source)
    ranks: dict[str, int] = {}
    for name in TopologicalSorter(producers).static_order():
        ranks[name] = 1 + max((ranks[each] for each in producers[name]), default=-1)
    return ranks


def arrange(heights: Mapping[str, float], widths: Mapping[Pair, float]) -> list[dict[Hashable, tuple[float, float]]]:
    """The top and height of each box, by column and from the top down. `widths` is the room that each edge needs.

    A box is a node, or `(pair, column)` for the room that an edge takes in a column that it crosses.
    """
    ranks = ranks_of([*heights], [*widths])
    for name in reversed(ranks):  # Move a node up to its consumers where that shortens the edges.
        consumers = [ranks[target] for source, target in widths if source == name]
        if len(consumers) > sum(target == name for _, target in widths):
            ranks[name] = min(consumers) - 1

    sizes: dict[Hashable, float] = {name: heights[name] for name in heights}
    columns: list[Column] = [[name for name in heights if ranks[name] == at] for at in range(max(ranks.values()) + 1)]
    left: dict[Hashable, list[Hashable]] = defaultdict(list)
    right: dict[Hashable, list[Hashable]] = defaultdict(list)
    for pair, width in widths.items():
        crossed = [(pair, column) for column in range(ranks[pair[0]] + 1, ranks[pair[1]])]
        for box in crossed:
            columns[box[1]].append(box)
            sizes[box] = width
        for before, after in itertools.pairwise([pair[0], *crossed, pair[1]]):
            right[before].append(after)
            left[after].append(before)

    columns = _untangled(columns, left, right)
    # A chain reads best with its headers in line.
    middles = {box: size / 2 for box, size in sizes.items()}
    if len(sizes) > len(columns):
        both = {box: [*left[box], *right[box]] for box in sizes}
        for column in [*columns, *reversed(columns)] * _SWEEPS:
            middles |= _spread({box: fmean(middles[each] for each in both[box]) for box in column}, sizes)
    return [{box: (middles[box] - sizes[box] / 2, sizes[box]) for box in column} for column in columns]


def _untangled(columns: list[Column], left: Neighbours, right: Neighbours) -> list[Column]:
    """Sweeps to and fro, sorting each column by its neighbours' mean row, and keeps the order with fewest crossings."""
    rows = {box: row for column in columns for row, box in enumerate(column)}
    tried = []
    for turn, (neighbours, sweep) in enumerate([(left, columns), (right, columns[::-1])] * _SWEEPS):
        for column in sweep:
            wanted = {box: fmean(rows[each] for each in neighbours[box] or [box]) for box in column}
            if turn % 3 == 2:
                column.reverse()  # Swaps the boxes that tie, which would otherwise stay tangled.
            column.sort(key=wanted.__getitem__)
            rows |= {box: row for row, box in enumerate(column)}
        ends = [[(rows[box], rows[each]) for box in column for each in right[box]] for column in columns]
        crossings = sum(a < c and b > d for edges in ends for (a, b), (c, d) in itertools.combinations(edges, 2))
        tried.append((crossings, [[*column] for column in columns]))
    return min(tried, key=lambda attempt: attempt[0])[1]


def _spread(wanted: Mapping[Hashable, float], sizes: Mapping[Hashable, float]) -> dict[Hashable, float]:
    """The middles nearest to those wanted that keep the boxes in order and apart. Boxes that collide move as one."""
    stacked, bottom = [], 0.0
    groups: list[list[float]] = []  # For each box of a group, how far it wants to be from its place in a tight stack.
    for box, middle in wanted.items():
        stacked.append(bottom + sizes[box] / 2)
        bottom += sizes[box] + GAP
        groups.append([middle - stacked[-1]])
        while len(groups) > 1 and fmean(groups[-2]) > fmean(groups[-1]):
            groups[-2:] = [groups[-2] + groups[-1]]
    shifts = [shift for group in groups for shift in [fmean(group)] * len(group)]
    return {box: place + shift for box, place, shift in zip(wanted, stacked, shifts, strict=True)}
