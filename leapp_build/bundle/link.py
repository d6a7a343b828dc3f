"""`link: true`: a pipeline of ONNX nodes as one node with one model, and the proof that it computes the same."""

from __future__ import annotations

import itertools
import shutil
import tempfile
import weakref
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from leapp_build.backends.onnx.link.ports import Linking, plan_linking
from leapp_build.bundle.saved import as_saved, saved_names
from leapp_build.errors import BundleError, Diagnostic, LeappError
from leapp_build.ir.files import Model, Part, TraceFiles
from leapp_build.ir.graph import Graph
from leapp_build.ir.pipeline import Edge, Endpoint, Node, Pipeline
from leapp_build.ir.port import Port
from leapp_build.ir.samples import Run, Tick, load_samples, save_samples
from leapp_build.ir.semantics import Side
from leapp_build.ir.tensors import Array, load_tensors, save_tensors
from leapp_build.ir.verdict import Tolerances, Verdict
from leapp_build.runtime.checksums import Artifact
from leapp_build.runtime.plan import Options, Plan
from leapp_build.runtime.sizes import zeros
from leapp_build.runtime.spec import read_spec
from leapp_build.validate.compare import compare, is_float
from leapp_build.validate.effort import affordable_ticks, cost_of
from leapp_build.validate.replay import CLOSED_LOOP, Ports, Replay, Sample, Step, checks_of
from leapp_build.validate.rounding import Rounding

_ORDINARY = ("trace", "rollout")


def link_parts(pipeline: Pipeline, parts: Mapping[str, Part], folder: Path) -> tuple[Pipeline, dict[str, Part]]:
    """Write the fused model into `folder`. Its node has the pipeline's name; its samples last as long as its Part."""
    from leapp_build.backends.onnx.link.models import fuse

    if problems := list(_not_onnx(pipeline, parts)):
        raise BundleError(*problems)
    name, saved = pipeline.name, as_saved(pipeline, parts)
    linking = plan_linking(saved)
    sources = {node: part.folder / part.model.files[0] for node, part in parts.items()}
    files, opset = fuse(saved, sources, linking.inputs, linking.outputs, folder / f"{name}.onnx")

    node = Node(name, tuple(linking.inputs.values()), tuple(linking.outputs.values()))
    edges = (Edge(Endpoint(name, source), Endpoint(name, target), True) for target, source in linking.feedback.items())
    results = (Endpoint(name, linking.outputs[each].name) for each in saved.outputs)
    inputs, outputs = ({port.name: port.name for port in side} for side in (node.inputs, node.outputs))
    scratch = Path(tempfile.mkdtemp(prefix="leapp-link-"))
    model = Model("onnx", files, inputs, outputs, {"opset_version": opset})
    part = Part(node, TraceFiles.under(scratch, 0), model, folder)
    weakref.finalize(part, shutil.rmtree, scratch, ignore_errors=True)

    recorded = _Recorded(pipeline, parts, linking)
    save_tensors(recorded.initial(), part.trace.initial)
    save_samples([Run("trace", [Tick(each, {}) for each in recorded.outer_inputs()])], part.trace.samples)
    return Pipeline(name, (node,), tuple(edges), tuple(results), pipeline.configs), {name: part}


def _not_onnx(pipeline: Pipeline, parts: Mapping[str, Part]) -> Iterator[Diagnostic]:
    for node in pipeline.nodes:
        if (runtime := parts[node.name].model.runtime if node.name in parts else None) != "onnx":
            found = f"is a `{runtime}` model" if runtime else "has no model"
            problem = f"`{node.name}` cannot be linked into `{pipeline.name}`: it {found}, and only ONNX models link"
            yield Diagnostic(problem, hint="give it `backend: onnx`, or remove `link: true`")


def check_linked(
    spec: Path, linked_spec: Path, pipeline: Pipeline, parts: Mapping[str, Part], tolerances: Mapping[str, Tolerances]
) -> Verdict:
    """Hold the linked bundle to the nodes' samples and to the unlinked bundle, which `parts` describe.

    `tolerances` is by node. The checks name the linked model's outputs.
    """
    linking = plan_linking(as_saved(pipeline, parts))
    recorded = _Recorded(pipeline, parts, linking)
    plain = read_spec(spec)
    # A prebuilt model's path may hold only once the bundle is published.
    local = {node: (Artifact(part.folder / part.model.files[0]),) for node, part in parts.items()}
    plain = replace(plain, models={node: replace(model, files=local[node]) for node, model in plain.models.items()})
    apart = Plan(plain, Options())
    try:
        whole = Plan(read_spec(linked_spec), Options())
    except BundleError as error:
        return Verdict(failures=error.diagnostics)

    inputs, outputs = ({at: port.name for at, port in side.items()} for side in (linking.inputs, linking.outputs))
    reference = _step(apart, inputs, outputs)
    linked = _step(whole, *({at: at.port for at in whole.spec.ports(side)} for side in ("input", "output")))
    graphs = [Graph.load(part.trace.graph) for part in parts.values() if part.trace.graph.exists()]
    limits = Tolerances(
        outputs={
            name: tolerances.get(node, Tolerances()).of(traced)
            for (node, traced), name in recorded.names["output"].items()
        }
    )
    replay = Replay(linked, limits, Rounding.of(graphs))
    results = {"samples": replay.judge(list(_samples(recorded, reference, limits)))}
    if linking.feedback:
        ticks = itertools.islice(
            itertools.cycle(recorded.outer_inputs()), affordable_ticks(sum(map(cost_of, graphs), 1))
        )
        start = {inputs[target]: array for target, array in zip(apart.state, apart.initial, strict=True)}
        loop = replace(
            replay,
            feedback={edge.target.port: edge.source.port for edge in whole.spec.pipeline.edges},
            initial={target.port: array for target, array in zip(whole.state, whole.initial, strict=True)},
        )
        results[CLOSED_LOOP] = loop.judge(list(_rollout(reference, list(ticks), start, linking.feedback)))

    failures = [
        Diagnostic(
            f"on {result.sample.title}, the linked model of `{pipeline.name}` differs from its nodes: "
            + (result.crash or f"`{result.failing[0]}` {result.differences[result.failing[0]].problem}"),
            hint="give the nodes one `opset_version`, or remove `link: true`",
        )
        for found in results.values()
        for result in found
        if result.crash or result.failing
    ]
    if not any(results.values()):
        failures.append(Diagnostic(f"`{pipeline.name}` runs on none of its samples, so its link cannot be checked"))
    checks = [check for kind, found in results.items() for check in checks_of(kind, found, limits)]
    return Verdict(tuple(checks), tuple(failures[:1]))


