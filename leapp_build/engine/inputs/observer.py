"""Collects, inside a worker, what a job reads. The hooks that feed it are in `hooks`."""

from __future__ import annotations

import json
import mmap
import os
import re
import sys
import tempfile
import time
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from pathlib import Path

from leapp_build import resources
from leapp_build.engine.inputs import installed
from leapp_build.engine.inputs.world import Observations, Project, World, listing_digest, order_digest
from leapp_build.engine.store.digests import ABSENT, hash_file, signature

_SYSTEM = ("/proc/", "/sys/", "/dev/")
_SIDE_FILE = re.compile(rb"\n\x08location\x12(?:([\x00-\x7f])|([\x80-\xff])([\x00-\x7f]))", re.DOTALL)
_LARGEST_TEXT = 1 << 20


class Observer:
    def __init__(self, project: Project) -> None:
        self.project = project
        self.world = World(project)
        self._seen = Observations()
        self._began = time.time_ns()
        self._scratch: set[str] = set()
        self._new_folders: tuple[str, ...] = ()
        self._missed_then_made: dict[str, str] = {}
        self._listings: dict[str, list[str] | None] = {}
        self._times: dict[str, dict[str, int]] = {}
        self._twins: dict[str, str] = {}
        landmarks = [project.root, Path.home(), Path(tempfile.gettempdir()), Path(sys.prefix)]
        self._always_there = {str(folder) for landmark in landmarks for folder in (landmark, *landmark.parents)}

    def ask(self, question: str) -> str:
        return self._seen.answers.setdefault(question, self.world.ask(question))

    def spell(self, given: str) -> str | None:
        """The subject for a path as the job gave it, or None if it is no input."""
        path = _absolute(given)
        ours = path.startswith((*_SYSTEM, *self._new_folders, str(resources.TEMPLATES), str(resources.SCHEMAS)))
        if ours or path in self._scratch or installed.is_installed(path) or "/.leapp/" in path or "\0" in path:
            return None
        from_root = not os.path.isabs(given) and Path.cwd().is_relative_to(self.project.home)
        return self.project.spell(path, relative=from_root or given.startswith(f"{self.project.root}{os.sep}"))

    def read(self, given: str) -> None:
        subject, path = self.spell(given), _absolute(given)
        if subject is None or os.path.isdir(path) or f"file:{subject}" in self._seen.answers:
            return
        if subject not in self._seen.unhashed:
            self._seen.unhashed[subject] = signature(path)
            if os.path.isabs(subject) or subject.startswith("~"):
                self._twins[subject] = path
            if path.endswith(".onnx"):
                for name in _side_files(path):
                    self.read(os.path.join(os.path.dirname(given), name))

    def write(self, given: str, *, whole: bool) -> None:
        """Call before the write. A file that the job writes whole is scratch from then on."""
        if (subject := self.spell(given)) is None:
            return
        path, file, kind = _absolute(given), f"file:{subject}", f"kind:{subject}"
        if subject in self._seen.unhashed:
            was = self._seen.unhashed.pop(subject)
            if was is None or was[-1] < self._began:  # Else a subprocess of the job made it.
                self._seen.answers[file] = hash_file(path) if was and was == signature(path) else ABSENT
        if ABSENT in (self._seen.answers.get(file), self._seen.answers.get(kind)):
            self._missed_then_made[subject] = path
        self._seen.own_doing |= {file, kind, f"size:{subject}"}
        if whole or not os.path.exists(path):
            self._scratch.add(path)

    def make_folder(self, given: str) -> None:
        path = _absolute(given)
        self._seen.answers.pop(f"kind:{self.spell(given)}", None)
        if not os.path.exists(path):
            self._new_folders += (path + os.sep,)
            self._scratch.add(path)
        self._always_there.add(path)

    def look(self, kind: str, given: str, *, by_user: bool) -> None:
        """A `kind`, `size` or `link` question. A library's looks outside the project are about the machine."""
        subject, path = self.spell(given), _absolute(given)
        about_machine = not by_user and kind != "link" and not Path(path).is_relative_to(self.project.home)
        if subject is not None and not about_machine and (kind == "link" or path not in self._always_there):
            self.ask(f"{kind}:{subject}")

    def look_at_time(self, given: str, clock: str) -> None:
        if (subject := self.spell(given)) is not None and os.path.exists(given):
            self._times.setdefault(clock, {}).setdefault(subject, getattr(os.stat(given), clock))

    def list_folder(self, given: str) -> None:
        subject = self.spell(given)
        if subject is not None and subject not in self._listings and not self.project.is_output(_absolute(given)):
            self._listings[subject] = self.world.names(subject)

    def search(self, name: str, folders: list[str], *, beyond: bool) -> None:
        """An import looked for `name` in `folders`, and then, if `beyond`, among what is installed."""
        for folder in folders:
            subject = self.spell(os.path.join(folder, name))
            if subject is not None and self.ask(f"module:{subject}") not in (ABSENT, "folder"):
                return
        if beyond and name not in sys.stdlib_module_names and name not in ("leapp", "leapp_build"):
            self._search_installed(name)

    def _search_installed(self, name: str) -> None:
        if self.ask(f"import:{name}") != "installed" or (spec := _spec(name)) is None:
            return
        place = spec.origin or next(iter(spec.submodule_search_locations or ()), "")
        owners = installed.owners(installed.site_folder(place) or "").get(name, [])
        for owner in owners:
            self.ask(f"package:{owner}")
        if not owners and spec.origin:
            self._seen.unhashed[self.project.spell(spec.origin)] = signature(spec.origin)

    def finish(self, texts: list[str]) -> Observations:
        """`texts` are the strings among the job's arguments."""
        answers = self._seen.answers
        # An argument that names a file is an input, even if a loader that we cannot see opened it.
        os.chdir(self.project.root)
        for text in filter(os.path.isfile, texts):
            if f"file:{self.spell(text)}" not in self._seen.own_doing:
                self.read(text)
        for subject, path in self._missed_then_made.items():
            answers.pop(f"file:{subject}", None)
            answers.pop(f"kind:{subject}", None)
            self.ask(f"spare:{hash_file(path) if os.path.isfile(path) else ABSENT}:{subject}")
        for subject, names in self._listings.items():
            folder = self.project.locate(subject)
            scratch = sorted(os.path.basename(path) for path in self._scratch if os.path.dirname(path) == folder)
            answers[f"list:{json.dumps([subject, *scratch])}"] = listing_digest(names, scratch)
        for clock, times in self._times.items():
            if len(times) > 1:
                answers[f"order:{json.dumps([clock, *sorted(times)])}"] = order_digest(times)
        self._guard_against_moves(texts)
        return self._seen

    def _guard_against_moves(self, texts: list[str]) -> None:
        """An absolute path may have been written out or derived from `__file__`, and a move tells the two apart."""
        small = [subject for subject, was in self._seen.unhashed.items() if was and was[0] < _LARGEST_TEXT]
        contents = {subject: _content(self.project.locate(subject)) for subject in small}
        texts = texts + [os.environ.get(name[4:], "") for name in self._seen.answers if name.startswith("env:")]
        inside = os.fsencode(f"{self.project.home}{os.sep}")
        if any(inside in content for content in [*contents.values(), *map(os.fsencode, texts)]):
            self.ask("place:")
        for subject in contents.keys() & self._twins.keys():
            path = self._twins[subject]
            shared = Path(os.path.commonpath([path, self.project.root]))
            if shared.parent != shared and shared != Path.home() and os.path.isfile(path):
                self.ask(f"spare:{hash_file(path)}:{self.project.spell(path, relative=True)}")


def _absolute(given: str) -> str:
    folder, name = os.path.split(given)
    # `link/..` is not the folder that holds the link.
    return os.path.abspath(os.path.join(os.path.realpath(folder), name) if ".." in folder else given)


def _content(path: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError:
        return b""


def _spec(name: str) -> ModuleSpec | None:
    try:
        return find_spec(name)
    except (ImportError, ValueError):
        return None


def _side_files(path: str) -> set[str]:
    """The external data that an ONNX file names. Its loaders open those natively."""
    try:
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            spans = [
                (found.end(), found[1][0] if found[1] else found[2][0] - 128 + 128 * found[3][0])
                for found in _SIDE_FILE.finditer(content)
            ]
            return {os.fsdecode(content[start : start + length]) for start, length in spans}
    except (OSError, ValueError):
        return set()
