"""The order in which nodes run."""

from __future__ import annotations

import graphlib
import heapq
from collections.abc import Iterable, Sequence


def in_order(names: Sequence[str], before: Iterable[tuple[str, str]]) -> list[str]:
    """`names` in order, except that the later of each pair waits for the earlier. Raises `graphlib.CycleError`."""
    place = {name: index for index, name in enumerate(names)}
    sorter: graphlib.TopologicalSorter[str] = graphlib.TopologicalSorter(dict.fromkeys(names, ()))
    for earlier, later in before:
        sorter.add(later, earlier)
    sorter.prepare()
    ordered: list[str] = []
    ready: list[int] = []
    while sorter.is_active():
        for name in sorter.get_ready():
            heapq.heappush(ready, place[name])
        ordered.append(names[heapq.heappop(ready)])
        sorter.done(ordered[-1])
    return ordered
