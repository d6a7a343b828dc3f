"""Tells an Observer what this process reads. The hooks stay for good: a worker runs one job and exits."""

from __future__ import annotations

import contextlib
import functools
import genericpath
import glob
import os
import pathlib
import re
import sys
import threading
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import CodeType
from typing import Any
from urllib.parse import unquote, urlsplit

from leapp_build.engine.inputs import installed, listings, native, paths
from leapp_build.engine.inputs.callers import find_caller
from leapp_build.engine.inputs.fingerprints import SHELL_VARIABLES
from leapp_build.engine.inputs.observer import SQLITE_JOURNAL, Observer
from leapp_build.engine.inputs.questions import Question
from leapp_build.engine.inputs.syscalls import Log

_SYSTEM_FILES = ("/etc/", "/usr/share/", "/usr/lib/")
_ABOUT_MACHINE = re.compile(
    r"(PATH|HOME|USER|USERNAME|LOGNAME|SHELL|TERM|LANG|TZ|CI|PWD|COLUMNS|LINES|TE?MP|TMPDIR|HOSTNAME|VIRTUAL_ENV)$"
    r"|(LC|XDG|LD|SSL|AWS|GITHUB|CONDA|PYTEST|OMP|MKL|CUDA|LEAPP)_|PYTHON|.*(COLOR|TOKEN|SECRET|PASSWORD|PROXY|TIMEOUT)",
    re.IGNORECASE,
)
_GETTERS = {"getsize": "st_size", "getmtime": "st_mtime", "getctime": "st_ctime"}
_IMPORTED = re.compile(rb"^[ \t]*(?:from[ \t]+(\w+)|import[ \t]+([\w., \t]+))", re.MULTILINE)


