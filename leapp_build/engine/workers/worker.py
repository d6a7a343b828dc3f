"""Runs one job in this process, which then exits."""

from __future__ import annotations

import dataclasses
import errno
import faulthandler
import importlib
import os
import pickle
import pkgutil
import sys
import traceback
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any, NoReturn

from leapp_build.engine.inputs import syscalls
from leapp_build.engine.inputs.fingerprints import TF32_SWITCH, Project
from leapp_build.engine.inputs.observer import Observer
from leapp_build.engine.inputs.questions import subjects
from leapp_build.engine.workers import deadline
from leapp_build.engine.workers.job import JOB_FILE, LOG_FILE, REPLY_FILE, Job, Reply, Workspace
from leapp_build.errors import Diagnostic, LeappError


def work(folder: Path) -> NoReturn:
    status = 1
    try:
        _redirect_output(folder / LOG_FILE)
        job, workspace = pickle.loads((folder / JOB_FILE).read_bytes())
        system_calls = syscalls.watch() if job.observed else None  # This may fork.
        pid = os.getpid()
        reply = _run(job, workspace, system_calls)
        if os.getpid() == pid:
            (folder / REPLY_FILE).write_bytes(pickle.dumps(reply))
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        # Neither threads nor exit handlers of user code may keep the process alive.
        os._exit(status)


def _run(job: Job, workspace: Workspace, system_calls: syscalls.Log | None) -> Reply:
    reply = Reply()
    os.chdir(workspace.project.root)
    os.environ.update(job.variables)
    os.environ[TF32_SWITCH] = "0"  # It holds even if the user's code switches TF32 on again.
    function = pkgutil.resolve_name(job.function)
    if job.timeout:
        deadline.start(workspace.folder, job.timeout)
    if job.observed:
        from leapp_build.engine.inputs.hooks import Hooks

        _enter(workspace.project)
        importlib.import_module("leapp_build.api.alias").install()
        observer = Observer(workspace.project)
        hooks = Hooks(observer, system_calls, has_deps=bool(subjects(job.declared, "file")))
        hooks.install()
    try:
        reply.data = function(workspace, *job.arguments)
    except BaseException as error:
        traceback.print_exc()
        reply.problems = _problems(error)
    if job.observed:
        hooks.stop()
    if job.timeout:
        deadline.stop(workspace.folder)
    if job.observed:
        reply.observations = observer.finish(_strings(job.arguments))
    return reply


def _enter(project: Project) -> None:
    """Make imports resolve as they do for a script in the project's folder."""
    folders = project.import_folders()
    sys.path[:0] = folders
    importlib.invalidate_caches()
    for name in {module.name for module in pkgutil.iter_modules(folders)} & sys.modules.keys():
        loaded, local = getattr(sys.modules[name], "__spec__", None), PathFinder.find_spec(name, folders)
        if loaded and local and loaded.has_location and loaded.origin != local.origin and name != "leapp_build":
            for each in [each for each in sys.modules if each.partition(".")[0] == name]:
                del sys.modules[each]


def _strings(value: Any) -> list[str]:
    if dataclasses.is_dataclass(value):
        value = [getattr(value, field.name) for field in dataclasses.fields(value) if field.compare]
    if isinstance(value, (dict, list, tuple)):
        return [text for item in (value.values() if isinstance(value, dict) else value) for text in _strings(item)]
    return [value] if isinstance(value, str) else []


def _problems(error: BaseException) -> tuple[Diagnostic, ...]:
    if isinstance(error, LeappError):
        return error.diagnostics
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return (Diagnostic(f"a file could not be written: {error.strerror}", hint="free some space and build again"),)
    summary = "".join(traceback.format_exception_only(error)).strip().splitlines()
    return (Diagnostic(summary[0], details="\n".join(summary[1:12]), hint="the task's log has the traceback"),)


def _redirect_output(log: Path) -> None:
    descriptor = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)
    sys.stdout = sys.stderr = open(descriptor, "w", 1, "utf-8", "backslashreplace")  # noqa: SIM115
    faulthandler.enable(sys.stderr)
