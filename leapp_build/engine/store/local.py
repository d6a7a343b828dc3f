"""The store in `.leapp/`. Nothing in it is trusted: what is missing or damaged is simply made again."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from leapp_build.bundle.publish import link_or_copy
from leapp_build.engine.inputs.questions import Question
from leapp_build.engine.store.checked_json import STATE_FOLDER as STATE_FOLDER
from leapp_build.engine.store.checked_json import clear_path, digest_of, encode_checked, read_checked, write_atomically
from leapp_build.engine.store.digests import FileDigests, hash_file, signature

FORMAT = "v2"
"""Another version's store lies in another folder, so it is ignored and never misread."""

Files = Mapping[str, str]
"""Digests by relative path."""
Ask = Callable[[Question], str]


@dataclass(frozen=True)
class TaskResult:
    files: Files = field(default_factory=dict)
    data: Any = None
    observed: Mapping[Question, str] = field(default_factory=dict)
    """What the job read besides its key's inputs."""

    def to_json(self) -> dict[str, Any]:
        return {"files": self.files, "data": self.data, "observed": list(self.observed.items())}

    @staticmethod
    def from_json(data: Mapping[str, Any]) -> TaskResult:
        return TaskResult(
            data["files"], data["data"], {Question.from_json(each): was for each, was in data["observed"]}
        )


def questions_folder(key: str) -> str:
    return f"questions/{key[:2]}/{key}"


def record_path(key: str, observed: Mapping[Question, str]) -> str:
    full = digest_of([key, sorted(observed.items())])
    return f"records/{full[:2]}/{full}"


def object_path(digest: str) -> str:
    return f"objects/{digest[:2]}/{digest}"


def index_entries(key: str, result: TaskResult) -> dict[str, bytes]:
    """The small files through which a result is found: what to ask, and the record under the answers."""
    questions = sorted(result.observed)
    entries = {record_path(key, result.observed): encode_checked(result.to_json())}
    return entries | (
        {f"{questions_folder(key)}/{digest_of(questions)}": encode_checked(questions)} if questions else {}
    )


def candidates(
    key: str, ask: Ask, names: Callable[[str], list[str]], read: Callable[[str], Any]
) -> Iterator[tuple[str, TaskResult]]:
    """The records whose observations hold now, by path, in the store that `names` lists and `read` reads."""

    def paths() -> Iterator[str]:
        yield record_path(key, {})
        for name in names(questions_folder(key)):
            if questions := [*map(Question.from_json, read(f"{questions_folder(key)}/{name}") or ())]:
                yield record_path(key, {question: ask(question) for question in questions})

    for path in paths():
        if record := read(path):
            # A record that has replaced another lies under that one's answers, and may have further ones.
            result = TaskResult.from_json(record)
            if all(ask(question) == answer for question, answer in result.observed.items()):
                yield path, result


def displacing(found: Iterable[tuple[str, TaskResult]], result: TaskResult) -> dict[str, bytes]:
    """The records to write so that `result` is found in place of each of these."""
    return dict.fromkeys((path for path, _ in found), encode_checked(result.to_json()))


class Store:
    def __init__(self, state: Path) -> None:
        self.state = state
        self.folder = state / FORMAT
        self.digests = FileDigests(self.folder / "digests")
        self._verified: dict[str, list[int]] = {}
        """The objects that this process has hashed, with their signatures less the change time, which a link alters."""
        self._mounted: dict[Path, Files] = {}

    def find(self, key: str, ask: Ask) -> TaskResult | None:
        return next((result for _, result in self._candidates(key, ask) if self.holds(result)), None)

    def record(self, key: str, result: TaskResult, *, displace: Ask | None = None) -> None:
        """With `displace`, it takes the place of every result that these answers would find."""
        displaced = displacing(self._candidates(key, displace), result) if displace else {}
        for name, content in (index_entries(key, result) | displaced).items():
            write_atomically(self.folder / name, content)

    def _candidates(self, key: str, ask: Ask) -> Iterator[tuple[str, TaskResult]]:
        return candidates(key, ask, self._names, lambda name: read_checked(self.folder / name))

    def holds(self, result: TaskResult) -> bool:
        return all(map(self.has, result.files.values()))

    def path(self, digest: str) -> Path:
        return self.folder / object_path(digest)

    def has(self, digest: str) -> bool:
        path = f"{self.folder}/{object_path(digest)}"
        found = signature(path)
        if found and (self._verified.get(digest) == found[:-1] or self.digests.of(path) == digest):
            self._verified[digest] = found[:-1]
            return True
        return False

    def recheck(self, files: Files) -> None:
        """After a failure that damage could explain: have these objects hashed again before their next use."""
        for digest in files.values():
            self._verified.pop(digest, None)
            self.digests.forget(self.path(digest))

    def take(self, file: Path) -> str:
        """Move a file in."""
        digest = hash_file(file)
        if not self.has(digest):
            # A link may lead to a user's file, which they go on editing.
            if file.is_symlink() or file.stat().st_nlink > 1:
                file = Path(shutil.copyfile(file, self.scratch_path()))
                digest = hash_file(file)
            clear_path(self.path(digest))
            file.replace(self.path(digest))
            self._verified[digest] = (signature(self.path(digest)) or [])[:-1]
            self.digests.learn(self.path(digest), digest)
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
        self._mounted[folder] = files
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
            for mount in [mount for mount in list(self._mounted) if mount.is_relative_to(folder)]:
                self._note_new_times(self._mounted.pop(mount))

    def _note_new_times(self, files: Files) -> None:
        """Linking an object alters its change time. Note the new one, so that the next build need not hash it."""
        for digest in files.values():
            if (found := signature(self.path(digest))) and found[:-1] == self._verified.get(digest):
                self.digests.learn(self.path(digest), digest)

    def _names(self, folder: str) -> list[str]:
        try:
            return sorted(os.listdir(self.folder / folder))
        except OSError:
            return []
