"""Names and paths as people write them."""

from __future__ import annotations

import os
import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import Any

from leapp_build.errors import Location
from leapp_build.manifest import limits
from leapp_build.manifest.items import Item
from leapp_build.manifest.problems import Problems, quoted

_LEAVES_FOLDER = re.compile(r"[/\\]|^\.|^[A-Za-z]:")


def check_name(name: str, what: str, where: Location, problems: Problems) -> None:
    if not name or name != name.strip() or not name.isprintable():
        problem = "cannot be empty, begin or end with a space, or hold an invisible character"
    elif "${" in name:
        problem = "cannot use a variable"
    elif what == "port":
        problem = "cannot hold `/`" if "/" in name else ""
    elif _LEAVES_FOLDER.search(name):
        problem = "becomes a file name, so it cannot hold a slash or start with a dot or a drive letter"
    else:
        problem = f"is longer than {limits.NAME_BYTES} bytes" if len(name.encode()) > limits.NAME_BYTES else ""
    if problem:
        problems.add(f"the {what} name {quoted(name)} {problem}", where, "use letters, digits, `_` and `-`")


def file_identity(name: str) -> str:
    """Two names with the same result would be one file on macOS or Windows."""
    return unicodedata.normalize("NFC", name).casefold()


def check_distinct(named: Iterable[tuple[str, Location]], what: str, problems: Problems) -> None:
    seen: dict[str, tuple[str, Location]] = {}
    for name, where in named:
        if first := seen.get(file_identity(name)):
            problem = f"the {what} {quoted(name)} would share its files with {quoted(first[0])} on line {first[1].line}"
            problems.add(problem, where, "rename one; letter case alone does not tell files apart everywhere")
        seen.setdefault(file_identity(name), (name, where))


def clean_path(text: str, root: Path) -> str:
    """One spelling for a path, relative to the project if it lies inside. `..` stays, as it may follow a link."""
    path = PurePosixPath(os.path.expanduser(text.replace("\\", "/")).replace("\\", "/"))
    return str(path.relative_to(root.as_posix()) if path.is_relative_to(root.as_posix()) else path)


def read_path(item: Item, root: Path, problems: Problems) -> str:
    if re.search("[\x00-\x1f\x85\xa0\u2028\u2029]", item.data):
        hint = "a backslash inside double quotes starts an escape: use forward slashes or single quotes"
        problems.add(f"the path {quoted(item.data)} holds an invisible character", item.where, hint)
        return "."
    return clean_path(item.data, root)


def with_clean_paths(value: Any, root: Path) -> Any:
    """An argument may be any text, so `~` and backslashes are converted only if that gives a path that exists."""
    if isinstance(value, dict):
        return {key: with_clean_paths(inner, root) for key, inner in value.items()}
    if isinstance(value, list):
        return [with_clean_paths(inner, root) for inner in value]
    if isinstance(value, str) and value.isprintable() and re.match(r"~[/\\].|[\w.][^\\]*\\.*\w", value):
        path = clean_path(value, root)
        if os.path.exists(root / path):
            return path
    return value
