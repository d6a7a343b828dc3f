"""The SHA-256 of files, remembered for as long as their size, inode and times stay the same."""

from __future__ import annotations

import os
import stat
import time
from collections.abc import Sequence
from pathlib import Path

from leapp_build.engine.store.checked_json import digest_of, encode_checked, read_checked, write_atomically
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


def _is_settled(found: list[int], now: int) -> bool:
    """A second write within one tick of the file system's clock would leave the signature as it is."""
    return now - found[-1] > (_SECOND // 50 if found[-1] % _SECOND else 2 * _SECOND)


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
        if _is_settled(before, began) and signature(path) == before:
            self._remember(path, before, digest)
        return digest

    def of_all(self, folder: str, paths: Sequence[str]) -> str:
        """Of the contents of many small files, in any order. It is remembered as one, under their folder."""
        before, began = [*map(signature, paths)], time.time_ns()
        mark = [int(digest_of(repr(before)), 16)]
        if (known := self._known.get(folder)) and known[0] == mark:
            return known[1]
        digest = digest_of(sorted(hash_file(p) if found else ABSENT for p, found in zip(paths, before, strict=True)))
        if HAS_CHANGE_TIME and all(_is_settled(found, began) for found in before if found):
            self._known[folder], self._learned = (mark, digest), True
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
