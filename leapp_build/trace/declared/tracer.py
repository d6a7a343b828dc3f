"""Traces a node that leapp.yaml declares, by making the annotation calls on its behalf."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from leapp_build.errors import Diagnostic, LeappError, TraceError
from leapp_build.ir.noise import Draw
from leapp_build.ir.pipeline import Node
from leapp_build.ir.recipe import DeclaredRecipe
from leapp_build.ir.tensors import Array
from leapp_build.ir.trace import NodeTrace, Trace
from leapp_build.ir.verdict import Tolerance
from leapp_build.runtime.closed_loop import ClosedLoop, Ports
from leapp_build.trace.annotated.session import Session
from leapp_build.trace.annotations import listener
from leapp_build.trace.declared.ports import Upstream, check_outputs, fed_back_of, feeds_of, initial_of
from leapp_build.trace.declared.rate import at_rate
from leapp_build.trace.declared.reorder import trace_reorder
from leapp_build.trace.declared.rollout import Rollout
from leapp_build.trace.declared.runner import Code, Runner
from leapp_build.trace.declared.signature import numpy_use
from leapp_build.trace.loading import Restarter, in_a_file, user_code
from leapp_build.trace.noise.ports import noise_feeds
from leapp_build.trace.patches import table
from leapp_build.trace.patches.apply import applied
from leapp_build.trace.prebuilt import trace_prebuilt, with_state_left_inside
from leapp_build.trace.probes.evidence import first_mismatch, frozen_size, undefined
from leapp_build.trace.python.watch import Repeat
from leapp_build.trace.unused_weights import unused_weights, watching_loads
from leapp_build.validate.compare import compare
from leapp_build.validate.effort import LEAST, cost_of


def trace_declared(recipe: DeclaredRecipe, upstream: Upstream) -> Trace:
    if recipe.reorder:
        return trace_reorder(recipe, upstream)
    if recipe.entry is None and recipe.module is None:
        return trace_prebuilt(recipe, upstream)
    with applied(table.declared_node()):
        traced = with_state_left_inside(_Tracer(recipe, upstream).trace(), recipe)
        return at_rate(traced, recipe.every, recipe.where)


class _Tracer:
    def __init__(self, recipe: DeclaredRecipe, upstream: Upstream) -> None:
        self.recipe = recipe
        self.subject = f"the node `{recipe.name}`"
        self.feeds = feeds_of(recipe, upstream)
        self.fed_back = fed_back_of(recipe, self.feeds)
        inherited = {name: feed.port.dynamic for name, feed in self.feeds.items() if feed.port.dynamic}
        self.options = replace(recipe.options, dynamic_axes={**recipe.options.dynamic_axes, **inherited})
        self.restarter = Restarter(recipe.seed)
        self.numpy: bool | None = None
        self.other_kind_possible = False
        self.noise: Mapping[str, Draw] = {}
        self.notes: list[Diagnostic] = []
        self.given: list[Ports] = []
        """The inputs and state of each traced tick."""

    def trace(self) -> Trace:
        with watching_loads() as loads:
            try:
                runner, trace, state = self._first_ticks(loads.clear)
            except TraceError as error:
                if not self.other_kind_possible or error.__cause__ is None:
                    raise
                # Unannotated code can take tensors or arrays, and the guess may have been wrong.
                self.numpy = not self.numpy
                try:
                    runner, trace, state = self._first_ticks(loads.clear)
                except TraceError:
                    raise error from error.__cause__
        node, traced = trace.pipeline.nodes[0], trace.nodes[self.recipe.name]
        check_outputs(self.recipe, node.outputs)
        starts = {port.name: self.fed_back[port.name] for port in node.inputs if port.name in self.fed_back}
        traced = replace(traced, initial={**traced.initial, **starts})
        where = self.recipe.weights.where if self.recipe.weights else self.recipe.where
        notes = (*self.notes, *node.notes, *unused_weights(loads, trace, where))
        node = replace(node, style="declared", notes=notes, takes_numpy=bool(self.numpy))

        recorded = traced.samples[0]
        if traced.graph is not None and not any(undefined(tick, tick) for tick in recorded.ticks):
            runner.noise = self.noise = node.noise
            rollout = Rollout(runner, node, self.feeds | noise_feeds(node, self.recipe.seed), recorded, state)
            with user_code(self.subject, self.recipe.where), applied(table.supplied_noise(bool(node.noise))):
                rollout.run(self.options, cost_of(traced.graph))
                edges = [] if self.options.probes == 0 else rollout.edges(traced, self.given[0])
            refusals = rollout.refusals or self._late_faults(node, traced, rollout)
            node = replace(node, notes=(*notes, *rollout.notes), refusals=tuple(refusals))
            traced = replace(traced, samples=[recorded, *rollout.runs, *traced.samples[1:], *edges])
            if refusals:
                traced = replace(traced, graph=None, origins=(), weights={})
        node = replace(node, notes=self._placed(node.notes), refusals=self._placed(node.refusals))
        pipeline = replace(trace.pipeline, nodes=(node,), statistics=loads.statistics(trace, where))
        return Trace(pipeline, {node.name: traced})

    def _placed(self, found: Sequence[Diagnostic]) -> tuple[Diagnostic, ...]:
        """What annotated code would see at its annotation has no line here, other than the node's in leapp.yaml."""
        return tuple(each if in_a_file(each.where) else replace(each, where=self.recipe.where) for each in found)

    def _start(self) -> Runner:
        self.restarter.restart()
        code = Code(self.recipe)
        if self.numpy is None:
            self.other_kind_possible, self.numpy = numpy_use(code.function)
        return Runner(self.recipe, code, self.numpy)

    def _session(self) -> Session:
        return Session(self.recipe.name, {}, self.options, warn_one_tick=False)

    def _first_ticks(self, forget_loads: Callable[[], None]) -> tuple[Runner, Trace, Ports]:
        inputs = [{name: feed.ordinary(index) for name, feed in self.feeds.items()} for index in range(LEAST)]
        inputs[0] |= self.fed_back
        with user_code(self.subject, self.recipe.where):
            forget_loads()
            runner = self._start()
            runner = self._without_empty_queues(runner)
            kept, unstarted = runner.kept(), None
            unset = [spec for spec in self.recipe.state if spec.attribute and kept[spec.name] is None]
            if any(spec.initial is None or spec.shape is None for spec in unset):
                # Only a tick shows what the module makes of None.
                passed = {
                    spec.name: initial_of(self.recipe, spec, kept.get(spec.name))
                    for spec in self.recipe.state
                    if spec not in unset
                }
                unstarted = runner.tick(inputs[0] | passed)
                kept |= {spec.name: np.zeros_like(unstarted[spec.name]) for spec in unset}
                del runner
                forget_loads()
                runner = self._start()
            state = {spec.name: initial_of(self.recipe, spec, kept.get(spec.name)) for spec in self.recipe.state}

            with self._session() as session:
                feedback = {name: name for name in state}
                loop = ClosedLoop(
                    lambda given: self._checked(given, _recorded(runner, given, session)), feedback, state
                )
                ticks = list(loop.run(inputs))
        self.given, results = [tick.inputs for tick in ticks], [tick.outputs for tick in ticks]
        trace = session.finish()
        if (
            unstarted is not None
            and all(spec.initial is None for spec in unset)
            and not trace.pipeline.nodes[0].refusals
        ):
            self._check_start(unset[0].name, unstarted, results[0])
        self._check_updated(results)
        return runner, trace, loop.state

    def _without_empty_queues(self, runner: Runner) -> Runner:
        """A port has no value for a queue that is still empty. The trace gives such a queue a length too."""
        empty = {name for name, attribute in runner.attributes.items() if attribute.is_in_empty_queue}
        if not (left := [spec for spec in self.recipe.state if spec.name in empty and spec.initial is None]):
            return runner
        for spec in left:
            message = f"`{spec.attribute}` starts empty, so it becomes ports of its own name, and not `{spec.name}`"
            hint = "leave it out of `state`, or give it an `initial`"
            self.notes.append(Diagnostic(message, spec.where, hint, "warning"))
        self.recipe = replace(self.recipe, state=tuple(spec for spec in self.recipe.state if spec not in left))
        return Runner(self.recipe, runner.code, bool(self.numpy))

    def _checked(self, given: Ports, outputs: Ports) -> Ports:
        for spec in self.recipe.state:
            old, new = given[spec.name], outputs[spec.name]
            if (old.dtype, old.shape) != (new.dtype, new.shape):
                forms = f"{old.dtype.name} {list(old.shape)} and comes back as {new.dtype.name} {list(new.shape)}"
                hint = "check its `shape` and `dtype`, and that `outputs` are in the order of the returned values"
                raise TraceError(f"the state `{spec.name}` of {self.subject} is {forms}", where=spec.where, hint=hint)
        return outputs

    def _check_start(self, state: str, from_none: Ports, from_zeros: Ports) -> None:
        for name, want in from_none.items():
            if not np.isnan(want).any() and (problem := compare(from_zeros[name], want, Tolerance()).problem):
                raise TraceError(
                    f"the state `{state}` of {self.subject} starts as None, which its code does not treat as zeros: "
                    f"on the first tick `{name}` {problem}",
                    where=next(spec.where for spec in self.recipe.state if spec.name == state),
                    hint="a bundle starts from fixed values, so give the state an `initial` (0 accepts zeros)",
                )

    def _check_updated(self, results: Sequence[Ports]) -> None:
        returned = {output.name for output in self.recipe.outputs}
        for spec in self.recipe.state:
            unchanged = all(np.array_equal(self.given[0][spec.name], each[spec.name]) for each in results)
            if unchanged and not spec.attribute and spec.name not in returned:
                hint = f"name an output `{spec.name}`, or give the `attribute` in which the module keeps it"
                raise TraceError(
                    f"nothing updates the state `{spec.name}` of {self.subject}", where=spec.where, hint=hint
                )

    def _late_faults(self, node: Node, traced: NodeTrace, rollout: Rollout) -> Sequence[Diagnostic]:
        """Where the Python strays from the graph, record it doing so: that shows the line.

        What shows no difference in the recording is left to validation, which knows the tolerances.
        """
        mismatch = first_mismatch(node, traced, [traced.samples[0], *rollout.runs])
        if mismatch is None:
            return ()
        count = next(count for count, (_, tick) in enumerate(rollout.history, 1) if tick is mismatch.sample.tick)
        later = [given for given, _ in rollout.history[:count]]
        with suppress(LeappError):
            if mismatch.sample.kind == "size":
                again = self._record(later[-1:])
                if fault := frozen_size(node, mismatch, traced, again.nodes[node.name]):
                    return [fault]
            return self._record([*self.given, *later]).pipeline.nodes[0].refusals
        return ()

    def _record(self, ticks: Sequence[Mapping[str, Array]]) -> Trace:
        with user_code(self.subject, self.recipe.where):
            runner = self._start()
            runner.noise = self.noise
            with self._session() as session:
                for given in ticks:
                    _recorded(runner, given, session)
        return session.finish()


def _recorded(runner: Runner, given: Ports, session: Session) -> Ports:
    ranges = {spec.name: spec.range for spec in runner.recipe.inputs if spec.range}
    session.repeat = Repeat(lambda: runner.tick(given, listener()), (runner.code.owner, runner.code.function), ranges)
    return runner.tick(given, session)
