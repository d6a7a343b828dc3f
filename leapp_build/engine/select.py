"""`select`: ranks the combinations of a matrix by a metric, and publishes the best under the pipeline's own name."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from leapp_build.engine.plan import PipelinePlan, Selection
from leapp_build.engine.steps.bundle import BundleStep
from leapp_build.engine.steps.codegen import CodegenStep
from leapp_build.engine.steps.step import Step
from leapp_build.engine.store.local import TaskResult
from leapp_build.errors import CheckError, Diagnostic, did_you_mean
from leapp_build.ir.checks import Selector
from leapp_build.ir.pipeline import Pipeline
from leapp_build.manifest.model import Manifest
from leapp_build.reports.outcome import Candidate, PipelineOutcome, Ranking, TaskId, TaskOutcome


def competing(manifest: Manifest, wanted: Selection) -> set[str]:
    """The combinations of each matrix with `select` that is wanted whole: the best of some is not the best."""
    configs = [config for config in manifest.pipelines.values() if config.select]
    partial = {config.family for config in configs if wanted.get(config.name, set()) is not None}
    return {config.name for config in configs if config.family not in partial}


def select_steps(plans: Sequence[PipelinePlan]) -> list[SelectStep]:
    families: dict[str, list[PipelinePlan]] = {}
    for plan in plans:
        if plan.competes:
            families.setdefault(plan.config.family, []).append(plan)
    return [SelectStep(family) for family in families.values()]


class SelectStep(BundleStep):
    """Made once the combinations' steps have ended. The winner's models are assembled again, because a bundle's name
    is in its spec, its linked model and its generated code.
    """

    def __init__(self, plans: Sequence[PipelinePlan]) -> None:
        config = plans[0].config
        assert config.select
        self._selector, self._plans = config.select, plans
        candidates = [_candidate(plan, self._selector) for plan in plans]
        ranked = [(each, plan) for each, plan in zip(candidates, plans, strict=True) if not each.problem]
        sign = 1 if self._selector.goal == "max" else -1
        best, self._winner = max(ranked, key=lambda pair: sign * (pair[0].value or 0), default=(None, plans[0]))
        winner = best.name if best else None
        self._ranking = Ranking(str(self._selector), self._selector.goal, tuple(candidates), winner)
        # A combination may have neither passed nor failed: in a dry run, or if the build stopped.
        waiting = [step for plan in plans if not _failure(plan) for step in plan.gates if not step.succeeded]
        self.is_decided = not waiting
        after = waiting or (self._winner.gates if best else [])
        named = replace(self._winner.config, name=config.family)
        super().__init__(plans[0].context, named, self._winner.models, self._renamed, after)
        self.task = TaskId("select", config.family)
        self._codegen = CodegenStep(self, named.codegen, publishes=False) if named.codegen else None

    def _renamed(self) -> Pipeline:
        return replace(self._winner.whole(), name=self.task.pipeline)

    def own_inputs(self) -> dict[str, str]:
        if self._ranking.winner is None:
            raise CheckError(self._no_winner())
        generated = self._codegen.own_inputs() if self._codegen else {}
        return {"the best combination": self._ranking.winner} | super().own_inputs() | generated

    def derived_inputs(self) -> dict[str, tuple[str, Step]]:
        if not self._ranking.winner:
            return {}
        return super().derived_inputs() | (self._codegen.trace_inputs() if self._codegen else {})

    def make(self) -> TaskResult:
        bundle = super().make()
        return self._codegen.added_to(bundle.files, self) if self._codegen else bundle

    def _no_winner(self) -> Diagnostic:
        selector, name = self._selector, self.task.pipeline
        passed = [plan.checks[selector.check].metrics for plan in self._plans if not _failure(plan)]
        if not passed:
            return Diagnostic(f"no combination of `{name}` passed, so none was selected", selector.where)
        hint = "" if selector.metric in passed[0] else did_you_mean(selector.metric, passed[0])
        return Diagnostic(f"no combination of `{name}` has a number for `{selector}`", selector.where, hint)

    def review(self, result: TaskResult) -> Sequence[Diagnostic]:
        """The winner's own bundle has given the warnings."""
        return ()

    def described(self, outcome: TaskOutcome) -> TaskOutcome:
        return replace(outcome, ranking=self._ranking if self.is_decided else None)

    @property
    def pipeline_outcome(self) -> PipelineOutcome:
        if not self.succeeded:
            return PipelineOutcome(self.task.pipeline)
        return PipelineOutcome(self.task.pipeline, bundle=self.folder, checksums=self.result.files)


def _failure(plan: PipelinePlan) -> Step | None:
    return next((step for step in plan.traces + plan.later if step.error and step.tolerated), None)


def _candidate(plan: PipelinePlan, selector: Selector) -> Candidate:
    value = plan.checks[selector.check].metrics.get(selector.metric)
    number = None if value is None or isinstance(value, str) or math.isnan(value) else float(value)
    problem = f"it has no number for `{selector}`" if number is None else ""
    if (failed := _failure(plan)) and failed.error:
        problem = failed.error.diagnostics[0].message.partition("\n")[0]
    return Candidate(plan.config.name, number, problem)
