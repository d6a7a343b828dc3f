"""The listener of an entry's further runs: it hands fresh inputs to the user's code, and notes what comes out."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch

from leapp_build.aten.tensors import to_array, to_tensor
from leapp_build.ir.pipeline import Node
from leapp_build.ir.recipe import EntryRecipe
from leapp_build.ir.samples import Tick
from leapp_build.ir.tensors import Array
from leapp_build.runtime.sizes import zeros
from leapp_build.trace.annotated.session import Session
from leapp_build.trace.annotations import Values
from leapp_build.trace.noise.draws import supplied
from leapp_build.trace.probes.evidence import snapshot
from leapp_build.trace.recorder.hooks import paused

Choice = Callable[[str, str, int, Array], Array | None]
"""From a node, a port, the node's tick and the entry's own value to a replacement, if it gets one."""


class StopProbing(BaseException):
    """Ends the entry early. It is no Exception, so that the user's handlers let it pass."""


class Prober:
    """With `in_place`, a fresh input is also written into the entry's own tensor, until the node ends."""

    def __init__(self, choose: Choice, wanted: Mapping[str, int], nodes: Iterable[Node], in_place: bool = True) -> None:
        self.noisy = {node.name: node for node in nodes if node.noise}
        self._supplies: dict[str, ExitStack] = {}
        self.choose, self.wanted, self._in_place = choose, wanted, in_place
        self.ticks: dict[str, list[Tick]] = {node: [] for node in wanted}
        self.open: dict[str, tuple[dict[str, Array], dict[str, Array]]] = {}
        """The inputs and outputs so far of each node that is running."""
        self._closed: dict[str, dict[str, Array]] = {}
        self._lent: dict[str, list[tuple[Array, Array | None]]] = {}
        """By running node, the memory of each value that it was given, with what to put back."""

    def inputs(self, node: str, values: Values) -> dict[str, Any]:
        return self._replaced(node, values)

    state = inputs

    def update_state(self, node: str, values: Values) -> dict[str, Any]:
        # Some scripts update their state after `output_tensors`.
        outputs = self.open[node][1] if node in self.open else self._closed.get(node, {})
        outputs.update(self._copies(node, values))
        return dict(values)

    def outputs(
        self, node: str, values: Values, static: Values, export_with: str | None, backend_params: Mapping[str, Any]
    ) -> None:
        if node in self.open:
            inputs, outputs = self.open.pop(node)
            self._supplies.pop(node).close()
            outputs.update(self._copies(node, {**values, **static}))
            self._closed[node] = outputs
            for memory, own in self._lent.pop(node, ()):
                if own is not None:
                    memory[...] = own
            if len(self.ticks[node]) < self.wanted[node]:
                self.ticks[node].append(Tick(inputs, outputs))

    def buffers(self, node: str, values: Values) -> dict[str, Any]:
        return dict(values)

    def _ignore(self, *args: Any, **kwargs: Any) -> None:
        """Only a recording needs these calls."""

    module = mirror = describe = configure = _ignore

    def _replaced(self, node: str, values: Values) -> dict[str, Any]:
        if node not in self.wanted:
            return dict(values)
        if node not in self.open and all(len(self.ticks[name]) >= count for name, count in self.wanted.items()):
            raise StopProbing
        if node not in self.open:
            self.open[node] = self._supply_noise(node), {}
        inputs, given = self.open[node][0], dict(values)
        for port, own in self._copies(node, values).items():
            fresh = self.choose(node, port, len(self.ticks[node]), own)
            inputs.setdefault(port, own if fresh is None else fresh)
            with paused():
                if fresh is not None:
                    given[port] = _like(values[port], np.array(fresh))
                if self._in_place and self._lend(node, values[port], own, fresh):
                    given[port] = _like(values[port], np.array(own if fresh is None else fresh))
        return given

    def _supply_noise(self, node: str) -> dict[str, Array]:
        self._supplies[node], noise = ExitStack(), dict[str, Array]()
        if subject := self.noisy.get(node):
            for port in (port for port in subject.inputs if port.name in subject.noise):
                chosen = self.choose(node, port.name, len(self.ticks[node]), zeros(port))
                noise[port.name] = zeros(port) if chosen is None else chosen
            self._supplies[node].enter_context(supplied(subject.noise, noise))
        return noise

    def close(self) -> None:
        """After the entry has ended, which may be in the middle of a node."""
        while self._supplies:
            self._supplies.popitem()[1].close()

    def _lend(self, node: str, value: Any, own: Array, fresh: Array | None) -> bool:
        """Code may ignore what `input_tensors` returns and go on with its own tensor, so the probe is put there too.

        Returns whether an earlier port has the same memory, and this one therefore needs a copy.
        """
        memory = to_array(value) if isinstance(value, torch.Tensor) else np.asarray(value)
        lent = self._lent.setdefault(node, [])
        if any(np.shares_memory(memory, other) for other, _ in lent):
            return True
        fits = fresh is not None and fresh.shape == own.shape and memory.flags.writeable and 0 not in memory.strides
        if fits:
            memory[...] = fresh
        lent.append((memory, own if fits else None))
        return False

    def _copies(self, node: str, values: Values) -> dict[str, Array]:
        with paused():
            return {port: snapshot(value) for port, value in values.items()} if node in self.wanted else {}


class ProbedSession(Session):
    """Records one tick of each of the nodes, on the inputs that `choose` gives."""

    def __init__(self, recipe: EntryRecipe, choose: Choice, nodes: Sequence[Node]) -> None:
        super().__init__("probed", recipe.nodes, recipe.shared, warn_one_tick=False)
        self._prober = Prober(choose, {node.name: 1 for node in nodes}, nodes, in_place=False)

    def __exit__(self, *exception: object) -> None:
        self._prober.close()
        super().__exit__(*exception)

    def inputs(self, node: str, values: Values) -> dict[str, Any]:
        return super().inputs(node, self._prober.inputs(node, values))

    def state(self, node: str, values: Values) -> dict[str, Any]:
        return super().state(node, self._prober.state(node, values))

    def outputs(self, *args: Any, **kwargs: Any) -> None:
        self._prober.outputs(*args, **kwargs)
        super().outputs(*args, **kwargs)


def _like(own: Any, array: Array) -> Any:
    if isinstance(own, torch.Tensor):
        return to_tensor(array).to(own.device).requires_grad_(own.requires_grad and own.is_leaf)
    return array if isinstance(own, np.ndarray) else array[()]
