"""Runs a declared node's own code, unrecorded, past its traced ticks: in closed loop, at other sizes, on probes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from leapp_build.errors import Diagnostic
from leapp_build.ir.pipeline import Node
from leapp_build.ir.recipe import NodeOptions
from leapp_build.ir.samples import Run, Tick, widened
from leapp_build.ir.trace import NodeTrace
from leapp_build.runtime.closed_loop import ClosedLoop, Ports
from leapp_build.trace.declared.runner import Runner
from leapp_build.trace.probes.edges import probe_edges
from leapp_build.trace.probes.evidence import as_edge, dropped_note, raised, size_error, undefined
from leapp_build.trace.probes.feeds import Feed
from leapp_build.validate.effort import MOST_TICKS, affordable_growth, affordable_probes, affordable_ticks
from leapp_build.validate.sizes import other_sizes, resized, shape_at


class Rollout:
    """Goes on from the traced ticks with the same module, so nothing is loaded twice."""

    def __init__(self, runner: Runner, node: Node, feeds: Mapping[str, Feed], traced: Run, state: Ports) -> None:
        self._runner, self._node, self._feeds, self._traced = runner, node, feeds, traced
        feedback = {port.name: port.name for port in node.outputs if port.name in state}
        self._loop = ClosedLoop(runner.tick, feedback, state)
        self._constants = {name: value for name, value in state.items() if name not in feedback}
        # A failed tick can be taken back only if we pass in all state. The module keeps what the trace found itself.
        self._rewinds = all(port.name in feeds or port.name in state for port in node.inputs)
        self._spoilt = False
        self._edges: list[Run] = []
        self.history: list[tuple[Ports, Tick]] = []
        """Each tick with all that it was given, the inputs that the graph ignores too."""
        self.runs: list[Run] = []
        self.notes: list[Diagnostic] = []
        self.refusals: list[Diagnostic] = []

    def run(self, options: NodeOptions, cost: float) -> None:
        ticks = affordable_ticks(cost) if options.ticks is None else options.ticks
        probes = affordable_probes(cost) if options.probes is None else options.probes
        has_state = any(port.name not in self._feeds for port in self._node.inputs)
        if options.ticks is None and ticks < MOST_TICKS and has_state:
            message = f"`{self._node.name}` is large, so its rollout was cut to {ticks} ticks from {MOST_TICKS}"
            self.notes.append(Diagnostic(message, hint="set the node's `ticks` for a longer rollout", level="note"))
        feeds, later = self._feeds.items(), range(len(self._traced.ticks), ticks)

        if kept := self._play("later ticks", ({name: feed.ordinary(i) for name, feed in feeds} for i in later)):
            self.runs.append(Run("rollout", [*self._traced.ticks, *kept]))
        if kept := self._other_sizes(affordable_growth(cost)):
            self.runs.append(Run("size", kept, from_start=False))
        if kept := self._play("probes", ({name: feed.probe(i) for name, feed in feeds} for i in range(probes))):
            self.runs.append(Run("probe", kept, from_start=False))

    def edges(self, traced: NodeTrace, given: Ports) -> list[Run]:
        """`given` is all that a traced tick took, the inputs that the graph ignores too."""

        def python(inputs: Ports) -> Ports:
            return self._logged(Tick(inputs, self._runner.tick({**given, **inputs}))).outputs

        return probe_edges(self._node, traced, self._edges, self._feeds.values(), python if self._rewinds else None)

    def _play(self, what: str, samples: Iterable[Ports]) -> list[Tick]:
        kept, reasons = [], []
        for inputs in samples:
            if self._spoilt:
                break
            before = self._loop.state
            try:
                tick = self._logged(self._loop.tick({**inputs, **self._constants}))
                if (reason := undefined(tick, self._traced.ticks[0])) and what == "probes":
                    self._edges.append(as_edge(tick, reason))
            except (Exception, SystemExit) as error:
                reason = raised(error)
            if reason:
                reasons.append(reason)
                self._loop.state, self._spoilt = before, not self._rewinds
            else:
                kept.append(tick)
        self.notes += dropped_note(self._node.name, what, reasons, len(kept))
        return kept

    def _other_sizes(self, growth: float) -> list[Tick]:
        ports = {port.name: port for port in self._node.inputs}
        kept, reasons = [], []
        for index, sizes in enumerate(other_sizes(self._node.inputs, growth)):
            if self._spoilt:
                break
            inputs = {name: feed.sized(index, sizes) for name, feed in self._feeds.items()}
            for name, value in self._loop.with_state(self._constants).items():
                inputs[name] = resized(value, shape_at(ports[name], sizes)) if name in ports else value
            try:
                tick = self._logged(Tick(inputs, self._runner.tick(inputs)))
            except (Exception, SystemExit) as error:
                self.refusals.append(size_error(self._node.name, sizes, error))
                self._spoilt = True
                break
            if reason := undefined(tick, self._traced.ticks[0]):
                reasons.append(reason)
                self._spoilt = not self._rewinds
            else:
                kept.append(tick)
        self.notes += dropped_note(self._node.name, "other sizes", reasons, len(kept))
        return kept

    def _logged(self, whole: Tick) -> Tick:
        """Adds it to the history, and cuts it down to the node's ports."""
        given, outputs = whole.inputs, widened(whole.outputs, self._node.outputs)
        tick = Tick(
            {port.name: given[port.name] for port in self._node.inputs if port.name in given},
            {port.name: outputs[port.name] for port in self._node.outputs if port.name in outputs},
        )
        self.history.append((given, tick))
        return tick
