"""Roughly what operations cost to run, in multiply-adds. Their sizes decide, never a clock."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

from leapp_build.ir.graph import Graph, Op, Value

_PER_ELEMENT = 10
_PRODUCTS = ("linear", "conv", "mm", "bmm", "addmm", "baddbmm", "matmul", "einsum", "scaled_dot", "lstm", "gru", "rnn")


class CostModel:
    """For the operations of one graph, at the example sizes of its ports."""

    def __init__(self, graph: Graph) -> None:
        ports = (*graph.inputs, *graph.outputs)
        self.dims = {dim.name: port.shape[axis] for port in ports for axis, dim in port.dynamic.items()}
        self.values = graph.values()

    def costs(self, ops: Iterable[Op]) -> list[int]:
        """The arithmetic of each operation. A conditional counts as all the operations of its body."""
        return list(self._costs(ops, self.values))

    def _costs(self, ops: Iterable[Op], values: list[Value]) -> Iterator[int]:
        for op in ops:
            if op.body:
                yield from self._costs(op.body.ops, op.body.values())
                continue
            written = sum(math.prod(self._sizes(value)) for value in op.outputs)
            cost, name = _PER_ELEMENT * written, op.target.split(".")[1].lstrip("_")
            read = (self._sizes(values[ref.index]) for ref in op.refs())
            if name.startswith(_PRODUCTS) and (matrices := [shape for shape in read if len(shape) > 1]):
                depth = math.prod(matrices[-1][1:]) if name.startswith("conv") else max(each[-1] for each in matrices)
                cost += written * depth + _PER_ELEMENT * sum(map(math.prod, matrices))
            yield cost

    def _sizes(self, value: Value) -> list[int]:
        return [size if isinstance(size, int) else self.dims.get(size, 1) for size in value.shape or ()]
