"""What an exception says about the path on which it was raised, and those that stand for a call that is not made."""

from __future__ import annotations

import ast
import dis
import re
from collections.abc import Hashable, Sequence
from traceback import walk_tb
from types import CellType, FrameType
from typing import Any

import numpy as np
import torch

from leapp_build.errors import LeappError
from leapp_build.trace.frames import is_our_file, shown_path
from leapp_build.trace.python.choices import OneOf
from leapp_build.trace.python.harmless_data import FAULTS
from leapp_build.trace.python.heap import Snapshot
from leapp_build.trace.python.leaves import Leaf
from leapp_build.trace.python.libraries import role_of_file
from leapp_build.trace.python.outline import Outline, changed_slots
from leapp_build.trace.python.unknown import Unknown
from leapp_build.trace.recorder.core import Recorder
from leapp_build.trace.recorder.handlers import Lines, handlers_around, may_match
from leapp_build.trace.recorder.source import source_of

_INDEX_TYPES = re.compile("valid indices|as indices must be")
_OF_ARITHMETIC = (ArithmeticError, AssertionError, np.linalg.LinAlgError, torch.linalg.LinAlgError)  # type: ignore[attr-defined]
STANDS_FOR = "_leapp_unknown"
"""The attribute of a made-up exception. A handler gets that in its place."""


def kinds_expected(frames: Sequence[FrameType], opened_at: Lines, only: tuple[type, ...]) -> list[type | None]:
    """Those that the handlers around a call out of the program take, or around an operation that raises `only` these.

    One that takes every exception of a whole block is there for failures, and the export has no such call.
    """
    found = [*handlers_around(frames, opened_at)]
    named = {where for where, kind, _ in found if kind}  # Only some of a function's frames see its variables.

    def is_expected(kind: type, is_first: bool) -> bool:
        if kind in (Exception, BaseException):
            return is_first and not only
        if only:
            return may_match(kind, only)
        return issubclass(kind, Exception) and not issubclass(kind, _OF_ARITHMETIC)

    kinds = (kind for where, kind, first in found if (is_expected(kind, first) if kind else where not in named))
    return list(dict.fromkeys(kinds))


def made_up(kind: Any, unknown: Unknown) -> BaseException:
    error: BaseException = Exception() if kind is BaseException else kind.__new__(kind)
    vars(error)[STANDS_FOR] = unknown
    return error


def state_of(frames: Sequence[FrameType], start: Snapshot, recorder: Recorder, writes: int) -> Hashable:
    """Equal for two moments of a path if the program is at the same line, with the same variables and objects."""
    own = [{name: each for name, each in frame.f_locals.items() if not name.startswith("_leapp")} for frame in frames]
    now = start.again([("", cell := CellType(own))])
    outline = Outline(now, start.found_in.__contains__, recorder).add([*changed_slots(start, now), (id(cell),)])
    parts = (part.value if isinstance(part, Leaf) else part for part in outline.parts.values())
    return *(frame.f_lineno for frame in frames), *parts, writes


def lines_of_raise(error: BaseException) -> set[tuple[str, int]]:
    *_, (frame, line) = walk_tb(error.__traceback__)
    raising = (each for each in source_of(frame).statements.get(line, ()) if isinstance(each, ast.Raise | ast.Assert))
    path = shown_path(frame.f_code.co_filename)
    return {(path, number) for each in raising for number in range(each.lineno, (each.end_lineno or 0) + 1)}


def disturbed_loop(error: BaseException) -> tuple[str, int] | None:
    """The file and line of the loop, if it says that a container changed under its iterator."""
    if type(error) is not RuntimeError or not str(error).endswith("during iteration"):
        return None
    *_, (frame, line) = walk_tb(error.__traceback__)
    return frame.f_code.co_filename, line


def is_the_programs_own(error: BaseException, has_sizes_by_data: bool) -> bool:
    """Whether Python would raise it too.

    One about a type may be due to the objects that stand for traced numbers, and one about a size to the path's data.
    """
    traceback = error.__traceback__
    while traceback is not None and traceback.tb_next is not None:
        traceback = traceback.tb_next
    if traceback is None or isinstance(error, LeappError | RecursionError | MemoryError | NotImplementedError):
        return False
    code = traceback.tb_frame.f_code
    checks_a_distribution = traceback.tb_frame.f_globals.get("__name__") == "torch.distributions.distribution"
    doubtful = (TypeError, AttributeError, *(FAULTS if has_sizes_by_data and not checks_a_distribution else ()))
    is_about_type = isinstance(error, IndexError) and _INDEX_TYPES.search(str(error))
    if not (is_about_type or isinstance(error, doubtful)) or "NoneType" in str(error):
        return True
    asked_for = dis.opname[code.co_code[traceback.tb_lasti]] == "RAISE_VARARGS"
    lacks = isinstance(error, AttributeError) and not isinstance(error.obj, OneOf | int | float | torch.Tensor)
    return (asked_for or lacks) and not is_our_file(code.co_filename) and role_of_file(code.co_filename) == "program"
