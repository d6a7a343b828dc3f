"""What a path leads to at one moment, and by which links."""

from __future__ import annotations

import contextlib
import os
import re
import sys
from collections.abc import Iterator
from typing import NamedTuple

from leapp_build.engine.store.digests import signature

_MOST_LINKS = 40


class Sight(NamedTuple):
    """A path as it was when a process used it. The observer may hear of that use only later."""

    exists: bool
    file: list[int] | None
    """The signature, if it is a regular file."""
    links: dict[str, str]
    entries: list[str] | None = None
    """For a folder that was listed."""

    @staticmethod
    def of(given: str, *, listed: bool = False) -> Sight:
        path = absolute(given)
        return Sight(os.path.exists(path), signature(path), links_on(path), entries_of(path) if listed else None)


def absolute(given: str) -> str:
    folder, name = os.path.split(given)
    # `link/..` is not the folder that holds the link.
    return os.path.abspath(os.path.join(os.path.realpath(folder), name) if ".." in folder else given)


def parts_of(path: str) -> list[str]:
    """Windows takes either separator."""
    return re.split(r"[/\\]", path)


def places_on(path: str) -> Iterator[str]:
    """The path, and each folder above it."""
    while path != (folder := os.path.dirname(path)):
        yield path
        path = folder


def links_on(path: str) -> dict[str, str]:
    """Where each symlink leads that lies on the way to an absolute path."""
    found: dict[str, str] = {}
    ways = [path]
    while ways and len(found) < _MOST_LINKS:
        for place in places_on(way := ways.pop()):
            with contextlib.suppress(OSError):
                if place not in found and os.path.islink(place):
                    found[place] = absolute(os.path.join(os.path.dirname(place), os.readlink(place)))
                    ways.append(found[place] + way[len(place) :])
    return found


def entries_of(folder: str) -> list[str] | None:
    """The names in a folder. Those of folders end in `/`."""
    try:
        with os.scandir(folder) as entries:
            return sorted(entry.name + "/" * entry.is_dir() for entry in entries)
    except OSError:
        return None


def of_descriptor(descriptor: int) -> str:
    if sys.platform == "darwin":
        import fcntl

        return os.fsdecode(fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024)).partition(b"\0")[0])
    return os.readlink(f"/proc/self/fd/{descriptor}")
