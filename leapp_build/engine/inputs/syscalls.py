"""The files that compiled code and subprocesses use, as Linux reports them. Python's hooks see none of these.

A supervising process writes each system call on a path to a log before the call goes ahead, and the worker passes the
log on to its Observer. The hooks put a mark in the log before each call that they have dealt with themselves.
"""

from __future__ import annotations

import contextlib
import ctypes
import errno
import functools
import io
import os
import pickle
import re
import sys
import tempfile
import threading
from collections.abc import Iterator
from importlib.util import source_from_cache
from typing import Literal, NamedTuple

from leapp_build.engine.inputs import installed, seccomp
from leapp_build.engine.inputs.observer import Observer
from leapp_build.engine.inputs.paths import Sight, absolute, parts_of

SWITCH = "LEAPP_WATCH_SYSCALLS"

Action = Literal["read", "update", "append", "replace", "list", "enter", "follow", "make_folder"]

# What each call does to each of its paths. In a call that ends in `at`, a folder's descriptor precedes each path.
_ACTIONS: dict[str, tuple[tuple[Action, ...], ...]] = {
    "open": ((),),
    "creat": (("replace",),),
    "execve": (("read",),),
    "rename": (("read", "replace"), ("replace",)),
    "unlink": (("replace",),),
    "link": (("read",), ("replace",)),
    "readlink": (("follow",),),
    "mkdir": (("make_folder",),),
    "chdir": (("enter",),),
}
_CALLS = {name + form: name for name in _ACTIONS for form in ("", "at", "at2")}
_WORKING_FOLDER = -100
_KERNEL_FILES = re.compile(r"/(proc|sys|dev(?!/shm/))(/|$)")
_MACHINE_FILES = r"/(run(?!/media/)|var/(run|cache|lib/(dbus|sss))|nix/store|snap|usr/local/cuda[^/]*)|.*/\.nv"
_PROGRAM_FILES = r"/(s?bin|lib(32|64|exec)?|share|include|etc|ssl|pyvenv\.cfg)"
_GIT_REVISION = ("HEAD", "refs", "packed-refs")


class Use(NamedTuple):
    action: Action
    path: str
    sight: Sight


class Entry(NamedTuple):
    thread: int
    first_path: bytes
    """As the call gives it."""
    uses: list[Use] | None = None
    """None in a mark."""
    by_subprocess: bool = False
    problem: str = ""


class Log:
    def __init__(self) -> None:
        import fcntl

        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._descriptor = self._file.fileno()
        fcntl.fcntl(self._descriptor, fcntl.F_SETFL, os.O_APPEND)
        self._worker = 0
        self._position = 0
        self._marks: dict[int, bytes] = {}
        self._reading = threading.Lock()

    def mark(self, path: str | bytes) -> None:
        """This thread's next call on `path` needs no report."""
        self._append(Entry(threading.get_native_id(), os.fsencode(path)))

    def report(self, observer: Observer) -> None:
        """Tell the observer what has happened since the last report."""
        with self._reading:
            for entry in self._new_entries():
                if entry.uses is None:
                    self._marks[entry.thread] = entry.first_path
                elif self._marks.pop(entry.thread, None) != entry.first_path:
                    if entry.problem:
                        observer.lose_track(entry.problem)
                    for use in entry.uses:
                        _report(observer, use, by_subprocess=entry.by_subprocess)

    def record(self, stopped: seccomp.Stopped) -> None:
        """In the supervisor."""
        self._worker = self._worker or stopped.thread
        try:
            paths = list(_paths(stopped))
            uses = [use for _, path, actions in paths for use in _uses(path, actions)]
        except Exception as error:
            # The call itself is about to fail if its address or descriptor is bad.
            if getattr(error, "errno", None) not in (errno.EIO, errno.ENOENT, errno.ESRCH):
                problem = f"a process that it ran could not be watched ({error})"
                self._append(Entry(stopped.thread, b"?", [], problem=problem))
        else:
            if uses:
                by_subprocess = not os.path.exists(f"/proc/{self._worker}/task/{stopped.thread}")
                self._append(Entry(stopped.thread, paths[0][0], uses, by_subprocess))

    def works(self) -> bool:
        """Whether a call arrives whole. It does not where /proc is missing or belongs to another container."""
        with contextlib.suppress(OSError):
            os.close(os.open(path := f"/{os.urandom(8).hex()}", os.O_RDONLY))
        return any(entry.first_path == os.fsencode(path) for entry in self._new_entries())

    def skip(self) -> None:
        self._position = os.fstat(self._descriptor).st_size

    def _append(self, entry: Entry) -> None:
        content = pickle.dumps(entry)
        if os.write(self._descriptor, content) != len(content):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def _new_entries(self) -> Iterator[Entry]:
        start, size = self._position, os.fstat(self._descriptor).st_size
        content = io.BytesIO(os.pread(self._descriptor, size - start, start) if size > start else b"")
        while self._position < size:
            try:
                entry = pickle.load(content)
            except (EOFError, pickle.UnpicklingError):  # It is still being written.
                return
            self._position = start + content.tell()
            yield entry