def _step(plan: Plan, inputs: Mapping[Endpoint, str], outputs: Mapping[Endpoint, str]) -> Step:
    """One tick with its state given, by the linked model's port names."""

    def step(given: Ports) -> Ports:
        values = [np.array(given[inputs[each]], order="C") for each in (*plan.spec.inputs, *plan.state)]
        plan.run(values)
        return {name: values[plan.output_slots[each]] for each, name in outputs.items()}

    return step


def _tick(reference: Step, inputs: Ports) -> Tick | None:
    """None where there is nothing to compare with: nodes are sampled apart, and their samples may not go together."""
    try:
        outputs = reference(inputs)
    except LeappError:
        return None
    return None if any(is_float(each) and np.isnan(each).any() for each in outputs.values()) else Tick(inputs, outputs)


def _samples(recorded: _Recorded, reference: Step, limits: Tolerances) -> Iterator[Sample]:
    """What the Python gave is the truth wherever the unlinked bundle shows that it ran on these very inputs."""
    counts: Counter[str] = Counter()
    defaults = recorded.initial() | recorded.outer_inputs()[0]
    for kind in ("trace", "probe", "size"):
        for sampled in recorded.ticks([kind]):
            if tick := _tick(reference, {**defaults, **sampled.inputs}):
                python = {
                    name: array
                    for name, array in sampled.outputs.items()
                    if compare(tick.outputs[name], array, limits.of(name)).margin <= 0.5
                }
                counts[kind] += 1
                yield Sample(kind, f"{kind} sample {counts[kind]}", Tick(tick.inputs, {**tick.outputs, **python}))


def _rollout(reference: Step, ticks: Sequence[Ports], state: Ports, feedback: Mapping[str, str]) -> Iterator[Sample]:
    for number, inputs in enumerate(ticks, 1):
        if (tick := _tick(reference, {**inputs, **state})) is None:
            return
        yield Sample(CLOSED_LOOP, f"tick {number} in closed loop", tick)
        state = {target: tick.outputs[source] for target, source in feedback.items()}


class _Recorded:
    """The nodes' samples and initial values, by the linked model's port names."""

    def __init__(self, pipeline: Pipeline, parts: Mapping[str, Part], linking: Linking) -> None:
        self.parts, self.linking = parts, linking
        self.runs = {node: load_samples(part.trace.samples) for node, part in parts.items()}
        sides: dict[Side, Mapping[Endpoint, Port]] = {"input": linking.inputs, "output": linking.outputs}
        self.names = {
            side: {
                (node.name, traced): kept[endpoint].name
                for node in pipeline.nodes
                for traced, saved in saved_names(node, parts[node.name], side).items()
                if (endpoint := Endpoint(node.name, saved)) in kept
            }
            for side, kept in sides.items()
        }

    def _renamed(self, side: Side, by_node: Mapping[str, Ports]) -> dict[str, Array]:
        names = self.names[side].items()
        return {name: by_node[node][port] for (node, port), name in names if port in by_node.get(node, ())}

    def initial(self) -> dict[str, Array]:
        saved = self._renamed("input", {node: load_tensors(part.trace.initial) for node, part in self.parts.items()})
        state = [port for port in self.linking.inputs.values() if port.name in self.linking.feedback]
        return {port.name: saved.get(port.name, zeros(port)) for port in state}

    def ticks(self, kinds: Sequence[str]) -> Iterator[Tick]:
        """Side by side. A node with fewer than another lacks its ports on the later ones."""
        each = [[tick for run in runs if run.kind in kinds for tick in run.ticks] for runs in self.runs.values()]
        for ticks in itertools.zip_longest(*each):
            by_node = {node: tick for node, tick in zip(self.runs, ticks, strict=True) if tick}
            inputs = self._renamed("input", {node: tick.inputs for node, tick in by_node.items()})
            yield Tick(inputs, self._renamed("output", {node: tick.outputs for node, tick in by_node.items()}))

    def outer_inputs(self) -> list[dict[str, Array]]:
        """Ordinary values, at the traced sizes, of what the caller gives on each tick."""
        ports = [port for port in self.linking.inputs.values() if port.name not in self.linking.feedback]
        ticks = [tick.inputs for tick in self.ticks(_ORDINARY)] or [{}]
        seen = {
            port.name: [tick[port.name] for tick in ticks if port.name in tick and tick[port.name].shape == port.shape]
            or [zeros(port)]
            for port in ports
        }
        return [{name: arrays[at % len(arrays)] for name, arrays in seen.items()} for at in range(len(ticks))]
