"""Writes the reports. An unchanged build imports this module too, so Jinja loads only on demand."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

from leapp_build.errors import Diagnostic, LeappError
from leapp_build.reports.outcome import BuildOutcome

BUILT_IN = ("report.html", "report.md", "junit.xml")
_STEP_SUMMARY_BYTES = 1_000_000  # GitHub drops a summary of more than 1 MiB.


def warm_up() -> None:
    """Import Jinja and compile the built-in templates, which a build can do while its workers run."""
    from leapp_build.reports.templating import load

    for name in BUILT_IN:
        load(name, None)


def write_reports(outcome: BuildOutcome, folder: Path, templates: Path | None, graphs: Mapping[str, str]) -> list[Path]:
    """The built-in reports, report.html first, then the project's own. A bad template costs only its own file."""
    from leapp_build.reports.templating import project_reports, render
    from leapp_build.reports.view import report_of

    report = report_of(outcome, folder, graphs)
    written: list[Path] = []
    problems: list[Diagnostic] = []
    for name in dict.fromkeys([*BUILT_IN, *project_reports(templates)]):
        try:
            _replace(folder / name, render(name, templates, report))
            written.append(folder / name)
        except LeappError as error:
            problems += error.diagnostics
        except OSError as error:
            problems.append(Diagnostic(f"cannot write the report {folder / name}: {error.strerror}"))
    if problems:
        raise LeappError(*problems)
    return written


def append_step_summary(folder: Path) -> None:
    """On GitHub Actions, add report.md to the job's page."""
    summary, report = os.environ.get("GITHUB_STEP_SUMMARY"), folder / "report.md"
    if not summary or not report.is_file():
        return
    try:
        content = report.read_bytes()
        if len(content) > _STEP_SUMMARY_BYTES:
            content = content[:_STEP_SUMMARY_BYTES].rpartition(b"\n")[0] + b"\n\nThe rest is in report.md.\n"
        with open(summary, "ab") as file:
            file.write(b"\n" + content)
    except OSError as error:
        problem = f"cannot add the report to {summary}: {error.strerror}"
        raise LeappError(Diagnostic(problem, hint="check GITHUB_STEP_SUMMARY, or unset it")) from error


def _replace(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    # One fixed name, so that the next build takes over what a killed one left. Builds hold a lock.
    draft = path.with_name(f".{path.name}.partial")
    try:
        draft.write_text(text, encoding="utf-8", errors="backslashreplace", newline="\n")
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
