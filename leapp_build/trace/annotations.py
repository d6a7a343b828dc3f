"""What `annotate` calls while a pipeline runs: the recording session, or the probe run that follows it.

The API has flattened nested values by then. Each value is a torch tensor, or a NumPy array or scalar, and comes back
as the same kind.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Literal, Protocol

from leapp_build.ir.port import Dim, Semantics

Values = Mapping[str, Any]


class Listener(Protocol):
    def inputs(self, node: str, values: Values) -> dict[str, Any]:
        """Begin a tick of the node, or add to the one that is open."""

    def state(self, node: str, values: Values) -> dict[str, Any]: ...

    def update_state(self, node: str, values: Values) -> dict[str, Any]: ...

    def buffers(self, node: str, values: Values) -> dict[str, Any]: ...

    def module(self, node: str, module: Any, buffer_names: Sequence[str] | None) -> None: ...

    def mirror(self, source: Any, target: Any) -> None:
        """Treat `target`, an equal copy of one value, as `source`."""

    def outputs(
        self, node: str, values: Values, static: Values, export_with: str | None, backend_params: Mapping[str, Any]
    ) -> None:
        """End the node's tick."""

    def describe(
        self, node: str, side: Literal["input", "output"], port: str, semantics: Semantics, dynamic: Mapping[int, Dim]
    ) -> None:
        """Give a port its meaning, at any time. Dynamic axes must come before the port's value."""

    def configure(
        self,
        *,
        configs: Mapping[str, Any] | None = None,
        assume: Sequence[str] = (),
        disabled: Sequence[str] | Literal["all"] = (),
        kept_ticks: int | None = None,
    ) -> None:
        """Take the arguments of a script's own `start` and `compile_graph`."""


_listeners: list[Listener] = []
_awaiting_start: list[Callable[[], None]] = []


def listener() -> Listener | None:
    return _listeners[-1] if _listeners else None


@contextmanager
def listening(new: Listener) -> Iterator[None]:
    _listeners.append(new)
    try:
        yield
    finally:
        _listeners.remove(new)


@contextmanager
def at_start(callback: Callable[[], None]) -> Iterator[None]:
    """Have the first `start` of an entry call this, before it looks for a listener."""
    _awaiting_start.append(callback)
    try:
        yield
    finally:
        _awaiting_start.clear()


def starting() -> None:
    while _awaiting_start:
        _awaiting_start.pop()()
