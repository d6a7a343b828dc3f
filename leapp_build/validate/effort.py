"""How much checking a node can afford. The graph's size decides, never the clock, so every machine does the same."""

from __future__ import annotations

import math
from collections.abc import Iterable

from leapp_build.ir.cost import CostModel
from leapp_build.ir.graph import Graph
from leapp_build.ir.port import Port

MOST_TICKS = 50
MOST_PROBES = 8
MOST_EDGES = 32
LEAST = 2

# Costs are in multiply-adds, of which one core does the budget in about half a second.
_BUDGET = 1e10
_PER_OPERATION = 2e5
_PER_PORT_ELEMENT = 2500
"""High, because each tick's ports are stored."""


def cost_of(graph: Graph) -> float:
    """Roughly what one tick costs, if every conditional runs."""
    ports = _PER_PORT_ELEMENT * sum(math.prod(port.shape) for port in (*graph.inputs, *graph.outputs))
    return max(ports + sum(_PER_OPERATION + cost for cost in CostModel(graph).costs(graph.ops)), 1.0)


def cost_of_file(size: int, ports: Iterable[Port]) -> float:
    """For a model with no graph of ours, whose every weight may be used some hundred times, as in a vision model."""
    return 64.0 * size + _PER_PORT_ELEMENT * sum(math.prod(port.shape) for port in ports) + 1


def affordable_ticks(cost: float) -> int:
    return max(LEAST, min(MOST_TICKS, int(_BUDGET / cost)))


def affordable_probes(cost: float) -> int:
    return max(LEAST, min(MOST_PROBES, int(_BUDGET / cost / 3)))


def affordable_edges(cost: float) -> int:
    return max(LEAST + 1, min(MOST_EDGES, int(_BUDGET / cost / 3)))


def affordable_growth(cost: float) -> float:
    """How many times larger than the traced one a single tick may be."""
    return _BUDGET / cost
