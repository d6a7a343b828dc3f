"""Follows one logged output over the ticks, and which simple mistakes would explain all its differences."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from leapp_build.ir.port import Port
from leapp_build.ir.semantics import axis_labels
from leapp_build.ir.tensors import Array
from leapp_build.ir.verdict import Tolerance
from leapp_build.validate.compare import agreeing, compare

_MOST_PERMUTED = 256
_MOST_NAMED = 6


@dataclass(frozen=True)
class Cause:
    kind: str
    """`permutation`, `delay` or `sign`."""
    message: str


class Output:
    def __init__(self, key: str, port: Port, tolerance: Tolerance) -> None:
        self.key, self._port, self._tolerance = key, port, tolerance
        self.error, self.differing_ticks = 0.0, 0
        self._before: tuple[Array, Array, bool] | None = None
        self._matches: dict[str, Array] = {}
        """By timing, whether logged element i has been the bundle's j on every tick that differed."""
        self._negated: Array | bool = True

    def name(self, index: int, shape: tuple[int, ...]) -> str:
        """Of an element of the flattened value."""
        labels = {axis: names for axis, names in axis_labels(self._port).items() if shape[axis:][:1] == (len(names),)}
        place = enumerate(np.unravel_index(index, shape or (1,)))
        parts = [
            labels[axis][at] if axis in labels else str(at)
            for axis, at in place
            if axis in labels or shape[axis:][:1] != (1,)
        ]
        return ", ".join(parts) if labels else f"[{', '.join(parts) or 0}]"

    def add(self, got: Array, logged: Array, starts: bool) -> list[int]:
        """Returns the elements that differ."""
        difference = compare(got, logged, self._tolerance)
        self.error = max(self.error, difference.error)
        before, self._before = None if starts else self._before, (got, logged, bool(difference.problem))
        if before and before[2]:
            self._match("early", got, before[1])
        if not difference.problem:
            return []
        self.differing_ticks += 1
        if difference.malformed:
            self._negated = False
            return list(range(got.size))
        agrees = agreeing(got, logged, self._tolerance).ravel()
        self._match("now", got, logged)
        if before:
            self._match("late", before[0], logged)
        self._negated = self._negated & (
            agrees | agreeing(-got.astype(float), logged.astype(float), self._tolerance).ravel()
        )
        return np.flatnonzero(~agrees).tolist()

    def _match(self, timing: str, got: Array, logged: Array) -> None:
        known = self._matches.get(timing)
        if known is not None and not known.any(axis=1).all():
            return
        if got.shape != logged.shape or (known is not None and len(known) != got.size):
            self._matches[timing] = np.zeros((1, 1), bool)
            return
        ours, theirs = got.reshape(1, -1), logged.reshape(-1, 1)
        ours, theirs = np.broadcast_arrays(ours, theirs) if got.size <= _MOST_PERMUTED else (ours.T, theirs)
        self._matches[timing] = agreeing(ours, theirs, self._tolerance) & (True if known is None else known)

    def cause(self) -> Cause | None:
        if not self.differing_ticks or self._before is None:
            return None
        shape = self._before[0].shape
        # One tick is too few to show a delay, or anything of a single number.
        for timing in ("now", "late", "early") if self.differing_ticks > 1 else ("now",):
            if (order := _permutation(self._matches.get(timing))) is None:
                continue
            moved = describe_order(order, [self.name(index, shape) for index in range(min(len(order), _MOST_PERMUTED))])
            if timing == "now":
                return Cause("permutation", f"a permutation explains it: in the logged `{self.key}`, {moved}")
            gave = "gave a tick earlier" if timing == "late" else "gives a tick later"
            message = f"a one-tick delay explains it: the logged `{self.key}` is what the bundle {gave}"
            return Cause("delay", message + (f", with a permutation: {moved}" if moved else ""))
        if np.all(self._negated):
            return Cause("sign", f"a sign explains it: where the logged `{self.key}` differs, it is the negative")
        return None


def _permutation(matches: Array | None) -> list[int] | None:
    """For each logged element, the bundle's. Equal elements are interchangeable, so the first free one will do."""
    if matches is None or not matches.any(axis=1).all():
        return None
    order = list(range(len(matches)))
    free = [] if matches.shape[1] == 1 else [at for at in order if not matches[at, at]]
    for at in list(free):
        if (source := next((each for each in free if matches[at, each]), None)) is None:
            return None
        order[at] = source
        free.remove(source)
    return order


def describe_order(order: Sequence[int], names: Sequence[str]) -> str:
    """Empty if nothing moves."""
    moved = [(at, source) for at, source in enumerate(order) if at != source]
    if all(order[source] == at for at, source in moved):
        parts = [f"`{names[at]}` and `{names[source]}` are swapped" for at, source in moved if at < source]
    else:
        parts = [f"`{names[at]}` has the value of `{names[source]}`" for at, source in moved]
    rest = [f"and {len(parts) - _MOST_NAMED} more"] if len(parts) > _MOST_NAMED else []
    return ", ".join([*parts[:_MOST_NAMED], *rest])
