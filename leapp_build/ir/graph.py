"""One tick of a node as functional ATen operations, with no weight value, path, device or object id.

Values are numbered in the order in which they appear: the inputs, the weights, then each operation's outputs.
"""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from leapp_build.errors import Location
from leapp_build.ir.port import Dim, Port
from leapp_build.ir.serial import from_data, to_data

VARYING = "?"
CONDITIONAL = "graph.conditional"


@dataclass(frozen=True, slots=True)
class Ref:
    """An argument that is an earlier value."""

    index: int


@dataclass(frozen=True, slots=True)
class TorchName:
    """An argument that is a dtype, layout or memory format: `TorchName("float32")` is `torch.float32`."""

    name: str


@dataclass(frozen=True, slots=True)
class Value:
    dtype: str
    shape: tuple[int | str, ...] | None
    """A size that varies is a `Dim`'s name or `VARYING`. None marks a Python number, such as a size."""

    @staticmethod
    def of(given: Port | Weight) -> Value:
        dynamic = given.dynamic if isinstance(given, Port) else {}
        return Value(given.dtype, tuple(dynamic[at].name if at in dynamic else n for at, n in enumerate(given.shape)))

    def as_port(self, name: str) -> Port:
        """A Python number becomes a tensor of no dimensions, and a size that varies gets the example 1."""
        shape = self.shape or ()
        dynamic = {axis: Dim(size) for axis, size in enumerate(shape) if isinstance(size, str)}
        return Port(name, self.dtype, tuple(size if isinstance(size, int) else 1 for size in shape), dynamic)

    @property
    def is_static(self) -> bool:
        return all(isinstance(size, int) for size in self.shape or ())


@dataclass(frozen=True, slots=True)
class Op:
    target: str
    """An overload such as `aten.add.Tensor`, or `operator.mul` and its like for arithmetic on sizes."""
    args: tuple[Any, ...]
    """Each is a Ref, TorchName, None, bool, int, float, str, or a tuple of those."""
    kwargs: Mapping[str, Any]
    outputs: tuple[Value, ...]
    unpacks: bool = False
    """Whether the operation returns a sequence, whose items are the outputs."""
    body: Graph | None = None
    """What a `conditional` runs."""

    def leaves(self) -> Iterator[Any]:
        """The arguments, with each tuple's items in place of the tuple."""
        pending = [*self.args, *self.kwargs.values()]
        for argument in pending:
            if isinstance(argument, tuple):
                pending.extend(argument)
            else:
                yield argument

    def refs(self) -> Iterator[Ref]:
        return (leaf for leaf in self.leaves() if isinstance(leaf, Ref))

    def map_leaves(self, change: Callable[[Any], Any]) -> Op:
        def convert(argument: Any) -> Any:
            return tuple(map(convert, argument)) if isinstance(argument, tuple) else change(argument)

        kwargs = {name: convert(argument) for name, argument in self.kwargs.items()}
        return Op(self.target, convert(self.args), kwargs, self.outputs, self.unpacks, self.body)

    def renumbered(self, refs: Sequence[Ref] | Mapping[int, Ref]) -> Op:
        """The same operation in another graph, where value `n` is `refs[n]`."""
        return self.map_leaves(lambda leaf: refs[leaf.index] if isinstance(leaf, Ref) else leaf)