class Hooks:
    def __init__(self, observer: Observer, system_calls: Log | None = None, *, has_deps: bool = False) -> None:
        """`has_deps` says that the user has listed the files that we may not see."""
        self._observer, self._system_calls, self._has_deps = observer, system_calls, has_deps
        self._pid = os.getpid()
        self._thread = threading.local()
        self._active = True
        self._variables_set: set[str] = set()
        self._saw_all_variables = False

    def install(self) -> None:
        if self._system_calls:
            self._system_calls.skip()
        sys.addaudithook(self._audit)
        sys.meta_path.insert(0, self)
        for name, note in [("stat", self._stat), ("lstat", self._stat), ("access", self._access)]:
            _replace_in_os(name, self._observing(getattr(os, name), note))
        _replace_in_os("readlink", self._observing(os.readlink, self._link, is_logged=True))
        _replace_in_os("open", self._keeping_folder(os.open))
        _replace_in_os("listdir", listings.sorted_listdir(os.listdir))
        _replace_in_os("scandir", listings.sorted_scandir(os.scandir))
        # On Windows these are compiled since Python 3.12, and never call `os.stat`.
        for name in ("exists", "lexists", "isfile", "isdir", "islink"):
            setattr(os.path, name, getattr(genericpath, name, getattr(os.path, name)))
        environment: Any = type(os.environ)
        environment.__getitem__ = self._observing(environment.__getitem__, self._variable)
        environment.__iter__ = self._observing(environment.__iter__, self._all_variables)
        self._compile_sources()
        for module in native.MODULES & sys.modules.keys():
            native.wrap(module, self._native)

    def stop(self) -> None:
        self._tell(lambda: None)
        self._active = False

    def _tell(self, note: Callable[..., None], *arguments: Any, **keywords: Any) -> None:
        """The observer's own reads are not the job's, and its own errors must not reach the job."""
        if self._active and not getattr(self._thread, "busy", False):
            self._thread.busy = True
            try:
                if self._system_calls and os.getpid() == self._pid:
                    self._system_calls.report(self._observer)
                with contextlib.suppress(_NoPathError):
                    note(*arguments, **keywords)
            except Exception as error:
                self._observer.lose_track(f"watching what it reads failed ({type(error).__name__}: {error})")
            finally:
                self._thread.busy = False

    def _mark(self, path: Any, *, is_listing: bool = False) -> None:
        """Keep the system call that follows from being reported, as the hooks have judged it."""
        if self._system_calls is None or not self._active or not isinstance(path, (str, bytes, os.PathLike)):
            return
        # What the hooks note in a forked process is lost with it, so there only what they ignore is marked.
        if os.getpid() != self._pid and not getattr(self._thread, "busy", False):
            caller = find_caller()
            if not (caller.is_housekeeping or (is_listing and caller.is_importing)):
                return
        with contextlib.suppress(OSError, TypeError, ValueError):  # Without a mark, the call merely counts.
            self._system_calls.mark(os.fspath(path))

    def _observing(
        self, original: Callable[..., Any], note: Callable[..., None], *, is_logged: bool = False
    ) -> Callable[..., Any]:
        @functools.wraps(original)
        def noted(*arguments: Any, **keywords: Any) -> Any:
            if not (arguments and _is_installed(arguments[0])):
                self._tell(note, *arguments, **keywords)
                if is_logged and arguments:
                    self._mark(arguments[0])
            return original(*arguments, **keywords)

        return noted

    def _keeping_folder(self, original: Callable[..., int]) -> Callable[..., int]:
        """The audit event of `os.open` leaves out its `dir_fd`."""

        @functools.wraps(original)
        def open_in(*arguments: Any, dir_fd: int | None = None, **keywords: Any) -> int:
            self._thread.folder = dir_fd
            try:
                return original(*arguments, dir_fd=dir_fd, **keywords)
            finally:
                self._thread.folder = None

        return open_in

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in _EVENTS and not (event in _ON_ONE_PATH and _is_installed(arguments[0])):
            self._tell(_EVENTS[event], self, *arguments)
            if event in _SYSTEM_CALLS:
                self._mark("." if arguments[0] is None else arguments[0], is_listing=_EVENTS[event] is Hooks._list)

    def _open(self, path: Any, _: Any, flags: int) -> None:
        path = _path(path, getattr(self._thread, "folder", None))
        whole = bool(flags & (os.O_TRUNC | os.O_EXCL))
        if not whole and not flags & os.O_WRONLY:
            caller = find_caller()
            system_file = path.startswith(_SYSTEM_FILES) and caller.who == "library"
            if not (system_file or caller.is_housekeeping or "__pycache__" in path):
                self._observer.read(path)
        if flags & (os.O_WRONLY | os.O_RDWR):
            self._observer.write(path, whole=whole)

    def _read(self, path: Any, _: Any = None, folder: int | None = None, *__: Any) -> None:
        if os.path.isfile(path := _path(path, folder)):
            self._observer.read(path)

    def _list(self, path: Any) -> None:
        caller = find_caller()
        if not (caller.is_housekeeping or caller.is_importing):
            self._observer.list_folder(_path(".", path) if isinstance(path, int) else _path(path or "."))

    def _enter(self, path: Any) -> None:
        self._observer.follow_links(_path(path))

    def _make_folder(self, path: Any, _: int, folder: int | None) -> None:
        self._observer.make_folder(_path(path, folder), temporary=find_caller().is_housekeeping)

    def _connect(self, database: Any) -> None:
        path = _path(database)
        path = _from_uri(path) if path.startswith("file:") else path
        if path not in ("", ":memory:"):
            journal = (os.path.realpath(path) if os.path.islink(path) else path) + SQLITE_JOURNAL
            self._observer.read(journal)
            self._access_natively(path, "update")
            self._observer.write(journal, whole=True)

    def _remove(self, path: Any, folder: int | None = None) -> None:
        self._observer.write(_path(path, folder), whole=True)

    def _remove_tree(self, path: Any, folder: int | None = None) -> None:
        self._observer.remove_tree(_path(path, folder))

    def _rename(self, source: Any, target: Any, source_folder: int | None, target_folder: int | None) -> None:
        self._read(source, target, source_folder)
        self._remove(source, source_folder)
        self._remove(target, target_folder)

    def _spawn(self, *_: Any) -> None:
        self._observer.has_subprocess = True

    def _set_variable(self, name: Any, *_: Any) -> None:
        self._variables_set.add(os.fsdecode(name))

    def _access(self, path: Any = None, *_: Any, dir_fd: int | None = None, **__: Any) -> None:
        if not (caller := find_caller()).is_housekeeping:
            self._observer.look("kind", _path(path, dir_fd), by_user=caller.who == "user")

    def _stat(self, path: Any = None, *_: Any, dir_fd: int | None = None, **__: Any) -> None:
        path, caller = _path(path, dir_fd), find_caller()
        if caller.is_housekeeping or caller.function in ("makedirs", "mkdir"):
            return
        by_user = caller.who == "user"
        self._observer.look("kind", path, by_user=by_user)
        fields = {_GETTERS.get(caller.function)}
        if caller.who != "toolchain" and caller.function in ("", "stat", "lstat"):
            # Guess which fields of the `stat` result matter from the names in the calling function.
            named = {name.removesuffix("_ns") for name in caller.code.co_names} & {*_GETTERS.values()}
            fields = {*(named or (("st_size", "st_mtime") if by_user else ()))}
        if "st_size" in fields:
            self._observer.look("size", path, by_user=by_user)
        for clock in fields & {"st_mtime", "st_ctime"}:
            self._observer.look_at_time(path, f"{clock}_ns")

    def _link(self, path: Any = None, *_: Any, dir_fd: int | None = None, **__: Any) -> None:
        if not find_caller().is_housekeeping:
            self._observer.look("link", _path(path, dir_fd), by_user=True)

    def _variable(self, _: Any, key: Any) -> None:
        name, caller = _path(key), find_caller()
        if name in self._variables_set or caller.who == "toolchain" or caller.is_housekeeping:
            return
        about_machine = name in SHELL_VARIABLES or _ABOUT_MACHINE.match(name)
        if caller.who == "library":
            if not about_machine and caller.function not in ("copy", "__iter__", "__or__"):
                self._observer.ask(Question("env", name))
            return
        # `dict(os.environ)` asks for each variable just as code that wants it does.
        by_name = caller.function in ("get", "getenv", "__contains__", "setdefault", "pop", "expandvars")
        if by_name or not about_machine or not (caller.function or self._saw_all_variables):
            self._observer.ask(Question("env", name))
        else:
            self._observer.ask_if_named(name)

    def _all_variables(self, _: Any) -> None:
        if find_caller().who == "user":
            self._saw_all_variables = True
            self._observer.ask(Question("variables"))

    def _native(self, path: Any, access: native.Access) -> None:
        self._tell(self._access_natively, path, access)

    def _access_natively(self, path: Any, access: native.Access) -> None:
        path = _path(path)
        is_text = path.lstrip().startswith("<")  # A scene's XML in place of its path.
        if access != "write" and not is_text:
            self._observer.read(path)
        if access in ("write", "update"):
            self._observer.write(path, whole=access == "write")
        if access == "read with others" and not (
            self._system_calls or self._has_deps or (is_text and "file" not in path)
        ):
            self._observer.lose_track("this system does not show which files MuJoCo opens, and no `deps` list them")

    def _search(self, name: str, path: Sequence[str] | None, *, by_user: bool = False) -> None:
        if path:
            self._observer.search(name.rpartition(".")[2], path)
            return
        before, after = installed.added_to_path()
        if not self._observer.search(name, before):
            if by_user or find_caller().imports_for_user:
                self._observer.search_installed(name)
            self._observer.search(name, after)

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: Any = None) -> ModuleSpec | None:
        self._tell(self._search, name, path)
        if name not in native.MODULES or (spec := PathFinder.find_spec(name, path)) is None:
            return None
        loader: Any = spec.loader
        execute = loader.exec_module

        def execute_and_wrap(module: Any) -> None:
            execute(module)
            native.wrap(name, self._native)

        loader.exec_module = execute_and_wrap
        return spec

    def _import(self, _: str, file: str | None, *__: Any) -> None:
        if file:  # Only for an extension module, which the system loads.
            self._read(file)

    def _compile_sources(self) -> None:
        """Bytecode is judged by size and mtime, so the user's modules never come from it."""
        cached = SourceFileLoader.get_code

        def get_code(loader: SourceFileLoader, name: str) -> CodeType | None:
            if installed.is_installed(loader.path):
                return cached(loader, name)
            self._tell(self._observer.read, loader.path)
            source = loader.get_data(loader.path)
            # Importing a module that is loaded already reaches no finder.
            for package, listed in _IMPORTED.findall(source):
                for each in {package or part.strip().split(b".")[0].split(b" ")[0] for part in listed.split(b",")}:
                    if each.decode() in sys.modules:
                        self._tell(self._search, each.decode(), None, by_user=True)
            return loader.source_to_code(source, loader.path)

        SourceFileLoader.get_code = get_code  # type: ignore[method-assign, assignment]


