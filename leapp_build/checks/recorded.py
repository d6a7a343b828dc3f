"""Holds a pipeline's models to its Python on every recorded row. Both run here, so no row is stored.

Each model gets the inputs and state that the Python had, since rounding would grow without bound over a long run.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from leapp_build.backends.base import Backend, ExportJob
from leapp_build.checks.episodes import Episodes
from leapp_build.errors import Diagnostic, LeappError
from leapp_build.ir.files import Part
from leapp_build.ir.pipeline import Node
from leapp_build.ir.recipe import DeclaredRecipe
from leapp_build.ir.samples import Tick, load_samples, widened
from leapp_build.ir.tensors import Array, load_tensors
from leapp_build.ir.verdict import Tolerances
from leapp_build.recordings.read import Row
from leapp_build.runtime.closed_loop import Ports
from leapp_build.runtime.models import hides_state, reset_model
from leapp_build.trace.declared.ports import initial_of
from leapp_build.trace.declared.runner import Code, Runner
from leapp_build.trace.loading import Restarter, failure_of, user_code
from leapp_build.trace.patches import table
from leapp_build.trace.patches.apply import applied
from leapp_build.validate.compare import is_float
from leapp_build.validate.node import explained
from leapp_build.validate.reference import graph_step
from leapp_build.validate.replay import Replay, Sample, as_step
from leapp_build.validate.rounding import Rounding

_KIND = "recording"


@dataclass(frozen=True)
class Member:
    part: Part
    backend: Backend
    job: ExportJob
    tolerances: Tolerances
    strict: bool


@dataclass
class Replayed:
    rows: int = 0
    margin: float = 0.0
    """The largest difference, as a share of its tolerance."""
    failures: dict[str, Diagnostic] = field(default_factory=dict)
    """The first of each node."""
    notes: tuple[Diagnostic, ...] = ()


class _UndefinedError(Exception):
    """The reference has no answer for a row."""

    def __init__(self, node: str, problem: Diagnostic) -> None:
        self.node, self.problem = node, problem


def replay_recorded(episodes: Episodes, members: Mapping[str, Member], threads: int) -> Replayed:
    pipeline, found = episodes.supply.pipeline, Replayed()
    noisy = any(node.noise for node in pipeline.nodes)
    restarter = Restarter(episodes.supply.seed)
    with applied(table.declared_node()):
        recipes = episodes.supply.recipes
        nodes = [_Node(each, members[each.name], recipes.get(each.name), restarter, threads) for each in pipeline.nodes]
        if idle := [each.name for each in nodes if not each.can_run]:
            problem = f"nothing was replayed, as `{idle[0]}` has neither a model nor code to run"
            return Replayed(notes=(Diagnostic(problem, level="warning"),))
        with user_code(f"the pipeline `{pipeline.name}`", None), applied(table.supplied_noise(noisy)):
            for row, undefined in _play(episodes, episodes.recorded(), nodes, found):
                hint = "the robot gave these inputs, so guard against them, or mend the recording"
                message = f"on {row.place}, {undefined.problem.message}"
                found.failures.setdefault(undefined.node, replace(undefined.problem, message=message, hint=hint))
            # Samples of different inputs, and generated values, need not go together.
            dropped = _play(episodes, episodes.sampled(), nodes, found)
            for row, undefined in dropped:
                count = 1 + sum(1 for _ in dropped)
                message = f"{count} of the samples were left out: on {row.place}, {undefined.problem.message}"
                hint = "if the robot can produce such inputs, guard against them"
                found.notes = (replace(undefined.problem, message=message, hint=hint, level="warning"),)
    found.margin = max(each.margin for each in nodes)
    found.failures |= {each.name: each.failure for each in nodes if each.failure}
    return found


def _play(
    episodes: Episodes, rows: Iterator[Row], nodes: list[_Node], found: Replayed
) -> Iterator[tuple[Row, _UndefinedError]]:
    """Yields the rows on which the reference is undefined. The pipeline starts afresh after each."""
    loop, spoilt = episodes.loop({each.name: each.tick for each in nodes}), False
    visible = dict.fromkeys([*map(str, episodes.supply.pipeline.outputs), *episodes.feedback.values()])
    infinite = {f"{each.name}/{port}" for each in nodes for port in each.infinite_outputs}
    for row in rows:
        if any(each.member.strict and (each.failure or each.name in found.failures) for each in nodes):
            return
        row = replace(row, starts=row.starts or spoilt)
        episodes.enter(loop, row)
        for each in nodes:
            each.enter(row)
        try:
            outputs, spoilt = loop.tick(row.values).outputs, False
            for key in visible:
                if _has_nan(outputs[key]) or (key not in infinite and _has_infinity(outputs[key])):
                    gaps = "".join(f", as `{name}` is" for name, array in row.values.items() if _has_nan(array))
                    problem = f"`{key}` is NaN{gaps}" if _has_nan(outputs[key]) else f"`{key}` is infinite"
                    raise _UndefinedError(key.partition("/")[0], Diagnostic(problem))
            found.rows += 1
        except _UndefinedError as undefined:
            spoilt = True
            yield row, undefined


def _has_nan(array: Array) -> bool:
    return is_float(array) and bool(np.isnan(array).any())


def _has_infinity(array: Array) -> bool:
    return is_float(array) and bool(np.isinf(array).any())


class _Node:
    """The reference is a declared node's Python. An annotated node's is its graph, as its code cannot be run alone."""

    def __init__(
        self, node: Node, member: Member, recipe: DeclaredRecipe | None, restarter: Restarter, threads: int
    ) -> None:
        part = member.part
        self.name, self._node, self.member = node.name, node, member
        self._python = _Python(recipe, node, restarter) if recipe and (recipe.entry or recipe.module) else None
        exported = member.backend.name != "none"
        self._graph = graph_step(member.job.graph, load_tensors(part.trace.weights)) if exported else None
        self._loaded = member.backend.load(part.model, part.folder, threads) if part.model.runtime else None
        self._model = as_step(self._loaded, part.model) if self._loaded else None
        self._rounding = Rounding.of([member.job.graph])
        traced = load_samples(part.trace.samples)[0].ticks
        self.infinite_outputs = {
            name for tick in traced for name, array in tick.outputs.items() if _has_infinity(array)
        }
        self.can_run = bool(self._model or (self._python and not self._python.hides_state))
        self.margin, self._place, self._has_run = 0.0, "", False
        self.failure: Diagnostic | None = None

    def enter(self, row: Row) -> None:
        if row.starts and self._has_run:
            if self._loaded:
                reset_model(self._loaded)
            # Where a prebuilt file keeps state inside, its Python does too.
            if self._python:
                self._python.restart(reload=hides_state(self._loaded))
        self._place, self._has_run = row.place, True

    def tick(self, given: Ports) -> Ports:
        inputs = {port.name: given[port.name] for port in self._node.inputs}
        python, other = self._python, self._graph or self._model
        try:
            want = python.tick(given) if python else {}
            if other and (python is None or python.hides_state):
                want = {**other(inputs), **want}
        except LeappError:
            raise
        except (Exception, SystemExit) as error:
            raise _UndefinedError(self.name, failure_of(error, f"the node `{self.name}`")) from error
        member = self.member
        has_reference = (python or self._graph) and member.part.model.repeatable
        if self._model and has_reference and not any(map(_has_nan, want.values())):
            sample = Sample(_KIND, self._place, Tick(inputs, want))
            (result,) = Replay(self._model, member.tolerances, self._rounding).judge([sample])
            self.margin = max(self.margin, *(each.margin for each in result.differences.values()), 0.0)
            if result.problem and not self.failure:
                self.failure = explained(
                    _KIND, result, [result], member.part, member.backend, member.job, member.tolerances
                )
        return want


class _Python:
    def __init__(self, recipe: DeclaredRecipe, node: Node, restarter: Restarter) -> None:
        self._recipe, self._node, self._restarter = recipe, node, restarter
        declared = {spec.name for spec in recipe.outputs} | {spec.name for spec in recipe.state}
        self.hides_state = any(port.name not in declared for port in node.outputs)
        """Whether the node has state that its Python does not show. The graph then supplies it."""
        self.restart(reload=True)

    def restart(self, *, reload: bool) -> None:
        recipe = self._recipe
        if reload or self.hides_state:
            self._restarter.restart()
            self._runner = Runner(recipe, Code(recipe), self._node.takes_numpy)
            self._runner.noise = self._node.noise
        ports, self._ticks = {port.name for port in self._node.inputs}, 0
        unused = (spec for spec in recipe.state if spec.name not in ports and not spec.attribute)
        self._unused_state = {spec.name: initial_of(recipe, spec) for spec in unused}

    def tick(self, given: Ports) -> Ports:
        """Nothing on a tick that `every` skips."""
        self._ticks += 1
        if (self._ticks - 1) % self._recipe.every:
            return {}
        outputs = self._runner.tick({**given, **self._unused_state})
        self._unused_state = {name: outputs[name] for name in self._unused_state}
        ports = self._node.outputs
        return widened({port.name: outputs[port.name] for port in ports if port.name in outputs}, ports)
