"""The SHA-256 of files, remembered for as long as their size, inode and times stay the same."""

from __future__ import annotations

import os
import stat
import time
from pathlib import Path

from leapp_build.engine.store.checked_json import encode_checked, read_checked, write_atomically
from leapp_build.runtime.checksums import file_digests

ABSENT = "absent"
HAS_CHANGE_TIME = os.name != "nt"
"""On Windows, `st_ctime` is when the file was created. There each build hashes its files again."""
_SECOND = 10**9
_WORTH_REMEMBERING = 64 * 1024


def hash_file(path: str | Path) -> str:
    return file_digests(path, "sha256")[0]


def signature(path: str | Path) -> list[int] | None:
    """Changes with every write. The change time is what catches an edit that restores size and mtime."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    if not stat.S_ISREG(status.st_mode):
        return None
    changed = status.st_ctime_ns if HAS_CHANGE_TIME else status.st_mtime_ns
    return [status.st_size, status.st_ino, status.st_mtime_ns, changed]


class FileDigests:
    def __init__(self, memory: Path | None = None) -> None:
        self._memory = memory
        self._known: dict[str, tuple[list[int], str]] = (HAS_CHANGE_TIME and memory and read_checked(memory)) or {}
        self._learned = False

    def of(self, path: str | Path) -> str:
        before, began = signature(path), time.time_ns()
        if before is None:
            return ABSENT
        known = self._known.get(str(path))
        if known and known[0] == before:
            return known[1]
        try:
            digest = hash_file(path)
        except OSError:
            return ABSENT
        # A second write within one tick of the file system's clock would leave the signature as it is.
        tick = _SECOND // 50 if before[-1] % _SECOND else 2 * _SECOND
        if began - before[-1] > tick and signature(path) == before:
            self._remember(path, before, digest)
        return digest

    def learn(self, path: Path, digest: str) -> None:
        """For a file that we have just written."""
        if found := signature(path):
            self._remember(path, found, digest)

    def forget(self, path: Path) -> None:
        self._learned |= self._known.pop(str(path), None) is not None

    def _remember(self, path: str | Path, found: list[int], digest: str) -> None:
        if HAS_CHANGE_TIME and found[0] >= _WORTH_REMEMBERING:
            self._known[str(path)] = (found, digest)
            self._learned = True

    def save(self) -> None:
        if self._memory and self._learned:
            alive = {path: known for path, known in list(self._known.items()) if os.path.exists(path)}
            write_atomically(self._memory, encode_checked(alive))