_EVENTS: dict[str, Callable[..., None]] = {
    "open": Hooks._open,
    "import": Hooks._import,
    "ctypes.dlopen": Hooks._read,
    "sqlite3.connect": Hooks._connect,
    "os.listdir": Hooks._list,
    "os.scandir": Hooks._list,
    "os.mkdir": Hooks._make_folder,
    "os.chdir": Hooks._enter,
    "os.link": Hooks._read,
    "os.remove": Hooks._remove,
    "shutil.rmtree": Hooks._remove_tree,
    "os.rename": Hooks._rename,
    **dict.fromkeys(("subprocess.Popen", "os.system", "os.posix_spawn", "os.fork"), Hooks._spawn),
    "os.putenv": Hooks._set_variable,
    "os.unsetenv": Hooks._set_variable,
}
_SYSTEM_CALLS = {"open", "os.listdir", "os.scandir", "os.mkdir", "os.chdir", "os.link", "os.remove", "os.rename"}
_ON_ONE_PATH = {"open", "os.listdir", "os.scandir"}


class _NoPathError(Exception):
    """The argument is a descriptor, whose opening was seen, or is for the real function to reject."""


def _is_installed(path: Any) -> bool:
    """A quick way out for the thousands of files that importing a library opens, none of which is an input."""
    return type(path) is str and os.path.isabs(path) and ".." not in path and installed.is_installed(path)


