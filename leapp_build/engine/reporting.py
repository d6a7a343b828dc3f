"""Keeps the reports in the output folder true to the last build that did something."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

from leapp_build.engine.context import Context
from leapp_build.engine.store.digests import hash_file
from leapp_build.engine.store.local import Store
from leapp_build.engine.store.sealed import digest_of, read_sealed, seal, write_whole
from leapp_build.errors import Diagnostic, LeappError
from leapp_build.ir.outcome import BuildOutcome, TaskOutcome
from leapp_build.reports.render import BUILT_IN as BUILT_IN
from leapp_build.reports.render import append_step_summary, write_reports


class Reporter:
    def __init__(self, context: Context, templates: Path | None) -> None:
        self._context, self._templates = context, templates
        self._folder = context.output

    def _subject(self, tasks: Sequence[TaskOutcome]) -> str:
        """What reports depend on when every task is fresh."""
        files = sorted(self._templates.rglob("*")) if self._templates else []
        templates = [(file.name, hash_file(file)) for file in files if file.is_file()]
        succeeded = [(task.task, task.status not in ("failed", "skipped")) for task in tasks]
        return digest_of([succeeded, templates, self._context.toolchain])

    def is_due(self, tasks: Sequence[TaskOutcome]) -> bool:
        if self._context.options.dry_run:
            return False
        last = read_sealed(_ledger(self._context.store))
        unchanged = last and last["subject"] == self._subject(tasks) and all(task.status == "fresh" for task in tasks)
        intact = unchanged and all(self._digest(name) == digest for name, digest in last["files"].items())
        return not intact or "GITHUB_STEP_SUMMARY" in os.environ

    def write(self, outcome: BuildOutcome) -> tuple[list[Path], tuple[Diagnostic, ...]]:
        """The reports that were written, and what went wrong with the others."""
        if not self.is_due(outcome.tasks):
            return [], ()
        if foreign := [name for name in BUILT_IN if not _is_ours(self._folder / name, self._context.store)]:
            problem = f"no reports were written, as they would overwrite {self._folder / foreign[0]}"
            return [], (Diagnostic(problem, hint="move that file, or change `output`", level="warning"),)
        from leapp_build.bundle.picture import draw_svg

        graphs = {each.name: draw_svg(each.pipeline, each.backends) for each in outcome.pipelines if each.pipeline}
        try:
            written = write_reports(outcome, self._folder, self._templates, graphs)
            append_step_summary(self._folder)
        except LeappError as error:
            return [], error.diagnostics
        names = [path.relative_to(self._folder).as_posix() for path in written]
        ledger = {"subject": self._subject(outcome.tasks), "files": {name: self._digest(name) for name in names}}
        write_whole(_ledger(self._context.store), seal(ledger))
        return written, ()

    def _digest(self, name: str) -> str:
        return self._context.store.digests.of(self._folder / name)


def remove_reports(folder: Path, store: Store) -> int:
    names = {*BUILT_IN, *(read_sealed(_ledger(store)) or {}).get("files", ())}
    ours = [folder / name for name in names if (folder / name).is_file() and _is_ours(folder / name, store)]
    for path in ours:
        path.unlink()
    return len(ours)


def _ledger(store: Store) -> Path:
    return store.folder / "reports"


def _is_ours(path: Path, store: Store) -> bool:
    """Where the output folder is the project's own, the user may have a report.md too."""
    if not store.state.is_relative_to(path.parent.resolve()) or path.name in (read_sealed(_ledger(store)) or {}).get(
        "files", ()
    ):
        return True
    with contextlib.suppress(OSError):
        return b"leapp" in path.read_bytes().lower()
    return True
