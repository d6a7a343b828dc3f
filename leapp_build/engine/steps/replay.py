"""Holds a pipeline's models to its Python on every row of its `recordings` and `samples`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from leapp_build.engine.steps.declared_reads import DeclaredReads
from leapp_build.engine.steps.on_rows import OnRowsStep
from leapp_build.engine.steps.validate import part_mounts
from leapp_build.engine.store.checked_json import digest_of
from leapp_build.engine.store.local import TaskResult
from leapp_build.engine.workers import warm_up
from leapp_build.engine.workers.job import Job
from leapp_build.errors import Diagnostic
from leapp_build.ir.serial import from_data
from leapp_build.reports.outcome import Metric, TaskOutcome


class ReplayStep(OnRowsStep):
    trace_parts = ("graph", "weights", "samples", "initial")

    def own_inputs(self) -> dict[str, str]:
        settings = [each.traced.settings for each in self.exports]
        declared = settings if self.config.recipe is None else []
        deps, env = ([name for each in declared for name in getattr(each, key)] for key in ("deps", "env"))
        self._declared = DeclaredReads(self.context.fingerprints, deps, env)
        validation = digest_of([(each.tolerances, each.strict) for each in settings])
        return super().own_inputs() | {"`validation`": validation} | self._declared.answers

    def make(self) -> TaskResult:
        mounts = part_mounts(self.exports, "origins", *self.trace_parts)
        preloads = (*warm_up.TRACING, "replay")
        job = Job("leapp_build.engine.jobs:replay", (self.supply, self.members), preloads, mounts, observed=True)
        gpus = max(each.traced.settings.gpus for each in self.exports)
        result = self.execute(replace(job, declared=self._declared.questions, gpus=gpus))
        self._declared.require_unchanged()
        return result

    def review(self, result: TaskResult) -> Sequence[Diagnostic]:
        found = []
        for traced in (each.traced for each in self.exports):
            if failure := result.data["tolerated"].get(traced.node.name):
                found += traced.placed([from_data(Diagnostic, failure)])
        return [*found, *from_data(tuple[Diagnostic, ...], result.data["notes"])]

    def described(self, outcome: TaskOutcome) -> TaskOutcome:
        if not self.succeeded:
            return outcome
        data = self.result.data
        return replace(outcome, metrics=(Metric("rows", data["rows"]), Metric("share_of_tolerance", data["margin"])))
