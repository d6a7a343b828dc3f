"""Converts a node's validated model to fp16 or int8, within a budget on the pipeline's outputs."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from leapp_build.engine.steps.export import ExportStep, ModelStep
from leapp_build.engine.steps.on_rows import OnRowsStep
from leapp_build.engine.steps.step import Step
from leapp_build.engine.steps.trace import TracedNode
from leapp_build.engine.steps.validate import part_mounts
from leapp_build.engine.store.checked_json import digest_of
from leapp_build.engine.store.local import TaskResult
from leapp_build.engine.workers import warm_up
from leapp_build.engine.workers.job import Job
from leapp_build.errors import Diagnostic
from leapp_build.ir.pipeline import Pipeline
from leapp_build.manifest.model import PipelineConfig
from leapp_build.manifest.precision import budget_of
from leapp_build.reports.outcome import TaskOutcome


class PrecisionStep(OnRowsStep, ModelStep):
    """Nodes are converted in turn, each with the `earlier` ones in place, so the last measures the bundle itself."""

    def __init__(
        self,
        config: PipelineConfig,
        export: ExportStep,
        exports: Sequence[ExportStep],
        earlier: Sequence[PrecisionStep],
        whole: Callable[[], Pipeline],
        after: Sequence[Step],
    ) -> None:
        task = replace(export.task, stage="precision")
        super().__init__(export.context, task, config, exports, whole, [*after, *earlier])
        self.name, self._export, self._earlier_steps = export.name, export, earlier
        precision = config.nodes[export.name].precision
        assert precision
        self._precision = precision

    @property
    def traced(self) -> TracedNode:
        return self._export.traced

    def _limits(self) -> tuple[Mapping[str, float], float]:
        """The budget by output, and the share of it to aim for, which leaves room for the later nodes."""
        pipeline, nodes = self._whole(), self.config.nodes
        budgets = {name: budget_of(name, node.precision, pipeline) for name, node in nodes.items() if node.precision}
        done = [*(step.name for step in self._earlier_steps), self.name]
        limits: dict[str, float] = {}
        for name in done:
            limits |= {key: min(limit, limits.get(key, limit)) for key, limit in budgets[name].items()}
        later = [name for name in budgets if name not in done]
        return limits, len(done) / (len(done) + len(later))

    def own_inputs(self) -> dict[str, str]:
        own = {"the node's name": self.name, "`precision`": digest_of([self._precision, self._limits()])}
        return super().own_inputs() | own | self.context.versions("onnx", "onnx-ir")

    def derived_inputs(self) -> dict[str, tuple[str, Step]]:
        earlier = {
            f"{label}, converted,": each for step in self._earlier_steps for label, each in step.model_inputs().items()
        }
        return super().derived_inputs() | earlier

    def make(self) -> TaskResult:
        converted = {step.name: step.model for step in self._earlier_steps}
        mounts = part_mounts(self.exports, *self.trace_parts)
        mounts |= {f"converted{index}": step.result.files for index, step in enumerate(self._earlier_steps)}
        arguments = (self.supply, self.members, converted, self.name, self._precision, *self._limits())
        preloads = (*warm_up.for_running(each.traced.backend for each in self.exports), "precision")
        return self.execute(Job("leapp_build.engine.jobs:convert", arguments, preloads, mounts, observed=True))

    def review(self, result: TaskResult) -> Sequence[Diagnostic]:
        return [replace(each, where=self._precision.where) for each in super().review(result)]

    def described(self, outcome: TaskOutcome) -> TaskOutcome:
        return replace(outcome, conversion=self.model.conversion) if self.succeeded else outcome
