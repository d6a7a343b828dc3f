"""Collects, inside a worker, what a job reads. The hooks that feed it are in `hooks`."""

from __future__ import annotations

import mmap
import os
import re
import sys
import tempfile
import time
from collections.abc import Iterable
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from pathlib import Path

from leapp_build import code_owner, resources
from leapp_build.engine.inputs import installed
from leapp_build.engine.inputs.fingerprints import (
    UNKNOWN,
    Fingerprints,
    Observations,
    Project,
    listing_digest,
    order_digest,
)
from leapp_build.engine.inputs.paths import Sight, absolute, entries_of, links_on, parts_of, places_on
from leapp_build.engine.inputs.questions import Kind, Question, subjects
from leapp_build.engine.store.checked_json import STATE_FOLDER
from leapp_build.engine.store.digests import ABSENT, hash_file, signature

_SYSTEM = re.compile(r"/(proc|sys|dev(?!/shm/))/")
_OUR_DATA = (f"{resources.TEMPLATES}{os.sep}", f"{resources.SCHEMAS}{os.sep}")
_SIDE_FILE = re.compile(rb"\n\x08location\x12(?:([\x00-\x7f])|([\x80-\xff])([\x00-\x7f]))", re.DOTALL)
_LARGEST_TEXT = 1 << 20
SQLITE_JOURNAL, _SQLITE_INDEX = "-wal", "-shm"


