"""Tells an Observer what this process reads. The hooks stay for good: a worker runs one job and exits."""

from __future__ import annotations

import contextlib
import functools
import os
import pathlib
import re
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import CodeType, FrameType
from typing import Any, Literal

from leapp_build.engine.inputs import installed, native
from leapp_build.engine.inputs.observer import Observer
from leapp_build.engine.inputs.world import SHELL_VARIABLES

# These parts of the standard library look at files for ends of their own, such as showing a traceback.
_HOUSEKEEPING = re.compile(r"\b(linecache|inspect|traceback|warnings|metadata|sysconfig|platform|tempfile|site)\b")
_TOOLCHAIN = re.compile(r"-packages[/\\](torch|torchgen|numpy|sympy|onnx\w*|importlib_metadata)[/\\]")
_ABOUT_MACHINE = re.compile(
    r"(PATH|HOME|USER|USERNAME|LOGNAME|SHELL|TERM|LANG|TZ|CI|PWD|COLUMNS|LINES|TE?MP|TMPDIR|HOSTNAME|VIRTUAL_ENV)$"
    r"|(LC|XDG|LD|SSL|AWS|GITHUB|CONDA|PYTEST|OMP|MKL|LEAPP)_|PYTHON|.*(COLOR|TOKEN|SECRET|PASSWORD|PROXY|TIMEOUT)",
    re.IGNORECASE,
)
_IMPORTED = re.compile(rb"^[ \t]*(?:from[ \t]+(\w+)|import[ \t]+([\w., \t]+))", re.MULTILINE)


@dataclass(frozen=True)
class Caller:
    who: Literal["user", "library", "toolchain"]
    through: tuple[FrameType, ...]
    """The standard library's frames between the caller and the hook, innermost first."""

    @property
    def function(self) -> str:
        return self.through[-1].f_code.co_name if self.through else ""

    @property
    def is_housekeeping(self) -> bool:
        return any(_HOUSEKEEPING.search(frame.f_code.co_filename) for frame in self.through)


def _caller() -> Caller:
    frame: FrameType | None = sys._getframe()
    through = []
    while frame is not None:
        file = frame.f_code.co_filename
        if installed.is_standard(file):
            through.append(frame)
        elif file != __file__:
            toolchain = file.startswith(installed.OURS) or _TOOLCHAIN.search(file)
            return Caller(
                "toolchain" if toolchain else "library" if installed.site_folder(file) else "user", (*through,)
            )
        frame = frame.f_back
    return Caller("toolchain", tuple(through))


