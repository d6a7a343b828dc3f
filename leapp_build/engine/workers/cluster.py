"""Runs jobs on a Ray cluster. Files travel through the shared cache, and Ray carries only the jobs."""

from __future__ import annotations

import logging
import os
import threading
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from leapp_build.engine.inputs.fingerprints import UNKNOWN, Fingerprints
from leapp_build.engine.inputs.questions import Question
from leapp_build.engine.reasons import AnswerChanged
from leapp_build.engine.store.local import Store, TaskResult
from leapp_build.engine.store.shared import SharedCache
from leapp_build.engine.workers import waiting
from leapp_build.engine.workers.cluster_node import (
    VISIBLE_GPUS,
    Answer,
    Assignment,
    WorkerLostError,
    run_assignment,
    toolchain,
)
from leapp_build.engine.workers.job import Executor, Job, Preloads
from leapp_build.engine.workers.local import append_log
from leapp_build.errors import Diagnostic, LeappError, UsageError
from leapp_build.reports.outcome import Progress

_ATTEMPTS = 4
_LARGEST_SENT_AHEAD = 16 << 20
_NOT_SHIPPED = {".git", ".env", "node_modules"}


class RayExecutor:
    """A job's observations are checked against this machine, so one that saw another project is never believed."""

    def __init__(
        self, cache: SharedCache, store: Store, fingerprints: Fingerprints, local: Executor, progress: Progress
    ) -> None:
        self._cache, self._store, self._fingerprints, self._local, self._progress = (
            cache,
            store,
            fingerprints,
            local,
            progress,
        )
        self._lock = threading.Lock()
        self._remote: Any = None
        self._snapshot: dict[str, str] = {}
        self._variables: dict[str, str] = {}
        self._warned = self._warned_of_gpus = False

    def __enter__(self) -> RayExecutor:
        return self

    def __exit__(self, *_: object) -> None:
        if self._remote is not None:
            import ray

            ray.shutdown()

    def prepare(self, preloads: Preloads) -> None:
        pass

    def run(self, job: Job, log: Path) -> TaskResult:
        assignment = self._assign(job, [*job.declared, *(Question("file", path) for path in job.large_inputs)])
        while True:
            if not self._cache.upload(assignment.objects):
                return self._run_here(job, log, "the shared cache cannot take its inputs")
            with waiting.counted():
                reply = self._submit(assignment)
            waiting.add(-reply.seconds)
            result, problems = reply.result, reply.problems
            append_log(log, reply.printed)
            # Which GPU the cluster lent is no sign that the job saw another project.
            if (gpus := Question("env", VISIBLE_GPUS)) in result.observed:
                result = replace(result, observed={**result.observed, gpus: self._fingerprints.ask(gpus)})
            known = {asked: answer for asked, answer in result.observed.items() if answer != UNKNOWN}
            differing = [asked for asked, answer in known.items() if self._fingerprints.ask(asked) != answer]
            if not differing:
                break
            tried, assignment = assignment, self._assign(job, differing)
            if assignment == tried:
                change = AnswerChanged(
                    differing[0], self._fingerprints.ask(differing[0]), result.observed[differing[0]]
                )
                return self._run_here(job, log, f"on the cluster, {change}")
        if problems:
            raise LeappError(*problems)
        fetched = self._cache.fetch(result.files.values())
        return result if fetched else self._run_here(job, log, "its outputs did not arrive in the shared cache")

    def _run_here(self, job: Job, log: Path, why: str) -> TaskResult:
        if not self._warned:
            self._warned = True
            self._progress.message(Diagnostic(f"a task runs on this machine instead: {why}", level="warning"))
        return self._local.run(job, log)

    def _assign(self, job: Job, questions: list[Question]) -> Assignment:
        """The job, with the files and variables that these questions, and all earlier ones, are about."""
        project = self._fingerprints.project
        assignment = Assignment(job, self._cache.url, replace(project, root=Path()), {}, {}, toolchain())
        if not job.observed:
            return assignment
        with self._lock:
            paths = (
                [] if self._snapshot else [file for top in project.import_folders() for file in self._small_files(top)]
            )
            for question in questions:
                if question.kind == "env" and question.subject in os.environ:
                    self._variables[question.subject] = os.environ[question.subject]
                elif path := question.path:
                    place = Path(project.locate(path))
                    paths += place.iterdir() if place.is_dir() else [place, Path(f"{place}.py")]
            for file in filter(Path.is_file, paths):
                self._snapshot[os.path.relpath(file, project.root)] = self._store.copy_in(file)
            return replace(assignment, snapshot=dict(self._snapshot), variables=dict(self._variables))

    def _small_files(self, top: str) -> Iterator[Path]:
        """Large files and hidden ones travel only once a job has asked for them."""
        for folder, folders, names in os.walk(top):
            paths = [Path(folder, name) for name in (*folders, *names) if name not in _NOT_SHIPPED and name[0] != "."]
            paths = [path for path in paths if not self._fingerprints.project.is_output(str(path))]
            cache = Path(self._cache.url)
            folders[:] = [
                path.name for path in paths if path.is_dir() and path != cache and not (path / "pyvenv.cfg").exists()
            ]
            yield from (path for path in paths if path.is_file() and path.stat().st_size <= _LARGEST_SENT_AHEAD)

    def _submit(self, assignment: Assignment) -> Answer:
        remote = self._connect()
        import ray

        if gpus := assignment.job.gpus:
            remote = remote.options(num_gpus=gpus)
            # Not an error, as the cluster may grow.
            if not self._warned_of_gpus and all(node["Resources"].get("GPU", 0) < gpus for node in ray.nodes()):
                self._warned_of_gpus = True
                problem = f"a task waits for a node with `gpus: {gpus:g}`, and the cluster has none now"
                self._progress.message(Diagnostic(problem, hint="add such a node, or lower `gpus`", level="warning"))
        for attempt in range(_ATTEMPTS):
            try:
                reply: Answer = ray.get(remote.remote(assignment))
                return reply
            except ray.exceptions.RayError as error:
                cause = getattr(error, "cause", None)
                if isinstance(cause, LeappError):
                    raise cause from None
                if isinstance(error, ray.exceptions.RayTaskError) and not isinstance(cause, WorkerLostError):
                    hint = "install this version of leapp-build on every node"
                    raise LeappError(f"a Ray worker cannot run the task: {cause or error}", hint=hint) from error
                time.sleep(attempt)
        raise LeappError(
            f"the task's Ray worker was lost {_ATTEMPTS} times", hint="check the cluster's memory and logs"
        )

    def _connect(self) -> Any:
        with self._lock:
            if self._remote is None:
                os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
                try:
                    import ray
                except ImportError:
                    raise UsageError("--executor ray needs Ray", hint="install leapp-build's `ray` extra") from None
                _join(ray, os.environ.get("RAY_ADDRESS", "auto"))
                self._remote = ray.remote(num_cpus=1, max_retries=0)(run_assignment)
            return self._remote


def _join(ray: Any, address: str) -> None:
    for attempts_left in reversed(range(_ATTEMPTS)):
        try:
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
            return
        except Exception as error:
            # The head starts a server for each `ray://` client, which now and then dies as it starts.
            if not (attempts_left and "Initialization failure from server" in str(error)):
                hint = "start one with `ray start --head`; from outside it, set RAY_ADDRESS=ray://HEAD:10001"
                cause = str(error).strip().rpartition("\n")[2]
                raise LeappError(f"cannot join a Ray cluster: {cause}", hint=hint) from error
