"""Whose code made a call that a hook saw."""

from __future__ import annotations

import os
import re
import sys
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Literal

from leapp_build import code_owner

# These parts of the standard library look at files for ends of their own, such as showing a traceback.
_HOUSEKEEPING = re.compile(r"\b(linecache|inspect|traceback|warnings|metadata|sysconfig|platform|tempfile|site)\b")
_TOOLCHAIN = re.compile(rf"{code_owner.SITE_NAMES}[/\\](torch|torchgen|numpy|sympy|onnx\w*|importlib_metadata)[/\\]")
_HOOKS = os.path.dirname(__file__) + os.sep


@dataclass(frozen=True)
class Caller:
    who: Literal["user", "library", "toolchain"]
    code: CodeType
    through: tuple[CodeType, ...]
    """The standard library's functions between the caller and the hook, innermost first."""

    @property
    def function(self) -> str:
        """The one that the caller called, or nothing if it called the hooked function itself."""
        return self.through[-1].co_name if self.through else ""

    @property
    def is_housekeeping(self) -> bool:
        files = [code.co_filename.removeprefix(code_owner.STANDARD_LIBRARY) for code in self.through]
        if files[-1:] == ["linecache.py"] and self.who != "toolchain":  # Called for its own sake, it reads data.
            return False
        return any(map(_HOUSEKEEPING.search, files))

    @property
    def is_importing(self) -> bool:
        return bool(self.through) and self.through[0].co_filename.startswith("<frozen importlib")

    @property
    def imports_for_user(self) -> bool:
        """We import what leapp.yaml names, and torch what a checkpoint names."""
        by_name = self.function in ("import_module", "find_spec") and self.code.co_filename.startswith(code_owner.OURS)
        return self.who != "toolchain" or by_name or self.code.co_name == "find_class"


def find_caller() -> Caller:
    frame: FrameType = sys._getframe()
    through = []
    while frame.f_back is not None:
        frame = frame.f_back
        file = frame.f_code.co_filename
        owner = code_owner.owner_of(file)
        if owner == "standard":
            through.append(frame.f_code)
        elif owner == "ours" or _TOOLCHAIN.search(file):
            if not file.startswith(_HOOKS):
                break
        else:
            return Caller("library" if owner == "installed" else "user", frame.f_code, tuple(through))
    return Caller("toolchain", frame.f_code, tuple(through))
