"""Runs one of the user's checks on an assembled bundle, and holds its metrics to their bounds."""

from __future__ import annotations

import os
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

from leapp_build.engine.inputs.questions import Question
from leapp_build.engine.reasons import OutputChanged, Reason
from leapp_build.engine.steps.declared_reads import DeclaredReads
from leapp_build.engine.steps.publish import PublishingStep
from leapp_build.engine.steps.step import Step
from leapp_build.engine.store.checked_json import digest_of
from leapp_build.engine.store.local import Files, TaskResult
from leapp_build.engine.workers import warm_up
from leapp_build.engine.workers.job import Job, JobFailedError, Workspace
from leapp_build.errors import CheckError, Diagnostic, LeappError, did_you_mean
from leapp_build.ir.checks import PICTURES_FOLDER, CheckConfig, CheckRecipe, Value, show_value
from leapp_build.ir.serial import to_data
from leapp_build.reports.outcome import Metric, TaskId, TaskOutcome


class CheckStep(Step):
    """Metrics are stored even if they miss their bounds, so neither a second build nor a new bound runs it again."""

    stops_build = False

    def __init__(self, bundle: PublishingStep, config: CheckConfig) -> None:
        super().__init__(bundle.context, TaskId("check", bundle.task.pipeline, config.recipe.name), [bundle])
        self._bundle, self._config = bundle, config
        self._pictures = self.context.output / PICTURES_FOLDER / bundle.task.pipeline / config.recipe.name
        self.place = os.path.relpath(self._pictures, self.context.project.root)

    @property
    def metrics(self) -> dict[str, Value]:
        return dict(self.result.data["metrics"]) if hasattr(self, "result") else {}

    def own_inputs(self) -> dict[str, str]:
        context, config = self.context, self._config
        self._declared = DeclaredReads(context.fingerprints, config.deps, config.env)
        values = to_data(config.recipe) | {"python_path": context.project.python_path}
        keys = {f"`{key}` in leapp.yaml": digest_of(value)[:16] for key, value in values.items()}
        return keys | context.versions("onnxruntime", "torch", "numpy") | self._declared.answers

    def derived_inputs(self) -> dict[str, tuple[str, Step]]:
        return {"the bundle": (digest_of(self._bundle.result.files), self._bundle)}

    def make(self) -> TaskResult:
        recipe, project = self._config.recipe, self.context.project
        published = os.path.relpath(self._bundle.folder.resolve(), project.root)
        job = Job(
            f"{__name__}:check",
            (recipe, f"{self.task.pipeline}.yaml", Path(published)),
            warm_up.TRACING if recipe.entry else (),
            {"bundle": self._bundle.result.files},
            observed=True,
            declared=self._declared.questions,
            timeout=self._config.timeout,
            gpus=self._config.gpus,
        )
        try:
            result = self.execute(job)
        except LeappError as error:
            if isinstance(error, JobFailedError) and not error.observed:
                self._watch_own_code()
            raise CheckError(*map(self._placed, error.diagnostics)) from error
        self._declared.require_unchanged()
        return result

    def _placed(self, problem: Diagnostic) -> Diagnostic:
        """A crash or a timeout is the worker's, which knows of no check."""
        recipe = self._config.recipe
        if problem.where:
            return problem
        return replace(problem, message=f"in the check `{recipe.name}`, {problem.message}", where=recipe.where)

    def _watch_own_code(self) -> None:
        """A killed worker cannot say what it read, and `leapp watch` should still notice the edit that mends it."""
        recipe, fingerprints = self._config.recipe, self.context.fingerprints
        module = (recipe.entry or "").rpartition(":")[0].removesuffix(".py").replace(".", "/")
        for folder in (".", *fingerprints.project.python_path) if module else ():
            fingerprints.ask(Question("module", f"{folder}/{module}"))
        for word in filter(str.isprintable, recipe.command):
            fingerprints.ask(Question("kind", word))

    def objection(self, result: TaskResult) -> LeappError | None:
        found, name, problems = result.data["metrics"], self._config.recipe.name, []
        for metric, bounds in self._config.expect.items():
            if metric not in found:
                lacking = "a command prints its metrics as a JSON object on its last line"
                hint = did_you_mean(metric, found) or (lacking if self._config.recipe.command else "it returned none")
                problems.append(Diagnostic(f"the check `{name}` gave no metric `{metric}`", bounds.where, hint))
            elif not bounds.hold(found[metric]):
                problem = f"`{name}.{metric}` is {_exactly(found[metric], bounds.min, bounds.max)}, and should be"
                problems.append(Diagnostic(f"{problem} {bounds}", bounds.where))
        return CheckError(*problems) if problems else None

    def described(self, outcome: TaskOutcome) -> TaskOutcome:
        if not hasattr(self, "result"):
            return outcome
        expect = self._config.expect
        metrics = [
            Metric(name, value, str(expect[name]), expect[name].hold(value)) if name in expect else Metric(name, value)
            for name, value in self.metrics.items()
        ]
        pictures = {name: self._pictures / file for name, file in self.result.data["pictures"].items()}
        return replace(outcome, metrics=tuple(metrics), pictures=pictures)

    def undelivered(self, result: TaskResult) -> list[Reason]:
        digest = self.context.store.digests.of
        stale = (name for name, wanted in result.files.items() if digest(self._pictures / name) != wanted)
        return [OutputChanged(f"{self.place}/{name}") for name in stale]

    def deliver(self, result: TaskResult, earlier: Files) -> None:
        for name in {*earlier, *result.files}:
            (self._pictures / name).unlink(missing_ok=True)
        for name, digest in result.files.items():
            self._pictures.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(self.context.store.path(digest), self._pictures / name)


def _exactly(value: Value, *bounds: float | None) -> str:
    """With all its digits, if rounding would make it read like the bound that it misses."""
    shown = show_value(value)
    return repr(value) if shown in (show_value(float(each)) for each in bounds if each is not None) else shown


def check(workspace: Workspace, recipe: CheckRecipe, spec: str, published: Path) -> Any:
    """The job."""
    from leapp_build.checks.run import copy_bundle, run_check

    copy = copy_bundle(workspace.mount("bundle") / spec, published, workspace.folder / "copy")
    return to_data(run_check(recipe, copy, workspace.out))
