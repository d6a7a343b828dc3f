"""Lowers a node's graph, unless that was done before, and binds its weights in."""

from __future__ import annotations

import functools
import json
import sys
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from leapp_build import code_owner
from leapp_build.backends.base import Backend
from leapp_build.engine.context import Context
from leapp_build.engine.inputs import installed
from leapp_build.engine.steps.step import Step
from leapp_build.engine.steps.trace import TracedNode, TraceStep
from leapp_build.engine.store.checked_json import digest_of
from leapp_build.engine.store.digests import hash_file
from leapp_build.engine.store.local import TaskResult
from leapp_build.engine.workers import warm_up
from leapp_build.engine.workers.job import Job
from leapp_build.errors import Diagnostic
from leapp_build.ir.files import Model
from leapp_build.ir.serial import from_data
from leapp_build.manifest.settings import NO_BACKEND
from leapp_build.reports.outcome import Status, TaskId


class ModelStep(Step):
    """A step whose files are a node's model."""

    name: str

    @property
    @abstractmethod
    def traced(self) -> TracedNode: ...

    def review(self, result: TaskResult) -> Sequence[Diagnostic]:
        return self.traced.placed(from_data(tuple[Diagnostic, ...], result.data["notes"]))

    @functools.cached_property
    def model(self) -> Model:
        return from_data(Model, self.result.data)

    def model_inputs(self) -> dict[str, tuple[str, Step]]:
        described = self.result.data | {"notes": None, "conversion": None}
        return {f"the model of {self.name}": (digest_of([self.result.files, described]), self)}


class ExportStep(ModelStep):
    def __init__(self, context: Context, trace: TraceStep, name: str) -> None:
        super().__init__(context, TaskId("export", trace.task.pipeline, name), [trace])
        self._trace, self.name = trace, name
        self._ran_exporter: bool | None = None

    @property
    def traced(self) -> TracedNode:
        return self._trace.nodes[self.name]

    @functools.cached_property
    def _backend_inputs(self) -> dict[str, str]:
        backend, settings = self.traced.backend, self.traced.settings
        return {
            "the backend": digest_of([backend.name, self._plug_in(backend)]),
            **{f"`backend_params.{key}`": digest_of(value) for key, value in settings.params.items()},
            "`target`": digest_of(settings.target),
            **self.context.versions(*backend.packages),
        }

    def _plug_in(self, backend: Backend) -> list[str]:
        """A plug-in counts by its package's version, or by its sources where it is not installed as one."""
        package = type(backend).__module__.partition(".")[0]
        if package == "leapp_build":
            return []
        file = sys.modules[package].__file__ or str(sys.modules[type(backend).__module__].__file__)
        owners = installed.owners(code_owner.site_folder(file) or "").get(package, [])
        sources = Path(file).parent.rglob("*.py") if file.endswith("__init__.py") else [Path(file)]
        return [*self.context.versions(*owners).values()] or sorted(map(hash_file, sources))

    def _graph(self) -> dict[str, tuple[str, Step]]:
        traced = self.traced
        if traced.backend.name == NO_BACKEND:
            return {f"the ports of {self.name}": (digest_of(traced.ports_only), self._trace)}
        inputs = traced.inputs("graph")
        if traced.backend.reads_module_paths(traced.settings.params):
            origins = json.loads(self.context.store.path(traced.digest("origins")).read_bytes())
            paths = digest_of([(origin["module"], origin["classes"]) for origin in origins])
            inputs[f"the modules of {self.name}"] = (paths, self._trace)
        return inputs

    def own_inputs(self) -> dict[str, str]:
        return self._backend_inputs | {"the node's name": self.name}

    def derived_inputs(self) -> dict[str, tuple[str, Step]]:
        return self._graph() | ({} if self.traced.backend.name == NO_BACKEND else self.traced.inputs("weights"))

    @functools.cached_property
    def _lowering_key(self) -> str:
        graph = [digest for digest, _ in self._graph().values()]
        return digest_of(["lower", self.context.toolchain, sorted(self._backend_inputs.items()), graph])

    def make(self) -> TaskResult:
        traced, backend = self.traced, self.traced.backend
        arguments = (traced.ports_only, traced.settings)
        self.context.executor.prepare(warm_up.for_binding(backend))
        mounts = {"trace": traced.mount("graph", "origins")}
        lowered, self._ran_exporter = TaskResult(), True
        if type(backend).lower is not Backend.lower:
            lower = Job("leapp_build.engine.jobs:lower", arguments, warm_up.for_lowering(backend), mounts)
            lowered, made = self.context.obtain(self._lowering_key, lambda: self.execute(lower))
            self._ran_exporter = made or not backend.refits
        bind = Job("leapp_build.engine.jobs:bind", arguments, warm_up.for_binding(backend))
        mounts = {"trace": traced.mount("graph", "origins", "weights"), "lowered": dict(lowered.files)}
        return self.execute(replace(bind, mounts=mounts, observed=backend.name == NO_BACKEND))

    def status_when_made(self) -> Status:
        if self._ran_exporter is None:
            return "refit" if self.traced.backend.refits and self.context.find(self._lowering_key) else "ran"
        return "ran" if self._ran_exporter else "refit"

    def stored(self) -> dict[str, TaskResult]:
        lowered = self.context.store.find(self._lowering_key, self.context.fingerprints.ask)
        return ({self._lowering_key: lowered} if lowered else {}) | super().stored()
