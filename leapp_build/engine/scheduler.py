"""Runs steps as doit tasks. The only module that knows doit.

doit orders the tasks and skips those that are up to date. Its own file checks can miss a change, so each task has one
`uptodate` check of ours instead. Its threads only wait for workers, whose deaths would hang its process runner.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any

from doit.control import TaskControl
from doit.dependency import Dependency
from doit.reporter import ZeroReporter
from doit.runner import MThreadRunner
from doit.task import DelayedLoader, Task

from leapp_build.engine.plan import PipelinePlan
from leapp_build.engine.steps.step import Step
from leapp_build.engine.store.history import History

# A task that waits for a warm process, or for another with the same key, holds a thread but no worker.
_THREADS_PER_JOB = 4


def task_name(step: Step) -> str:
    return str(step.task).replace("%", "%25").replace("=", "%3D").replace("*", "%2A")


def run_plans(
    plans: Sequence[PipelinePlan], history: History, *, jobs: int, keep_going: bool, traces_only: bool
) -> None:
    tasks = [_task(step) for plan in plans for step in plan.traces]
    for index, plan in enumerate([] if traces_only else plans):
        if plan.knows_its_nodes:
            tasks += map(_task, plan.plan_later_steps())
        else:
            loader = DelayedLoader(functools.partial(_delayed, plan, f"rest {index}"), task_name(plan.traces[0]))
            tasks.append(Task(f"rest {index}", None, loader=loader))
    _run(tasks, history, jobs, keep_going)


def run_last(steps: Sequence[Step], history: History, *, jobs: int) -> None:
    """For steps that can be planned only once all those before them have ended."""
    _run([_task(step, waits=False) for step in steps], history, jobs, keep_going=True)


def _run(tasks: Sequence[Task], history: History, jobs: int, keep_going: bool) -> None:
    control = TaskControl(tasks)
    control.process(None)
    dependencies = Dependency(lambda *_, **__: history, history.name)
    reporter = _Reporter(None, {})
    threads = jobs * _THREADS_PER_JOB
    MThreadRunner(dependencies, reporter, keep_going, num_process=threads).run_all(control.task_dispatcher())
    if reporter.bug:
        raise reporter.bug


def _delayed(plan: PipelinePlan, group: str) -> Iterator[Task]:
    steps = plan.plan_later_steps()
    yield from map(_task, steps)
    yield Task(group, None, task_dep=list(map(task_name, steps)), uptodate=[True])


def _task(step: Step, *, waits: bool = True) -> Task:
    def uptodate(task: Task, values: dict[str, Any]) -> bool:
        return step.is_current(values)

    def action() -> Any:
        try:
            return step.run()
        except Exception as error:
            task.meta["bug"] = error
            return False

    after = [task_name(earlier) for earlier in step.after if waits]
    task = Task(task_name(step), [action], task_dep=after, uptodate=[uptodate], io={"capture": False}, meta={})
    return task


class _Reporter(ZeroReporter):  # type: ignore[misc]
    """Steps report for themselves. An exception that they did not expect must not pass for a failed task."""

    bug: BaseException | None = None

    def add_failure(self, task: Task, _: object) -> None:
        self.bug = self.bug or (task.meta or {}).get("bug")

    def runtime_error(self, message: str) -> None:
        self.bug = RuntimeError(message)
