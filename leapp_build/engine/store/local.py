"""The store in `.leapp/`. Nothing in it is trusted: what is missing or damaged is simply made again."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from leapp_build.bundle.publish import link_or_copy
from leapp_build.engine.store.digests import FileDigests, hash_file
from leapp_build.engine.store.sealed import digest_of, read_sealed, seal, write_whole

STATE_FOLDER = ".leapp"
FORMAT = "v1"
"""Another version's store lies in another folder, so it is ignored and never misread."""

_ALWAYS_HASHED = 256 * 1024

Files = Mapping[str, str]
"""Digests by relative path."""


@dataclass(frozen=True)
class Result:
    files: Files = field(default_factory=dict)
    data: Any = None
    observed: Mapping[str, str] = field(default_factory=dict)
    """What the job read besides its key's inputs: an answer for each question that a `World` can be asked."""


def questions_folder(key: str) -> str:
    return f"questions/{key[:2]}/{key}"


def record_path(key: str, observed: Mapping[str, str]) -> str:
    full = digest_of([key, sorted(observed.items())])
    return f"records/{full[:2]}/{full}"


def object_path(digest: str) -> str:
    return f"objects/{digest[:2]}/{digest}"


def index_entries(key: str, result: Result) -> dict[str, bytes]:
    """The small files through which a result is found: what to ask, and the record under the answers."""
    questions = sorted(result.observed)
    entries = {record_path(key, result.observed): seal(vars(result))}
    return entries | ({f"{questions_folder(key)}/{digest_of(questions)}": seal(questions)} if questions else {})


def candidates(
    key: str, ask: Callable[[str], str], names: Callable[[str], list[str]], read: Callable[[str], Any]
) -> Iterator[Result]:
    """The recorded results whose observations hold now, in the store that `names` lists and `read` reads."""
    if plain := read(record_path(key, {})):
        yield Result(**plain)
    for name in names(questions_folder(key)):
        questions = read(f"{questions_folder(key)}/{name}")
        if questions and (record := read(record_path(key, {question: ask(question) for question in questions}))):
            yield Result(**record)


class Store:
    def __init__(self, state: Path) -> None:
        self.state = state
        self.folder = state / FORMAT
        self.digests = FileDigests(self.folder / "digests")

    def find(self, key: str, ask: Callable[[str], str]) -> Result | None:
        found = candidates(key, ask, self._names, lambda name: read_sealed(self.folder / name))
        return next(filter(self.holds, found), None)

    def record(self, key: str, result: Result) -> None:
        for name, content in index_entries(key, result).items():
            write_whole(self.folder / name, content)

    def holds(self, result: Result) -> bool:
        return all(map(self.has, result.files.values()))

    def path(self, digest: str) -> Path:
        return self.folder / object_path(digest)

    def has(self, digest: str) -> bool:
        path = f"{self.folder}/{object_path(digest)}"
        try:
            status = os.stat(path)
            large = status.st_size > _ALWAYS_HASHED
            if large and status.st_mtime == _stamp(status.st_size):
                return True
            if hash_file(path) != digest:
                return False
        except OSError:
            return False
        if large:
            _vouch(path)
        return True

    def doubt(self, files: Files) -> None:
        """Have these objects hashed before their next use."""
        for digest in files.values():
            with contextlib.suppress(OSError):
                os.utime(self.path(digest))

    def take(self, file: Path) -> str:
        """Move a file in."""
        digest = hash_file(file)
        if not self.has(digest):
            # A link may lead to a user's file, which they go on editing and whose times are not ours to set.
            if file.is_symlink() or file.stat().st_nlink > 1:
                file = Path(shutil.copyfile(file, self.scratch_path()))
                digest = hash_file(file)
            _vouch(file)
            self.path(digest).parent.mkdir(parents=True, exist_ok=True)
            file.replace(self.path(digest))
        return digest

    def copy_in(self, file: Path) -> str:
        digest = self.digests.of(file)
        return digest if self.has(digest) else self.take(Path(shutil.copyfile(file, self.scratch_path())))

    def take_folder(self, folder: Path) -> dict[str, str]:
        files = sorted(path for path in folder.rglob("*") if path.is_file())
        return {path.relative_to(folder).as_posix(): self.take(path) for path in files}

    def mount(self, files: Files, folder: Path) -> None:
        """Lay objects out under their names, for reading."""
        folder.mkdir(parents=True, exist_ok=True)
        for name, digest in files.items():
            link_or_copy(self.path(digest), folder / name)

    def scratch_path(self) -> Path:
        (self.state / "tmp").mkdir(parents=True, exist_ok=True)
        return self.state / "tmp" / os.urandom(8).hex()

    @contextlib.contextmanager
    def scratch(self) -> Iterator[Path]:
        folder = self.scratch_path()
        folder.mkdir()
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def _names(self, folder: str) -> list[str]:
        try:
            return sorted(os.listdir(self.folder / folder))
        except OSError:
            return []


def _stamp(size: int) -> int:
    """The mtime of an object that has been verified. Any write replaces it, so large objects are hashed once."""
    return 10**9 + 2 * (size % 100_000_007)


def _vouch(path: str | Path) -> None:
    with contextlib.suppress(OSError):
        stamp = _stamp(os.stat(path).st_size)
        os.utime(path, (stamp, stamp))
