"""Measures how far a pipeline's outputs move when one node's model is replaced."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np

from leapp_build.checks.episodes import Episodes
from leapp_build.errors import PrecisionError
from leapp_build.ir.samples import Tick
from leapp_build.ir.verdict import Tolerance
from leapp_build.recordings.read import Row
from leapp_build.runtime.closed_loop import ClosedLoop, Ports, TickFunction
from leapp_build.validate.compare import compare, is_float

T = TypeVar("T")

_BLOCKS = 8
"""The rows are cut into so many. Every second block is held out, as neighbouring rows are nearly alike."""
_CLIP = 8
"""The ticks over which an error is followed through the state, while layers are ranked."""


@dataclass
class Errors:
    """By output, the largest of each."""

    errors: dict[str, float] = field(default_factory=dict)
    magnitudes: dict[str, float] = field(default_factory=dict)
    places: dict[str, str] = field(default_factory=dict)
    ticks: int = 0
    crash: str = ""

    def share(self, limits: Mapping[str, float]) -> float:
        """Of its limit, for the output that is nearest to it. An output that stops being finite is past any."""
        if self.crash or math.inf in self.errors.values():
            return math.inf
        return max((self.errors.get(key, 0) / limit for key, limit in limits.items()), default=0.0)


@dataclass(frozen=True)
class Clip:
    state: Ports
    ticks: list[tuple[Row, Tick]]
    """With what the pipeline in float took and gave."""


class Trials:
    def __init__(
        self,
        episodes: Episodes,
        rows: Callable[[], Iterator[Row]],
        reference: Mapping[str, TickFunction],
        others: Mapping[str, TickFunction],
        outputs: Sequence[str],
    ) -> None:
        """`others` are the models that the bundle will have, some of them converted already."""
        self._episodes, self._rows, self._reference, self._others = episodes, rows, reference, others
        self._outputs = outputs

    def _in_float(self, is_needed: Callable[[int], bool] = lambda _: True) -> Iterator[tuple[int, Row, Tick]]:
        """Leaves out the rows on which the pipeline is undefined, and starts afresh after each."""
        loop, spoilt = self._episodes.loop(self._reference), False
        for index, row in enumerate(self._rows()):
            if not loop.state and not is_needed(index):
                continue
            row = replace(row, starts=row.starts or spoilt)
            self._episodes.enter(loop, row)
            try:
                tick = loop.tick(row.values)
            except Exception:
                spoilt = True
                continue
            spoilt = any(
                is_float(each) and np.isnan(each).any() for each in map(tick.outputs.__getitem__, self._outputs)
            )
            if not spoilt and is_needed(index):
                yield index, row, tick

    def calibration(self, count: int, most: int) -> list[Clip]:
        """At most so many ticks of the `count` rows, spread over the blocks that are not held out."""
        block = math.ceil(count / _BLOCKS)
        length = min(_CLIP if self._episodes.feedback else 1, block, max(most // 2, 1))
        starts = [at for first in range(0, count, 2 * block) for at in range(first, first + block - length + 1, length)]
        chosen = {at + offset: at for at in spread(starts, most // length) for offset in range(length)}
        clips: dict[int, Clip] = {}
        for index, row, tick in self._in_float(chosen.__contains__):
            state = {key: tick.inputs[key] for key in self._episodes.feedback}
            clips.setdefault(chosen[index], Clip(state, [])).ticks.append((row, tick))
        if not clips:
            problem = "the pipeline fails or gives NaN on all the inputs that were to calibrate it"
            raise PrecisionError(problem, hint="give the pipeline `recordings`, or its inputs a `range`")
        return list(clips.values())

    def on_clips(self, node: str, model: TickFunction, clips: Sequence[Clip]) -> Errors:
        found, loop = Errors(), self._episodes.loop({**self._others, node: model})
        for clip in clips:
            loop.state = clip.state
            self._follow(loop, clip.ticks, found, {})
        return found

    def on_all(self, node: str, model: TickFunction, limits: Mapping[str, float]) -> Errors:
        """Each episode in closed loop on its own state, up to the first tick that is past a limit."""
        found, loop = Errors(), self._episodes.loop({**self._others, node: model})
        self._follow(loop, ((row, tick) for _, row, tick in self._in_float()), found, limits)
        return found

    def _follow(
        self, loop: ClosedLoop, ticks: Iterable[tuple[Row, Tick]], found: Errors, limits: Mapping[str, float]
    ) -> None:
        for row, tick in ticks:
            self._episodes.enter(loop, row)
            try:
                outputs = loop.tick(row.values).outputs
            except Exception as error:
                found.crash = str(error).strip()
                return
            found.ticks += 1
            for key in self._outputs:
                want = tick.outputs[key]
                if (error_now := compare(outputs[key], want, Tolerance()).error) > found.errors.get(key, -1):
                    found.errors[key], found.places[key] = error_now, row.place
                size = float(np.abs(np.nan_to_num(want.astype(np.float64), posinf=0, neginf=0)).max(initial=0))
                found.magnitudes[key] = max(found.magnitudes.get(key, 0), size)
            if found.share(limits) > 1:
                return


def spread(items: Sequence[T], count: int) -> list[T]:
    """At most so many, evenly."""
    count = min(max(count, 1), len(items))
    return [items[index * len(items) // count] for index in range(count)]
