"""One build at a time in a project. The system drops the lock with its holder, however that ends."""

from __future__ import annotations

import contextlib
import itertools
import os
import shutil
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from leapp_build.engine.store.checked_json import clear_path
from leapp_build.errors import Diagnostic, LeappError
from leapp_build.reports.outcome import Progress


@contextlib.contextmanager
def exclusive(state: Path, progress: Progress) -> Iterator[None]:
    if os.path.lexists(state) and not state.is_dir():
        raise LeappError(f"{state} is not a folder, so the store cannot go there", hint="move or delete it")
    with _locked(state / "lock", progress):
        if not (state / ".gitignore").exists():
            (state / ".gitignore").write_bytes(b"*\n")
        shutil.rmtree(state / "tmp", ignore_errors=True)
        for folder in ("tmp", "logs"):
            clear_path(state / folder / "file")
        yield


def _locked(path: Path, progress: Progress) -> IO[bytes]:
    """Opens the file anew for each try, as `leapp clean --all` deletes it."""
    for attempt in itertools.count():
        clear_path(path)
        file = path.open("ab")
        with contextlib.suppress(FileNotFoundError):
            if _try_lock(file.fileno()) and os.path.samestat(os.fstat(file.fileno()), path.stat()):
                break
        file.close()
        if attempt == 0:
            progress.message(Diagnostic("waiting for another build of this project to finish", level="note"))
        time.sleep(0.05)
    return file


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