def _path(given: Any, folder: int | None = None) -> str:
    """`folder` is the call's `dir_fd`."""
    try:
        path = os.fsdecode(given)
    except TypeError:
        raise _NoPathError from None
    if "\0" in path:
        raise _NoPathError
    if folder is None or folder == -1 or os.path.isabs(path):
        return path
    if any(code.co_name == "rmtree" for code in find_caller().through):  # Its own event has told of every file.
        raise _NoPathError
    try:
        os.fstat(folder)
    except (OSError, TypeError):
        raise _NoPathError from None
    return os.path.join(paths.of_descriptor(folder), path)


def _from_uri(uri: str) -> str:
    return re.sub(r"^/(?=[A-Za-z]:)", "", unquote(urlsplit(uri).path))


def _replace_in_os(name: str, new: Callable[..., Any]) -> None:
    original = getattr(os, name)
    new.__module__ = "os"  # Where pickle finds it, as for `Pool.map(os.stat, ...)`.
    setattr(os, name, new)
    for capable in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks, os.supports_effective_ids):
        if original in capable:
            capable.add(new)
    # Python 3.10 and 3.13 hold on to the originals.
    for holder in (getattr(pathlib, "_NormalAccessor", None), getattr(glob, "_StringGlobber", None)):
        if getattr(holder, name, None) is original:
            setattr(holder, name, staticmethod(new))
