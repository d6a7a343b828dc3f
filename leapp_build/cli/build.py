"""Trace, export, validate and bundle what has changed.

leapp build
leapp build walk/policy         one node, without its bundle
leapp build --set checkpoint=logs/model_900.pt
leapp build --locked --cache s3://team/leapp --json
"""

from __future__ import annotations

import argparse
import dataclasses
import json
import math
from typing import TYPE_CHECKING, Any

from leapp_build.cli.options import add_target_options, add_work_options, load_project

if TYPE_CHECKING:
    from leapp_build.engine.build import Built
    from leapp_build.engine.workers.pool import Pool
    from leapp_build.manifest.model import Manifest
    from leapp_build.reports.outcome import BuildOutcome, TaskOutcome


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_target_options(parser)
    add_work_options(parser)
    parser.add_argument("--force", action="store_true", help="run every task, whatever is stored")
    parser.add_argument("-n", "--dry-run", action="store_true", help="say what would run and why, and run nothing")
    parser.add_argument("--executor", choices=("local", "ray"), default="local", help="where tasks run")
    parser.add_argument("--json", action="store_true", help="print each task's outcome to stdout")


def run(args: argparse.Namespace) -> int:
    from leapp_build.engine.workers.pool import Pool

    manifest = load_project(args, memo=not args.dry_run)
    with Pool() as pool:
        built = build_and_show(manifest, args, pool)
    if args.json:
        print(json.dumps(_as_json(built.outcome)))
    return built.exit_status


def build_and_show(manifest: Manifest, args: argparse.Namespace, pool: Pool) -> Built:
    from leapp_build.cli.progress import progress_for
    from leapp_build.cli.summary import show_summary
    from leapp_build.engine.build import build
    from leapp_build.engine.context import BuildOptions

    given = {field.name: getattr(args, field.name) for field in dataclasses.fields(BuildOptions) if field.name in args}
    with progress_for(args.verbose) as progress:
        built = build(manifest, args.targets, BuildOptions(**given), progress, pool)
    show_summary(built.outcome, manifest.root, built.reports)
    return built


def _as_json(outcome: BuildOutcome) -> dict[str, Any]:
    tasks = [_task_as_json(task) for task in outcome.tasks]
    found = outcome.all_diagnostics
    messages = {f"{level}s": [str(each) for each in found if each.level == level] for level in ("error", "warning")}
    return {"ok": outcome.ok, "tasks": tasks, **messages}


def _task_as_json(task: TaskOutcome) -> dict[str, Any]:
    data = {**vars(task.task), "status": task.status, "reason": task.reason}
    if task.conversion:
        data["precision"] = dataclasses.asdict(task.conversion)
    if task.task.stage in ("check", "replay"):
        data["metrics"] = {each.name: _finite(each.value) for each in task.metrics}
    if task.task.stage == "check":
        data["pictures"] = {name: str(path) for name, path in task.pictures.items()}
    if ranking := task.ranking:
        rows = [
            {"pipeline": e.name, "value": _finite(e.value), "problem": e.problem or None} for e in ranking.best_first
        ]
        data |= {"metric": ranking.metric, "winner": ranking.winner, "ranking": rows}
    return data


def _finite(value: Any) -> Any:
    """JSON has no infinity or NaN."""
    return None if isinstance(value, float) and not math.isfinite(value) else value
