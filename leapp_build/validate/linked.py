"""Checks that a linked bundle computes what the bundle of separate nodes computes."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from leapp_build.backends.onnx.link.ports import Linking
from leapp_build.errors import BundleError, Diagnostic, LeappError
from leapp_build.ir.files import Part
from leapp_build.ir.graph import Graph
from leapp_build.ir.pipeline import Endpoint
from leapp_build.ir.port import Port
from leapp_build.ir.samples import Tick, load_samples
from leapp_build.ir.tensors import Array, load_tensors
from leapp_build.ir.verdict import Tolerances, Verdict
from leapp_build.runtime.closed_loop import ClosedLoop, Ports, TickFunction
from leapp_build.runtime.plan import Plan
from leapp_build.runtime.sizes import zeros
from leapp_build.runtime.spec import Spec
from leapp_build.validate.compare import compare, is_float
from leapp_build.validate.effort import affordable_ticks, cost_of
from leapp_build.validate.replay import CLOSED_LOOP, Replay, Sample, checks_of
from leapp_build.validate.rounding import Rounding


def validate_linked(unlinked: Spec, linked: Spec, recorded: Recorded, tolerances: Mapping[str, Tolerances]) -> Verdict:
    """`tolerances` is by node. The checks name the linked model's outputs."""
    name, linking = linked.pipeline.name, recorded.linking
    apart = Plan(unlinked)
    try:
        whole = Plan(linked)
    except BundleError as error:
        return Verdict(failures=error.diagnostics)

    reference = _by_port_name(apart, linking.inputs, linking.outputs)
    graphs = [Graph.load(part.trace.graph) for part in recorded.parts.values() if part.trace.graph.exists()]
    limits = Tolerances(
        outputs={port: tolerances.get(at.node, Tolerances()).of(at.port) for at, port in recorded.outputs.items()}
    )
    replay = Replay(_by_port_name(whole, linked.ports("input"), linked.ports("output")), limits, Rounding.of(graphs))
    results = {"samples": replay.judge(list(_samples(recorded, reference, limits)))}
    if linking.feedback:
        count = affordable_ticks(sum(map(cost_of, graphs), 1))
        start = {linking.inputs[target].name: array for target, array in zip(apart.state, apart.initial, strict=True)}
        inputs = itertools.islice(itertools.cycle(recorded.outer_inputs()), count)
        ticks = while_defined(ClosedLoop(reference, linking.feedback, start).run(inputs))
        samples = [Sample(CLOSED_LOOP, f"tick {number} in closed loop", tick) for number, tick in enumerate(ticks, 1)]
        feedback = {edge.target.port: edge.source.port for edge in linked.pipeline.edges}
        initial = {target.port: array for target, array in zip(whole.state, whole.initial, strict=True)}
        results[CLOSED_LOOP] = replace(replay, feedback=feedback, initial=initial).judge(samples)

    hint = "give the nodes one `opset_version`, or remove `link: true`"
    failures = [
        Diagnostic(f"on {each.sample.title}, the linked model of `{name}` differs from its nodes: {problem}", hint=hint)
        for each in itertools.chain(*results.values())
        if (problem := each.problem)
    ]
    if not any(results.values()):
        failures.append(Diagnostic(f"`{name}` runs on none of its samples, so its link cannot be checked"))
    checks = [check for kind, found in results.items() for check in checks_of(kind, found, limits)]
    return Verdict(tuple(checks), tuple(failures[:1]))


def _by_port_name(plan: Plan, inputs: Mapping[Endpoint, Port], outputs: Mapping[Endpoint, Port]) -> TickFunction:
    def tick(given: Ports) -> Ports:
        results = plan.tick({str(at): np.array(given[port.name], order="C") for at, port in inputs.items()})
        return {port.name: results[str(at)] for at, port in outputs.items()}

    return tick


