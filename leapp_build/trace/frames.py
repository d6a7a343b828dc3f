"""Tells the user's own code from ours and from the libraries that it calls."""

from __future__ import annotations

import functools
import linecache
import os
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

from leapp_build.errors import Location

_OURS = str(Path(__file__).parents[1]) + os.sep
_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep


def is_our_file(path: str) -> bool:
    return path.startswith(_OURS)


@functools.cache
def is_user_file(path: str | Path) -> bool:
    """False for our own files, the standard library and installed packages."""
    name = str(path)
    if name.startswith("<"):
        return name in ("<string>", "<stdin>") or name.startswith("<ipython-input")
    name = os.path.abspath(name)
    installed = {"site-packages", "dist-packages"}.intersection(Path(name).parts)
    return not (installed or is_our_file(name) or name.startswith(_STANDARD_LIBRARY))


def stack() -> Iterator[FrameType]:
    """The running frames that are not ours, innermost first."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if not is_our_file(frame.f_code.co_filename):
            yield frame
        frame = frame.f_back


def user_location() -> Location | None:
    """The innermost line of the user's that is running."""
    frame = next((frame for frame in stack() if is_user_file(frame.f_code.co_filename)), None)
    return frame and location(frame.f_code.co_filename, frame.f_lineno)


def user_namespaces() -> list[dict[str, Any]]:
    """The globals of the user's modules, and of their running code."""
    running = [frame.f_globals for frame in stack() if is_user_file(frame.f_code.co_filename)]
    return [*running, *_module_namespaces(len(sys.modules))]


@functools.lru_cache(maxsize=1)
def _module_namespaces(_count: int) -> list[dict[str, Any]]:
    found = (vars(module) for module in list(sys.modules.values()) if type(module) is ModuleType)
    return [names for names in found if isinstance(path := names.get("__file__"), str) and is_user_file(path)]


def location(path: str, line: int) -> Location:
    return Location(shown_path(path), line, text=linecache.getline(path, line).rstrip())


def shown_path(path: str) -> str:
    """Relative to the project, or to the folder of installed packages: absolute paths must not reach the store."""
    if path.startswith("<"):
        return path
    parts = Path(path).absolute().parts
    for index in reversed(range(len(parts))):
        if parts[index] in ("site-packages", "dist-packages"):
            return "/".join(parts[index + 1 :])
    try:
        return Path(os.path.relpath(path)).as_posix()
    except ValueError:  # Another drive.
        return parts[-1]


def user_frames(error: BaseException) -> str:
    """The user's own part of an exception's traceback, outermost first, as Python prints it."""
    frames = [
        traceback.FrameSummary(shown_path(frame.filename), frame.lineno, frame.name, line=frame.line)
        for frame in traceback.extract_tb(error.__traceback__)
        if is_user_file(frame.filename)
    ]
    return "".join(traceback.format_list(frames)).rstrip()
