"""Tries the ways in which a robot commonly feeds a bundle wrongly, on the ticks from the first difference on."""

from __future__ import annotations

import itertools
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from leapp_build.ir.port import Port
from leapp_build.ir.semantics import names_by_axis
from leapp_build.ir.tensors import Array
from leapp_build.ir.verdict import Tolerance
from leapp_build.recordings.read import Row
from leapp_build.runtime.closed_loop import ClosedLoop, Ports
from leapp_build.tools.replay.outputs import Cause, describe_order
from leapp_build.validate.compare import compare

_MOST_SECONDS = 20
_MOST_SWAPPED = 128


@dataclass(frozen=True)
class Window:
    state: Ports
    before: Row | None
    rows: list[Row]


@dataclass(frozen=True)
class _Guess:
    cause: Cause
    orders: Mapping[str, Sequence[int]] = field(default_factory=dict)
    """By port, along its last axis. The robot may have put an output in that order too, or not."""
    late: str = ""


def wrong_input(
    loop: ClosedLoop, window: Window, inputs: Mapping[str, Port], outputs: Mapping[str, Port], tolerance: Tolerance
) -> Cause | None:
    """`outputs` are the logged ones."""

    def agrees(got: Array, logged: Array, order: Sequence[int] | None) -> bool:
        forms = [logged, logged[..., order]] if order else [logged]
        return any(not compare(got, each, tolerance).problem for each in forms)

    def explains(guess: _Guess) -> bool:
        loop.state = window.state
        for before, row in itertools.pairwise([window.before, *window.rows]):
            assert row
            given = {key: row.values[key] for key in inputs}
            given |= {key: np.take(given[key], order, -1) for key, order in guess.orders.items() if key in inputs}
            given |= {guess.late: before.values[guess.late]} if before and guess.late else {}
            try:
                got = loop.tick(given).outputs
            except Exception:
                return False
            if not all(agrees(got[key], row.values[key], guess.orders.get(key)) for key in outputs):
                return False
        return True

    deadline = time.monotonic() + _MOST_SECONDS
    guesses = itertools.takewhile(lambda _: time.monotonic() < deadline, _guesses(window, inputs, outputs))
    return next((guess.cause for guess in guesses if explains(guess)), None)


def _guesses(window: Window, inputs: Mapping[str, Port], outputs: Mapping[str, Port]) -> Iterator[_Guess]:
    first, ports = window.rows[0], {**inputs, **outputs}
    sizes = {key: first.values[key].shape[-1] for key in ports if first.values[key].ndim}
    orders = {key: np.argsort(order).tolist() for key, order in first.orders.items() if len(order) == sizes.get(key)}
    if moved := [f"`{key}`" for key, order in orders.items() if key in inputs and order != sorted(order)]:
        message = f"a permutation explains it: the robot fed {', '.join(moved)} in the log's order, and not by name"
        yield _Guess(Cause("permutation", message), orders)
    for key in inputs if window.before and len(window.rows) > 1 else ():
        yield _Guess(
            Cause("delay", f"a one-tick delay explains it: the robot fed `{key}` of the tick before"), late=key
        )
    names = {key: names_by_axis(port.semantics).get(-1) for key, port in ports.items()}
    for size in sorted({sizes[key] for key in inputs if 1 < sizes.get(key, 0) <= _MOST_SWAPPED}):
        alike = [key for key in inputs if sizes.get(key) == size]
        for group in [*([key] for key in alike), *([alike] if len(alike) > 1 else [])]:
            labels = next(filter(None, map(names.get, group)), [f"[{index}]" for index in range(size)])
            for one, other in itertools.combinations(range(size), 2):
                order = [other if at == one else one if at == other else at for at in range(size)]
                fed = ", ".join(f"`{key}`" for key in group)
                message = f"a permutation explains it: in the {fed} that the robot fed, {describe_order(order, labels)}"
                affected = [*group, *(key for key in outputs if sizes.get(key) == size)]
                yield _Guess(Cause("permutation", message), dict.fromkeys(affected, order))
