"""Runs an annotated entry again, unrecorded, on inputs that its trace never saw."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from leapp_build.errors import Diagnostic, LeappError
from leapp_build.ir.files import PIPELINE_FILE, TraceFiles
from leapp_build.ir.graph import Graph, load_origins
from leapp_build.ir.pipeline import Node, Pipeline
from leapp_build.ir.port import Port
from leapp_build.ir.recipe import EntryRecipe
from leapp_build.ir.samples import Run, Tick, load_samples, replace_samples, widened
from leapp_build.ir.serial import from_data, to_data
from leapp_build.ir.tensors import Array, load_tensors
from leapp_build.ir.trace import NodeTrace
from leapp_build.trace.annotated.session import Session
from leapp_build.trace.annotations import at_start, listening
from leapp_build.trace.loading import Restarter, call_with, resolve, user_code
from leapp_build.trace.noise.ports import NoiseFeed
from leapp_build.trace.patches import table
from leapp_build.trace.patches.apply import applied
from leapp_build.trace.probes.checkpoint import Checkpoint, NeedsFreshRun
from leapp_build.trace.probes.edges import probe_edges
from leapp_build.trace.probes.evidence import (
    as_edge,
    dropped_note,
    first_mismatch,
    frozen_size,
    raised,
    size_error,
    undefined,
)
from leapp_build.trace.probes.feeds import Feed
from leapp_build.trace.probes.prober import Choice, ProbedSession, Prober, StopProbing
from leapp_build.validate.effort import LEAST, affordable_growth, affordable_probes, cost_of
from leapp_build.validate.replay import is_complete
from leapp_build.validate.sizes import Sizes, other_sizes, resized, shape_at, show_sizes, sizes_of


def probe_entry(recipe: EntryRecipe, folder: Path, checkpoint: Checkpoint | None = None) -> None:
    """Add runs to the samples in `folder`, and notes and refusals to its pipeline."""
    pipeline = from_data(Pipeline, json.loads((folder / PIPELINE_FILE).read_bytes()))
    counts = {node.name: recipe.nodes.get(node.name, recipe.shared).probes for node in pipeline.nodes}
    files = [TraceFiles.under(folder, index) for index in range(len(pipeline.nodes))]
    subjects = {
        node.name: _Subject.load(node, each)
        for node, each in zip(pipeline.nodes, files, strict=True)
        if each.graph.exists()
    }
    # The entry runs as a whole, so one node that drives hardware rules it out for all.
    if 0 in counts.values() or not subjects:
        return
    probing = _Probing(recipe, pipeline, subjects, checkpoint)
    probing.probe_values(counts)
    probing.probe_sizes()

    for subject in subjects.values():
        edges = probe_edges(subject.node, subject.traced, subject.edges)
        replace_samples([*subject.traced.samples, *subject.runs, *edges], subject.files.samples)
    nodes = tuple(subjects[node.name].node if node.name in subjects else node for node in pipeline.nodes)
    (folder / PIPELINE_FILE).write_text(json.dumps(to_data(replace(pipeline, nodes=nodes))), encoding="utf-8")


@dataclass
class _Subject:
    node: Node
    files: TraceFiles
    traced: NodeTrace
    cost: float
    runs: list[Run] = field(default_factory=list)
    edges: list[Run] = field(default_factory=list)

    @staticmethod
    def load(node: Node, files: TraceFiles) -> _Subject:
        graph, origins, samples = Graph.load(files.graph), load_origins(files.origins), load_samples(files.samples)
        traced = NodeTrace(graph, origins, load_tensors(files.weights), samples, load_tensors(files.initial))
        return _Subject(node, files, traced, cost_of(graph))

    def usable(self, ticks: Sequence[Tick]) -> tuple[list[Tick], list[str]]:
        """The ticks on the node's own ports, and why the others are left out."""
        kept, reasons = [], []
        for whole in ticks:
            outputs = widened(whole.outputs, self.node.outputs)
            tick = Tick(
                {port.name: whole.inputs[port.name] for port in self.node.inputs if port.name in whole.inputs},
                {port.name: outputs[port.name] for port in self.node.outputs if port.name in outputs},
            )
            absent = [port for port in self.node.inputs if port.name not in tick.inputs]
            if any(port.name not in self.traced.initial for port in absent):
                reason = "the entry does not give all of its inputs"
            elif not all(_fits(port, tick.inputs[port.name]) for port in self.node.inputs if port not in absent):
                reason = "an input has another dtype or shape than its port"
            elif reason := undefined(tick, self.traced.samples[0].ticks[0]):
                self.edges.append(as_edge(tick, reason))
            if not reason:
                kept.append(tick)
                continue
            reasons.append(reason)
            if absent:
                break  # State that we cannot see has been through that tick.
        return kept, reasons

    def tell(self, notes: Sequence[Diagnostic] = (), refusals: Sequence[Diagnostic] = ()) -> None:
        self.node = replace(self.node, notes=(*self.node.notes, *notes), refusals=(*self.node.refusals, *refusals))


def _fits(port: Port, array: Array) -> bool:
    if array.dtype.name != port.dtype or array.ndim != len(port.shape):
        return False
    return array.shape == shape_at(port, sizes_of([port], {port.name: array}))


