"""A robot's log or a data set, and how leapp.yaml says to read it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from leapp_build.errors import Location

TABLE_SUFFIXES = (".npy", ".npz", ".safetensors", ".h5", ".hdf5", ".parquet", ".csv", ".tsv")
BAG_SUFFIXES = (".mcap", ".db3", ".bag")
FORMATS_HINT = (
    f"give a {', '.join(TABLE_SUFFIXES + BAG_SUFFIXES)} file, the folder of a ROS 2 bag or LeRobot data set, or a glob"
)


@dataclass(frozen=True)
class Reading:
    ports: Mapping[str, Any] = field(default_factory=dict)
    """By `port` or `node/port`: a column, a list of columns to join, or numbers that stand for every row."""
    rows: int | None = None
    """How many to take from the start of each file. None is all."""
    max_gap: float | None = None
    """In seconds, or the unit of a table's time column. None leaves it to the usual interval."""
    by_position: bool = False
    """Whether to ignore the names that the recording has for elements."""
    frequency: float | None = None
    """At which topics are sampled."""


@dataclass(frozen=True)
class Recording:
    path: str
    """A file, the folder of a bag or a LeRobot data set, or a glob of those."""
    reading: Reading = field(default_factory=Reading)
    where: Location | None = field(default=None, compare=False)
