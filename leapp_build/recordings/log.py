"""What every format gives: named columns, and their cells row by row."""

from __future__ import annotations

import importlib
import itertools
import statistics
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from leapp_build.errors import RecordingError
from leapp_build.ir.recording import Reading

SURVEYED = 64
"""How many rows or messages show a log's usual interval."""
GAP = 2.5
"""In usual intervals. One lost row is jitter, and two in a row are a gap."""
TIME_COLUMNS = ("timestamp", "time", "t", "stamp", "time_s")
EPISODE_COLUMNS = ("episode_index", "episode", "episode_id")


@dataclass(frozen=True)
class Column:
    names: tuple[str, ...] = ()
    """Of its elements."""
    form: Literal["array", "fields", "quaternion", "picture"] = "array"
    """`fields` and a `quaternion` are named by a message's type. A `picture` is height by width by channel."""
    stored_shape: tuple[int, ...] | None = None
    """Of all its rows together, where it is stored as one array."""


@dataclass(frozen=True)
class Cells:
    place: str
    """Such as `row 3 of run.npz`. Rows count from 0."""
    values: Mapping[str, Any]
    """By column. None or a masked element is a gap."""
    starts: bool = False
    """Whether it begins an episode."""


class Log(ABC):
    """One file or, where a file keeps its episodes apart, one of them."""

    is_flat = False
    """Whether each column is a single number, so that all of them together may be one port."""

    def __init__(self, title: str, columns: Collection[str]) -> None:
        self.title, self.columns = title, columns

    def describe(self, column: str) -> Column:
        return Column()

    def narrowed(self, column: str, port: str, kind: str) -> str:
        """The part of a column that such a port takes."""
        return column

    def usual_column(self, kind: str) -> str | None:
        """Where the format's conventions put a value of this kind."""
        return None

    @abstractmethod
    def rows(self, inputs: Sequence[str], outputs: Sequence[str], reading: Reading, latency: float) -> Iterator[Cells]:
        """The robot gave the columns `outputs` in answer to `inputs`, which it had read `latency` seconds before."""


class Table(Log):
    """Each row is a tick."""

    is_timed = True
    """Whether a column that is named like a time or an episode's number is one."""

    @abstractmethod
    def cells(self, columns: Sequence[str]) -> Iterator[Cells]: ...

    def place(self, row: int) -> str:
        return f"row {row} of {self.title}"

    def rows(self, inputs: Sequence[str], outputs: Sequence[str], reading: Reading, latency: float) -> Iterator[Cells]:
        folded = {name.casefold(): name for name in self.columns if self.is_timed}
        time, episode = (next(filter(None, map(folded.get, each)), None) for each in (TIME_COLUMNS, EPISODE_COLUMNS))
        limit = reading.max_gap
        if time and limit is None:
            first = [_number(each.values[time]) for each in itertools.islice(self.cells([time]), SURVEYED)]
            limit = (usual := usual_interval(first)) and GAP * usual
        before, last_episode = None, None
        for cells in self.cells([*dict.fromkeys(filter(None, [*inputs, *outputs, time, episode]))]):
            now, number = _number(cells.values[time]) if time else np.nan, str(episode and cells.values[episode])
            starts = before is None or now < before or number != last_episode
            if limit and before is not None and not starts and now - before > limit:
                problem = f"there is a gap before {cells.place}: `{time}` jumps from {before:.12g} to {now:.12g}"
                raise RecordingError(problem, hint="split the recording there, or allow such a step with `max_gap`")
            before, last_episode = now, number
            yield Cells(cells.place, cells.values, starts)


def _number(cell: Any) -> float:
    array = np.asarray(cell)
    is_number = array.size == 1 and array.dtype.kind in "iuf" and np.isfinite(array).all()
    return float(array.item()) if is_number else np.nan


def usual_interval(times: Sequence[float]) -> float | None:
    """None if they come at no steady rate, as the presses of a key do."""
    steps = [later - earlier for earlier, later in itertools.pairwise(times) if later > earlier]
    if len(steps) < 3:
        return None
    median = statistics.median(steps)
    return median if sum(abs(step - median) <= median / 2 for step in steps) > 0.6 * len(steps) else None


def optional(module: str, extra: str, path: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        problem = f"reading {path} needs the package `{module.partition('.')[0]}`"
        raise RecordingError(problem, hint=f"install it, or leapp-build's `{extra}` extra") from error