class _Probing:
    def __init__(
        self, recipe: EntryRecipe, pipeline: Pipeline, subjects: Mapping[str, _Subject], checkpoint: Checkpoint | None
    ) -> None:
        self._checkpoint = checkpoint
        self._recipe, self._subjects, self._starts_late = recipe, subjects, pipeline.starts_late
        self._restarter = Restarter(recipe.seed)
        self._wired = {(edge.target.node, edge.target.port) for edge in pipeline.edges}
        self._ports = {(name, port.name): port for name, each in subjects.items() for port in each.node.inputs}
        self._nodes = [subject.node for subject in subjects.values()]
        self._cost = sum(subject.cost for subject in subjects.values())

    def probe_values(self, counts: Mapping[str, int | None]) -> None:
        """Each tick of the entry is a probe. It runs again only to reach a number that was asked for, or the least."""
        wanted = {name: counts[name] or affordable_probes(self._cost) for name in self._subjects}
        needed = max(counts[name] or LEAST for name in self._subjects)
        reasons: dict[str, list[str]] = {name: [] for name in self._subjects}
        done = 0

        def choose(node: str, port: str, tick: int, own: Array) -> Array | None:
            return None if (node, port) in self._wired else self._feed(node, port, own).probe(done + tick)

        while done < needed:
            prober = Prober(choose, {name: max(count - done, 0) for name, count in wanted.items()}, self._nodes)
            error = self._run(prober)
            for name, subject in self._subjects.items():
                kept, dropped = subject.usable(prober.ticks[name])
                reasons[name] += dropped
                if error is not None and (name in prober.open or not prober.open):
                    reasons[name].append(raised(error))
                if kept:
                    subject.runs.append(Run("probe", kept, not dropped or not is_complete(subject.node, kept[0])))
            ticks = max(map(len, prober.ticks.values()))
            if not ticks and not prober.open:
                break
            done += max(ticks + (error is not None), 1)

        for name, subject in self._subjects.items():
            count = sum(len(run.ticks) for run in subject.runs)
            why = reasons[name] or ([] if count else ["the entry does not reach it"])
            subject.tell(notes=list(dropped_note(name, "probes", why, count)))

    def probe_sizes(self) -> None:
        """One run of the entry for each set of sizes, since state must have them from the first tick."""
        for index, sizes in enumerate(other_sizes(self._ports.values(), affordable_growth(self._cost))):

            def choose(
                node: str, name: str, tick: int, own: Array, index: int = index, sizes: Sizes = sizes
            ) -> Array | None:
                port = self._ports.get((node, name))
                if port is None or (shape := shape_at(port, sizes)) == own.shape or own.ndim != len(shape):
                    return None
                return (
                    resized(own, shape)
                    if (node, name) in self._wired
                    else self._feed(node, name, own).sized(index, sizes)
                )

            once = dict.fromkeys(self._subjects, 1)
            prober = Prober(choose, once, self._nodes)
            error = self._run(prober)
            for name, subject in self._subjects.items():
                own = {dim.name: sizes[dim.name] for port in subject.node.inputs for dim in port.dynamic.values()}
                if not own or subject.node.refusals:
                    continue
                kept, reasons = subject.usable(prober.ticks[name])
                if kept:
                    subject.runs.append(Run("size", kept, from_start=not is_complete(subject.node, kept[0])))
                    self._check_frozen(subject, choose)
                elif error is not None and name in prober.open:
                    subject.tell(refusals=[size_error(name, own, error)])
                else:
                    why = reasons[0] if reasons else raised(error) if error else "the entry does not reach it"
                    problem = f"`{name}` could not be checked with {show_sizes(own)}: {why}"
                    subject.tell(notes=[Diagnostic(problem, level="warning")])

    def _check_frozen(self, subject: _Subject, choose: Choice) -> None:
        mismatch = first_mismatch(subject.node, subject.traced, subject.runs[-1:])
        if mismatch is not None:
            session = ProbedSession(self._recipe, choose, self._nodes)
            self._run(session)
            with suppress(LeappError):
                trace, name = session.finish(), subject.node.name
                if name in trace.nodes:
                    fault = frozen_size(subject.node, mismatch, subject.traced, trace.nodes[name])
                    subject.tell(refusals=[fault] if fault else trace.pipeline.node(name).refusals)

    def _feed(self, node: str, name: str, own: Array) -> Feed:
        """An input that the graph ignores is probed too: the Python must ignore it as well."""
        if name in self._subjects[node].node.noise:
            return NoiseFeed.of(node, self._ports[node, name], self._recipe.seed)
        known = [tick.inputs[name] for tick in self._subjects[node].traced.samples[0].ticks if name in tick.inputs]
        port = self._ports.get((node, name)) or Port(name, own.dtype.name, own.shape)
        if port.dynamic or not known:
            # The entry's own sizes agree between ports.
            return Feed(node, replace(port, shape=own.shape), self._recipe.seed, known=[own])
        return Feed(node, port, self._recipe.seed, known=known)

    def _run(self, listener: Prober | Session) -> BaseException | None:
        """The error with which the entry ended, if any."""
        if self._checkpoint is not None:
            if not isinstance(listener, Prober):
                raise NeedsFreshRun
            return self._checkpoint.run(listener)
        subject = f"the entry `{self._recipe.entry}`"
        self._restarter.restart()
        stack = ExitStack()

        def begin() -> None:
            if isinstance(listener, Prober):
                stack.enter_context(applied(table.supplied_noise(bool(listener.noisy))))
                stack.callback(listener.close)
            stack.enter_context(listener if isinstance(listener, Session) else listening(listener))

        try:
            entry = resolve(self._recipe.entry, subject, self._recipe.where)
            with user_code(subject, self._recipe.where), stack, suppress(StopProbing):
                if self._starts_late:
                    stack.enter_context(at_start(begin))
                else:
                    begin()
                call_with(entry, self._recipe.args)
        except LeappError as error:
            return error.__cause__ or error
        return None
