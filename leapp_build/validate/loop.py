"""Runs the models of a feedback cycle together, each on the others' outputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np

from leapp_build.backends.base import Backend
from leapp_build.errors import Diagnostic
from leapp_build.ir.files import Part
from leapp_build.ir.graph import Graph
from leapp_build.ir.pipeline import Edge
from leapp_build.ir.samples import Tick, load_samples
from leapp_build.ir.tensors import Array, load_tensors
from leapp_build.ir.verdict import Tolerances, Verdict
from leapp_build.runtime.closed_loop import ClosedLoop, Ports, TickFunction
from leapp_build.validate.compare import is_float
from leapp_build.validate.replay import CLOSED_LOOP, Replay, Sample, as_step, checks_of, state_of
from leapp_build.validate.rounding import Rounding


def validate_loop(
    parts: Sequence[tuple[Part, Backend]], edges: Sequence[Edge], tolerances: Mapping[str, Tolerances], threads: int = 1
) -> Verdict:
    """`parts` come producers first. Edges that leave them are ignored. The checks name outputs as `node/port`."""
    names = [part.node.name for part, _ in parts]
    cycle = "the loop through " + ", ".join(f"`{name}`" for name in names)
    if absent := [part.node.name for part, _ in parts if part.model.runtime is None]:
        return Verdict(notes=(Diagnostic(f"{cycle} was not run, as `{absent[0]}` has no model", level="note"),))
    if drawing := [part.node.name for part, _ in parts if not part.model.repeatable]:
        problem = f"{cycle} was not checked, as `{drawing[0]}` draws random numbers"
        return Verdict(notes=(Diagnostic(problem, level="warning"),))

    inner = [edge for edge in edges if edge.source.node in names and edge.target.node in names]
    forward = {str(edge.target): str(edge.source) for edge in inner if not edge.feedback}
    feedback = {str(edge.target): str(edge.source) for edge in inner if edge.feedback}
    initial: dict[str, Array] = {}
    for part, _ in parts:
        values = load_tensors(part.trace.initial)
        initial |= _qualified(part.node.name, values)
        for port in state_of(part.node, values):
            feedback.setdefault(f"{part.node.name}/{port}", f"{part.node.name}/{port}")

    loaded = [backend.load(part.model, part.folder, threads) for part, backend in parts]
    models = {part.node.name: as_step(each, part.model) for (part, _), each in zip(parts, loaded, strict=True)}
    exported = [part for part, backend in parts if backend.name != "none"]
    graphs = {part.node.name: Graph.load(part.trace.graph) for part in exported}
    ticks, notes = _recorded([part for part, _ in parts]), []
    if len(exported) < len(parts) or not _ran_together(ticks, forward, feedback):
        # Declared nodes are traced apart, so their graphs, each already compared with its Python, are the reference.
        from leapp_build.validate.reference import graph_step

        steps = {
            each.node.name: graph_step(graphs[each.node.name], load_tensors(each.trace.weights)) for each in exported
        }
        ticks, cause = _while_finite(ClosedLoop(joined(models | steps, forward), feedback, initial), ticks)
        if cause:
            problem = f"{cycle} was checked for {len(ticks)} ticks only: on the next, the reference {cause}"
            notes.append(Diagnostic(problem, level="warning", hint="give its inputs a `range` or `samples`"))

    limits = Tolerances(
        outputs={
            f"{part.node.name}/{port.name}": tolerances[part.node.name].of(port.name)
            for part, _ in parts
            for port in part.node.outputs
        }
    )
    replay = Replay(joined(models, forward), limits, Rounding.of(graphs.values()), feedback, initial, loaded)
    results = replay.judge([Sample(CLOSED_LOOP, f"tick {number}", tick) for number, tick in enumerate(ticks, 1)])
    failures = [
        Diagnostic(
            f"on {result.sample.title} of {cycle}, {result.problem}",
            hint="errors that pass on one tick grow around this loop: try another backend for its nodes, "
            "or raise `rtol` or `atol` if the drift is harmless",
        )
        for result in results
        if result.problem
    ]
    return Verdict(tuple(checks_of(CLOSED_LOOP, results, limits)), tuple(failures[:1]), tuple(notes))


def _qualified(node: str, ports: Ports) -> dict[str, Array]:
    return {f"{node}/{port}": value for port, value in ports.items()}


def joined(steps: Mapping[str, TickFunction], forward: Mapping[str, str]) -> TickFunction:
    def step(inputs: Ports) -> Ports:
        outputs: dict[str, Array] = {}
        for node, run in steps.items():
            fed = {**inputs, **{target: outputs[source] for target, source in forward.items() if source in outputs}}
            own = {key.partition("/")[2]: value for key, value in fed.items() if key.partition("/")[0] == node}
            outputs |= _qualified(node, run(own))
        return outputs

    return step


def _recorded(parts: Sequence[Part]) -> list[Tick]:
    """The nodes' rollouts, or else their traced ticks, side by side. The shortest sets the length."""
    runs = []
    for part in parts:
        candidates = [run.ticks for run in load_samples(part.trace.samples) if run.kind in ("trace", "rollout")]
        runs.append([(part.node.name, tick) for tick in max(candidates, key=len)])
    return [
        Tick(
            {key: value for node, tick in ticks for key, value in _qualified(node, tick.inputs).items()},
            {key: value for node, tick in ticks for key, value in _qualified(node, tick.outputs).items()},
        )
        for ticks in zip(*runs, strict=False)
    ]


def _ran_together(ticks: Sequence[Tick], forward: Mapping[str, str], feedback: Mapping[str, str]) -> bool:
    def agree(edges: Mapping[str, str], before: Tick, after: Tick) -> bool:
        seen = [(target, source) for target, source in edges.items() if target in after.inputs]
        return all(np.array_equal(after.inputs[target], before.outputs.get(source, ())) for target, source in seen)

    return all(agree(forward, tick, tick) for tick in ticks) and all(
        agree(feedback, before, after) for before, after in pairwise(ticks)
    )


def _while_finite(loop: ClosedLoop, recorded: Sequence[Tick]) -> tuple[list[Tick], str]:
    """The loop's ticks on the recorded inputs, and why it stopped early if it did."""
    done: list[Tick] = []
    try:
        for tick in loop.run(each.inputs for each in recorded):
            if any(is_float(value) and not np.isfinite(value).all() for value in tick.outputs.values()):
                return done, "gives NaN or infinity"
            done.append(tick)
    except Exception as error:
        return done, f"raises {error}"
    return done, ""
