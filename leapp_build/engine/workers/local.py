"""Runs jobs on this machine: lays out their inputs, and stores what they write."""

from __future__ import annotations

import pickle
import signal
import threading
from pathlib import Path

from leapp_build.engine.inputs.fingerprints import Fingerprints, Observations
from leapp_build.engine.inputs.questions import Question
from leapp_build.engine.reasons import AnswerChanged, InputChanged
from leapp_build.engine.store.digests import signature
from leapp_build.engine.store.local import Store, TaskResult
from leapp_build.engine.workers import waiting
from leapp_build.engine.workers.deadline import watchdog
from leapp_build.engine.workers.job import (
    JOB_FILE,
    LOG_FILE,
    REPLY_FILE,
    InputChangedError,
    Job,
    JobFailedError,
    Preloads,
    Reply,
    StoppedError,
    Workspace,
)
from leapp_build.engine.workers.pool import Pool
from leapp_build.engine.workers.slots import Slots
from leapp_build.errors import Diagnostic

_BASE_MEMORY = 256 << 20
_COPIES_OF_WEIGHTS = 3


class LocalExecutor:
    def __init__(
        self, store: Store, fingerprints: Fingerprints, pool: Pool, jobs: int, stopping: threading.Event
    ) -> None:
        self._store, self._fingerprints, self._pool, self._stopping = store, fingerprints, pool, stopping
        self._slots = Slots(jobs)

    def prepare(self, preloads: Preloads) -> None:
        self._pool.prepare(preloads)

    def run(self, job: Job, log: Path) -> TaskResult:
        with waiting.counted():
            self._pool.wait_until_warm(job.preloads)
        with waiting.for_turn(self._slots.claim(self._memory(job))) as threads, self._store.scratch() as folder:
            if self._stopping.is_set():
                raise StoppedError
            workspace = Workspace(folder, self._fingerprints.project, threads)
            workspace.out.mkdir()
            for name, files in job.mounts.items():
                self._store.mount(files, workspace.mount(name))
            (folder / JOB_FILE).write_bytes(pickle.dumps((job, workspace)))
            (folder / LOG_FILE).touch()
            with watchdog(folder, job.timeout) as overdue:
                code = self._pool.run(job.preloads, folder)
            append_log(log, (folder / LOG_FILE).read_bytes())
            reply = Reply(problems=(_overdue(job),)) if overdue.is_set() else _reply(folder, code)
            observed = self._confirm(reply.observations)
            if reply.problems:
                for files in job.mounts.values():
                    self._store.recheck(files)
                failure = JobFailedError(*reply.problems)
                failure.observed, failure.killed = observed, code == -9 and not overdue.is_set()
                raise failure
            return TaskResult(self._store.take_folder(workspace.out), reply.data, observed)

    def _memory(self, job: Job) -> int:
        stored = {str(self._store.path(digest)) for files in job.mounts.values() for digest in files.values()}
        sizes = map(signature, [*stored, *map(self._fingerprints.project.locate, job.large_inputs)])
        return _BASE_MEMORY + _COPIES_OF_WEIGHTS * sum(found[0] for found in sizes if found)

    def _confirm(self, seen: Observations) -> dict[Question, str]:
        """The job's answers, once it is certain that they held from when it asked until now."""
        fingerprints, answers = self._fingerprints, dict(seen.answers)
        opened = {Question("file", path): was for path, was in seen.unhashed.items()}
        fingerprints.rewritten.update(question.subject for question in seen.changed_by_job)
        fingerprints.forget([*answers, *opened])
        for file, was in opened.items():
            answers[file] = fingerprints.ask(file)
            if signature(fingerprints.project.locate(file.subject)) != was and file not in seen.changed_by_job:
                raise InputChangedError(InputChanged(file.subject))
        for question in seen.answers.keys() - seen.changed_by_job:
            # A job may set variables and extend its import path, which this process does not see.
            if question.kind not in ("env", "variables", "import") and fingerprints.ask(question) != answers[question]:
                raise InputChangedError(AnswerChanged(question, answers[question], fingerprints.ask(question)))
        return dict(sorted(answers.items()))


def _reply(folder: Path, code: int) -> Reply:
    if code == 0 and (folder / REPLY_FILE).exists():
        reply: Reply = pickle.loads((folder / REPLY_FILE).read_bytes())
        return reply
    name = signal.Signals(-code).name if -code in list(signal.Signals) else f"signal {-code}"
    problem = f"the worker process was killed by {name}"
    if code >= 0:
        problem, hint = f"the worker process exited with status {code}", "the task's log has what it printed"
    elif name == "SIGKILL":
        hint = "this is usually the system running out of memory: free some, or build with `-j 1`"
    else:
        hint = "compiled code crashed; the task's log shows which Python line had called it"
    return Reply(problems=(Diagnostic(problem, hint=hint),))


def _overdue(job: Job) -> Diagnostic:
    hint = "raise `timeout` if it needs longer; the task's log shows where it was"
    return Diagnostic(f"the worker process was ended at its timeout of {job.timeout:g} s", hint=hint)


def append_log(log: Path, printed: bytes) -> None:
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("ab") as file:
        file.write(printed)
