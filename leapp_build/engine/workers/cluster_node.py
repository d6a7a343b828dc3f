"""A cluster node's side of a job: the same local executor, over a copy of the project."""

from __future__ import annotations

import atexit
import functools
import os
import shutil
import sys
import tempfile
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from leapp_build.engine.inputs import installed
from leapp_build.engine.inputs.fingerprints import Fingerprints, Project
from leapp_build.engine.store.local import STATE_FOLDER, Store, TaskResult
from leapp_build.engine.store.shared import SharedCache
from leapp_build.engine.workers import waiting
from leapp_build.engine.workers.job import Job, JobFailedError
from leapp_build.engine.workers.local import LocalExecutor
from leapp_build.engine.workers.pool import Pool
from leapp_build.errors import Diagnostic, LeappError

VISIBLE_GPUS = "CUDA_VISIBLE_DEVICES"
_PACKAGES = ("torch", "numpy", "onnx", "onnxscript", "onnx_ir", "onnxruntime", "pillow", "anyascii")


@dataclass(frozen=True)
class Assignment:
    job: Job
    cache: str
    project: Project
    snapshot: Mapping[str, str]
    """The project's files, by path from its root."""
    variables: Mapping[str, str]
    toolchain: Mapping[str, str]

    @property
    def objects(self) -> set[str]:
        return {digest for files in (self.snapshot, *self.job.mounts.values()) for digest in files.values()}


@dataclass(frozen=True)
class Answer:
    result: TaskResult
    """After a failure, it has only the observations."""
    problems: tuple[Diagnostic, ...]
    printed: bytes
    seconds: float
    """Without the time that the job waited."""


class WorkerLostError(Exception):
    """The job's process was killed from outside, so another try may succeed."""


@functools.cache
def toolchain() -> dict[str, str]:
    versions = installed.versions()
    ours = {"Python": sys.version.split()[0], "leapp-build": installed.own_digest()[:12]}
    return ours | {name: versions.get(name, "none") for name in _PACKAGES}


def run_assignment(assignment: Assignment) -> Answer:
    began = time.monotonic() - waiting.so_far()
    for name, wanted in assignment.toolchain.items():
        if (found := toolchain().get(name)) != wanted:
            problem = f"a Ray worker has {name} {found}, and this machine has {wanted}"
            raise LeappError(problem, hint="install the same versions on every node, so that all give the same bytes")
    store, pool = _node()
    cache = SharedCache(assignment.cache, store)
    if not cache.fetch(assignment.objects):
        raise LeappError("a Ray worker cannot read the shared cache", hint="use a cache that every node can reach")
    with tempfile.TemporaryDirectory(dir=store.state.parent) as temporary:
        depth = max((Path(name).parts.count("..") for name in assignment.snapshot), default=0)
        root = Path(temporary, *["project"] * (depth + 1)).resolve()
        root.mkdir(parents=True)
        for name, digest in assignment.snapshot.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(store.path(digest), root / name)
        fingerprints, log = Fingerprints(replace(assignment.project, root=root), store.digests), Path(temporary, "log")
        # Ray names this task's GPUs in our environment, which the warm processes copied before that.
        given = {VISIBLE_GPUS: os.environ[VISIBLE_GPUS]} if VISIBLE_GPUS in os.environ else {}
        job, problems = replace(assignment.job, variables={**assignment.variables, **given}), tuple[Diagnostic, ...]()
        try:
            result = LocalExecutor(store, fingerprints, pool, os.cpu_count() or 1, threading.Event()).run(job, log)
            cache.upload(result.files.values())
        except JobFailedError as failure:
            if failure.killed:
                raise WorkerLostError from None
            result, problems = TaskResult(observed=failure.observed), failure.diagnostics
        return Answer(result, problems, log.read_bytes(), time.monotonic() - waiting.so_far() - began)


@functools.cache
def _node() -> tuple[Store, Pool]:
    """Ray reuses its worker processes, so each keeps its objects and its warm processes."""
    folder = Path(tempfile.mkdtemp(prefix="leapp-node-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Store(folder / STATE_FOLDER), Pool()
