"""What a front on the recorder, such as the one for NumPy, may ask of it."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from leapp_build.aten.private.dispatch import without_modes
from leapp_build.errors import Diagnostic, Location
from leapp_build.ir.graph import Origin
from leapp_build.trace.recorder.core import Recorder
from leapp_build.trace.recorder.numbers import TracedNumber
from leapp_build.trace.recorder.values import Form, Refused

__all__ = ["TracedNumber", "is_hypothetical", "placed_at", "spoil", "varies"]


def recording() -> bool:
    """Whether a session is tracing, inside a node or between two."""
    return Recorder.current() is not None


def paused() -> AbstractContextManager[None]:
    """Nothing is recorded inside. What torch writes there changes the data, and leaves the recorded values alone."""
    return Recorder.active.pausing() if Recorder.active else nullcontext()


def is_traced(tensor: torch.Tensor) -> bool:
    """Whether its memory holds values that depend on a node's inputs."""
    with without_modes():
        return Recorder.active is not None and Recorder.active.is_traced(tensor)


def escaped(tensor: torch.Tensor, how: str) -> None:
    """The value left for Python through `how`. The node is refused, unless the line only checks or prints it."""
    if recorder := Recorder.current():
        with without_modes():
            recorder.leave(tensor, "escape", how)


def shown(tensor: torch.Tensor) -> None:
    """The value becomes text."""
    if recorder := Recorder.current():
        with without_modes():
            recorder.shown(tensor)


def may_fault(kind: type) -> None:
    """The running operation raises this for some data."""
    if recorder := Recorder.current():
        recorder.may_fault(kind)


def branched(tensor: torch.Tensor) -> bool:
    """The truth of a tensor that Python is about to branch on."""
    with without_modes():
        truth = bool(tensor)
        return recorder.branch(tensor, truth) if (recorder := Recorder.current()) else truth


def known(tensor: torch.Tensor, plain: Any, how: str) -> Any:
    """The number that Python is to have for a tensor of one element. Unless its paths can be listed, it escapes."""
    with without_modes():
        return recorder.known(tensor, plain, "escape", how) if (recorder := Recorder.current()) else plain


def attempt(call: Callable[[Any], Any], arguments: Any) -> Any:
    """On a path that the tick did not take, the call gets other data if it fails on these."""
    return Recorder.active.attempt(call, arguments) if Recorder.active else call(arguments)


def has_other_data() -> bool:
    """Whether `attempt` has replaced any on this path, so that two computations of one value need not agree."""
    return bool(Recorder.active and Recorder.active.paths and Recorder.active.paths.has_faulted)


def fixes_sizes() -> bool:
    """Whether a selection has the size of the running path, which need not be that of the data."""
    return bool(Recorder.active and Recorder.active.paths and Recorder.active.paths.fixes_sizes)


def refuse(message: str, hint: str) -> None:
    """Refuse the running node at the user's line."""
    if Recorder.active:
        Recorder.active.refuse(message, hint)


def spoil(tensor: torch.Tensor, problem: Diagnostic, from_inputs: bool) -> None:
    """The tensor holds what no graph can compute. That refuses the node only if an output depends on it."""
    if recorder := Recorder.current():
        with without_modes():
            data, tape = tensor.detach().clone(), recorder.tape
            value = Refused(Form.of(data), tape.origin(), tape.tick_of() if from_inputs else None, problem=problem)
            recorder.memory.write(data, value)
        tensor.detach().copy_(data)


def varies(tensor: torch.Tensor) -> bool:
    """Whether its shape or its place may be another on another tick."""
    with without_modes():
        return Recorder.active is not None and Recorder.active.memory.varies(tensor)


def is_hypothetical() -> bool:
    """Whether a tick is being run again for its branches, with data that need not fit the side that it is on."""
    return Recorder.active is not None and Recorder.active.paths is not None


def placed_at(where: Location | None) -> AbstractContextManager[None]:
    """What is recorded inside comes from this line, which Python is not running."""
    tape = Recorder.active.tape if Recorder.active else None
    return tape.placed_at(Origin(where, *tape.module)) if tape and where else nullcontext()
