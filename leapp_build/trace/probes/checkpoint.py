"""A copy of the process as it was at an entry's first annotation, so that its probes need not repeat its set-up.

The copy waits. For each run it forks again, and the new process goes on with the entry under a `Prober`, which asks
this one for its inputs.
"""

from __future__ import annotations

import contextlib
import os
import random
import sys
import warnings
from collections.abc import Callable, Iterator
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

import torch

from leapp_build.aten.private.dispatch import mode_depths
from leapp_build.code_owner import owner_of
from leapp_build.trace.annotations import Listener, Values
from leapp_build.trace.frames import stack
from leapp_build.trace.patches import table
from leapp_build.trace.patches.apply import applied
from leapp_build.trace.probes.evidence import FailedElsewhere
from leapp_build.trace.probes.prober import Prober, StopProbing

_REACHES_OUT = ("os.", "shutil.", "subprocess.", "socket.", "sqlite3.", "mmap.", "_thread.start")


class NeedsFreshRun(Exception):
    """The entry's ticks reach outside their process, where the copy's view may be out of date."""


class Checkpoint:
    def __init__(self) -> None:
        torch.ones(1 << 16).add_(1)  # torch's own threads start now, and so do not count as the entry's.
        self._before = _resources()
        self._process: int | None = None
        self._is_copy = False

    def __enter__(self) -> Checkpoint:
        return self

    def __exit__(self, *exception: object) -> None:
        self._drop()

    @property
    def is_taken(self) -> bool:
        return self._process is not None

    def listener(self, session: Listener, end_session: Callable[[], None]) -> Any:
        """It passes the annotations on to the session, and takes the checkpoint at the first input."""
        self._drop()
        depths = mode_depths()
        return _Relay(session, lambda: self._take(end_session) if mode_depths() == depths else None, self._end_run)

    def run(self, prober: Prober) -> BaseException | None:
        """The error with which the entry ended, if any."""
        self._pipe.send((prober.wanted, list(prober.noisy.values())))
        while True:
            kind, content = self._pipe.recv()
            if kind == "choose":
                self._pipe.send(prober.choose(*content))
            elif kind == "exited":
                raise NeedsFreshRun
            else:
                prober.ticks, prober.open, error = content
                self._pipe.recv()
                return error  # type: ignore[no-any-return]

    @contextlib.contextmanager
    def ending_runs(self) -> Iterator[None]:
        """Around the entry. A copy goes no further."""
        try:
            yield
        except BaseException as error:
            self._end_run(error)
            raise
        self._end_run(None)

    def _end_run(self, error: BaseException | None) -> None:
        if self._is_copy:
            try:
                self._is_copy = False
                failure = error and FailedElsewhere.of(error)
                self._pipe.send(("ended", (self._prober.ticks, self._prober.open, failure)))
            finally:
                os._exit(0)

    def _take(self, end_session: Callable[[], None]) -> Prober | None:
        if sys.platform != "linux" or torch.cuda.is_initialized() or _resources() - self._before:
            return None
        (ours, theirs), state = Pipe(), random.getstate()
        if process := _fork():
            self._process, self._pipe = process, ours
            theirs.close()
            return None
        self._pipe, self._is_copy = theirs, True
        ours.close()
        try:
            while True:
                request = theirs.recv()
                if not (process := _fork()):
                    break
                os.waitpid(process, 0)
                theirs.send(("exited", None))
            end_session()
            random.setstate(state)  # A fork seeds it anew.
            torch.set_num_threads(1)  # The others were not copied.
            self._prober = Prober(self._choose, *request)
            self._patches = applied(table.supplied_noise(bool(self._prober.noisy)))
            sys.addaudithook(self._audit)
        except BaseException:
            os._exit(0)
        return self._prober

    def _choose(self, *question: Any) -> Any:
        self._pipe.send(("choose", question))
        return self._pipe.recv()

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if self._is_copy and (event == "open" or event.startswith(_REACHES_OUT)):
            path = arguments[0] if event in ("open", "os.listdir") else None
            is_source = any(frame.f_code.co_filename == path for frame in stack())  # Read to show a line.
            if not isinstance(path, str) or (owner_of(path) == "user" and not is_source):
                os._exit(0)

    def _drop(self) -> None:
        if self._process is not None:
            self._pipe.close()
            os.waitpid(self._process, 0)
            self._process = None


class _Relay:
    def __init__(self, target: Listener, take: Callable[[], Prober | None], end: Callable[[None], None]) -> None:
        self._target, self._take, self._end = target, [take], end

    def __getattr__(self, name: str) -> Any:
        return getattr(self._target, name)

    def inputs(self, node: str, values: Values) -> dict[str, Any]:
        return self._declare("inputs", node, values)

    def state(self, node: str, values: Values) -> dict[str, Any]:
        return self._declare("state", node, values)

    def _declare(self, method: str, node: str, values: Values) -> dict[str, Any]:
        if self._take:
            self._target = self._take.pop()() or self._target
        try:
            found: dict[str, Any] = getattr(self._target, method)(node, values)
        except StopProbing:
            self._end(None)  # At once: the entry's clean-up has run in the process that traced it.
            raise
        return found


def _resources() -> set[Any]:
    """What a fork would share or lose: threads, child processes, and open files and sockets."""
    if sys.platform != "linux":
        return set()
    found = set[Any](os.listdir("/proc/self/task"))
    with contextlib.suppress(OSError):
        found.update(Path("/proc/thread-self/children").read_bytes().split())
    for number in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            found.add((number, os.fstat(int(number)).st_ino))
    return found


def _fork() -> int:
    for stream in (sys.stdout, sys.stderr):
        stream.flush()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # Of the threads that were there before the entry.
        return os.fork()
