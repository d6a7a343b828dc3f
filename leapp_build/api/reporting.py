"""A script hears of its build through the `leapp_build` logger and through exceptions."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Iterator

from leapp_build.api.tracing import log, logger
from leapp_build.errors import BundleError, Diagnostic, ExportError, LeappError, TraceError, ValidationError
from leapp_build.reports.outcome import BuildOutcome, Progress, TaskId

_ERRORS = {"trace": TraceError, "export": ExportError, "validate": ValidationError, "bundle": BundleError}


class LoggedProgress(Progress):
    def started(self, task: TaskId, reason: str) -> None:
        logger.info("%s: %s", task, reason, extra={"task": task})

    def message(self, diagnostic: Diagnostic) -> None:
        log(diagnostic)


@contextlib.contextmanager
def logging_to_stderr(verbose: bool) -> Iterator[None]:
    """Without `verbose`, the script's own logging set-up decides, and by default Python shows the warnings."""
    with contextlib.ExitStack() as undo:
        if verbose:
            undo.callback(logger.setLevel, logger.level)
            logger.setLevel(min(logger.getEffectiveLevel(), logging.INFO))
        if verbose and not logger.hasHandlers():
            logger.addHandler(handler := logging.StreamHandler())
            undo.callback(logger.removeHandler, handler)
        yield


def conclude(outcome: BuildOutcome) -> None:
    """Log the warnings and notes, and raise the errors as those of the first stage that failed."""
    errors = [each for each in outcome.all_diagnostics if each.level == "error"]
    for diagnostic in outcome.all_diagnostics:
        if diagnostic.level != "error":
            log(diagnostic)
    if not outcome.ok:
        failed = [task for task in outcome.tasks if task.status == "failed"]
        logs = [Diagnostic(f"the output of {task.task} is in {task.log}", level="note") for task in failed if task.log]
        raise (_ERRORS[failed[0].task.stage] if failed else LeappError)(
            *errors or [Diagnostic("the export failed")], *logs
        )
    logger.info("the bundle is in %s", outcome.pipelines[0].bundle, extra={"outcome": outcome})
