"""Finds the user's lines among the running frames, and shows them."""

from __future__ import annotations

import functools
import linecache
import os
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

from leapp_build.code_owner import owner_of, site_folder
from leapp_build.errors import Location


def is_our_file(path: str) -> bool:
    return owner_of(path) == "ours"


def is_user_file(path: str) -> bool:
    return owner_of(path) == "user"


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
    return _shown_from(os.getcwd(), path)


@functools.lru_cache(maxsize=1024)
def _shown_from(_folder: str, path: str) -> str:
    if path.startswith("<"):
        return path
    absolute = Path(path).absolute()
    if folder := site_folder(str(absolute)):
        return absolute.relative_to(folder).as_posix()
    try:
        return Path(os.path.relpath(path)).as_posix()
    except ValueError:  # Another drive.
        return absolute.name


def user_frames(error: BaseException) -> str:
    """The user's own part of an exception's traceback, outermost first, as Python prints it."""
    frames = [
        traceback.FrameSummary(shown_path(frame.filename), frame.lineno, frame.name, line=frame.line)
        for frame in traceback.extract_tb(error.__traceback__)
        if is_user_file(frame.filename)
    ]
    return "".join(traceback.format_list(frames)).rstrip()
