"""What an exporter is given: a graph reduced to operations that it translates faithfully."""

from __future__ import annotations

from dataclasses import dataclass, field

from leapp_build.ir.graph import Graph, Op, Ref, Value

CONSTANT = "constant"
"""The target of an operation whose one argument is its value, as a tensor."""
CAST = "cast"
"""The target of an operation that converts its one argument to its output's dtype."""


@dataclass
class Program:
    """Numbered as a `Graph` is. Weights are inputs, and exporters hold a Python number as a 0-d tensor."""

    inputs: list[Value]
    ops: list[Op] = field(default_factory=list)
    results: list[Ref] = field(default_factory=list)
    sources: list[int] = field(default_factory=list)
    """For each operation, the index of the graph's operation that it stands for."""

    @staticmethod
    def of(graph: Graph) -> Program:
        inputs = [
            Value(port.dtype, tuple(port.dynamic[i].name if i in port.dynamic else n for i, n in enumerate(port.shape)))
            for port in graph.inputs
        ]
        inputs += [Value(weight.dtype, weight.shape) for weight in graph.weights]
        return Program(inputs, list(graph.ops), list(graph.results), list(range(len(graph.ops))))

    def values(self) -> list[Value]:
        return [*self.inputs, *(value for op in self.ops for value in op.outputs)]


class Untranslatable(Exception):
    """The operation at `index` has no faithful translation."""

    def __init__(self, index: int | None, reason: str, hint: str = "") -> None:
        super().__init__(reason)
        self.index, self.reason, self.hint = index, reason, hint


def is_static(value: Value) -> bool:
    return all(isinstance(size, int) for size in value.shape or ())