@functools.cache
def watch() -> Log | None:
    """Carries on in a child process, whose system calls are logged. None where the system cannot do that."""
    if sys.platform != "linux" or os.environ.get(SWITCH) == "0":
        return None
    log = Log()
    return log if seccomp.supervise(_CALLS, log.record) and log.works() else None


def _paths(stopped: seccomp.Stopped) -> Iterator[tuple[bytes, str, tuple[Action, ...]]]:
    """Each path of a call as given and from the root, with what is done to it."""
    name = _CALLS[stopped.call]
    has_folders = stopped.call != name
    for index, actions in enumerate(_ACTIONS[name]):
        at = 2 * index + 1 if has_folders else index
        if not (given := stopped.text(at)):
            continue
        path = os.fsdecode(given)
        if not os.path.isabs(path):
            folder = ctypes.c_int(stopped.arguments[at - 1]).value if has_folders else _WORKING_FOLDER
            link = "cwd" if folder == _WORKING_FOLDER else f"fd/{folder}"
            path = os.path.join(os.readlink(f"/proc/{stopped.thread}/{link}"), path)
        if _KERNEL_FILES.match(path) or installed.is_installed(path):
            continue
        if name == "open":
            is_struct = stopped.call == "openat2"
            flags = int.from_bytes(stopped.memory(at + 1, 8), sys.byteorder) if is_struct else stopped.arguments[at + 1]
            actions = _opening(path, flags)
        yield given, path, actions


def _opening(path: str, flags: int) -> tuple[Action, ...]:
    if os.path.isdir(path):
        return (
            ("enter", "list") if flags & (os.O_DIRECTORY | os.O_PATH | os.O_ACCMODE) == os.O_DIRECTORY else ("enter",)
        )
    if not flags & os.O_ACCMODE or not (flags & os.O_CREAT or os.path.exists(path)):
        return ("read",)
    if flags & (os.O_TRUNC | os.O_EXCL):
        return ("replace",)
    return ("append",) if flags & os.O_WRONLY else ("update",)


def _uses(path: str, actions: tuple[Action, ...]) -> Iterator[Use]:
    if "__pycache__" in parts_of(path):
        # Another Python runs a module's bytecode without opening its source.
        with contextlib.suppress(ValueError):
            if actions == ("read",):
                yield from _uses(source_from_cache(path), actions)
    elif actions != ("follow",) or os.path.islink(path):
        sight = Sight.of(path, listed="list" in actions)
        yield from (Use(action, path, sight) for action in actions)


def _report(observer: Observer, use: Use, *, by_subprocess: bool) -> None:
    action, given, sight = use
    path = absolute(given)
    if _is_machines(path, str(observer.project.repository)):
        return
    # Tools keep their settings and caches here. Counting them would make no two builds alike.
    of_a_tool = path.startswith((os.path.expanduser("~/."), "/dev/shm/")) and not observer.is_in_project(path)
    counts = not (of_a_tool and (by_subprocess or action != "read"))
    if action in ("read", "update") and counts:
        observer.read(given, sight)
    if action in ("update", "append", "replace"):
        observer.write(given, sight, whole=action == "replace" or not counts)
    elif action == "make_folder":
        observer.make_folder(given, sight, temporary=not observer.is_in_project(path))
    elif action == "list" and counts:
        observer.list_folder(given, sight)
    elif action in ("enter", "follow") and counts:
        observer.follow_links(given, sight)


def _is_machines(path: str, repository: str) -> bool:
    """Whether the path is the system's, or that of Python's environment, or of git's bookkeeping."""
    parts = parts_of(path)
    if ".git" in parts:
        return not set(parts[parts.index(".git") :]).intersection(_GIT_REVISION)
    found = _machine_files().match(path)
    # The project may itself lie in such a folder, and its environment inside the project.
    in_project = (path + os.sep).startswith(repository + os.sep)
    in_environment = sys.prefix.startswith(repository + os.sep) and path.startswith(sys.prefix + os.sep)
    return bool(found) and (in_environment or not in_project)


@functools.cache
def _machine_files() -> re.Pattern[str]:
    prefixes = "|".join(map(re.escape, {"", "/usr", "/usr/local", sys.prefix, sys.base_prefix}))
    return re.compile(rf"({_MACHINE_FILES}|({prefixes}){_PROGRAM_FILES})(/|$)")
