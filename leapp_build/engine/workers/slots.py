"""How many jobs run at once: no more than `-j`, and no more than memory allows."""

from __future__ import annotations

import contextlib
import math
import os
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

_CGROUP = Path("/sys/fs/cgroup")


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with contextlib.suppress(OSError, ValueError):
        quota, period = map(int, (_CGROUP / "cpu.max").read_bytes().split())
        return min(cores, math.ceil(quota / period))
    return cores


def free_memory() -> int:
    import psutil

    free = psutil.virtual_memory().available
    with contextlib.suppress(OSError, ValueError, KeyError):
        counters = dict(line.split() for line in (_CGROUP / "memory.stat").read_bytes().splitlines())
        return min(free, int((_CGROUP / "memory.max").read_bytes()) - int(counters[b"anon"]))
    return free


class Slots:
    def __init__(self, jobs: int, free: Callable[[], int] = free_memory) -> None:
        self._jobs, self._free = jobs, free
        self._running: list[int] = []
        self._budget = 0
        self._changed = threading.Condition()

    @contextlib.contextmanager
    def claim(self, memory: int) -> Iterator[int]:
        """Waits for room, and gives the job's share of the threads. A job may always run alone."""
        with self._changed:
            self._changed.wait_for(lambda: not self._running or self._fits(memory))
            if not self._running:
                self._budget = self._free()
            self._running.append(memory)
        try:
            yield max(1, usable_cores() // self._jobs)
        finally:
            with self._changed:
                self._running.remove(memory)
                self._changed.notify_all()

    def _fits(self, memory: int) -> bool:
        return len(self._running) < self._jobs and sum(self._running) + memory <= self._budget
