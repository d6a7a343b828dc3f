"""Adds generated C or C++ to an assembled bundle."""

from __future__ import annotations

from collections.abc import Sequence

from leapp_build.engine.steps.bundle import BundleStep
from leapp_build.engine.steps.publish import PublishingStep
from leapp_build.engine.steps.step import Step
from leapp_build.engine.steps.validate import part_mounts
from leapp_build.engine.store.checked_json import digest_of
from leapp_build.engine.store.local import Files, TaskResult
from leapp_build.engine.workers.job import Job
from leapp_build.errors import Diagnostic
from leapp_build.ir.serial import from_data
from leapp_build.reports.outcome import TaskId

_TRACE_PARTS = ("graph", "origins", "samples", "initial")


class CodegenStep(PublishingStep):
    """Its files are the whole bundle. The compiler is no input, because it only checks what is generated."""

    def __init__(self, bundle: BundleStep, languages: Sequence[str], *, publishes: bool) -> None:
        task = TaskId("codegen", bundle.task.pipeline)
        super().__init__(bundle.context, task, [*bundle.after, bundle], publishes=publishes)
        self._bundle, self._languages = bundle, languages

    def own_inputs(self) -> dict[str, str]:
        settings = [export.traced.settings for export in self._bundle.exports]
        return {
            "`codegen`": digest_of(self._languages),
            "`validation`": digest_of([(each.tolerances, each.strict) for each in settings]),
            **self.context.versions("onnx", "onnxruntime", "numpy", "jinja2", "anyascii"),
        }

    def derived_inputs(self) -> dict[str, tuple[str, Step]]:
        return {"the bundle": (digest_of(self._bundle.result.files), self._bundle)} | self.trace_inputs()

    def trace_inputs(self) -> dict[str, tuple[str, Step]]:
        inputs: dict[str, tuple[str, Step]] = {}
        for export in self._bundle.exports if "c" in self._languages else ():
            inputs |= export.traced.inputs(*_TRACE_PARTS)
        return inputs

    def make(self) -> TaskResult:
        return self.added_to(self._bundle.result.files, self)

    def added_to(self, bundle: Files, runner: Step) -> TaskResult:
        """`runner` is the step whose log the job writes to."""
        exports = self._bundle.exports
        members = [(each.traced.ports_only, each.model, each.traced.settings) for each in exports]
        arguments = (self.task.pipeline, members, self._languages)
        mounts = part_mounts(exports, *_TRACE_PARTS) | {"bundle": bundle}
        return runner.execute(Job("leapp_build.engine.jobs:codegen", arguments, ("files",), mounts))

    def review(self, result: TaskResult) -> Sequence[Diagnostic]:
        return from_data(tuple[Diagnostic, ...], result.data["notes"])
