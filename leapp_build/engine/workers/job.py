"""One call of a stage, as data that can cross to another process or machine."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from leapp_build.engine.inputs.fingerprints import Observations, Project
from leapp_build.engine.inputs.questions import Question
from leapp_build.engine.store.local import Files, TaskResult
from leapp_build.errors import Diagnostic, LeappError

JOB_FILE, REPLY_FILE, LOG_FILE = "job.pickle", "reply.pickle", "log"

Preloads = tuple[str, ...]
"""What a job's process has loaded beforehand, in order: names in `warm_up`."""


@dataclass(frozen=True)
class Job:
    function: str
    """`module:function`. It is called with a Workspace and the arguments, and returns the result's data."""
    arguments: tuple[Any, ...]
    preloads: Preloads
    mounts: Mapping[str, Files] = field(default_factory=dict)
    observed: bool = False
    """Whether it reads the user's files, and so runs inside the project and is watched."""
    large_inputs: tuple[str, ...] = ()
    """Project files that it is known to load."""
    declared: tuple[Question, ...] = ()
    """What leapp.yaml's `deps` and `env` say that it reads, which the hooks may not see."""
    variables: Mapping[str, str] = field(default_factory=dict)
    """Environment variables to set, on a machine that lacks them."""
    timeout: float | None = None
    """In seconds."""
    gpus: float = 0
    """How many a cluster must set aside for it."""


@dataclass(frozen=True)
class Workspace:
    folder: Path
    project: Project
    threads: int

    @property
    def out(self) -> Path:
        return self.folder / "out"

    def mount(self, name: str) -> Path:
        return self.folder / "in" / name


@dataclass
class Reply:
    data: Any = None
    observations: Observations = field(default_factory=Observations)
    problems: tuple[Diagnostic, ...] = ()


class InputChangedError(Exception):
    """Something that a job read changed while it ran, so its result stands for no state of the project."""


class JobFailedError(LeappError):
    observed: Mapping[Question, str] = {}
    """What it had read by then."""
    killed = False
    """Whether the system ended it, rather than its own code."""


class StoppedError(Exception):
    """The build ended before the job began."""


class Executor(Protocol):
    def run(self, job: Job, log: Path) -> TaskResult: ...

    def prepare(self, preloads: Preloads) -> None:
        """A job with these preloads is likely to come."""