class Hooks:
    def __init__(self, observer: Observer) -> None:
        self._observer = observer
        self._thread = threading.local()
        self._active = True
        self._variables_set: set[str] = set()
        self._saw_all_variables = False

    def install(self) -> None:
        sys.addaudithook(self._audit)
        sys.meta_path.insert(0, self)
        for name, note in [
            ("stat", self._stat),
            ("lstat", self._stat),
            ("access", self._stat),
            ("readlink", self._link),
        ]:
            _replace_in_os(name, self._noting(getattr(os, name), note))
        _replace_in_os("listdir", _sorted_listdir(os.listdir))
        _replace_in_os("scandir", _sorted_scandir(os.scandir))
        environment: Any = type(os.environ)
        environment.__getitem__ = self._noting(environment.__getitem__, self._variable)
        environment.__iter__ = self._noting(environment.__iter__, self._all_variables)
        self._compile_sources()
        for module in native.MODULES & sys.modules.keys():
            native.wrap(module, self._native)

    def stop(self) -> None:
        self._active = False

    def _tell(self, note: Callable[..., None], *arguments: Any, **keywords: Any) -> None:
        """The observer's own reads are not the job's, and an odd argument is for the real function to reject."""
        if self._active and not getattr(self._thread, "busy", False):
            self._thread.busy = True
            try:
                note(*arguments, **keywords)
            except (TypeError, ValueError, OSError):
                pass
            finally:
                self._thread.busy = False

    def _noting(self, original: Callable[..., Any], note: Callable[..., None]) -> Callable[..., Any]:
        @functools.wraps(original)
        def noted(*arguments: Any, **keywords: Any) -> Any:
            self._tell(note, *arguments, **keywords)
            return original(*arguments, **keywords)

        return noted

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in _EVENTS:
            self._tell(_EVENTS[event], self, *arguments)

    def _open(self, path: Any, _: Any, flags: int) -> None:
        path = os.fsdecode(path)
        whole = bool(flags & (os.O_TRUNC | os.O_EXCL))
        if not whole and not flags & os.O_WRONLY:
            caller = _caller()
            system_file = path.startswith(("/etc/", "/usr/share/", "/usr/lib/")) and caller.who != "user"
            if not (system_file or caller.is_housekeeping or "__pycache__" in path):
                self._observer.read(path)
        if flags & (os.O_WRONLY | os.O_RDWR):
            self._observer.write(path, whole=whole)

    def _read(self, path: Any, *_: Any) -> None:
        if os.path.isfile(path):
            self._observer.read(os.fsdecode(path))

    def _list(self, path: Any) -> None:
        caller = _caller()
        if not (caller.is_housekeeping or any("importlib" in frame.f_code.co_filename for frame in caller.through)):
            self._observer.list_folder(os.fsdecode(path or "."))

    def _make_folder(self, path: Any, *_: Any) -> None:
        self._observer.make_folder(os.fsdecode(path))

    def _remove(self, path: Any, folder: int = -1) -> None:
        if folder in (-1, None):
            self._observer.write(os.fsdecode(path), whole=True)

    def _rename(self, source: Any, target: Any, *_: Any) -> None:
        self._read(source)
        self._remove(source)
        self._remove(target)

    def _set_variable(self, name: Any, *_: Any) -> None:
        self._variables_set.add(os.fsdecode(name))

    def _stat(self, path: Any, *_: Any, dir_fd: int | None = None, **__: Any) -> None:
        path, caller = os.fsdecode(path), _caller()
        if dir_fd is not None or caller.is_housekeeping:
            return
        by_user = caller.who == "user"
        self._observer.look("kind", path, by_user=by_user)
        whole_status = by_user and caller.function in ("", "stat", "lstat")
        if whole_status or caller.function == "getsize":
            self._observer.look("size", path, by_user=by_user)
        if whole_status or caller.function in ("getmtime", "getctime"):
            self._observer.look_at_time(path, "st_ctime_ns" if caller.function == "getctime" else "st_mtime_ns")

    def _link(self, path: Any, **_: Any) -> None:
        if not _caller().is_housekeeping:
            self._observer.look("link", os.fsdecode(path), by_user=True)

    def _variable(self, _: Any, key: Any) -> None:
        name, caller = os.fsdecode(key), _caller()
        in_bulk = caller.function in ("copy", "__iter__", "__or__")
        if caller.who == "user":
            counts = not (self._saw_all_variables and name in SHELL_VARIABLES)
            counts = counts and (
                caller.function in ("", "get", "getenv", "__contains__") or not _ABOUT_MACHINE.match(name)
            )
        else:
            counts = caller.who == "library" and not in_bulk and not _ABOUT_MACHINE.match(name)
        if counts and name not in self._variables_set and not caller.is_housekeeping:
            self._observer.ask(f"env:{name}")

    def _all_variables(self, _: Any) -> None:
        if _caller().who == "user":
            self._saw_all_variables = True
            self._observer.ask("variables:")

    def _native(self, path: Any, writes: bool) -> None:
        note = functools.partial(self._observer.write, whole=True) if writes else self._observer.read
        self._tell(lambda: note(os.fsdecode(path)))

    def _search(self, name: str, path: Sequence[str] | None, *, by_user: bool = False) -> None:
        given = installed.search_path()
        folders = list(path) if path else [folder for folder in sys.path if folder not in given]
        beyond = path is None and (by_user or _caller().who != "toolchain")
        self._observer.search(name.rpartition(".")[2], folders, beyond=beyond)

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
    "sqlite3.connect": Hooks._read,
    "os.listdir": Hooks._list,
    "os.scandir": Hooks._list,
    "os.mkdir": Hooks._make_folder,
    "os.remove": Hooks._remove,
    "os.rename": Hooks._rename,
    "os.putenv": Hooks._set_variable,
    "os.unsetenv": Hooks._set_variable,
}


def _replace_in_os(name: str, new: Callable[..., Any]) -> None:
    original = getattr(os, name)
    setattr(os, name, new)
    for capable in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks, os.supports_effective_ids):
        if original in capable:
            capable.add(new)
    accessor = getattr(pathlib, "_NormalAccessor", None)  # Python 3.10 holds on to the originals.
    if getattr(accessor, name, None) is original:
        setattr(accessor, name, staticmethod(new))


def _sorted_listdir(listdir: Callable[..., list[Any]]) -> Callable[..., list[Any]]:
    """Listings come in the file system's order, which differs between two copies of a project."""
    return lambda path=None: sorted(listdir(path))


class _Entries(contextlib.AbstractContextManager):  # type: ignore[type-arg]
    def __init__(self, entries: list[Any]) -> None:
        self._entries = iter(entries)

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        return next(self._entries)

    def __exit__(self, *_: object) -> None:
        pass

    close = __exit__


class _Entry:
    """A directory entry whose `stat` can be seen."""

    def __init__(self, entry: os.DirEntry[str]) -> None:
        self._entry = entry

    def __getattr__(self, name: str) -> Any:
        return getattr(self._entry, name)

    def __fspath__(self) -> str:
        return self._entry.path

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return os.stat(self._entry.path, follow_symlinks=follow_symlinks)


def _sorted_scandir(scandir: Callable[..., Any]) -> Callable[..., _Entries]:
    def scan(path: Any = None) -> _Entries:
        with scandir(path) as found:
            entries = sorted(found, key=lambda entry: entry.name)
        direct = _caller() == Caller("user", ()) and not isinstance(path, int)
        return _Entries([_Entry(entry) for entry in entries] if direct else entries)

    return scan
