"""How much checking a node can afford. The graph's size decides, never the clock, so every machine does the same."""

from __future__ import annotations

import math
from collections.abc import Iterable

from leapp_build.ir.graph import Graph, Value
from leapp_build.ir.port import Port

MOST_TICKS = 50
MOST_PROBES = 8
LEAST = 2

# Costs are in multiply-adds, of which one core does the budget in about half a second.
_BUDGET = 1e10
_PER_OPERATION = 2e5
_PER_PORT_ELEMENT = 2500
"""High, because each tick's ports are stored."""
_PER_ELEMENT = 10
_PRODUCTS = ("linear", "conv", "mm", "bmm", "addmm", "baddbmm", "matmul", "einsum", "scaled_dot", "lstm", "gru", "rnn")


def cost_of(graph: Graph) -> float:
    """Roughly what one tick costs."""
    values = graph.values()
    ports = (*graph.inputs, *graph.outputs)
    dims = {dim.name: port.shape[axis] for port in ports for axis, dim in port.dynamic.items()}

    def sizes(value: Value) -> list[int]:
        return [size if isinstance(size, int) else dims.get(size, 1) for size in value.shape or ()]

    cost = _PER_PORT_ELEMENT * sum(math.prod(port.shape) for port in ports) + 0.0
    for op in graph.ops:
        read = [sizes(values[ref.index]) for ref in op.refs()]
        written = sum(math.prod(sizes(value)) for value in op.outputs)
        cost += _PER_OPERATION + _PER_ELEMENT * written
        name = op.target.split(".")[1].lstrip("_")
        if name.startswith(_PRODUCTS) and (matrices := [shape for shape in read if len(shape) > 1]):
            depth = math.prod(matrices[-1][1:]) if name.startswith("conv") else max(each[-1] for each in matrices)
            cost += written * depth + _PER_ELEMENT * sum(map(math.prod, matrices))
    return max(cost, 1.0)


def cost_of_file(size: int, ports: Iterable[Port]) -> float:
    """For a model with no graph of ours, whose every weight may be used some hundred times, as in a vision model."""
    return 64.0 * size + _PER_PORT_ELEMENT * sum(math.prod(port.shape) for port in ports) + 1


def affordable_ticks(cost: float) -> int:
    return max(LEAST, min(MOST_TICKS, int(_BUDGET / cost)))


def affordable_probes(cost: float) -> int:
    return max(LEAST, min(MOST_PROBES, int(_BUDGET / cost / 3)))


def affordable_growth(cost: float) -> float:
    """How many times larger than the traced one a single tick may be."""
    return _BUDGET / cost