class Observer:
    def __init__(self, project: Project) -> None:
        self.project = project
        self.fingerprints = Fingerprints(project)
        self.has_subprocess = False
        self._seen = Observations()
        self._began = time.time_ns()
        self._scratch: set[str] = set()
        self._temporary: tuple[str, ...] = ()
        self._missed: tuple[str, ...] = ()
        self._missed_then_made: dict[str, str] = {}
        self._appended: dict[str, tuple[str, list[int] | None]] = {}
        """The subject and earlier signature of each file that the job added to, and has not read."""
        self._listings: dict[str, list[str] | None] = {}
        self._times: dict[str, dict[str, int]] = {}
        self._made_folders: set[str] = set()
        self._new_folders: set[str] = set()
        self._subprocess_made: set[Question] = set()
        self._checks_outside: dict[Question, str] = {}
        self._variables_if_named: dict[str, str] = {}
        self.fingerprints.ask(Question("variables"))  # Before the job sets any.
        landmarks = [project.root, Path.home(), Path(tempfile.gettempdir()), Path(sys.prefix)]
        self._landmarks = {str(folder) for landmark in landmarks for folder in (landmark, *landmark.parents)}
        self._always_there = set(self._landmarks)

    def ask(self, question: Question) -> str:
        return self._seen.answers.setdefault(question, self.fingerprints.ask(question))

    def ask_if_named(self, variable: str) -> None:
        """For a variable such as HOME that was only read by copying the environment: it counts if the code names it."""
        self._variables_if_named[variable] = self.fingerprints.ask(Question("env", variable))

    def lose_track(self, why: str) -> None:
        """The job may have read something that we did not see, so no later build may reuse its result."""
        self._seen.answers[unseen := Question("unseen", why)] = UNKNOWN
        self._seen.changed_by_job.add(unseen)

    def is_in_project(self, path: str) -> bool:
        return not _is_absolute(self.project.spell(path))

    def spell(self, given: str) -> str | None:
        """The subject for a path as the job gave it, or None if it is no input."""
        path = absolute(given)
        ours = _SYSTEM.match(path) or (path + os.sep).startswith((*self._temporary, *_OUR_DATA))
        if ours or path in self._scratch or installed.is_installed(path) or STATE_FOLDER in parts_of(path)[:-1]:
            return None
        from_root = not os.path.isabs(given) and Path.cwd().is_relative_to(self.project.repository)
        return self.project.spell(path, relative=from_root or given.startswith(f"{self.project.root}{os.sep}"))

    def read(self, given: str, sight: Sight | None = None) -> None:
        """Here and below, `sight` is given for a use that is already past."""
        given = self._past_scratch_links(given, sight)
        path = absolute(given)
        if path in self._appended:
            self._read_appended(path, sight.file if sight else signature(path))
        if (subject := self.spell(given)) is None or _is_beside_database(path, _SQLITE_INDEX):
            return
        exists, found = (sight.exists, sight.file) if sight else (os.path.exists(path), signature(path))
        if exists and not found and os.path.isdir(path):
            self.follow_links(given, sight)
        elif _is_beside_database(path, SQLITE_JOURNAL):
            self._seen.answers.setdefault(journal := Question("journal", subject), self._answer_then(journal, found))
            self._seen.changed_by_job.add(journal)
        elif sight and not exists and _is_absolute(subject):  # As the dynamic linker's search is.
            self._checks_outside.setdefault(Question("kind", subject), ABSENT)
        elif (file := Question("file", subject)) not in self._seen.answers and subject not in self._seen.unhashed:
            if found and found[-1] >= self._began and self.has_subprocess and not sight:
                # It may be a subprocess's scratch file, whose changing is no reason to run again.
                self.ask(file)
                self._seen.changed_by_job.add(file)
                self._subprocess_made.add(file)
            else:
                self._seen.unhashed[subject] = found
            if path.endswith(".onnx"):
                for name in _side_files(path):
                    self.read(os.path.join(os.path.dirname(given), name))

    def _read_appended(self, path: str, found: list[int] | None) -> None:
        """What the job reads includes what the file held before the job added to it."""
        subject, before = self._appended.pop(path)
        if before is None and found and found[0] == 0:
            self._missed_then_made[subject] = path
        elif found != before:
            self._seen.answers.setdefault(Question("file", subject), ABSENT if before is None else UNKNOWN)

    def _answer_then(self, question: Question, was: list[int] | None) -> str:
        """About a file's content when its signature was `was`."""
        if was is None or (question.kind == "journal" and was[0] == 0):
            return ABSENT
        self.fingerprints.forget([question])
        answer = self.fingerprints.ask(question)
        return answer if signature(self.project.locate(question.subject)) == was else UNKNOWN

    def _past_scratch_links(self, given: str, sight: Sight | None) -> str:
        """A link that is the job's own is no input, but what it leads to is."""
        path = absolute(given)
        if not (path.startswith(self._temporary) or self._scratch.intersection(places_on(path))):
            return given
        links = dict(sight.links if sight else links_on(path))
        while link := next((each for each in places_on(path) if each in links and self._is_scratch(each)), None):
            given = path = links.pop(link) + path[len(link) :]
        return given

    def _is_scratch(self, path: str) -> bool:
        return path in self._scratch or path.startswith(self._temporary)

    def follow_links(self, given: str, sight: Sight | None = None) -> None:
        """For a folder that the job enters or opens. The system names the files in it without the links."""
        for link in (sight.links if sight else links_on(absolute(given))).keys() - self._always_there:
            if (subject := self.spell(link)) is not None:
                self.ask(Question("link", subject))

    def write(self, given: str, sight: Sight | None = None, *, whole: bool) -> None:
        """Call before the write. A file that the job replaces whole is no input from then on."""
        path = absolute(given)
        if whole:
            self._appended.pop(path, None)
        if (subject := self.spell(given)) is None:
            return
        exists, found = (sight.exists, sight.file) if sight else (os.path.exists(path), signature(path))
        file, kind = Question("file", subject), Question("kind", subject)
        if subject in self._seen.unhashed:
            self._seen.answers[file] = self._answer_then(file, self._seen.unhashed.pop(subject))
        elif file in self._subprocess_made:
            self._seen.answers.pop(file, None)
        answers = (self._seen.answers.get(file), self._seen.answers.get(kind), self._checks_outside.get(kind))
        if ABSENT in answers[:2] or (sight and ABSENT in answers) or path.startswith(self._missed):
            self._missed_then_made[subject] = path
        elif (
            not whole
            and file not in self._seen.answers
            and not _is_beside_database(path, _SQLITE_INDEX, SQLITE_JOURNAL)
        ):
            self._appended.setdefault(path, (subject, found))
        self._seen.changed_by_job |= {file, kind, Question("size", subject)}
        if whole or not exists:
            self._scratch.add(path)

    def remove_tree(self, given: str) -> None:
        for folder, _, names in os.walk(given):
            for name in names:
                self.write(os.path.join(folder, name), whole=True)

    def make_folder(self, given: str, sight: Sight | None = None, *, temporary: bool) -> None:
        """What the job looks for in a folder that it makes still counts, as the user may put it there later."""
        path = absolute(given)
        kind = Question("kind", self.spell(given) or "")
        if self._seen.answers.pop(kind, None) == ABSENT:
            self._missed += (path + os.sep,)
        self._checks_outside.pop(kind, None)
        self._always_there.add(path)
        self._made_folders.add(path)
        if not (sight.exists if sight else os.path.exists(path)):
            self._temporary += (path + os.sep,) * temporary
            self._new_folders.add(path)

    def look(self, kind: Kind, given: str, *, by_user: bool) -> None:
        """A `kind`, `size` or `link` question."""
        given = given if kind == "link" else self._past_scratch_links(given, None)
        subject, path = self.spell(given), absolute(given)
        if subject is None or (kind != "link" and path in self._always_there):
            return
        question = Question(kind, subject)
        if not by_user and _is_absolute(subject):
            self._checks_outside[question] = self.fingerprints.ask(question)
        elif not (self.project.is_output(path) and os.path.isdir(path)):
            self.ask(question)

    def look_at_time(self, given: str, clock: str) -> None:
        if (subject := self.spell(given)) is not None and os.path.exists(given):
            self._times.setdefault(clock, {}).setdefault(subject, getattr(os.stat(given), clock))

    def list_folder(self, given: str, sight: Sight | None = None) -> None:
        given = self._past_scratch_links(given, sight)
        subject, path = self.spell(given), absolute(given)
        if sight and path in self._landmarks and not self.is_in_project(path):
            return  # Other programs keep changing /tmp and the home folder.
        if path in self.project.output_paths:
            self._made_folders.add(path)
        elif self.project.is_output(path) or ".git" in parts_of(path):
            return
        if subject is not None and subject not in self._listings:
            entries = sight.entries if sight else entries_of(path)
            self._listings[subject] = self.fingerprints.without_outputs(subject, entries)

    def search(self, name: str, folders: Iterable[str]) -> bool:
        """An import looked for `name` in `folders`. Returns whether that ended its search."""
        subjects = (self.spell(os.path.join(folder, name)) for folder in folders if "__path_hook__" not in folder)
        return any(self.ask(Question("module", subject)) not in (ABSENT, "folder") for subject in subjects if subject)

    def search_installed(self, name: str) -> None:
        if name in sys.stdlib_module_names or name in ("leapp", "leapp_build"):
            return
        if self.ask(Question("import", name)) != "installed" or (spec := _spec(name)) is None:
            return
        place = spec.origin or next(iter(spec.submodule_search_locations or ()), "")
        owners = installed.owners(code_owner.site_folder(place) or "").get(name, [])
        for owner in owners:
            self.ask(Question("package", owner))
        if not owners and spec.origin:
            self._seen.unhashed[self.project.spell(spec.origin)] = signature(spec.origin)

    def finish(self, texts: list[str]) -> Observations:
        """`texts` are the strings among the job's arguments."""
        answers = self._seen.answers
        # An argument that names a file is an input, even if a loader that we cannot see opened it.
        os.chdir(self.project.root)
        for text in filter(os.path.isfile, texts):
            if Question("file", self.spell(text) or "") not in self._seen.changed_by_job:
                self.read(text)
        for subject, path in self._missed_then_made.items():
            answers.pop(Question("file", subject), None)
            answers.pop(Question("kind", subject), None)
            self.ask(Question("stored_by_job", subject, (hash_file(path) if os.path.isfile(path) else ABSENT,)))
        # When a library checks a path outside the project, that counts only beside a file that the job read.
        read_in = {os.path.dirname(subject) for subject in self._seen.unhashed}
        for question, answer in self._checks_outside.items():
            if os.path.dirname(question.subject) in read_in and question not in self._seen.changed_by_job:
                answers.setdefault(question, answer)
        written = self._written_out(texts)
        for name, answer in self._variables_if_named.items():
            if re.search(rf"""["'{{$]{re.escape(name)}\b""", written):
                answers.setdefault(Question("env", name), answer)
        respelled = self._respell_movable_paths(written)
        for subject, names in self._listings.items():
            folder = self.project.locate(subject)
            ours = (path for path in self._scratch | self._new_folders if os.path.dirname(path) == folder)
            scratch = sorted([*map(os.path.basename, ours), *["."] * (folder in self._made_folders)])
            answers[Question("list", respelled.get(subject, subject), (*scratch,))] = listing_digest(names, scratch)
        for clock, found in self._times.items():
            times = {respelled.get(subject, subject): time for subject, time in found.items()}
            if len(times) > 1:
                folder = os.path.dirname(min(times)) or "."
                answers[Question("order", folder, (clock, *sorted(times)))] = order_digest(times)
        return self._seen

    def _written_out(self, texts: list[str]) -> str:
        """All the text from which the job can have taken a path or a name."""
        answers = self._seen.answers
        small = [subject for subject, was in self._seen.unhashed.items() if was and was[0] < _LARGEST_TEXT]
        values = [os.environ.get(name, "") for name in subjects(answers, "env")]
        places = [self.project.locate(answers[each]) for each in answers if each.kind == "import"]
        outside = [place for place in places if not Path(place).is_relative_to(self.project.repository)]
        return "\n".join([*texts, *values, *outside, *(_content(self.project.locate(subject)) for subject in small)])

    def _respell_movable_paths(self, written: str) -> dict[str, str]:
        """Decides which absolute paths near the project will move with it. Returns their relative spellings.

        A path made from `__file__` moves, and one that is written out in the code does not. Only the text `written`
        hints at which it was, so the job's questions use the likelier spelling, and one more checks the other.
        """
        seen, project, respelled = self._seen, self.project, {}
        inside = f"{project.repository}{os.sep}"
        if inside in written or inside.replace(f"{Path.home()}{os.sep}", "~/", 1) in written:
            self.ask(Question("project_root"))
        looked_at = {question.subject for question in seen.answers if question.path}
        for subject in sorted(filter(_is_absolute, {*seen.unhashed, *self._listings, *looked_at})):
            path = project.locate(subject)
            if (shared := project.shared_folder(path)) is None or installed.is_installed(path):
                continue
            spellings = [subject, project.spell(path, relative=True)]
            from_home = subject.startswith("~") and re.search(r"~|\bhome\(|HOME", written)
            if not (shared in written or from_home):
                respelled[subject] = spellings[1]
                spellings.reverse()
            if subject not in looked_at or Question("module", subject) not in seen.answers:
                seen.answers[Question("two_spellings", spellings[0], (spellings[1],))] = str(True)

        def moved(question: Question) -> Question:
            if question.path in respelled and question.kind != "two_spellings":
                return question._replace(subject=respelled[question.subject])
            return question

        for question in list(seen.answers):
            seen.answers[moved(question)] = seen.answers.pop(question)
        seen.changed_by_job = set(map(moved, seen.changed_by_job))
        seen.unhashed = {respelled.get(subject, subject): was for subject, was in seen.unhashed.items()}
        return respelled


def _is_absolute(subject: str) -> bool:
    return os.path.isabs(subject) or subject.startswith("~")


def _is_beside_database(path: str, *suffixes: str) -> bool:
    return path.endswith(suffixes) and os.path.isfile(path.rpartition("-")[0])


def _content(path: str) -> str:
    try:
        return Path(path).read_text(encoding="utf-8", errors="ignore")
    except OSError:
        return ""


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
