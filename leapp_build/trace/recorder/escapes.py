"""Places where a value leaves the graph for Python, and the `assume` entries that accept them."""

from __future__ import annotations

import ast
import os
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from types import FrameType
from typing import Any, Literal

import torch

from leapp_build.errors import Diagnostic, Location
from leapp_build.ir.file_kinds import FileKind, advice
from leapp_build.trace.frames import is_user_file, location, stack
from leapp_build.trace.recorder.source import condition

Kind = Literal["branch", "escape", "fault", "size", "sensor", "rate"]

_TORCH = os.path.dirname(torch.__file__) + os.sep
_PLUMBING = tuple(_TORCH + name for name in ("_tensor.py", "overrides.py", "_ops.py", "utils" + os.sep))
_MESSAGES: dict[Kind, tuple[str, str]] = {
    "branch": (
        "Python branches on a value that changes from tick to tick, and an export would keep only the traced side",
        "compute both sides and choose with `torch.where`, or limit with `torch.clamp`",
    ),
    "escape": (
        "a value that changes from tick to tick leaves the graph through {how}, and an export would freeze it",
        "keep it a tensor and use torch or NumPy functions on it; `.item()` and `.tolist()` are followed too",
    ),
    "fault": (
        "this raises an error for some values, and the handler at {how} would carry on, which a graph cannot do",
        "test for those values with an `if` before the operation, or let the error end the tick",
    ),
    "size": (
        "a size that varies is frozen here by {how}",
        "pass the size straight to tensor operations, and use those in place of Python loops and conditions",
    ),
}


class CompiledCode(str):
    """A way out of the graph that may also write into what it is given."""

    @staticmethod
    def named(name: str) -> CompiledCode:
        return CompiledCode(f"compiled code (`{name}`)")


@dataclass(frozen=True)
class Escape:
    problem: Diagnostic
    kind: Kind | None = None
    """None for a refusal that no assumption can accept."""
    places: tuple[tuple[str, int, str], ...] = ()
    """The file, line and function of the innermost frame, and of the user's innermost."""
    test: str = ""
    if_state: Any = field(default=None, compare=False)
    """A recorded `Value` that depends on no input: the escape matters only if it turns out to depend on state."""
    truth: bool | None = field(default=None, compare=False)
    """For a branch, the way that it went."""
    is_inside: bool = field(default=False, compare=False)
    """Whether the node's own code did it, so that exploring the node's paths settles it."""

    @staticmethod
    def here(kind: Kind, how: str, frames: list[FrameType], if_state: Any = None, truth: bool | None = None) -> Escape:
        mine = [frame for frame in frames if is_user_file(frame.f_code.co_filename)][:1]
        named = [*frames[:1], *mine]
        spots = [location(frame.f_code.co_filename, frame.f_lineno) for frame in named]
        test = condition(frames[0]) if frames else ""
        kind = "branch" if kind == "escape" and test else kind
        message, hint = _MESSAGES[kind]
        where = spots[-1] if spots else None
        if spots:
            unless = "it never raises" if kind == "fault" else "it is the same on every tick"
            hint += f"; or, if {unless}, add `{spots[0]}` to the node's `assume`"
        if any(frame.f_globals.get("__name__", "").startswith("onnxruntime.") for frame in frames[:1]):
            hint = "an ONNX Runtime session cannot be traced: " + advice(FileKind.ONNX, "FILE.onnx", "")
        details = f"in {spots[0]}: {spots[0].text.strip()}" if spots and spots[0] != where else ""
        places = tuple((spot.file, spot.line, frame.f_code.co_name) for spot, frame in zip(spots, named, strict=True))
        problem = Diagnostic(message.format(how=how), where, hint, details=details)
        return Escape(problem, kind, places, test, if_state, truth)

    @staticmethod
    def unless_sensor(message: str, where: Location | None, hint: str) -> Escape:
        """For code that is right only if it simulates the robot, which will supply the value in its place."""
        hint += f"; or, if the robot supplies this value, add `{where}` to the node's `assume`" if where else ""
        return Escape(Diagnostic(message, where, hint), "sensor", ((where.file, where.line, ""),) if where else ())

    def is_named_by(self, entry: str) -> bool:
        if self.kind is None:
            return False
        file, _, spot = entry.strip().replace("\\", "/").rpartition(":")
        wanted = PurePosixPath(file).parts
        for path, line, function in self.places:
            own = PurePosixPath(path).parts
            same_file = not file or own[-len(wanted) :] == wanted or os.path.abspath(path) == os.path.abspath(file)
            if same_file and (spot.rpartition(".")[2] == function or (file and spot == str(line))):
                return True
        text = self.problem.where.text.strip() if self.problem.where else ""
        return entry.strip() == text or bool(self.test and _normalised(entry) == self.test)

    def assumed(self, entry: str) -> Diagnostic:
        what = f"`{self.test}` is" if self.test else "the value that leaves the graph here is"
        where: Location | None = self.problem.where
        if self.kind == "rate":
            return Diagnostic(f"assumed that the robot runs each node on every tick (`{entry}`)", where, level="note")
        if self.kind == "fault":
            return Diagnostic(f"assumed that this line never raises an error (`{entry}`)", where, level="note")
        if self.kind == "sensor":
            return Diagnostic(
                f"assumed that the robot supplies this value as an input (`{entry}`)", where, level="note"
            )
        return Diagnostic(f"assumed that {what} on every tick as it was in the trace (`{entry}`)", where, level="note")


def running_frames() -> list[FrameType]:
    """Innermost first, from the code that asked torch for the value."""
    return [frame for frame in stack() if not frame.f_code.co_filename.startswith(_PLUMBING)]


def _normalised(entry: str) -> str:
    try:
        return ast.unparse(ast.parse(entry.strip().removeprefix("if ").removesuffix(":"), mode="eval"))
    except (SyntaxError, ValueError):
        return entry