@dataclass(frozen=True)
class Weight:
    """A tensor that the node reads and does not compute: a parameter, a buffer or a plain constant."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    named: bool = True
    """False for a constant that no module owns, whose name we made up."""


@dataclass(frozen=True)
class Graph:
    """Its ports carry no semantics, so that relabelling a joint leaves the digest alone."""

    inputs: tuple[Port, ...]
    weights: tuple[Weight, ...]
    ops: tuple[Op, ...]
    outputs: tuple[Port, ...]
    results: tuple[Ref, ...]
    """The value of each output."""

    def given(self) -> list[Value]:
        """The inputs and then the weights."""
        return [*map(Value.of, self.inputs), *map(Value.of, self.weights)]

    def values(self) -> list[Value]:
        return [*self.given(), *(value for op in self.ops for value in op.outputs)]

    def graphs(self) -> Iterator[Graph]:
        """This graph, and then the body of each conditional at any depth."""
        yield self
        for op in self.ops:
            if op.body:
                yield from op.body.graphs()

    def all_ops(self) -> list[Op]:
        """The operations of all `graphs`. An operation's index, and the place of its origin, count in this list."""
        return [op for graph in self.graphs() for op in graph.ops]

    def bodies(self) -> Iterator[tuple[int, Graph, slice]]:
        """For each of its own conditionals: its index, its body, and where `body.all_ops()` lie in `all_ops()`."""
        start = len(self.ops)
        for index, op in enumerate(self.ops):
            if op.body:
                yield index, op.body, slice(start, start := start + len(op.body.all_ops()))

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(_encode_graph(self), separators=(",", ":")), encoding="utf-8")

    @staticmethod
    def load(path: Path) -> Graph:
        return _decode_graph(json.loads(path.read_bytes()))


def conditional(predicate: Ref, body: Graph, operands: Sequence[Ref], otherwise: Sequence[Ref]) -> Op:
    """Runs `body` on the operands if the predicate is true. If not, nothing runs, and it gives `otherwise`.

    The predicate is a bool of no dimensions, and all values are tensors. The body has no weights: they are operands.
    """
    values = body.values()
    outputs = tuple(values[result.index] for result in body.results)
    return Op(CONDITIONAL, (predicate, tuple(operands), tuple(otherwise)), {}, outputs, True, body)


@dataclass(frozen=True)
class Origin:
    """Where an operation came from. A graph's origins, one for each of `all_ops()`, stay outside its digest."""

    where: Location | None = None
    module: str = ""
    """The path of the innermost module that was running, such as `actor.0`."""
    classes: tuple[str, ...] = ()
    """The class name of each module along that path, outermost first."""


def save_origins(origins: tuple[Origin, ...], path: Path) -> None:
    path.write_text(json.dumps(to_data(origins), separators=(",", ":")), encoding="utf-8")


def load_origins(path: Path) -> tuple[Origin, ...]:
    return from_data(tuple[Origin, ...], json.loads(path.read_bytes()))


def _encode_graph(graph: Graph) -> dict[str, Any]:
    ops = [
        [
            op.target,
            _encode(op.args),
            {name: _encode(argument) for name, argument in op.kwargs.items()},
            [[value.dtype, value.shape] for value in op.outputs],
            op.unpacks,
            *([_encode_graph(op.body)] if op.body else []),
        ]
        for op in graph.ops
    ]
    return {**{part: to_data(getattr(graph, part)) for part in ("inputs", "weights", "outputs", "results")}, "ops": ops}


def _decode_graph(data: dict[str, Any]) -> Graph:
    ops = tuple(
        Op(
            target,
            _decode(args),
            {name: _decode(argument) for name, argument in kwargs.items()},
            tuple(Value(dtype, _decode(shape)) for dtype, shape in outputs),
            unpacks,
            *map(_decode_graph, body),
        )
        for target, args, kwargs, outputs, unpacks, *body in data["ops"]
    )
    return Graph(
        inputs=from_data(tuple[Port, ...], data["inputs"]),
        weights=from_data(tuple[Weight, ...], data["weights"]),
        ops=ops,
        outputs=from_data(tuple[Port, ...], data["outputs"]),
        results=from_data(tuple[Ref, ...], data["results"]),
    )


def _encode(argument: Any) -> Any:
    if isinstance(argument, Ref):
        return {"ref": argument.index}
    if isinstance(argument, TorchName):
        return {"torch": argument.name}
    if isinstance(argument, tuple):
        return [_encode(item) for item in argument]
    if isinstance(argument, float) and not math.isfinite(argument):
        return {"float": str(argument)}
    return argument


def _decode(data: Any) -> Any:
    if isinstance(data, list):
        return tuple(map(_decode, data))
    if isinstance(data, dict):
        ((tag, content),) = data.items()
        return {"ref": Ref, "torch": TorchName, "float": float}[tag](content)
    return data
