"""Makes a traced node run on every Nth tick only, and hold its outputs and state in between.

The node's graph becomes the body of a conditional. A counter and the held outputs become state, so whatever can run
the model keeps the rate.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from leapp_build.errors import Location, TraceError
from leapp_build.ir.builder import GraphBuilder
from leapp_build.ir.graph import Graph, Op, Origin, Ref, Value, conditional
from leapp_build.ir.pipeline import Edge, Endpoint, Pipeline
from leapp_build.ir.port import Port
from leapp_build.ir.samples import Run, Tick
from leapp_build.ir.tensors import Array
from leapp_build.ir.trace import NodeTrace, Trace
from leapp_build.runtime.sizes import zeros
from leapp_build.validate.effort import LEAST, affordable_ticks, cost_of

_RUNS_CHECKED = 3
"""How many of the node's runs the samples follow tick by tick."""


def at_rate(trace: Trace, every: int, where: Location | None) -> Trace:
    """`trace` is of one node that ran on every tick."""
    (node,) = trace.pipeline.nodes
    traced = trace.nodes[node.name]
    if every == 1 or traced.graph is None:
        return trace
    rate = _Rate(trace.pipeline, traced.graph, every)
    if unsized := rate.unsized_outputs():
        problem = f"`every` cannot hold the output `{unsized[0]}` of `{node.name}`, whose size no input has"
        raise TraceError(problem, where=where, hint="give the output a fixed size, or that of an input's dynamic axis")
    ends = [Endpoint(node.name, port.name) for port in rate.ports]
    ports = (replace(rate.phase, semantics={"every": every}), *rate.held.values())
    pipeline = replace(
        trace.pipeline,
        nodes=(replace(node, inputs=(*node.inputs, *ports), outputs=(*node.outputs, *ports)),),
        edges=(*trace.pipeline.edges, *(Edge(end, end, feedback=True) for end in ends)),
    )
    return Trace(pipeline, {node.name: rate.applied(traced)})


class _Rate:
    def __init__(self, pipeline: Pipeline, graph: Graph, every: int) -> None:
        self.graph, self.every = graph, every
        self.state = {edge.target.port for edge in pipeline.edges}
        taken = {*(port.name for port in (*graph.inputs, *graph.outputs)), *pipeline.nodes[0].pruned}

        def free(name: str) -> str:
            while name in taken:
                name += "_"
            taken.add(name)
            return name

        self.phase = Port(free("ticks_since_run"), "int64", (1,))
        stateless = (port for port in graph.outputs if port.name not in self.state)
        self.held = {port.name: replace(port, name=free(f"held_{port.name}")) for port in stateless}
        self.ports = (self.phase, *self.held.values())

    def unsized_outputs(self) -> list[str]:
        inputs, values = {port.name: Value.of(port) for port in self.graph.inputs}, self.graph.values()
        sizes = {size for value in inputs.values() for size in value.shape or ()}
        return [
            port.name
            for port, result in zip(self.graph.outputs, self.graph.results, strict=True)
            if values[result.index] != (inputs[port.name] if port.name in self.state else Value.of(port))
            or any(dim.name not in sizes for dim in port.dynamic.values())
        ]

    def applied(self, traced: NodeTrace) -> NodeTrace:
        graph, origins = self._graph(traced.origins)
        # Each tick that Python ran is checked as a run of the node, and so feeds the nodes downstream new values.
        runs = [replace(run, ticks=[*map(self._running, run.ticks)]) for run in traced.samples]
        if from_start := [run.ticks for run in runs if run.from_start and run.kind in ("trace", "rollout")]:
            runs.append(Run("rate", list(self._schedule(max(from_start, key=len)))))
        initial = {**traced.initial, **{port.name: zeros(port) for port in self.ports}}
        return replace(traced, graph=graph, origins=origins, samples=runs, initial=initial)

    def _graph(self, origins: Sequence[Origin]) -> tuple[Graph, tuple[Origin, ...]]:
        graph = self.graph
        builder = GraphBuilder(*graph.inputs, *self.ports)
        inputs = {port.name: ref for port, ref in zip(builder.inputs, builder.given, strict=True)}
        operands = [*builder.given[: len(graph.inputs)], *map(builder.declare, graph.weights)]

        def add(target: str, *args: object, like: Value) -> Ref:
            return builder.add(Op(f"aten.{target}", args, {}, (like,)))[0]

        phase, count = inputs[self.phase.name], Value.of(self.phase)
        is_zero = add("eq.Scalar", phase, 0, like=Value("bool", (1,)))
        due = add("reshape.default", is_zero, (), like=Value("bool", ()))
        weights = (Value.of(weight).as_port(weight.name) for weight in graph.weights)
        body = replace(graph, inputs=(*graph.inputs, *weights), weights=())
        kept = [inputs[self.held.get(port.name, port).name] for port in graph.outputs]
        results = builder.add(conditional(due, body, operands, kept), in_body=origins)
        following = add("remainder.Scalar", add("add.Tensor", phase, 1, like=count), self.every, like=count)
        shown = (ref for port, ref in zip(graph.outputs, results, strict=True) if port.name in self.held)
        copies = [add("clone.default", ref, like=builder.values[ref.index]) for ref in shown]
        return builder.finish([*results, following, *copies], (*graph.outputs, *self.ports)), tuple(builder.origins)

    def _running(self, tick: Tick) -> Tick:
        held = self._held(tick)
        inputs = {**tick.inputs, **self._phase(0), **{name: np.zeros_like(array) for name, array in held.items()}}
        return Tick(inputs, {**tick.outputs, **self._phase(1), **held})

    def _schedule(self, ran: Sequence[Tick]) -> Iterator[Tick]:
        """Python's first ticks, with those between them on which the inputs change and the outputs must not."""
        before: Tick | None = None
        for index, tick in enumerate(ran[:_RUNS_CHECKED]):
            if before is not None:
                if _shapes(before) != _shapes(tick):
                    return
                alike = [each for each in (*ran[index:], *ran[:index]) if _shapes(each) == _shapes(tick)]
                for place, phase in enumerate(self._phases_between()):
                    state = {name: array for name, array in before.outputs.items() if name in self.state}
                    inputs = {**alike[place % len(alike)].inputs, **state, **self._held(before), **self._phase(phase)}
                    yield Tick(inputs, {**before.outputs, **self._phase(phase + 1)})
                tick = Tick({**tick.inputs, **self._held(before)}, tick.outputs)
            yield (before := tick)

    def _phases_between(self) -> Iterable[int]:
        """A long wait is cut short: validation takes the counter from the sample where that skips ahead."""
        most = max(LEAST, affordable_ticks(cost_of(self.graph)) // 2)
        return sorted({*range(1, min(self.every, most)), self.every - 1})

    def _held(self, tick: Tick) -> dict[str, Array]:
        return {port.name: tick.outputs[name] for name, port in self.held.items()}

    def _phase(self, ticks: int) -> dict[str, Array]:
        return {self.phase.name: np.array([ticks % self.every], np.int64)}


def _shapes(tick: Tick) -> list[tuple[int, ...]]:
    return [array.shape for array in (*tick.inputs.values(), *tick.outputs.values())]
