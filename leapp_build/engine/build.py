"""A build of a project, from its manifest to its outcome."""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from leapp_build.engine import reporting
from leapp_build.engine.context import BuildOptions, Context
from leapp_build.engine.inputs.fingerprints import Fingerprints, Project
from leapp_build.engine.inputs.questions import Question
from leapp_build.engine.plan import PipelinePlan, select
from leapp_build.engine.scheduler import run_last, run_plans
from leapp_build.engine.select import competing, select_steps
from leapp_build.engine.steps.step import Step, file_error
from leapp_build.engine.store.history import History
from leapp_build.engine.store.local import STATE_FOLDER, Store
from leapp_build.engine.store.lock import exclusive
from leapp_build.engine.workers import warm_up
from leapp_build.engine.workers.job import Job
from leapp_build.engine.workers.local import LocalExecutor
from leapp_build.engine.workers.pool import Pool
from leapp_build.engine.workers.slots import usable_cores
from leapp_build.errors import Diagnostic, UsageError
from leapp_build.ir.checks import PICTURES_FOLDER
from leapp_build.ir.files import TraceFiles
from leapp_build.ir.pipeline import Pipeline
from leapp_build.manifest.model import Manifest
from leapp_build.manifest.settings import NodeSettings
from leapp_build.reports import render
from leapp_build.reports.outcome import BuildOutcome, Progress, TaskOutcome


@dataclass(frozen=True)
class Built:
    outcome: BuildOutcome
    exit_status: int
    reports: Sequence[Path]
    inputs: Sequence[str]
    """The files and folders that it depends on, as far as it got."""
    answers: Collection[tuple[Question, str]]
    """What it found in them. Once one of these fails to hold, another build has work to do."""


@dataclass(frozen=True)
class Traced:
    pipeline: Pipeline
    files: dict[str, TraceFiles]
    settings: dict[str, NodeSettings]


def build(manifest: Manifest, targets: Sequence[str], options: BuildOptions, progress: Progress, pool: Pool) -> Built:
    wanted = select(manifest, targets)
    with project_context(manifest, options, progress, pool) as context:
        rivals = competing(manifest, wanted)
        plans = [
            PipelinePlan(context, manifest.pipelines[name], nodes, competes=name in rivals)
            for name, nodes in wanted.items()
        ]
        reporter = reporting.Reporter(context, manifest.templates)
        context.idle_work.append(render.warm_up)
        outcome = run_build(context, plans, details=reporter.is_due)
        reports, problems = reporter.write(outcome)
    outcome = replace(outcome, diagnostics=outcome.diagnostics + problems, seconds=time.monotonic() - context.began)
    errors = [step.error.exit_status for plan in plans for step in plan.traces + plan.later if step.error]
    inputs = sorted(map(context.project.locate, context.fingerprints.touched - context.fingerprints.rewritten))
    return Built(outcome, 0 if outcome.ok else max(errors, default=1), reports, inputs, _answers(context, plans))


def _answers(context: Context, plans: Sequence[PipelinePlan]) -> set[tuple[Question, str]]:
    """A result may rest on an earlier answer than the last one that was given."""
    results = (step.result for plan in plans for step in plan.traces + plan.later if hasattr(step, "result"))
    answers = {*context.fingerprints.answers.items(), *(each for result in results for each in result.observed.items())}
    return {each for each in answers if each[0].path and not context.fingerprints.is_rewritten(each[0])}


def trace_pipelines(manifest: Manifest, targets: Sequence[str]) -> dict[str, Traced]:
    """Bring the traces up to date, and nothing after them."""
    wanted = select(manifest, targets)
    with Pool() as pool, project_context(manifest, BuildOptions(traces_only=True), Progress(), pool) as context:
        plans = [PipelinePlan(context, manifest.pipelines[name], nodes) for name, nodes in wanted.items()]
        run_build(context, plans)
    for error in (step.error for plan in plans for step in plan.traces if step.error):
        raise error
    traced = {}
    for plan in plans:
        nodes = {name: each for step in plan.traces for name, each in step.nodes.items()}
        files = {name: each.files(context.store) for name, each in nodes.items()}
        traced[plan.config.name] = Traced(plan.whole(), files, {name: each.settings for name, each in nodes.items()})
    return traced


