"""Turns the operations that Python ran under a condition into conditionals, where running them always would hurt.

Operations are gathered into groups of one predicate. A cheap and safe group stays in the graph as it is. Any other
becomes the body of a conditional, which gives zeros when the predicate is false.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from leapp_build.ir.builder import GraphBuilder
from leapp_build.ir.cost import CostModel
from leapp_build.ir.graph import VARYING, Graph, Op, Origin, Ref, TorchName, Value, conditional

# A layer of 16 by 32 is costly. Less than that takes no longer to run than to skip.
_COSTLY_ARITHMETIC, _COSTLY_OPERATIONS = 5000, 40

_TAKE_INDICES = (
    *("index", "unsafe_index", "gather", "scatter", "take", "put", "embedding", "one_hot", "bincount", "narrow"),
    *("masked_scatter", "repeat_interleave", "nll_loss", "cross_entropy", "max_unpool", "tensor_split"),
)
_DIVIDE = ("div", "floor_divide", "remainder", "fmod", "pow")
_CHECK_VALUES = (
    *("linalg", "inverse", "pinverse", "cholesky", "lu_", "svd", "triangular_solve"),
    *("assert", "multinomial", "binary_cross_entropy", "quantile", "nanquantile", "hist"),
)
_NEVER_SINGULAR = ("linalg_cross", "linalg_vector_norm", "linalg_vecdot", "linalg_matmul", "linalg_diagonal")
_SAFE_ON_NUMBERS = ("add", "sub", "mul", "neg", "eq", "ne", "lt", "le", "gt", "ge", "sym_max", "sym_min")
_BOOL = Value("bool", ())


def may_fault(target: str, dtype: str = "int64") -> bool:
    """Whether an operation can raise because of its data, as an index, an integer division or an inverse can.

    `target` is an `Op.target`, and `dtype` names the dtype of its first result, such as `float32`.
    """
    name = _name(target)
    if not target.startswith("aten."):
        return name not in _SAFE_ON_NUMBERS
    return "int" in dtype if (cause := cause_of_faults(name)) == "divisor" else cause is not None


def cause_of_faults(name: str) -> Literal["divisor", "index", "values"] | None:
    """Which data can make the ATen operator of this name raise. A divisor can if it is an integer."""
    if name.startswith((*_DIVIDE, *_TAKE_INDICES)):
        return "divisor" if name.startswith(_DIVIDE) else "index"
    return "values" if name.startswith(_CHECK_VALUES) and name not in _NEVER_SINGULAR else None


def with_conditionals(
    graph: Graph, origins: Sequence[Origin], predicates: Sequence[Ref | None]
) -> tuple[Graph, tuple[Origin, ...]]:
    """`predicates` has an item for each operation: None, or an earlier bool of no dimensions that says when it matters.

    Where the predicate is false, the operation's results must reach no output. A predicate that is itself computed
    under a predicate counts as false where that one is. The inputs and weights stay as they are.
    """
    if not any(predicates):
        return graph, tuple(origins)
    flat = _Flat(graph, origins or [Origin()] * len(graph.all_ops()), predicates)
    scope = _Scope(flat, GraphBuilder(*graph.inputs, *graph.weights), range(len(graph.given())))
    for group in flat.live_groups():
        if group.predicate and group.results:
            scope.add_conditional(group.predicate, group.ops, group.results)
        else:
            scope.copy(*group.ops)
    results = [scope.ref(result.index) for result in graph.results]
    return scope.builder.finish(results, graph.outputs), tuple(scope.builder.origins)


def _name(target: str) -> str:
    return target.split(".")[1].lstrip("_")


@dataclass
class _Group:
    predicate: Ref | None
    ops: list[int] = field(default_factory=list)
    results: list[int] = field(default_factory=list)
    """The values that later groups read. Only a group that becomes a conditional lists them."""


class _Flat:
    """The graph as it was given. Operations go by their index, and values by their number.

    Only tensors pass in and out of a conditional. So an operation that gives a Python number, such as a size, belongs
    to no group, and is repeated wherever the number is read.
    """

    def __init__(self, graph: Graph, origins: Sequence[Origin], predicates: Sequence[Ref | None]) -> None:
        self.graph, self.origins, self.predicates, self.values = graph, origins, predicates, graph.values()
        self.in_body = {index: origins[span] for index, _, span in graph.bodies()}
        self.makers: dict[int, int] = {}
        self.made: list[range] = []
        self.reads: list[list[int]] = []
        """The tensors that each operation reads, itself or through the numbers that it reads."""
        self.varies = set(range(len(graph.inputs)))
        first = len(graph.given())
        for index, op in enumerate(graph.ops):
            self.made.append(range(first, first := first + len(op.outputs)))
            self.makers |= dict.fromkeys(self.made[index], index)
            self.reads.append(list(dict.fromkeys(each for ref in op.refs() for each in self.tensors_behind(ref))))
            if self.varies.intersection(self.reads[index]):
                self.varies.update(self.made[index])

    def tensors_behind(self, ref: Ref) -> list[int]:
        return self.reads[self.makers[ref.index]] if self.values[ref.index].shape is None else [ref.index]

    def guard_of(self, ref: Ref) -> Ref | None:
        """The predicate under which a value was computed."""
        return self.predicates[self.makers[ref.index]] if ref.index in self.makers else None

    def conditions(self, predicate: Ref | None) -> list[int]:
        """The values that must all be true for `predicate` to count as true."""
        return [*self.conditions(self.guard_of(predicate)), predicate.index] if predicate else []

    def groups(self) -> Iterator[_Group]:
        """In an order in which they can run. A group grows until something outside it reads one of its results."""
        growing: dict[Ref | None, _Group] = {}
        homes: dict[int, _Group] = {}
        for index, (op, predicate) in enumerate(zip(self.graph.ops, self.predicates, strict=True)):
            if all(value.shape is None for value in op.outputs):
                continue
            for home in filter(None, map(homes.get, [*self.reads[index], *self.conditions(predicate)])):
                if home.predicate != predicate and growing.get(home.predicate) is home:
                    yield growing.pop(home.predicate)
            if predicate is None:
                yield _Group(None, [index])
            else:
                growing.setdefault(predicate, _Group(predicate)).ops.append(index)
                homes |= dict.fromkeys(self.made[index], growing[predicate])
        yield from growing.values()

    def live_groups(self) -> list[_Group]:
        """Without the operations that nothing reads, such as the predicate of a group that always runs."""
        needed = {each for result in self.graph.results for each in self.tensors_behind(result)}
        groups, model = list(self.groups()), CostModel(self.graph)
        for group in reversed(groups):
            results = [value for index in group.ops for value in self.made[index] if value in needed]
            live = []
            for index in reversed(group.ops):
                if needed.intersection(self.made[index]):
                    live.append(index)
                    needed.update(self.reads[index])
            group.ops = live[::-1]
            costs = model.costs(self.graph.ops[index] for index in live) if group.predicate else []
            costly = sum(costs) >= _COSTLY_ARITHMETIC or len(costs) >= _COSTLY_OPERATIONS
            if group.predicate and (costly or any(map(self.can_fault, live))):
                group.results = results
                needed.update(self.conditions(group.predicate))
        return groups

    def can_fault(self, index: int) -> bool:
        """An index or a divisor that is the same on every tick has already worked in the trace."""
        op = self.graph.ops[index]
        touched = [*(self.values[ref.index] for ref in op.refs()), *op.outputs]
        if any(value.shape is None or not value.is_static for value in touched):
            return True  # The predicate may be what keeps the sizes valid.
        name, suspects = _name(op.target), list(op.refs())
        if name.startswith(_DIVIDE):
            suspects = [each for each in op.args[1:2] if isinstance(each, Ref)]
        elif name.startswith(_TAKE_INDICES):
            suspects = [ref for ref in suspects if "float" not in self.values[ref.index].dtype]
        return may_fault(op.target, op.outputs[0].dtype) and any(ref.index in self.varies for ref in suspects)

    def merges_unknown_sizes(self, index: int) -> bool:
        """Whether it is a `where` that may meet a conditional's zeros, at a size that only the body could tell."""
        op = self.graph.ops[index]
        if op.target != "aten.where.self" or VARYING not in (op.outputs[0].shape or ()):
            return False
        alike = [self.values[ref.index] for ref in op.refs()] == [_BOOL, *op.outputs * 2]
        return alike and any(self.guard_of(ref) not in (None, self.predicates[index]) for ref in op.args[1:])


