"""Ends a job that runs past its time, with every process that it started."""

from __future__ import annotations

import contextlib
import faulthandler
import os
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

_PID_FILE = "pid"
_POLL_SECONDS = 0.05
_GRACE_SECONDS = 0.2
"""For the worker to write its stack to the log."""


def start(folder: Path, seconds: float) -> None:
    """The worker starts its own clock, so that loading torch does not count."""
    (folder / _PID_FILE).write_text(str(os.getpid()), "ascii")
    faulthandler.dump_traceback_later(seconds, file=sys.stderr)


def stop(folder: Path) -> None:
    """Also ends what the job left running, such as a simulator."""
    (folder / _PID_FILE).unlink(missing_ok=True)
    faulthandler.cancel_dump_traceback_later()
    _kill_tree(os.getpid())


@contextlib.contextmanager
def watchdog(folder: Path, seconds: float | None) -> Iterator[threading.Event]:
    """The build's side, as a worker that hangs in compiled code can run no Python. The event says that it struck."""
    ended, struck = threading.Event(), threading.Event()

    def watch(seconds: float) -> None:
        while not (folder / _PID_FILE).exists():
            if ended.wait(_POLL_SECONDS):
                return
        if not ended.wait(seconds + _GRACE_SECONDS):
            with contextlib.suppress(FileNotFoundError):
                pid = int((folder / _PID_FILE).read_bytes())
                struck.set()
                _kill_tree(pid)

    if seconds is not None:
        threading.Thread(target=watch, args=[seconds], daemon=True).start()
    try:
        yield struck
    finally:
        ended.set()


def _kill_tree(pid: int) -> None:
    """Spares this process."""
    import psutil

    with contextlib.suppress(psutil.Error):
        root = psutil.Process(pid)
        for process in [root] * (pid != os.getpid()) + root.children(recursive=True):
            with contextlib.suppress(psutil.Error):
                process.kill()
