"""Where Python wants to know a traced value, the recorder asks the explorer of paths, or notes an escape."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NoReturn, Protocol

import torch

from leapp_build.errors import Diagnostic, Location
from leapp_build.trace.frames import user_location
from leapp_build.trace.recorder.boundaries import BetweenNodes
from leapp_build.trace.recorder.escapes import CompiledCode, Escape, Kind, running_frames
from leapp_build.trace.recorder.handlers import handler_of
from leapp_build.trace.recorder.memory import Memory
from leapp_build.trace.recorder.print_or_assert import is_harmless
from leapp_build.trace.recorder.tape import Tape
from leapp_build.trace.recorder.values import Form, Phase, Value
from leapp_build.trees import leaves


class Explorer(Protocol):
    """Runs a tick once for each path through it. See `trace/python/paths.py`."""

    has_faulted: bool
    fixes_sizes: bool

    def end(self, stop: Any) -> NoReturn: ...

    def decide(self, value: Value, outcome: bool) -> bool: ...

    def choose(self, value: Value, choices: Sequence[int]) -> int | None: ...

    def integer_here(self, value: Value) -> int | None: ...

    def attempt(self, call: Callable[[Any], Any], arguments: Any) -> Any: ...

    def before_write(self, target: torch.Tensor) -> None: ...

    def before_in_place(self, number: Any) -> None: ...


class Exits:
    def __init__(self) -> None:
        self.tape = Tape()
        self.memory = Memory(self.tape)
        self.between = BetweenNodes()
        self.paths: Explorer | None = None
        """Set while a tick is run again."""

    def is_traced(self, tensor: torch.Tensor) -> bool:
        horizon = Phase.SETTLED if self.tape.open else Phase.CLOSED
        return any(value.source is not None for value in self.memory.held(tensor, horizon))

    def refuse(self, message: str, hint: str) -> None:
        if self.tape.open:
            self.tape.open[-1].escapes.append(Escape(Diagnostic(message, user_location(), hint), is_inside=True))

    def is_harmless_here(self) -> bool:
        """Whether the line seems only to check or print the value. Inside a node, exploring its paths will tell."""
        tick = self.tape.open[-1] if self.tape.open else None
        if self.paths is not None or not is_harmless(running_frames(), tick.opened_at if tick else {}):
            return False
        for each in self.tape.open:
            each.has_checks = True
        return True

    def shown(self, what: torch.Tensor | None = None) -> None:
        """A traced value becomes text. Exploring the node's paths will tell whether an output depends on that."""
        if self.tape.open and (what is None or self.is_traced(what)):
            self.tape.open[-1].has_checks = True

    def leave(self, what: torch.Tensor | Value, kind: Kind, how: str, truth: bool | None = None) -> None:
        """Note that Python now knows this value. `truth` is what a branch made of it."""
        tape = self.tape
        may_be_state = bool(tape.open) and tape.open[-1].first and self.paths is None
        if isinstance(what, torch.Tensor):
            if not (may_be_state or self.is_traced(what)):
                if type(how) is CompiledCode and self.memory.find(what) and self.memory.block(what).shadow is None:
                    self.memory.erase(what)  # It may be there to take a result, and is too large to watch for that.
                return
            what = self.memory.read(what)
        if what.source is None and self.paths is not None:
            return
        if (what.source is not None or not tape.open) and self.is_harmless_here():
            return
        found = Escape.here(kind, how, frames := running_frames(), None if what.source else what, truth)
        if tape.open and (tick := tape.tick_of(what)) is not None:
            is_check = what.source is None and is_harmless(frames, tick.opened_at)
            (tick.checks if is_check else tick.escapes).append(replace(found, is_inside=True))
        elif what.source is not None and what.source.outputs and what.source.phase == Phase.CLOSED:
            self.between.escapes[found] = what

    def branch(self, what: torch.Tensor | Value, truth: bool) -> bool:
        """The way that Python is to go. `truth` is what the data says."""
        if self.paths is None:
            self.leave(what, "branch", "", truth)
            return truth
        return self.paths.decide(self.memory.read(what) if isinstance(what, torch.Tensor) else what, truth)

    def known(self, what: torch.Tensor | Value, plain: Any, kind: Kind, how: str) -> Any:
        """The number that Python is to have. `plain` is what the data says."""
        if self.paths is not None and type(plain) in (int, bool):
            found = self.paths.integer_here(self.memory.read(what) if isinstance(what, torch.Tensor) else what)
            if found is not None:
                return type(plain)(found)
        self.leave(what, kind, how)
        return plain

    def attempt(self, call: Callable[[Any], Any], arguments: Any) -> Any:
        """Compute on data, which on a path that the tick did not take may be unfit for it."""
        return call(arguments) if self.paths is None else self.paths.attempt(call, arguments)

    def may_fault(self, *kinds: type, if_state: Value | None = None) -> None:
        """The running operation raises one of these for some data. A graph cannot go on to a handler then."""
        if self.tape.open and (handler := self.handler_of(*kinds)) is not None:
            found = Escape.here("fault", str(handler), running_frames(), if_state)
            self.tape.open[-1].escapes.append(replace(found, is_inside=True))

    def handler_of(self, *kinds: type) -> Location | None:
        return handler_of(kinds, running_frames(), self.tape.open[-1].opened_at)

    def _size_to_script(self, tensor: torch.Tensor, axis: int | None) -> None:
        """TorchScript mostly checks sizes. Where it freezes a dynamic axis, the runs at other sizes show it."""
        form = self.memory.read(tensor).form if self.memory.varies(tensor) else Form.of(tensor)
        if form.by_data and any(map(form.sizes_of, range(tensor.dim()) if axis is None else [axis])):
            self.leave(tensor, "size", "TorchScript")

    def _leave_sizes(self, named: dict[str, Any], how: str) -> None:
        for tensor in filter(self.memory.varies, tensors_in(named)):
            self.leave(tensor, "size", how)

    def _leave_all(self, named: dict[str, Any], kind: Kind, how: str, truth: bool | None = None) -> None:
        for tensor in tensors_in(named):
            self.leave(tensor, kind, how, truth)


def tensors_in(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in leaves(tree) if isinstance(leaf, torch.Tensor)]