class _Scope:
    """Writes operations of the flat graph into the new graph, or into one of its bodies."""

    def __init__(self, flat: _Flat, builder: GraphBuilder, given: Sequence[int]) -> None:
        self.flat, self.builder = flat, builder
        self.refs = dict(zip(given, builder.given, strict=True))

    def ref(self, value: int) -> Ref:
        if value not in self.refs:
            self.copy(self.flat.makers[value])
        return self.refs[value]

    def copy(self, *indices: int) -> None:
        flat = self.flat
        for index in indices:
            op = flat.graph.ops[index]
            op = op.renumbered({ref.index: self.ref(ref.index) for ref in op.refs()})
            if flat.merges_unknown_sizes(index):
                chosen = GraphBuilder(op.outputs[0].as_port("chosen"))
                body = chosen.finish(chosen.add(Op("aten.clone.default", (Ref(0),), {}, op.outputs)))
                op = conditional(op.args[0], body, op.args[1:2], op.args[2:])
            made = self.builder.add(op, flat.origins[index], flat.in_body.get(index, ()))
            self.refs |= zip(flat.made[index], made, strict=True)

    def add_conditional(self, predicate: Ref, ops: Sequence[int], results: Sequence[int]) -> None:
        flat = self.flat
        inside = {value for index in ops for value in flat.made[index]}
        operands = list(dict.fromkeys(value for index in ops for value in flat.reads[index] if value not in inside))
        ports = (flat.values[value].as_port(f"input_{place}") for place, value in enumerate(operands))
        inner = _Scope(flat, GraphBuilder(*ports), operands)
        inner.copy(*ops)
        body = inner.builder.finish(map(inner.ref, results))
        origin = Origin(flat.origins[flat.makers.get(predicate.index, ops[0])].where)

        def both(one: Ref, other: Ref) -> Ref:
            return self.builder.add(Op("aten.logical_and.default", (one, other), {}, (_BOOL,)), origin)[0]

        taken = functools.reduce(both, map(self.ref, flat.conditions(predicate)))
        otherwise = [add_zeros(self.builder, flat.values[value], origin) for value in results]
        op = conditional(taken, body, [*map(self.ref, operands)], otherwise)
        self.refs |= zip(results, self.builder.add(op, origin, inner.builder.origins), strict=True)


def add_zeros(builder: GraphBuilder, like: Value, origin: Origin) -> Ref:
    """A size that varies is read from an input that has it, and is 1 where none has."""
    homes = {dim.name: (Ref(at), axis) for at, port in enumerate(builder.inputs) for axis, dim in port.dynamic.items()}

    def size(given: int | str) -> int | Ref:
        if isinstance(given, int) or given == VARYING or given not in homes:
            return given if isinstance(given, int) else 1
        return builder.add(Op("aten.sym_size.int", homes[given], {}, (Value("int64", None),)), origin)[0]

    sizes = tuple(map(size, like.shape or ()))
    return builder.add(Op("aten.zeros.default", (sizes,), {"dtype": TorchName(like.dtype)}, (like,)), origin)[0]
