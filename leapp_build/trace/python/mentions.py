"""Finds the line to show for an attribute or a variable."""

from __future__ import annotations

import dis
from collections.abc import Iterable
from types import CodeType

from leapp_build.errors import Location
from leapp_build.trace.frames import is_user_file, location
from leapp_build.trace.python.rewrite.functions import is_rewritten


def line_of(path: str, codes: Iterable[CodeType]) -> Location | None:
    """The first of the running code that sets the last name in the path, or else that mentions it."""
    own = [code for code in codes if not (is_rewritten(code) or code.co_filename.startswith("<"))]
    for name in reversed(path.split(".")):
        found = []
        for code in own:
            if name in (*code.co_names, *code.co_freevars, *code.co_varnames, *code.co_cellvars, *code.co_consts):
                lines, line = dict(dis.findlinestarts(code)), code.co_firstlineno
                for each in dis.get_instructions(code):
                    line = lines.get(each.offset) or line
                    if each.argval == name and not each.opname.startswith("MAKE"):
                        rank = not each.opname.startswith("STORE"), not is_user_file(code.co_filename)
                        found.append((*rank, code.co_filename, line))
        if found:
            return location(*min(found)[2:])
    return None