def call_in_project(manifest: Manifest, function: str, *arguments: Any) -> Any:
    """Call `module:function` in a worker that is set up as for a trace. Nothing is stored."""
    import tempfile

    job = Job("leapp_build.engine.jobs:call", (function, *arguments), warm_up.TRACING, observed=True)
    with Pool() as pool, tempfile.TemporaryDirectory() as temporary:
        state = Path(temporary) / STATE_FOLDER
        executor = LocalExecutor(Store(state), Fingerprints(project_of(manifest)), pool, 1, threading.Event())
        return executor.run(job, state / "log").data


def project_of(manifest: Manifest) -> Project:
    root, output = manifest.root.resolve(), manifest.output.resolve()
    if root.is_relative_to(output):
        written = [output / name for name in (*manifest.bundles, PICTURES_FOLDER, *render.BUILT_IN)]
        # A folder of sources may share its name with a pipeline.
        written = [path for path in written if not any(path.glob("*.py"))]
    else:
        written = [output]
    return Project(root, manifest.python_path, (*(os.path.relpath(path, root) for path in written), "leapp.lock"))


def project_context(
    manifest: Manifest, options: BuildOptions, progress: Progress, pool: Pool
) -> contextlib.AbstractContextManager[Context]:
    cache = options.cache or os.environ.get("LEAPP_CACHE") or manifest.cache
    if cache and "://" not in cache:
        cache = os.path.abspath(os.path.expanduser(cache))
    options = replace(options, cache=cache, cache_read_only=options.cache_read_only or manifest.cache_read_only)
    project = project_of(manifest)
    return open_context(project, project.root / STATE_FOLDER, manifest.output, options, progress, pool)


@contextlib.contextmanager
def open_context(
    project: Project, state: Path, output: Path, options: BuildOptions, progress: Progress, pool: Pool
) -> Iterator[Context]:
    options = replace(options, jobs=options.jobs or usable_cores())
    try:
        with contextlib.ExitStack() as held:
            if not options.dry_run:
                held.enter_context(exclusive(state, progress))
            store, stopping = Store(state), threading.Event()
            held.callback(stopping.set)
            fingerprints = Fingerprints(project, store.digests)
            local = LocalExecutor(store, fingerprints, pool, options.jobs, stopping)
            context = Context(options, store, fingerprints, output, local, progress, stopping)
            if options.cache:
                from leapp_build.engine.store.shared import SharedCache

                context.shared = SharedCache(options.cache, store, read_only=options.cache_read_only)
            if options.executor == "ray":
                from leapp_build.engine.workers.cluster import RayExecutor

                if context.shared is None or context.shared.read_only:
                    raise UsageError(
                        "--executor ray moves its files through a shared cache", hint="add a writable --cache"
                    )
                context.executor = held.enter_context(RayExecutor(context.shared, store, fingerprints, local, progress))
            yield context
            if not options.dry_run:
                store.digests.save()
    except OSError as error:
        raise file_error(error) from error


def run_build(
    context: Context, plans: Sequence[PipelinePlan], details: Callable[[Sequence[TaskOutcome]], bool] | None = None
) -> BuildOutcome:
    """`details` says, given the tasks' outcomes, whether the pipelines' outcomes should hold what reports need."""
    options, history = context.options, History(context.store.folder)
    history.read_only = options.dry_run
    keep_going = options.keep_going or options.dry_run
    run_plans(plans, history, jobs=options.jobs, keep_going=keep_going, traces_only=options.traces_only)
    for plan in plans:
        if not plan.later and not options.traces_only:
            plan.plan_later_steps()
    steps = [step for plan in plans for step in plan.traces + plan.later]
    for step in steps:
        if step.outcome is None:
            step.skip()
    if selections := select_steps(plans):
        run_last(selections, history, jobs=options.jobs)
    for step in selections:
        if step.outcome is None:
            step.skip()
    tasks = tuple(step.outcome for step in (*steps, *selections) if step.outcome)
    detailed = details is None or details(tasks)
    pipelines = (*(step.pipeline_outcome for step in selections), *(plan.outcome(details=detailed) for plan in plans))
    problems = _share(context, plans, [step for step in selections if step.succeeded])
    return BuildOutcome(tasks, pipelines, time.monotonic() - context.began, problems, options.dry_run)


def _share(context: Context, plans: Sequence[PipelinePlan], selections: Sequence[Step]) -> tuple[Diagnostic, ...]:
    if (shared := context.shared) is None:
        return ()
    if not context.options.dry_run:
        steps = [step for plan in plans for step in plan.shareable_steps()]
        steps += [step for step in selections if set(step.after) <= set(steps)]
        results = {key: result for step in steps for key, result in step.stored().items()}
        shared.share_all(results, displace=context.forcing)
    return (shared.warning,) if shared.warning else ()
