"""Runs a model tick after tick on its own state. It needs no torch, and keeps no past tick."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping

from leapp_build.ir.samples import Tick
from leapp_build.ir.tensors import Array

Ports = Mapping[str, Array]
TickFunction = Callable[[Ports], Ports]
"""One tick of a model, a graph, a bundle or the user's Python: from its inputs and state to its outputs."""


class ClosedLoop:
    """`feedback` gives, for each state input, the output that feeds it on the next tick."""

    def __init__(self, function: TickFunction, feedback: Mapping[str, str], initial: Ports) -> None:
        self._function, self._feedback = function, feedback
        self.state: Ports = {name: initial[name] for name in feedback}
        """What the next tick starts from. Assign to it to reset the loop, or to take a tick back."""

    def with_state(self, inputs: Ports) -> Ports:
        """All that the next tick would be given. The loop's own state wins over one in `inputs`."""
        return {**inputs, **self.state}

    def tick(self, inputs: Ports) -> Tick:
        """A tick that raises leaves the state as it was."""
        given = self.with_state(inputs)
        outputs = self._function(given)
        self.state = {name: outputs[source] for name, source in self._feedback.items()}
        return Tick(given, outputs)

    def run(self, inputs: Iterable[Ports]) -> Iterator[Tick]:
        """Takes each tick's inputs only when its result is asked for, so they may be streamed."""
        return map(self.tick, inputs)
