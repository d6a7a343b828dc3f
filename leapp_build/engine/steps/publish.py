"""Puts an assembled bundle in the output folder."""

from __future__ import annotations

import functools
import os
from collections.abc import Sequence
from pathlib import Path

from leapp_build.bundle import publish
from leapp_build.engine.context import Context
from leapp_build.engine.inputs.questions import subjects
from leapp_build.engine.reasons import Cause, OutputChanged, Reason
from leapp_build.engine.steps.step import Step
from leapp_build.engine.store.checked_json import digest_of
from leapp_build.engine.store.history import History
from leapp_build.engine.store.local import Files, TaskResult
from leapp_build.errors import BundleError
from leapp_build.reports.outcome import TaskId


class PublishingStep(Step):
    """A step whose files are a bundle. If it `publishes`, they replace the folder that is named after its pipeline."""

    def __init__(self, context: Context, task: TaskId, after: Sequence[Step], *, publishes: bool = True) -> None:
        super().__init__(context, task, after)
        self.folder = context.output / task.pipeline
        self.place = os.path.relpath(self.folder, context.project.root) if publishes else ""

    def undelivered(self, result: TaskResult) -> list[Reason]:
        if not self.place:
            return []
        if publish.was_interrupted(self.folder):
            return [Cause.PUBLISHING_INTERRUPTED]
        for name, digest in result.files.items():
            if self.context.store.digests.of(self.folder / name) != digest:
                return [OutputChanged(f"{self.folder.name}/{name}")]
        return []

    @functools.cached_property
    def _files_read(self) -> set[Path]:
        """The files that this build or the last one read, which publishing must not remove."""
        now = (path for step in self.after if step.succeeded for path in subjects(step.result.observed, "file"))
        return self.context.project.resolved([*now, *History(self.context.store.folder).files_read()])

    def deliver(self, result: TaskResult, earlier: Files) -> None:
        if not self.place:
            return
        store = self.context.store
        files = {name: publish.Source(store.path(digest), digest) for name, digest in result.files.items()}
        try:
            publish.publish(self.folder, files, earlier, store.digests.of, lambda path: path in self._files_read)
        except BundleError:
            store.recheck(result.files)
            raise
        for name, digest in result.files.items():
            store.digests.learn(self.folder / name, digest)


class PublishStep(PublishingStep):
    """Publishes a bundle that had to wait for its checks. Without checks, the step that assembles it does so."""

    def __init__(self, bundle: PublishingStep, checks: Sequence[Step]) -> None:
        super().__init__(bundle.context, TaskId("publish", bundle.task.pipeline), [*bundle.after, bundle, *checks])
        self._bundle = bundle

    def own_inputs(self) -> dict[str, str]:
        return {}

    def derived_inputs(self) -> dict[str, tuple[str, Step]]:
        return {"the bundle": (digest_of(self._bundle.result.files), self._bundle)}

    def make(self) -> TaskResult:
        return TaskResult(self._bundle.result.files)
