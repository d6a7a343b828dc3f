"""Samples topics once a tick: each gives the last message that had been logged by then."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from leapp_build.errors import RecordingError
from leapp_build.ir.recording import Reading
from leapp_build.recordings.log import GAP, Cells

SECOND = 10**9
_ROUNDING = 2000
"""In nanoseconds. Times that were floats of seconds since 1970 are a little off."""
_SAME_RATE = 0.1


class Held(Protocol):
    def update(self, time: int, message: Any) -> None: ...

    def value(self, oldest: float) -> Any: ...


@dataclass
class Topic:
    name: str
    messages: Iterator[tuple[int, Any]]
    columns: Mapping[str, Held]
    period: float | None
    """None for a topic with no steady rate, whose last message holds for ever."""
    ready: int
    """When it has given all its elements."""
    is_output: bool
    last: int = 0
    upcoming: tuple[int, Any] | None = field(init=False)

    def __post_init__(self) -> None:
        self.upcoming = next(self.messages, None)

    def advance(self, time: float) -> None:
        while self.upcoming and self.upcoming[0] <= time:
            self.step()

    def step(self) -> None:
        assert self.upcoming
        self.last = self.upcoming[0]
        for column in self.columns.values():
            column.update(*self.upcoming)
        self.upcoming = next(self.messages, None)

    def runs_at(self, period: float) -> bool:
        return self.period is not None and abs(self.period / period - 1) < _SAME_RATE


def sample_topics(topics: Sequence[Topic], title: str, reading: Reading, latency: int) -> Iterator[Cells]:
    """A topic at the pipeline's own rate is the clock, so that jitter neither drops nor repeats a message."""
    outputs = [topic for topic in topics if topic.is_output]
    leaders = outputs or topics
    period = SECOND / reading.frequency if reading.frequency else _shared_period(leaders, title)
    # Too few messages show no rate.
    clock = next((each for each in leaders if each.runs_at(period) or (each.is_output and not each.period)), None)

    def offset(topic: Topic) -> int:
        """From a tick to when the topic is read."""
        if topic.is_output or (clock and not outputs and topic.runs_at(period)):
            return int(min(topic.period or period, period) / 2)
        # At the tick's own rate, an earlier message is a tick's delay, which must not pass for latency.
        return _ROUNDING - (0 if topic.runs_at(period) and latency < period / 2 else latency)

    def limit(topic: Topic) -> float:
        if reading.max_gap is not None:
            return reading.max_gap * SECOND if topic.period else math.inf
        return GAP * max(topic.period, period) if topic.period else math.inf

    def gap(topic: Topic, place: str) -> RecordingError:
        until = f"for {(topic.upcoming[0] - topic.last) / SECOND:.3g} s" if topic.upcoming else "from there on"
        problem = f"there is a gap at {place}: `{topic.name}` is silent {until}"
        return RecordingError(problem, hint="stop before it with `rows`, or hold the last message with `max_gap`")

    offsets, began = {each.name: offset(each) for each in topics}, min(each.ready for each in topics)
    start = max(each.ready - (offsets[each.name] if clock and each is not clock else 0) for each in topics)
    place = f"the start of {title}"
    for row in itertools.count():
        before = clock.last if clock and row else None
        try:
            if clock:
                clock.advance(start - 1)
            time = (clock.upcoming and clock.upcoming[0]) if clock else start + round(row * period)
            if time is None:
                break
            place = f"row {row} ({(time - began) / SECOND:.3f} s) of {title}"
            if clock and before is not None and time - before > limit(clock):
                raise gap(clock, place)
            for topic in topics:
                topic.step() if topic is clock else topic.advance(time + offsets[topic.name])
            if not clock and not any(each.upcoming or each.last + offsets[each.name] >= time for each in leaders):
                break
            if silent := [each for each in topics if time - each.last > limit(each)]:
                raise gap(silent[0], place)
            values = {name: held.value(time - limit(each)) for each in topics for name, held in each.columns.items()}
        except ValueError as error:
            raise RecordingError(f"a message at {place} is malformed: {error}") from error
        yield Cells(place, values, starts=not row)
    # The controller may stop before its sensors do, but an input must last as long as the others.
    if clock and not outputs:
        for topic in (each for each in topics if each.period):
            topic.advance(clock.last + max(limit(clock), limit(topic)))
            if topic.upcoming:
                raise gap(clock, place)


def _shared_period(topics: Sequence[Topic], title: str) -> float:
    steady = [topic for topic in topics if topic.period]
    if not steady or not all(topic.runs_at(steady[0].period or 1) for topic in steady):
        problem = f"the topics of {title} have no one rate, and the pipeline has no `frequency` to sample them at"
        raise RecordingError(problem, hint="add `frequency` to the pipeline")
    return steady[0].period or 1
