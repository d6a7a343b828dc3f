"""Answers questions about files, folders, modules and the environment."""

from __future__ import annotations

import contextlib
import functools
import glob
import os
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from importlib.machinery import PathFinder, all_suffixes
from pathlib import Path

from leapp_build.engine.inputs import installed
from leapp_build.engine.inputs.paths import entries_of, parts_of
from leapp_build.engine.inputs.questions import Question
from leapp_build.engine.store.checked_json import digest_of
from leapp_build.engine.store.digests import ABSENT, FileDigests
from leapp_build.engine.store.local import STATE_FOLDER
from leapp_build.ir.checks import PICTURES_FOLDER
from leapp_build.reports.render import BUILT_IN
from leapp_build.runtime.checksums import SUMS_FILE

UNKNOWN = "unknown"
"""The answer for what a job saw and we did not. No later answer agrees with it."""
SHELL_VARIABLES = frozenset({"_", "PWD", "OLDPWD", "SHLVL", "COLUMNS", "LINES", "PYTHONHASHSEED"})
TF32_SWITCH = "NVIDIA_TF32_OVERRIDE"
"""Every worker sets it."""


@dataclass(frozen=True)
class Project:
    root: Path
    python_path: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    """Where builds write, relative to the root. Listings leave out what they write there."""

    def locate(self, spelled: str) -> str:
        return os.path.normpath(os.path.join(self.root, os.path.expanduser(spelled)))

    def resolved(self, paths: Iterable[str]) -> set[Path]:
        return {Path(self.locate(path)).resolve() for path in paths}

    def import_folders(self) -> list[str]:
        return [str(self.root), *map(self.locate, self.python_path)]

    def is_output(self, path: str) -> bool:
        parts = parts_of(path)
        if STATE_FOLDER in parts or "__pycache__" in parts:
            return True
        for output in self.output_paths:
            if (path + os.sep).startswith(output + os.sep):
                # Checkpoints may lie beside the bundles.
                top = path[len(output) + 1 :].partition(os.sep)[0]
                in_bundle = any(os.path.exists(os.path.join(output, inner, SUMS_FILE)) for inner in (top, ""))
                return in_bundle or top in ("", PICTURES_FOLDER, *BUILT_IN) or top.startswith(".")
        return False

    @functools.cached_property
    def output_paths(self) -> tuple[str, ...]:
        return tuple(map(self.locate, self.outputs))

    def shared_folder(self, path: str) -> str | None:
        """The nearest folder that holds both the project and `path`, unless that is `/` or the user's home."""
        with contextlib.suppress(ValueError):
            shared = Path(os.path.commonpath([path, self.root]))
            return None if shared in (shared.parent, Path.home()) else str(shared)
        return None

    @functools.cached_property
    def repository(self) -> Path:
        """The folder that moves with the project: its repository, or else its own."""
        return next((folder for folder in [self.root, *self.root.parents] if (folder / ".git").exists()), self.root)

    @functools.cached_property
    def _moving_folders(self) -> tuple[str, ...]:
        beside = (self.locate(each) for each in self.python_path if not os.path.isabs(os.path.expanduser(each)))
        return tuple(os.path.join(folder, "") for folder in (str(self.repository), *beside))

    def spell(self, path: str, *, relative: bool = False) -> str:
        """The absolute `path` as a question names it: relative if it moves with the project, else from `~` or `/`."""
        if relative or (path + os.sep).startswith(self._moving_folders):
            spelled = Path(os.path.relpath(path, self.root)).as_posix()
            return f"./{spelled}" if spelled.startswith("~") else spelled
        user = os.path.expanduser("~")
        return "~" + path[len(user) :] if path.startswith(user + os.sep) else path


@dataclass
class Observations:
    answers: dict[Question, str] = field(default_factory=dict)
    unhashed: dict[str, list[int] | None] = field(default_factory=dict)
    """The signature that each file had when it was opened. The build hashes these, as it remembers large files."""
    changed_by_job: set[Question] = field(default_factory=set)
    """Questions whose answers the job itself changed."""


