"""The end of a build: what ran, why and for how long, what went wrong, and where the bundles are."""

from __future__ import annotations

import os
import textwrap
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from leapp_build.cli import terminal
from leapp_build.errors import Diagnostic
from leapp_build.ir.checks import show_value
from leapp_build.reports.outcome import BuildOutcome, TaskOutcome
from leapp_build.reports.text import STAGE_WORDS, conversion_facts, counted, duration, subject

_STYLES = {"ran": "green", "refit": "green", "restored": "cyan", "failed": "red", "skipped": "yellow"}
_MOST_ROWS = 30
_MOST_BUNDLES = 4
_MOST_RANKS = 10
_LONGEST_REMARK = 80


def show_summary(outcome: BuildOutcome, root: Path, reports: Sequence[Path] = ()) -> None:
    """`root` is the project, which logs are relative to. `reports` are the files that `write_reports` gave."""
    _show_tasks(outcome)
    _show_rankings(outcome)
    _show_diagnostics(outcome, root)
    show_result(outcome, root, reports)


def show_result(outcome: BuildOutcome, root: Path, reports: Sequence[Path] = ()) -> None:
    """The closing lines alone."""
    bundles = [_shown(root / each.bundle) for each in outcome.pipelines if each.bundle]
    if len(bundles) > _MOST_BUNDLES:
        selected = sum(
            task.task.stage == "select" and task.status not in ("failed", "skipped") for task in outcome.tasks
        )
        bundles[selected:] = [f"{len(bundles) - selected} bundles in {os.path.dirname(bundles[0]) or '.'}"]
    if outcome.was_up_to_date:
        named = ", ".join(bundles) or counted(len(outcome.tasks), "task")
        terminal.status("Up to date", named, aside=f" ({duration(outcome.seconds)})")
        return
    if outcome.dry_run:
        stale = sum(task.status != "fresh" for task in outcome.tasks)
        terminal.status("Stale", f"{stale} of {counted(len(outcome.tasks), 'task')}", "yellow", "; nothing was built")
        return
    counts = Counter[str](task.status for task in outcome.tasks)
    tally = ", ".join(f"{counts[status]} {status}" for status in (*_STYLES, "fresh") if status in counts)
    verb, style = ("Finished", "green") if outcome.ok else ("Build failed", "red")
    terminal.status(verb, f"in {duration(outcome.seconds)}", style, f" ({tally})" if tally else "")
    for bundle in bundles:
        terminal.status("Bundle", bundle, "bold")
    for report in reports[:1]:
        terminal.status("Report", _shown(root / report), "bold")


def _show_tasks(outcome: BuildOutcome) -> None:
    """In a large build, the tasks of a pipeline that differ only in their node share a row."""
    tasks = [task for task in outcome.tasks if task.is_news or (outcome.dry_run and task.status == "skipped")]
    if outcome.was_up_to_date:
        return
    groups: dict[object, list[TaskOutcome]] = {}
    for task in tasks:
        alone = len(tasks) <= _MOST_ROWS or task.status == "failed" or task.task.stage in ("check", "precision")
        key = task.task if alone else (task.task.pipeline, task.task.stage, task.status, task.reason)
        groups.setdefault(key, []).append(task)
    rows = [(*_label(group, outcome.dry_run), group) for group in groups.values()]
    column = max((terminal.width(name) for _, name, _ in rows), default=0)
    for verb, name, group in rows:
        took = "" if outcome.dry_run else f"  {duration(sum(task.seconds for task in group)):>6}"
        padded = name + " " * (column - terminal.width(name))
        terminal.status(verb, padded, _STYLES[group[0].status], f"{took}  {group[0].reason}")
        _show_metrics(group[0])


def _show_metrics(task: TaskOutcome) -> None:
    for metric in task.metrics[:_MOST_ROWS]:
        bounds = f"  ({'' if metric.ok else 'should be '}{metric.bounds})" if metric.bounds else ""
        terminal.status("", f"  {metric.name}: {show_value(metric.value)}", aside=bounds)
    for label, fact in conversion_facts(task.conversion) if task.conversion else ():
        terminal.status("", f"  {label}: {fact}")
    for name, path in task.pictures.items():
        terminal.status("", f"  {name}: {_shown(path)}")


def _show_rankings(outcome: BuildOutcome) -> None:
    for task in outcome.tasks if not outcome.was_up_to_date else ():
        if (ranking := task.ranking) is None:
            continue
        goal = "highest" if ranking.goal == "max" else "lowest"
        terminal.status("Ranking", f"{task.task.pipeline}, by the {goal} {ranking.metric}", "bold")
        shown = ranking.best_first[:_MOST_RANKS]
        column = max(terminal.width(terminal.clean(each.name)) for each in shown)
        for rank, each in enumerate(shown, 1):
            name, value = terminal.clean(each.name), "-" if each.value is None else show_value(each.value)
            row = f"{name}{' ' * (column - terminal.width(name))}  {value:>10}"
            remark = textwrap.shorten(each.problem, _LONGEST_REMARK, placeholder=" ...") or (
                "selected" if each.name == ranking.winner else ""
            )
            terminal.status("-" if each.problem else str(rank), row, "red" if each.problem else "green", f"  {remark}")
        if rest := len(ranking.candidates) - len(shown):
            terminal.status("", f"and {rest} more")


def _label(group: Sequence[TaskOutcome], dry_run: bool) -> tuple[str, str]:
    task, status = group[0].task, group[0].status
    name = terminal.clean(subject(task) if len(group) == 1 else f"{task.pipeline} ({len(group)} nodes)")
    if dry_run:
        verbs = {"ran": "run", "refit": "refit", "restored": "reuse", "failed": "fail", "skipped": "skip"}
        return f"Would {verbs[status]}", f"{task.stage} {name}"
    if status in ("ran", "refit"):
        return STAGE_WORDS[task.stage].done if status == "ran" else "Refit", name
    return status.capitalize(), f"{task.stage} {name}"


def _show_diagnostics(outcome: BuildOutcome, root: Path) -> None:
    """Errors come last, next to the prompt. Warnings stay until they are fixed; a note is said when its task runs."""
    sources: dict[Diagnostic, list[TaskOutcome]] = {each: [] for each in outcome.diagnostics}
    for task in outcome.tasks:
        if task.tolerated and task.metrics:
            continue  # The ranking says which bound it missed.
        found = list(dict.fromkeys(task.diagnostics))
        if task.status == "failed" and not task.tolerated and all(each.level != "error" for each in found):
            found.append(Diagnostic(f"{task.task} failed"))
        for each in found:
            if each.level != "note" or task.status != "fresh":
                sources.setdefault(each, []).append(task)
    if sources and any(task.is_news for task in outcome.tasks):
        terminal.write("")
    for each in sorted(sources, key=lambda each: ("note", "warning", "error").index(each.level)):
        footers = []
        if tasks := sources[each]:
            others = f" and {len(tasks) - 1} more" if len(tasks) > 1 else ""
            footers.append(("in", terminal.clean(f"{tasks[0].task}{others}")))
            if (each.level == "error" or tasks[0].tolerated) and tasks[0].log:
                footers.append(("log", _shown(root / tasks[0].log)))
        terminal.write(terminal.render(each, footers) + "\n")


def _shown(path: Path) -> str:
    """As the user would type it from where they are."""
    try:
        return min(os.path.relpath(path), str(path.absolute()), key=len)
    except (ValueError, OSError):  # Another drive, or a working directory that is gone.
        return str(path)