def while_defined(ticks: Iterator[Tick]) -> Iterator[Tick]:
    """Up to the first that raises or gives NaN. That is no fault: samples of different nodes may not go together."""
    with suppress(LeappError):
        for tick in ticks:
            if any(is_float(each) and np.isnan(each).any() for each in tick.outputs.values()):
                return
            yield tick


def _samples(recorded: Recorded, reference: TickFunction, limits: Tolerances) -> Iterator[Sample]:
    """Expects the unlinked bundle's outputs, or the Python's where those agree and so stem from the same inputs."""
    counts: Counter[str] = Counter()
    defaults = recorded.initial() | recorded.outer_inputs()[0]
    alone = ClosedLoop(reference, {}, {})
    for kind in ("trace", "probe", "size"):
        for sampled in recorded.ticks([kind]):
            for tick in while_defined(alone.run([{**defaults, **sampled.inputs}])):
                python = {
                    name: array
                    for name, array in sampled.outputs.items()
                    if compare(tick.outputs[name], array, limits.of(name)).margin <= 0.5
                }
                counts[kind] += 1
                yield Sample(kind, f"{kind} sample {counts[kind]}", Tick(tick.inputs, {**tick.outputs, **python}))


class Recorded:
    """The nodes' samples and initial values, by the linked model's port names."""

    def __init__(self, parts: Mapping[str, Part], linking: Linking) -> None:
        self.parts, self.linking = parts, linking
        self.runs = {node: load_samples(part.trace.samples) for node, part in parts.items()}
        self.inputs = _linked_names({node: part.model.inputs for node, part in parts.items()}, linking.inputs)
        self.outputs = _linked_names({node: part.model.outputs for node, part in parts.items()}, linking.outputs)

    def initial(self) -> dict[str, Array]:
        saved = _renamed(self.inputs, {node: load_tensors(part.trace.initial) for node, part in self.parts.items()})
        state = [port for port in self.linking.inputs.values() if port.name in self.linking.feedback]
        return {port.name: saved.get(port.name, zeros(port)) for port in state}

    def ticks(self, kinds: Sequence[str]) -> Iterator[Tick]:
        """The nodes' ticks side by side. Once a node's run out, the later ticks lack its ports."""
        each = [[tick for run in runs if run.kind in kinds for tick in run.ticks] for runs in self.runs.values()]
        for ticks in itertools.zip_longest(*each):
            by_node = {node: tick for node, tick in zip(self.runs, ticks, strict=True) if tick}
            inputs = _renamed(self.inputs, {node: tick.inputs for node, tick in by_node.items()})
            yield Tick(inputs, _renamed(self.outputs, {node: tick.outputs for node, tick in by_node.items()}))

    def outer_inputs(self) -> list[dict[str, Array]]:
        """What the caller gives on each tick: ordinary values, unlike a probe's, at the traced sizes."""
        ports = [port for port in self.linking.inputs.values() if port.name not in self.linking.feedback]
        ticks = [tick.inputs for tick in self.ticks(("trace", "rollout"))] or [{}]
        seen = {
            port.name: [tick[port.name] for tick in ticks if port.name in tick and tick[port.name].shape == port.shape]
            or [zeros(port)]
            for port in ports
        }
        return [{name: arrays[at % len(arrays)] for name, arrays in seen.items()} for at in range(len(ticks))]


def _linked_names(saved: Mapping[str, Mapping[str, str]], linked: Mapping[Endpoint, Port]) -> dict[Endpoint, str]:
    """The linked model's name for each traced port that it keeps. `saved` has the ports' names in the spec, by node."""
    return {
        Endpoint(node, traced): linked[Endpoint(node, name)].name
        for node, names in saved.items()
        for traced, name in names.items()
        if Endpoint(node, name) in linked
    }


def _renamed(names: Mapping[Endpoint, str], by_node: Mapping[str, Ports]) -> dict[str, Array]:
    return {name: by_node[at.node][at.port] for at, name in names.items() if at.port in by_node.get(at.node, ())}
