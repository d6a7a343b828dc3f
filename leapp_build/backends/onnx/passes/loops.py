"""Rolls a long run of equal steps, such as a sampler's, into a `Loop`. A model's load time grows with its nodes."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from leapp_build.backends.onnx.passes.editing import SOURCE, Builder, constant_of

FEWEST_SAVED = 3000
"""Fewer nodes load quickly enough, and more tools can read a model without a loop."""
_SHORTEST_STEP = 32
_MOST_STACKED = 1 << 16
"""How many numbers may differ from step to step. Layers with weights of their own are no loop."""
_TRIES = 8

Steps = Sequence[Sequence[ir.Node]]
Place = tuple[int, int]
"""A node of a step, and one of its inputs or outputs."""


def roll_loops(model: ir.Model) -> None:
    for graph in [model.graph, *model.graph.subgraphs()]:
        while found := next(filter(None, map(_Loop.of, _candidates(graph))), None):
            found.replace_in(graph)
            RemoveUnusedNodesPass()(model)


def _candidates(graph: ir.Graph) -> Iterator[Steps]:
    """Runs around the middle of the graph in which the same nodes follow each other, however they are joined."""
    if len(graph) < FEWEST_SAVED:
        return
    nodes, numbers = [node for node in graph if node.op_type != "Constant"], dict[object, int]()
    forms = np.array([numbers.setdefault(_form(node), len(numbers)) for node in nodes])
    middle, tries = len(nodes) // 2, 0
    for length in np.flatnonzero(forms[middle + _SHORTEST_STEP :] == forms[middle]) + _SHORTEST_STEP:
        breaks = np.flatnonzero(np.concatenate([[True], forms[:-length] != forms[length:], [True]]))
        start, end = breaks[breaks <= middle][-1], breaks[breaks > middle][0] - 1 + length
        steps = [nodes[at : at + length] for at in range(start, end - length + 1, length)]
        if (len(steps) - 3) * length >= FEWEST_SAVED:
            # The first and the last step are often joined otherwise.
            yield from (steps, steps[1:-1])
            if (tries := tries + 1) == _TRIES:
                return


def _form(node: ir.Node) -> object:
    if any(each.type in (ir.AttributeType.GRAPH, ir.AttributeType.TENSOR) for each in node.attributes.values()):
        return node
    attributes = [(name, each.value) for name, each in node.attributes.items()]
    return node.op_type, len(node.inputs), repr(attributes), *((each.dtype, _sizes(each)) for each in node.outputs)


def _sizes(value: ir.Value) -> tuple[int | None, ...] | None:
    return None if value.shape is None else tuple(size if isinstance(size, int) else None for size in value.shape)


@dataclass
class _Loop:
    steps: Steps
    carried: dict[tuple[Place, ir.Value], list[Place]] = field(default_factory=dict)
    """An output of the step before and what the first step reads instead, with the inputs that read them."""
    stacked: dict[tuple[ir.Value, ...], list[Place]] = field(default_factory=dict)
    """A value from outside for each step, with the inputs that read them."""

    @staticmethod
    def of(steps: Steps) -> _Loop | None:
        """None unless every step is joined to the others, and to the rest of the graph, as in a loop."""
        loop = _Loop(steps)
        made = {
            value: (step, (at, place))
            for step, nodes in enumerate(steps)
            for at, node in enumerate(nodes)
            for place, value in enumerate(node.outputs)
        }
        for at, column in enumerate(zip(*steps, strict=True)):
            for place, read in enumerate(zip(*(node.inputs for node in column), strict=True)):
                # For each step, how many steps before it the value was made, and where.
                sources = [(step - made[x][0], made[x][1]) if x in made else None for step, x in enumerate(read)]
                first, later = sources[0], sources[1]
                if any(each != later for each in sources[1:]):
                    return None
                if first == later and (later is not None or len(set(read)) == 1):
                    continue
                if first is not None or None in read or len({(x.dtype, _sizes(x)) for x in read}) > 1:
                    return None
                if not isinstance(read[0].type, ir.TensorType) or (later is not None and later[0] != 1):
                    return None
                if later is None:
                    loop.stacked.setdefault(read, []).append((at, place))
                else:
                    loop.carried.setdefault((later[1], read[0]), []).append((at, place))

        inside, last = {node for nodes in steps for node in nodes}, {(len(steps) - 1, at) for at, _ in loop.carried}
        for value, source in made.items():
            if source not in last and (value.is_graph_output() or any(use.node not in inside for use in value.uses())):
                return None
        shapes = [values[0].shape for values in loop.stacked]
        sizes = [math.prod(shape.numpy()) if shape is not None and shape.is_static() else math.inf for shape in shapes]
        return loop if loop.carried and sum(sizes) <= _MOST_STACKED and 0 not in sizes else None

    def replace_in(self, graph: ir.Graph) -> None:
        first, last = self.steps[0], self.steps[-1]
        outside, inside = (Builder(first[0].meta.get(SOURCE)) for _ in range(2))
        number, going = (
            ir.Value(type=ir.TensorType(dtype), shape=ir.Shape([])) for dtype in (ir.DataType.INT64, ir.DataType.BOOL)
        )
        state = [_like(initial) for _, initial in self.carried]
        picked = [inside("Gather", _stack(outside, values), number) for values in self.stacked]
        readers = zip([*state, *picked], [*self.carried.values(), *self.stacked.values()], strict=True)
        given = {place: value for value, places in readers for place in places}
        copies: dict[ir.Value | None, ir.Value] = {}
        for at, node in enumerate(first):
            inputs = [given.get((at, place)) or copies.get(value, value) for place, value in enumerate(node.inputs)]
            inside.source = node.meta.get(SOURCE)
            outputs = inside.several(node.op_type, inputs, dict(node.attributes), len(node.outputs))
            for old, new in zip(node.outputs, outputs, strict=True):
                copies[old], new.name = new, old.name and None
        passed = [going, *(copies[first[at].outputs[place]] for (at, place), _ in self.carried)]
        results = [_like(like, inside("Identity", x)) for x, like in zip(passed, [going, *state], strict=True)]
        body = ir.Graph([number, going, *state], results, nodes=inside.nodes, name="step")

        operands = [outside.integers(len(self.steps)), None, *(initial for _, initial in self.carried)]
        finals = outside.several("Loop", operands, {"body": body}, len(state))
        graph.insert_after(last[-1], outside.nodes)
        for ((at, place), _), final in zip(self.carried, finals, strict=True):
            old = last[at].outputs[place]
            old.replace_all_uses_with(_like(old, final), replace_graph_outputs=True)
        graph.remove([node for nodes in self.steps for node in nodes], safe=True)


def _like(model: ir.Value, value: ir.Value | None = None) -> ir.Value:
    value = value or ir.Value()
    value.type, value.shape = model.type, model.shape
    return value


def _stack(build: Builder, values: Sequence[ir.Value]) -> ir.Value:
    arrays = [array for array in map(constant_of, values) if array is not None]
    if len(arrays) == len(values):
        return build.constant(np.stack(arrays))
    axis = build.integers([0])
    return build("Concat", *(build("Unsqueeze", value, axis) for value in values), axis=0)
