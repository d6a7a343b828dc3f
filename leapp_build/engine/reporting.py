"""Keeps the reports in the output folder true to the last build that did something."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Sequence
from pathlib import Path

from leapp_build.engine.context import Context
from leapp_build.engine.store.checked_json import digest_of, encode_checked, read_checked, write_atomically
from leapp_build.engine.store.digests import hash_file
from leapp_build.engine.store.local import Store
from leapp_build.errors import Diagnostic, LeappError
from leapp_build.reports.outcome import BuildOutcome, PipelineOutcome, TaskOutcome
from leapp_build.reports.render import BUILT_IN, append_step_summary, write_reports

_OUR_HEADING = re.compile(rb'(^## |<title>)leapp build (passed|failed)|<testsuites name="leapp build"', re.MULTILINE)


class Reporter:
    def __init__(self, context: Context, templates: Path | None) -> None:
        self._context, self._templates = context, templates
        self._folder = context.output.resolve()

    def _subject(self, tasks: Sequence[TaskOutcome]) -> str:
        """What reports depend on when every task is fresh."""
        files = sorted(self._templates.rglob("*")) if self._templates else []
        templates = [(file.name, hash_file(file)) for file in files if file.is_file()]
        results = [(task.task, task.status in ("failed", "skipped"), task.metrics, task.ranking) for task in tasks]
        return digest_of([results, templates, self._context.toolchain])

    def is_due(self, tasks: Sequence[TaskOutcome]) -> bool:
        if self._context.options.dry_run:
            return False
        last = read_checked(_record_file(self._context.store))
        unchanged = last and last["subject"] == self._subject(tasks) and not any(task.is_news for task in tasks)
        written, digests = _written(self._context.store), self._context.store.digests
        intact = unchanged and all(
            path.parent == self._folder and digests.of(path) == written[path] for path in written
        )
        return not intact or "GITHUB_STEP_SUMMARY" in os.environ

    def write(self, outcome: BuildOutcome) -> tuple[list[Path], tuple[Diagnostic, ...]]:
        """The reports that were written, and what went wrong with the others."""
        if not self.is_due(outcome.tasks):
            return [], ()
        # What a template of the project's makes need not have our heading.
        plain = [name for name in BUILT_IN if not (self._templates and any(self._templates.glob(f"{name}.*")))]
        if foreign := [name for name in plain if not _is_ours(self._folder / name, self._context.store)]:
            problem = f"no reports were written, as they would overwrite {self._folder / foreign[0]}"
            return [], (Diagnostic(problem, hint="move that file, or change `output`", level="warning"),)
        graphs = {each.name: drawing for each in outcome.pipelines if (drawing := _drawing(each))}
        try:
            written = write_reports(outcome, self._folder, self._templates, graphs)
            append_step_summary(self._folder)
        except LeappError as error:
            return [], error.diagnostics
        files = {os.path.relpath(path, self._context.project.root): hash_file(path) for path in written}
        write_atomically(
            _record_file(self._context.store), encode_checked({"subject": self._subject(outcome.tasks), "files": files})
        )
        return written, ()


def remove_reports(folder: Path, store: Store) -> int:
    folder = folder.resolve()
    paths = {*(folder / name for name in BUILT_IN), *(path for path in _written(store) if path.parent == folder)}
    ours = [path for path in paths if path.is_file() and _is_ours(path, store)]
    for path in ours:
        path.unlink()
    return len(ours)


def _drawing(outcome: PipelineOutcome) -> str:
    if outcome.drawing or outcome.pipeline is None:
        return outcome.drawing
    from leapp_build.tools.picture import draw_svg

    return draw_svg(outcome.pipeline, outcome.backends)


def _record_file(store: Store) -> Path:
    return store.folder / "reports"


def _written(store: Store) -> dict[Path, str]:
    """The digest of each report that was last written."""
    files = (read_checked(_record_file(store)) or {}).get("files", {})
    return {Path(os.path.normpath(store.state.parent / name)): digest for name, digest in files.items()}


def _is_ours(path: Path, store: Store) -> bool:
    """The output folder may hold a report.md of the user's, as the project's own folder can."""
    with contextlib.suppress(OSError):
        return path in _written(store) or _OUR_HEADING.search(path.read_bytes()) is not None
    return True
