"""Assembles a pipeline's validated models into a bundle, and publishes it."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Sequence
from dataclasses import astuple, replace
from pathlib import Path

from leapp_build.bundle import publish
from leapp_build.engine.context import Context
from leapp_build.engine.inputs.questions import subjects
from leapp_build.engine.reasons import Cause, OutputChanged, Reason
from leapp_build.engine.steps.export import ExportStep
from leapp_build.engine.steps.step import Step
from leapp_build.engine.steps.validate import part_mounts
from leapp_build.engine.store.checked_json import digest_of
from leapp_build.engine.store.history import History
from leapp_build.engine.store.local import Files, TaskResult
from leapp_build.engine.workers import warm_up
from leapp_build.engine.workers.job import Job
from leapp_build.errors import BundleError, Diagnostic
from leapp_build.ir.files import Model
from leapp_build.ir.pipeline import Pipeline
from leapp_build.ir.serial import from_data
from leapp_build.ir.target import Target
from leapp_build.manifest.model import PipelineConfig
from leapp_build.reports.outcome import TaskId


class BundleStep(Step):
    def __init__(
        self,
        context: Context,
        config: PipelineConfig,
        exports: Sequence[ExportStep],
        whole: Callable[[], Pipeline],
        after: Sequence[Step],
    ) -> None:
        super().__init__(context, TaskId("bundle", config.name), after)
        self._link, self._exports, self._whole = config.link, exports, whole
        self.folder = context.output / config.name
        self.place = os.path.relpath(self.folder, context.project.root)

    @property
    def backends(self) -> dict[str, str]:
        return {export.name: export.traced.backend.name for export in self._exports}

    def _pipeline(self) -> Pipeline:
        """Without what only the trace and the reports care about, such as a warning's line number."""
        whole = self._whole()
        nodes = tuple(replace(node, notes=(), refusals=(), export_with=None, backend_params={}) for node in whole.nodes)
        return replace(whole, nodes=nodes, notes=())

    def _target(self) -> Target:
        targets = [export.traced.settings.target for export in self._exports]
        return Target(*(next(filter(None, values), None) for values in zip(*map(astuple, targets), strict=True)))

    def _model(self, export: ExportStep) -> Model:
        if (external := export.model.external) is None or os.path.isabs(external):
            return export.model
        relative = os.path.relpath(self.context.project.root / external, self.folder.resolve())
        return replace(export.model, external=Path(relative).as_posix())

    def own_inputs(self) -> dict[str, str]:
        context, pipeline = self.context, self._pipeline()
        if context.options.locked:
            from leapp_build.tools.lock import LOCK_FILE, check_locked

            check_locked(context.project.root / LOCK_FILE, self._whole(), self.backends)
        tolerances = [export.traced.settings.tolerances for export in self._exports]
        external = [self._model(export).external for export in self._exports if export.result.data["external"]]
        return {
            "the set of nodes or edges": digest_of([pipeline.name, self.backends, pipeline.edges, pipeline.outputs]),
            "`frequency` or `configs`": digest_of(pipeline.configs),
            **{f"the ports or semantics of {node.name}": digest_of(node) for node in pipeline.nodes},
            "`target`": digest_of(self._target()),
            "`link`": digest_of(self._link and tolerances),
            "`output`": digest_of(external),
            "an argument of compile_graph": f"{context.options.picture} {context.options.validate}",
            **context.versions("torch", "onnx", "onnxruntime", "pillow", "anyascii"),
        }

    def derived_inputs(self) -> dict[str, tuple[str, Step]]:
        inputs: dict[str, tuple[str, Step]] = {}
        for export in self._exports:
            inputs |= export.model_inputs() | export.traced.inputs("samples", "initial")
        return inputs

    def make(self) -> TaskResult:
        options = self.context.options
        members = [(self._model(export), export.traced.settings) for export in self._exports]
        arguments = (self._pipeline(), members, self._target(), self._link, options.picture, options.validate)
        preloads = warm_up.for_running(export.traced.backend for export in self._exports)
        mounts = part_mounts(self._exports, "graph", "samples", "initial")
        return self.execute(Job("leapp_build.engine.jobs:bundle", arguments, preloads, mounts))

    def review(self, result: TaskResult) -> Sequence[Diagnostic]:
        return from_data(tuple[Diagnostic, ...], result.data["notes"])

    def undelivered(self, result: TaskResult) -> list[Reason]:
        if publish.was_interrupted(self.folder):
            return [Cause.PUBLISHING_INTERRUPTED]
        for name, digest in result.files.items():
            if self.context.store.digests.of(self.folder / name) != digest:
                return [OutputChanged(f"{self.folder.name}/{name}")]
        return []

    @functools.cached_property
    def _files_read(self) -> set[Path]:
        """The files that this build or the last one read, which publishing must not remove."""
        now = (path for step in self.after for path in subjects(step.result.observed, "file"))
        return self.context.project.resolved([*now, *History(self.context.store.folder).files_read()])

    def deliver(self, result: TaskResult, earlier: Files) -> None:
        store = self.context.store
        files = {name: publish.Source(store.path(digest), digest) for name, digest in result.files.items()}
        try:
            publish.publish(self.folder, files, earlier, store.digests.of, lambda path: path in self._files_read)
        except BundleError:
            store.recheck(result.files)
            raise
        for name, digest in result.files.items():
            store.digests.learn(self.folder / name, digest)
