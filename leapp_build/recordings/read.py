"""Every row of a recording, in order, as the values of ports. Only a few rows are in memory at a time."""

from __future__ import annotations

import glob
import itertools
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from leapp_build.errors import LeappError, RecordingError, did_you_mean, missing_file_hint
from leapp_build.ir.recording import BAG_SUFFIXES, FORMATS_HINT, Reading, Recording
from leapp_build.ir.tensors import Array
from leapp_build.recordings.arrays import read_hdf5, read_npy, read_npz, read_safetensors
from leapp_build.recordings.bags import read_bag
from leapp_build.recordings.columns import Wanted, find_columns
from leapp_build.recordings.csv_file import read_csv
from leapp_build.recordings.log import Cells, Log, Table
from leapp_build.recordings.parquet import LEROBOT_INFO, read_parquet

_READERS: dict[str, Callable[[str], Iterator[Log]]] = {
    ".npy": read_npy,
    ".npz": read_npz,
    ".safetensors": read_safetensors,
    **dict.fromkeys((".h5", ".hdf5"), read_hdf5),
    ".parquet": read_parquet,
    **dict.fromkeys((".csv", ".tsv"), read_csv),
    **dict.fromkeys(BAG_SUFFIXES, read_bag),
}


@dataclass(frozen=True)
class Row:
    place: str
    values: Mapping[str, Array]
    """By `node/port`."""
    starts: bool
    """Whether it begins an episode, on which a pipeline starts from its initial state."""
    orders: Mapping[str, Sequence[int]] = field(default_factory=dict)
    """For each port that was matched by name, where the recording has its elements."""


def read_rows(recording: Recording, wanted: Sequence[Wanted], latency: float = 0) -> Iterator[Row]:
    """`latency` is the seconds from the robot's reading its inputs to its logging the outputs among `wanted`."""
    try:
        _check_ports(recording.reading, wanted)
        for path in _files(recording.path):
            yield from itertools.islice(_rows_of_file(path, recording.reading, wanted, latency), recording.reading.rows)
    except RecordingError as error:
        raise RecordingError(*(replace(each, where=recording.where) for each in error.diagnostics)) from error


def has_topics(recording: Recording) -> bool:
    return _reader_of(_files(recording.path)[0]) is read_bag


def _reader_of(path: str) -> Callable[[str], Iterator[Log]] | None:
    return read_bag if Path(path, "metadata.yaml").is_file() else _READERS.get(Path(path).suffix.lower())


def _check_ports(reading: Reading, wanted: Sequence[Wanted]) -> None:
    known = dict.fromkeys(name for each in wanted for name in (each.port, each.key))
    for name in reading.ports:
        if name not in known:
            raise RecordingError(f"`{name}` is no port that a recording can give", hint=did_you_mean(name, known))


def _files(pattern: str) -> list[str]:
    pattern = os.path.expanduser(pattern)
    found = [pattern] if os.path.exists(pattern) else _in_order(glob.glob(pattern, recursive=True))
    if not found:
        problem = f"no file matches {pattern}" if glob.has_magic(pattern) else f"{pattern} does not exist"
        raise RecordingError(problem, hint=missing_file_hint(pattern))
    files = []
    for path in found:
        is_lerobot = os.path.isdir(path) and (path / LEROBOT_INFO).is_file()
        inside = (
            glob.glob(os.path.join(glob.escape(path), "data", "**", "*.parquet"), recursive=True) if is_lerobot else []
        )
        files += _in_order(inside) or [path]
    return files


def _in_order(paths: Sequence[str]) -> list[str]:
    """`run_2` comes before `run_10`."""
    return sorted(paths, key=lambda path: (re.sub(r"\d+", lambda digits: digits[0].zfill(20), path), path))


def _rows_of_file(path: str, reading: Reading, wanted: Sequence[Wanted], latency: float) -> Iterator[Row]:
    if (reader := _reader_of(path)) is None:
        raise RecordingError(f"cannot read {path} as a recording", hint=FORMATS_HINT)
    count = 0
    try:
        for log in reader(path):
            for row in _rows_of_log(log, reading, wanted, latency):
                count += 1
                yield row
    except LeappError:
        raise
    except UnicodeDecodeError as error:
        raise RecordingError(f"{path} is not UTF-8 text", hint="save it as UTF-8") from error
    except Exception as error:
        # Each library has errors of its own for a damaged file.
        problem = f"cannot read {path}" + (f" after row {count - 1}" if count else "")
        hint = "the file may be cut short or of another format" + "; ROS messages are read" * (reader is read_bag)
        raise RecordingError(f"{problem}: {error or type(error).__name__}", hint=hint) from error
    if not count:
        raise RecordingError(f"{path} has no rows")


def _rows_of_log(log: Log, reading: Reading, wanted: Sequence[Wanted], latency: float) -> Iterator[Row]:
    picks = {}
    for each in wanted:
        given = reading.ports.get(each.key, reading.ports.get(each.port))
        if pick := find_columns(each, log, given, wanted, reading.by_position):
            picks[each.key] = pick
    outputs, inputs = (
        [column for pick in picks.values() if (pick.wanted.role == "output") == side for column in pick.columns]
        for side in (True, False)
    )
    if not inputs and not outputs:
        raise RecordingError(f"no port takes a column of {log.title}")
    if isinstance(log, Table) and wanted[0].role == "sample" and (stored := picks[wanted[0].key].found.stored_shape):
        # Arrays of samples need not be a sequence, and may be one sample.
        log.is_timed, (pick,) = False, picks.values()
        if pick.wanted.shape is not None and pick.wanted.fits(stored):
            whole = np.array([cells.values[inputs[0]] for cells in log.cells(inputs)]).reshape(stored)
            yield Row(log.title, {pick.wanted.key: pick.value(Cells(log.title, {inputs[0]: whole}))}, starts=True)
            return
    orders = {key: pick.order for key, pick in picks.items() if pick.order}
    for cells in log.rows(inputs, outputs, reading, latency):
        yield Row(cells.place, {key: pick.value(cells) for key, pick in picks.items()}, cells.starts, orders)
