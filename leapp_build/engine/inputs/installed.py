"""The installed packages, which count by version and not by content."""

from __future__ import annotations

import functools
import os
import re
import site
import sys
from pathlib import Path

from leapp_build import resources
from leapp_build.code_owner import OURS, STANDARD_LIBRARY, site_folder
from leapp_build.engine.store.checked_json import digest_of
from leapp_build.engine.store.digests import FileDigests


def is_installed(path: str) -> bool:
    """Whether the path belongs to Python, to us or to a package."""
    return bool(site_folder(path)) or (path + os.sep).startswith((STANDARD_LIBRARY, OURS))


@functools.cache
def search_path() -> tuple[str, ...]:
    """Where workers import from, after the project: our own path without the folder that we were started in."""
    entries = sys.path if getattr(sys.flags, "safe_path", False) or sys.flags.isolated else sys.path[1:]
    # An editable install of a namespace package adds an entry that is no path.
    entries = [entry if entry.endswith(".__path_hook__") else os.path.abspath(entry) for entry in entries]
    return tuple(dict.fromkeys([*entries, *site.getsitepackages()]))


def added_to_path() -> tuple[list[str], list[str]]:
    """The folders that the project and its code put before the search path, and those that they put further back."""
    given, start = set(search_path()), 0
    added: list[str] = []
    for index, entry in reversed(list(enumerate(sys.path))):
        if entry in given:
            given.remove(entry)  # A project that is installed as editable is in both.
            start = index
        else:
            added.insert(0, entry)
    return added[:start], added[start:]


def normalized(distribution: str) -> str:
    return re.sub(r"[-_.]+", "_", distribution).lower()


def _records(folder: str) -> list[tuple[str, str, str]]:
    """Name, version and folder of each distribution. The folder's name tells, far faster than its metadata."""
    try:
        names = sorted(os.listdir(folder))
    except OSError:
        return []
    found = (re.fullmatch(r"([^-]+)-([^-]+)(?:-.*)?\.(?:dist|egg)-info", name) for name in names)
    return [(normalized(match[1]), match[2], os.path.join(folder, match[0])) for match in found if match]


def versions() -> dict[str, str]:
    found: dict[str, str] = {}
    for folder in search_path():
        for name, version, record in _records(folder):
            # A package from a repository or a folder changes without a new version number.
            origin = os.path.join(record, "direct_url.json")
            found.setdefault(name, f"{version} {_contents(record)}" if os.path.exists(origin) else version)
    return found


def _contents(record: str) -> str:
    rows = _lines(os.path.join(record, "RECORD"))
    return digest_of(sorted(row for row in rows if not re.search(r"^\.\.|\.pyc,|\.pth,|-info/|__editable__", row)))[:12]


@functools.cache
def owners(folder: str) -> dict[str, list[str]]:
    """The distributions that provide each top-level module of a site-packages folder."""
    found: dict[str, list[str]] = {}
    for name, _, record in _records(folder):
        tops = _lines(os.path.join(record, "top_level.txt")) or _lines(os.path.join(record, "RECORD"))
        for top in {re.split(r"[/.,]", line, maxsplit=1)[0] for line in tops}:
            found.setdefault(top, []).append(name)
    return found


def _lines(path: str) -> list[str]:
    try:
        return Path(path).read_text(encoding="utf-8").splitlines()
    except (OSError, UnicodeError):
        return []


def own_digest(digests: FileDigests | None = None) -> str:
    """Our version, by content: an install from a checkout or a branch changes without a new number."""
    files = [
        os.path.join(folder, name)
        for folder, _, names in os.walk(OURS)
        for name in names
        if name.endswith(".py") and not folder.startswith(os.path.join(OURS, "templates"))
    ]
    files += map(str, [*resources.TEMPLATES.glob("spec*"), *resources.TEMPLATES.glob("codegen/*")])
    return (digests or FileDigests()).of_all(OURS, files)
