"""Makes a graph one operation at a time, and numbers its values."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from leapp_build.ir.graph import Graph, Op, Origin, Ref, Value, Weight
from leapp_build.ir.port import Port


class GraphBuilder:
    def __init__(self, *given: Port | Weight) -> None:
        self.inputs: list[Port] = []
        self.weights: list[Weight] = []
        self.ops: list[Op] = []
        self._origins: list[Origin] = []
        self._origins_in_bodies: list[Origin] = []
        self.values: list[Value] = []
        self.given = [self.declare(each) for each in given]

    @property
    def origins(self) -> list[Origin]:
        return [*self._origins, *self._origins_in_bodies]

    def declare(self, given: Port | Weight) -> Ref:
        """Add an input or a weight."""
        if self.ops or (self.weights and isinstance(given, Port)):
            raise ValueError(f"`{given.name}` comes too late: the order is inputs, weights, operations")
        self.inputs.append(given) if isinstance(given, Port) else self.weights.append(given)
        self.values.append(Value.of(given))
        return Ref(len(self.values) - 1)

    def add(self, op: Op, origin: Origin | None = None, in_body: Sequence[Origin] = ()) -> list[Ref]:
        """Returns the operation's outputs. `in_body` are the origins of a conditional's body."""
        self.ops.append(op)
        self._origins.append(origin or Origin())
        if op.body:
            self._origins_in_bodies += in_body or [origin or Origin()] * len(op.body.all_ops())
        self.values += op.outputs
        return [Ref(index) for index in range(len(self.values) - len(op.outputs), len(self.values))]

    def finish(self, results: Iterable[Ref], outputs: Iterable[Port] | None = None) -> Graph:
        """Without `outputs`, each result gets a port of its own dtype and shape."""
        results = tuple(results)
        if outputs is None:
            outputs = (self.values[ref.index].as_port(f"output_{place}") for place, ref in enumerate(results))
        return Graph(tuple(self.inputs), tuple(self.weights), tuple(self.ops), tuple(outputs), results)


def isolated(op: Op, values: list[Value]) -> tuple[Graph, list[Ref]]:
    """A graph of `op` alone, and which of `values` its inputs stand for."""
    reads = list(dict.fromkeys(op.refs()))
    builder = GraphBuilder(*(values[ref.index].as_port(f"input_{place}") for place, ref in enumerate(reads)))
    inputs = {ref.index: new for ref, new in zip(reads, builder.given, strict=True)}
    return builder.finish(builder.add(op.renumbered(inputs))), reads


def smallest_graph() -> Graph:
    """One sum, on which an exporter can warm up."""
    return isolated(Op("aten.sum.default", (Ref(0),), {}, (Value("float32", ()),)), [Value("float32", (2,))])[0]