class Fingerprints:
    """Remembers its answers, so one build sees one state until it calls `forget`."""

    def __init__(self, project: Project, digests: FileDigests | None = None) -> None:
        self.project = project
        self._digests = digests or FileDigests()
        self.answers: dict[Question, str] = {}
        self.touched: set[str] = set()
        """The paths that were asked about, also by jobs that failed."""
        self.rewritten: set[str] = set()
        """Those that jobs changed themselves."""

    def ask(self, question: Question) -> str:
        if (answer := self.answers.get(question)) is None:
            reply: Callable[..., str] = getattr(self, f"_{question.kind}")
            answer = self.answers[question] = reply(question.subject, *question.arguments)
            self.touched.update(filter(None, [question.path]))
        return answer

    def forget(self, questions: Iterable[Question]) -> None:
        for question in questions:
            self.answers.pop(question, None)

    def is_rewritten(self, question: Question) -> bool:
        """Whether a job may itself have changed the answer."""
        if question.kind not in ("list", "order"):
            return question.subject in self.rewritten
        inside = {name for folder, name in map(os.path.split, self.rewritten) if (folder or ".") == question.subject}
        return not inside <= set(question.arguments)

    @functools.cached_property
    def versions(self) -> dict[str, str]:
        return installed.versions()

    def matches(self, pattern: str) -> list[str]:
        """The files that a `deps` glob covers, with all that a matching folder holds."""
        found = glob.glob(os.path.expanduser(pattern), root_dir=self.project.root, recursive=True)
        paths = [Path(self.project.locate(name)) for name in found]
        files = {str(file) for path in paths for file in (path, *path.rglob("*")) if file.is_file()}
        return sorted(file for file in files if not self.project.is_output(file))

    def _file(self, path: str) -> str:
        return self._digests.of(self.project.locate(path))

    def _journal(self, path: str) -> str:
        """SQLite's write-ahead log, which holds the latest commits. Any reader creates an empty one."""
        return ABSENT if self._size(path) == "0" else self._file(path)

    def _stored_by_job(self, path: str, digest: str) -> str:
        """A file that the job looked for in vain and then wrote, as a cache is. It may be missing, but not differ."""
        return str(self._file(path) in (ABSENT, digest))

    def _two_spellings(self, path: str, other: str) -> str:
        """One path as relative and as absolute, which differ after a move. `other` may be missing, but not differ."""
        if self.project.locate(path) == self.project.locate(other) or self._kind(other) == ABSENT:
            return str(True)
        return str((self._file(path), self.names(path)) == (self._file(other), self.names(other)))

    def _kind(self, path: str) -> str:
        path = self.project.locate(path)
        return "folder" if os.path.isdir(path) else "file" if os.path.exists(path) else ABSENT

    def _size(self, path: str) -> str:
        return str(os.path.getsize(self.project.locate(path))) if self._kind(path) == "file" else ABSENT

    def _link(self, path: str) -> str:
        try:
            target = os.readlink(self.project.locate(path))
        except OSError:
            return ABSENT
        return self.project.spell(target) if os.path.isabs(target) else target

    def names(self, folder: str) -> list[str] | None:
        return self.without_outputs(folder, entries_of(self.project.locate(folder)))

    def without_outputs(self, folder: str, entries: list[str] | None) -> list[str] | None:
        def is_input(name: str) -> bool:
            return name != ".git" and not self.project.is_output(os.path.join(self.project.locate(folder), name))

        return entries and [entry for entry in entries if is_input(entry.rstrip("/"))]

    def _list(self, folder: str, *scratch: str) -> str:
        """The names in a folder, without those that the job itself writes there."""
        return listing_digest(self.names(folder), scratch)

    def _order(self, _: str, clock: str, *paths: str) -> str:
        """Files from oldest to newest. The times themselves do not count, so `touch` matters only if it reorders."""
        present = [path for path in paths if self._kind(path) != ABSENT]
        return order_digest({path: getattr(os.stat(self.project.locate(path)), clock) for path in present})

    def _module(self, path: str) -> str:
        """What an import finds under this name in this folder."""
        stem = self.project.locate(path)
        forms = [f"{inner}{suffix}" for inner in ("/__init__", "") for suffix in all_suffixes()]
        plain_folder = os.path.isdir(stem) and not self.project.is_output(stem)
        return next((form for form in forms if os.path.isfile(stem + form)), "folder" if plain_folder else ABSENT)

    def _import(self, name: str) -> str:
        """Where a top-level import leads if the project's own folders do not have the module."""
        for finder in sys.meta_path:
            if finder is PathFinder:
                spec = PathFinder.find_spec(name, installed.search_path())
            else:
                # Of the other finders only those of editable installs are the same in every process.
                spec = finder.find_spec(name, None) if "editable" in repr(finder).lower() else None
            if spec is not None:
                place = spec.origin or next(iter(spec.submodule_search_locations or ()), "")
                return "installed" if installed.is_installed(place) else self.project.spell(place)
        return ABSENT

    def _package(self, name: str) -> str:
        return self.versions.get(installed.normalized(name), ABSENT)

    def _env(self, name: str) -> str:
        return digest_of([name, os.environ[name]]) if name in os.environ and name != TF32_SWITCH else ABSENT

    def _variables(self, _: str) -> str:
        return digest_of(sorted(set(os.environ) - SHELL_VARIABLES - {TF32_SWITCH}))

    def _project_root(self, _: str) -> str:
        return digest_of(str(self.project.root))

    def _unseen(self, _: str) -> str:
        """The job may have read anything, so this never agrees with its answer, `UNKNOWN`."""
        return ABSENT


def listing_digest(names: list[str] | None, scratch: Iterable[str]) -> str:
    """`scratch` names are left out. If `.` is one, the job makes the folder, so missing counts as empty."""
    left_out = set(scratch)
    names = [] if names is None and "." in left_out else names
    return ABSENT if names is None else digest_of([name for name in names if name.rstrip("/") not in left_out])


def order_digest(times: dict[str, int]) -> str:
    ranks = {time: rank for rank, time in enumerate(sorted(set(times.values())))}
    return digest_of(sorted((ranks[time], path) for path, time in times.items()))
