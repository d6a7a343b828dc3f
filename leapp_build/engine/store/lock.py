"""One build at a time in a project. The system drops the lock with its holder, however that ends."""

from __future__ import annotations

import contextlib
import shutil
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from leapp_build.errors import Diagnostic
from leapp_build.ir.outcome import Progress


@contextlib.contextmanager
def exclusive(state: Path, progress: Progress) -> Iterator[None]:
    state.mkdir(parents=True, exist_ok=True)
    with (state / "lock").open("ab") as file:
        if not _try_lock(file.fileno()):
            progress.message(Diagnostic("waiting for another build of this project to finish", level="note"))
            while not _try_lock(file.fileno()):
                time.sleep(0.05)
        if not (state / ".gitignore").exists():
            (state / ".gitignore").write_bytes(b"*\n")
        shutil.rmtree(state / "tmp", ignore_errors=True)
        yield


def _try_lock(descriptor: int) -> bool:
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    return True
