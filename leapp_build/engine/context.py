"""What the steps of one build share."""

from __future__ import annotations

import contextlib
import functools
import platform
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from leapp_build.engine.inputs import installed
from leapp_build.engine.inputs.fingerprints import Fingerprints, Project
from leapp_build.engine.inputs.questions import Question
from leapp_build.engine.store.local import Ask, Store, TaskResult
from leapp_build.engine.workers import waiting
from leapp_build.engine.workers.job import Executor, Job
from leapp_build.reports.outcome import Progress

if TYPE_CHECKING:
    from leapp_build.engine.store.shared import SharedCache


@dataclass(frozen=True)
class BuildOptions:
    jobs: int = 0
    """0 is as many as there are cores."""
    force: bool = False
    keep_going: bool = False
    dry_run: bool = False
    locked: bool = False
    cache: str | None = None
    cache_read_only: bool = False
    executor: str = "local"
    traces_only: bool = False
    validate: bool = True
    picture: bool = True


@dataclass
class Context:
    options: BuildOptions
    store: Store
    fingerprints: Fingerprints
    output: Path
    executor: Executor
    progress: Progress
    stopping: threading.Event
    shared: SharedCache | None = None
    began: float = field(default_factory=time.monotonic)
    idle_work: list[Callable[[], None]] = field(default_factory=list)
    """Work to do in the background once a job has started, when this process would only wait."""
    _making: dict[str, threading.Lock] = field(default_factory=dict)

    @property
    def project(self) -> Project:
        return self.fingerprints.project

    @functools.cached_property
    def toolchain(self) -> dict[str, str]:
        """Inputs of every step."""
        python = f"{sys.version.split()[0]} {sys.platform} {platform.machine()}"
        return {"leapp-build": installed.own_digest(self.store.digests), "Python": python}

    def versions(self, *packages: str) -> dict[str, str]:
        return {f"the version of {name}": self.fingerprints.ask(Question("package", name)) for name in packages}

    def execute(self, job: Job, log: Path) -> TaskResult:
        with contextlib.suppress(IndexError):
            threading.Thread(target=self.idle_work.pop(), daemon=True).start()
        return self.executor.run(job, log)

    @property
    def forcing(self) -> Ask | None:
        """Under `--force`, the answers for which new results replace stored ones."""
        return self.fingerprints.ask if self.options.force else None

    def find(self, key: str) -> TaskResult | None:
        if self.options.force:
            return None
        if found := self.store.find(key, self.fingerprints.ask):
            return found
        return self.shared.find(key, self.fingerprints.ask, fetch=not self.options.dry_run) if self.shared else None

    def obtain(self, key: str, make: Callable[[], TaskResult]) -> tuple[TaskResult, bool]:
        """The result for a key, and whether it had to be made. Of the steps that share a key, one makes it."""
        with waiting.for_turn(self._making.setdefault(key, threading.Lock())):
            found = self.find(key)
            result = found or make()
            self.store.record(key, result, displace=self.forcing)
            return result, found is None
