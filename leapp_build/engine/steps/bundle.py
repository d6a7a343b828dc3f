"""Assembles a pipeline's validated models into a bundle: every file that is checked and then published."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import astuple, replace
from pathlib import Path

from leapp_build.engine.context import Context
from leapp_build.engine.steps.export import ModelStep
from leapp_build.engine.steps.publish import PublishingStep
from leapp_build.engine.steps.step import Step
from leapp_build.engine.steps.validate import part_mounts
from leapp_build.engine.store.checked_json import digest_of
from leapp_build.engine.store.local import TaskResult
from leapp_build.engine.workers import warm_up
from leapp_build.engine.workers.job import Job
from leapp_build.errors import Diagnostic
from leapp_build.ir.files import Model
from leapp_build.ir.pipeline import Pipeline, Python
from leapp_build.ir.serial import from_data
from leapp_build.ir.target import Target
from leapp_build.manifest.model import PipelineConfig
from leapp_build.manifest.reorder import edge_warnings
from leapp_build.reports.outcome import TaskId


class BundleStep(PublishingStep):
    def __init__(
        self,
        context: Context,
        config: PipelineConfig,
        exports: Sequence[ModelStep],
        whole: Callable[[], Pipeline],
        after: Sequence[Step],
        *,
        publishes: bool = True,
    ) -> None:
        super().__init__(context, TaskId("bundle", config.name), after, publishes=publishes)
        self._config = config
        self._link, self.exports, self._whole = config.link, exports, whole

    @property
    def backends(self) -> dict[str, str]:
        return {export.name: export.traced.backend.name for export in self.exports}

    def _pipeline(self) -> Pipeline:
        """Without what only the trace and the reports care about, such as a warning's line number."""
        whole = self._whole()
        told = {"notes": (), "refusals": (), "python": Python(), "export_with": None, "backend_params": {}}
        nodes = tuple(replace(node, **told) for node in whole.nodes)  # type: ignore[arg-type]
        return replace(whole, nodes=nodes, notes=(), statistics=())

    def _target(self) -> Target:
        targets = [export.traced.settings.target for export in self.exports]
        return Target(*(next(filter(None, values), None) for values in zip(*map(astuple, targets), strict=True)))

    def _model(self, export: ModelStep) -> Model:
        if (external := export.model.external) is None or os.path.isabs(external):
            return export.model
        relative = os.path.relpath(self.context.project.root / external, self.folder.resolve())
        return replace(export.model, external=Path(relative).as_posix())

    def own_inputs(self) -> dict[str, str]:
        context, pipeline = self.context, self._pipeline()
        if context.options.locked:
            from leapp_build.tools.lock import LOCK_FILE, check_locked

            family = self._config.family if self._config.select or self._config.family != pipeline.name else None
            check_locked(context.project.root / LOCK_FILE, self._whole(), self.backends, family)
        tolerances = [export.traced.settings.tolerances for export in self.exports]
        external = [self._model(export).external for export in self.exports if export.result.data["external"]]
        return {
            "the set of nodes or edges": digest_of([pipeline.name, self.backends, pipeline.edges, pipeline.outputs]),
            "`frequency` or `configs`": digest_of(pipeline.configs),
            **{f"the ports or semantics of {node.name}": digest_of(node) for node in pipeline.nodes},
            "a checkpoint's path or content": digest_of(pipeline.checkpoints),
            "`target`": digest_of(self._target()),
            "`link`": digest_of(self._link and tolerances),
            "`validation.strict`": str(self._link and all(export.traced.settings.strict for export in self.exports)),
            "`output`": digest_of(external),
            "an argument of compile_graph": f"{context.options.picture} {context.options.validate}",
            **context.versions("torch", "numpy", "onnx", "onnx-ir", "onnxscript", "onnxruntime", "pillow", "anyascii"),
        }

    def derived_inputs(self) -> dict[str, tuple[str, Step]]:
        inputs: dict[str, tuple[str, Step]] = {}
        for export in self.exports:
            inputs |= export.model_inputs() | export.traced.inputs("samples", "initial")
        return inputs

    def make(self) -> TaskResult:
        options = self.context.options
        members = [(self._model(export), export.traced.settings) for export in self.exports]
        arguments = (self._pipeline(), members, self._target(), self._link, options.picture, options.validate)
        preloads = warm_up.for_running(export.traced.backend for export in self.exports)
        mounts = part_mounts(self.exports, "graph", "samples", "initial")
        return self.execute(Job("leapp_build.engine.jobs:bundle", arguments, preloads, mounts))

    def review(self, result: TaskResult) -> Sequence[Diagnostic]:
        whole, notes = self._whole(), from_data(tuple[Diagnostic, ...], result.data["notes"])
        return [*edge_warnings(self._config, whole), *notes, *whole.dropped_normalisers()]
