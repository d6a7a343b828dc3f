"""What an exception says about the path on which it was raised."""

from __future__ import annotations

import ast
import dis
import re
from traceback import walk_tb

import torch

from leapp_build.errors import LeappError
from leapp_build.trace.frames import is_our_file, shown_path
from leapp_build.trace.python.choices import OneOf
from leapp_build.trace.python.harmless_data import FAULTS
from leapp_build.trace.python.libraries import role_of_file
from leapp_build.trace.recorder.source import source_of

_INDEX_TYPES = re.compile("valid indices|as indices must be")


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
