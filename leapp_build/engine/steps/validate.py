"""Checks a node's saved model against its samples, and in its feedback loop if it closes one."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace

from leapp_build.engine.context import Context
from leapp_build.engine.steps.export import ExportStep, ModelStep
from leapp_build.engine.steps.step import Step
from leapp_build.engine.store.checked_json import digest_of
from leapp_build.engine.store.local import Files, TaskResult
from leapp_build.engine.workers import warm_up
from leapp_build.engine.workers.job import Job
from leapp_build.errors import Diagnostic, ValidationError
from leapp_build.ir.pipeline import Edge, Pipeline
from leapp_build.ir.serial import from_data
from leapp_build.ir.verdict import Verdict
from leapp_build.manifest.settings import NO_BACKEND

_TRACE_PARTS = ("graph", "weights", "samples", "initial")


class ValidateStep(Step):
    def __init__(
        self,
        context: Context,
        export: ExportStep,
        loop: Sequence[ExportStep],
        whole: Callable[[], Pipeline],
        after: Sequence[Step],
    ) -> None:
        """`loop` has the nodes of the feedback cycle that this one closes. `after` is what `whole` needs."""
        self.export, self._loop, self._whole = export, loop, whole
        self._members = list(dict.fromkeys([*loop, export]))
        super().__init__(context, replace(export.task, stage="validate"), [*self._members, *after])
        self.failed_verdict: Verdict | None = None

    @functools.cached_property
    def _edges(self) -> list[Edge]:
        names = {member.name for member in self._loop}
        return [edge for edge in self._whole().edges if {edge.source.node, edge.target.node} <= names] if names else []

    def own_inputs(self) -> dict[str, str]:
        settings = [member.traced.settings for member in self._members]
        return {
            "a tolerance in `validation`": digest_of([each.tolerances for each in settings]),
            "`validation.strict`": str(self.export.traced.settings.strict),
            "the feedback loop": digest_of(self._edges),
            **self.context.versions("onnxruntime", "torch"),
        }

    def derived_inputs(self) -> dict[str, tuple[str, Step]]:
        inputs: dict[str, tuple[str, Step]] = {}
        for member in self._members:
            inputs |= member.model_inputs() | member.traced.inputs(*_TRACE_PARTS)
            inputs[f"the ports of {member.name}"] = (digest_of(member.traced.ports_only), member.traced.step)
        return inputs

    def make(self) -> TaskResult:
        members = [(member.traced.ports_only, member.model, member.traced.settings) for member in self._members]
        # The reference for a loop of declared nodes is their graphs, run by torch.
        interprets = bool(self._loop) and self.export.traced.node.style != "annotated"
        preloads = warm_up.for_running([member.traced.backend for member in self._members], torch=interprets)
        mounts = part_mounts(self._members, "origins", *_TRACE_PARTS)
        result = self.execute(
            Job("leapp_build.engine.jobs:validate", (self.export.name, members, self._edges), preloads, mounts)
        )
        if error := self.objection(result):
            store = self.context.store
            for files in mounts.values():
                store.recheck(files)
            # A rejected combination stays in its matrix, so its failure is stored, unless damage caused it.
            if not (self.optional and all(store.has(digest) for files in mounts.values() for digest in files.values())):
                self.failed_verdict = from_data(Verdict, result.data)
                raise error
        return result

    def objection(self, result: TaskResult) -> ValidationError | None:
        if not (result.data["failures"] and self.export.traced.settings.strict):
            return None
        return ValidationError(*self.export.traced.placed(from_data(tuple[Diagnostic, ...], result.data["failures"])))

    def review(self, result: TaskResult) -> Sequence[Diagnostic]:
        failures, notes = (from_data(tuple[Diagnostic, ...], result.data[key]) for key in ("failures", "notes"))
        traced = self.export.traced
        tolerated = () if traced.settings.strict else failures
        found = traced.placed([*(replace(failure, level="warning") for failure in tolerated), *notes])
        if traced.backend.name != NO_BACKEND:
            return found
        # A prebuilt model has no line but its node's in leapp.yaml.
        config = traced.step.config
        return [replace(each, where=each.where or config.nodes.get(traced.node.name, config).where) for each in found]

    @property
    def verdict(self) -> Verdict | None:
        return from_data(Verdict, self.result.data) if hasattr(self, "result") else self.failed_verdict


def part_mounts(exports: Sequence[ModelStep], *parts: str) -> dict[str, Files]:
    traces: dict[str, Files] = {f"trace{index}": each.traced.mount(*parts) for index, each in enumerate(exports)}
    return traces | {f"model{index}": each.result.files for index, each in enumerate(exports)}
