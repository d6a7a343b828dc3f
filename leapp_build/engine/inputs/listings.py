"""Folder listings in sorted order. The file system's own order differs between two copies of a project."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterator
from typing import Any

from leapp_build.engine.inputs.callers import find_caller


def sorted_listdir(listdir: Callable[..., list[Any]]) -> Callable[..., list[Any]]:
    return functools.wraps(listdir)(lambda path=None: sorted(listdir(path)))


def sorted_scandir(scandir: Callable[..., Any]) -> Callable[..., _Entries]:
    @functools.wraps(scandir)
    def scan(path: Any = None) -> _Entries:
        with scandir(path) as found:
            entries = sorted(found, key=lambda entry: entry.name)
        caller = find_caller()
        direct = caller.who != "toolchain" and not caller.through and not isinstance(path, int)
        return _Entries([_Entry(entry) for entry in entries] if direct else entries)

    return scan


class _Entries(Iterator[Any]):
    def __init__(self, entries: list[Any]) -> None:
        self._entries = iter(entries)

    def __next__(self) -> Any:
        return next(self._entries)

    def __enter__(self) -> _Entries:
        return self

    def __exit__(self, *_: object) -> None:
        self._entries = iter(())

    close = __exit__


class _Entry:
    """Passes for a directory entry, and lets the hooks see its `stat`."""

    def __init__(self, entry: os.DirEntry[str]) -> None:
        self._entry = entry

    def __getattribute__(self, name: str) -> Any:
        return super().__getattribute__(name) if name in ("_entry", "stat") else getattr(self._entry, name)

    def __repr__(self) -> str:
        return repr(self._entry)

    def __fspath__(self) -> str:
        return self._entry.path

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return os.stat(self._entry.path, follow_symlinks=follow_symlinks)
