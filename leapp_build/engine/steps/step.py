"""What every task does: reuse its last result, restore a stored one, or run a job."""

from __future__ import annotations

import contextlib
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from leapp_build.engine.context import Context
from leapp_build.engine.reasons import AnswerChanged, Cause, InputChanged, Reason, explain
from leapp_build.engine.store.checked_json import digest_of
from leapp_build.engine.store.local import Files, TaskResult
from leapp_build.engine.workers import waiting
from leapp_build.engine.workers.job import InputChangedError, Job, StoppedError
from leapp_build.errors import Diagnostic, LeappError, LockError, MachineError, UsageError
from leapp_build.reports.outcome import Status, TaskId, TaskOutcome

_ATTEMPTS = 3


class Step(ABC):
    result: TaskResult
    key: str
    """`key` is set by `is_current`, and `result` once the step has succeeded."""
    place = ""
    """Where its files go outside the store, from the project's folder."""
    stops_build = True
    """Whether its failure keeps other tasks from starting, unless the build is told to keep going."""
    optional = False
    """Whether the build can pass without it, as without one combination of a matrix with `select`."""

    def __init__(self, context: Context, task: TaskId, after: Sequence[Step] = ()) -> None:
        self.context, self.task, self.after = context, task, after
        self.outcome: TaskOutcome | None = None
        self.error: LeappError | None = None
        self.reasons: list[Reason] = []
        self._earlier: TaskResult | None = None
        self._inputs: dict[str, str] = {}
        self._began: float | None = None
        """On a clock that stands still while its thread waits."""
        self._repeated = False

    @abstractmethod
    def own_inputs(self) -> dict[str, str]:
        """The digest or version of each thing that the result depends on, by the name that a reason gives it."""

    def derived_inputs(self) -> dict[str, tuple[str, Step]]:
        """The digest of each input that an earlier step made, with that step."""
        return {}

    @abstractmethod
    def make(self) -> TaskResult: ...

    def review(self, result: TaskResult) -> Sequence[Diagnostic]:
        """The warnings and notes of a result, stored or new. Raises if this build cannot use it."""
        return ()

    def objection(self, result: TaskResult) -> LeappError | None:
        """Why the step fails with this result, which is stored and delivered all the same."""
        return None

    def described(self, outcome: TaskOutcome) -> TaskOutcome:
        """With what this kind of step has to add."""
        return outcome

    def undelivered(self, result: TaskResult) -> list[Reason]:
        """What is wrong with the result's files outside the store."""
        return []

    def deliver(self, result: TaskResult, earlier: Files) -> None:  # noqa: B027
        """Put the result's files in their `place`, where the last success put `earlier`."""

    def status_when_made(self) -> Status:
        return "ran"

    def stored(self) -> dict[str, TaskResult]:
        """What it has in the store, by key."""
        return {self.key: self.result}

    @property
    def succeeded(self) -> bool:
        return hasattr(self, "result") and not self.error

    @property
    def tolerated(self) -> bool:
        """A wrong manifest, lock or machine says nothing about one combination, and so fails the build."""
        return self.optional and not isinstance(self.error, UsageError | LockError | MachineError)

    def is_current(self, last: Mapping[str, Any]) -> bool:
        """doit's `uptodate` check. `last` is what `run` returned on its last success."""
        self._earlier = TaskResult.from_json(last["result"]) if last else None
        self._delivered = last["result"]["files"] if last and last.get("place") == self.place else {}
        if blocker := next((step for step in self.after if not step.succeeded), None):
            if self.context.options.dry_run:
                self._finish("skipped", f"depends on {blocker.task}" + _because(blocker))
            else:
                self.skip()
            return True
        try:
            derived = self.derived_inputs()
            self._inputs = (
                self.context.toolchain | self.own_inputs() | {name: each[0] for name, each in derived.items()}
            )
            self.key = digest_of([self.task.stage, sorted(self._inputs.items())])
            self.reasons = self._why_stale(last.get("inputs", {}), derived)
            if self._earlier is None or self.reasons:
                return False
            self._succeed(self._earlier, "fresh", self.review(self._earlier))
        except LeappError as error:
            self.error = error
        return hasattr(self, "result")

    def run(self) -> dict[str, Any] | bool:
        """doit's action: the values to remember, or False."""
        self._began = time.monotonic() - waiting.so_far()
        try:
            if self.error:
                raise self.error
            if self.context.options.dry_run:
                return self._predict()
            result, made = self.context.obtain(self.key, self._make_until_inputs_settle)
            diagnostics = self.review(result)
            self.deliver(result, self._delivered)
        except StoppedError:
            return False
        except (LeappError, OSError) as error:
            self.error = error if isinstance(error, LeappError) else file_error(error)
            self._finish("failed", explain(self.reasons), self.error.diagnostics)
            if self.tolerated or not self.stops_build:
                return True  # doit would stop. The steps after this one skip themselves.
            if not self.context.options.keep_going:
                self.context.stopping.set()
            return False
        self._succeed(result, self.status_when_made() if made else "restored", diagnostics)
        return {"inputs": self._inputs, "result": result.to_json(), "place": self.place}

    def execute(self, job: Job) -> TaskResult:
        return self.context.execute(job, self.log)

    @property
    def log(self) -> Path:
        name = "-".join(filter(None, (self.task.pipeline, self.task.node, self.task.stage)))
        plain = re.sub(r"[^\w.-]", "_", name)[:100]
        return self.context.store.state / "logs" / f"{plain}-{digest_of(self.task)[:6]}.log"

    def _why_stale(self, last_inputs: Mapping[str, str], derived: Mapping[str, tuple[str, Step]]) -> list[Reason]:
        earlier, context = self._earlier, self.context
        if context.options.force or earlier is None:
            return [Cause.FORCED if context.options.force else Cause.FIRST_BUILD]
        reasons: list[Reason] = []
        for label in self._inputs | dict(last_inputs):
            if self._inputs.get(label) != last_inputs.get(label):
                # "gait.py changed" says more than "the graph of policy changed".
                maker = derived[label][1] if label in derived else None
                reasons += maker.reasons if maker and maker.reasons and maker._earlier else [InputChanged(label)]
        for question, old in earlier.observed.items():
            if (new := context.fingerprints.ask(question)) != old:
                reasons.append(AnswerChanged(question, old, new))
        return reasons or (self.undelivered(earlier) if context.store.holds(earlier) else [Cause.STORE_DAMAGED])

    def _make_until_inputs_settle(self) -> TaskResult:
        if self.context.stopping.is_set():
            raise StoppedError
        self.context.progress.started(self.task, explain(self.reasons))
        self.log.unlink(missing_ok=True)
        for _ in range(_ATTEMPTS - 1):
            with contextlib.suppress(InputChangedError):
                return self.make()
        try:
            return self.make()
        except InputChangedError as change:
            raise LeappError(f"{change} during the build, each time", hint="build again once it is at rest") from None

    def _predict(self) -> bool:
        if stored := self.context.find(self.key):
            self._succeed(stored, "restored", self.review(stored))
        else:
            self._finish(self.status_when_made(), explain(self.reasons))
        return True

    def _succeed(self, result: TaskResult, status: Status, diagnostics: Sequence[Diagnostic]) -> None:
        self.result, self.error = result, self.objection(result)
        self._repeated = bool(self.error) and status == "fresh"
        if self.error:
            status, diagnostics = "failed", [*diagnostics, *self.error.diagnostics]
        self._finish(status, explain(self.reasons) or "nothing changed", diagnostics)

    def skip(self) -> None:
        """For a step that the build never reached."""
        failed = [step for step in self.after if step.outcome and step.outcome.status in ("failed", "skipped")]
        self._finish("skipped", f"{failed[0].task} did not succeed" if failed else "the build stopped at a failure")

    def _finish(self, status: Status, reason: str, diagnostics: Sequence[Diagnostic] = ()) -> None:
        now, root = time.monotonic(), self.context.project.root
        began = now if self._began is None else self._began + waiting.so_far()
        log = None
        if status in ("ran", "refit", "failed") and self.log.exists():
            log = (self.log.relative_to(root) if self.log.is_relative_to(root) else self.log).as_posix()
        timing = (began - self.context.began, now - began)
        if tolerated := self.tolerated and status == "failed":
            diagnostics = [self._as_warning(each) if each.level == "error" else each for each in diagnostics]
        outcome = TaskOutcome(self.task, status, reason, *timing, tuple(diagnostics), log, tolerated, self._repeated)
        self.outcome = self.described(outcome)
        self.context.progress.finished(self.outcome)

    def _as_warning(self, error: Diagnostic) -> Diagnostic:
        return replace(error, message=f"`{self.task.pipeline}` is not published: {error.message}", level="warning")


def _because(step: Step) -> str:
    """The reasons of the nearest step, from this one upstream, that has any."""
    if step.reasons:
        return f" ({explain(step.reasons)})"
    return next((_because(each) for each in step.after if not each.succeeded), "")


def file_error(error: OSError) -> LeappError:
    problem = f"cannot use {error.filename}" if error.filename else "a file could not be written"
    return MachineError(
        f"{problem}: {error.strerror or error}", hint="check the free space and permissions, and build again"
    )
