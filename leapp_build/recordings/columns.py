"""Finds the columns that give a port, and makes the port's value of their cells."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, cast

import numpy as np

from leapp_build.errors import RecordingError, did_you_mean
from leapp_build.ir.port import DTYPES, Port, Semantics
from leapp_build.ir.semantics import names_by_axis
from leapp_build.ir.tensors import Array, numpy_dtype
from leapp_build.recordings.log import EPISODE_COLUMNS, TIME_COLUMNS, Cells, Column, Log

_BOOKKEEPING = (*TIME_COLUMNS, *EPISODE_COLUMNS, "index", "frame_index", "task_index", "step", "tick")


@dataclass(frozen=True)
class Wanted:
    key: str
    """`node/port`."""
    shape: tuple[int, ...] | None
    dtype: str | None
    """Both are None to take the recording's own, with float64 as float32."""
    dynamic: Collection[int] = ()
    semantics: Semantics = field(default_factory=dict)
    role: Literal["input", "sample", "output", "optional"] = "input"
    """A `sample` has the file to itself. An `output` or an `optional` input may be missing from it."""

    @staticmethod
    def of(node: str, port: Port, role: Literal["input", "output", "optional"] = "input") -> Wanted:
        return Wanted(f"{node}/{port.name}", port.shape, port.dtype, port.dynamic, port.semantics, role)

    @property
    def port(self) -> str:
        return self.key.partition("/")[2]

    def fits(self, shape: tuple[int, ...]) -> bool:
        if self.shape is None or len(shape) != len(self.shape):
            return self.shape is None
        return all(size == shape[axis] or axis in self.dynamic for axis, size in enumerate(self.shape))


class Pick:
    """How one port comes from one log."""

    def __init__(self, wanted: Wanted, log: Log, columns: Sequence[str], found: Column, by_position: bool) -> None:
        self.wanted, self.columns, self.found = wanted, columns, found
        self._subject = f"`{columns[0]}`" + (f" to `{columns[-1]}`" if len(columns) > 1 else "") if columns else ""
        self.order = None if by_position else self._order(log)
        """Where the log has each of the port's elements."""
        if self.order is not None and len(columns) > 1:
            self.columns = [columns[at] for at in self.order]

    def _order(self, log: Log) -> list[int] | None:
        names, key = self.found.names, self.wanted.key
        labels = [_places(each, names) for each in names_by_axis(self.wanted.semantics).values()] if names else []
        best = max(labels[::-1], key=lambda places: sum(at is not None for at in places.values()), default={})
        if not (missing := [name for name, at in best.items() if at is None]) and best:
            return [at for at in best.values() if at is not None]
        if self.found.form == "quaternion":
            problem = (
                f"{self._subject} of {log.title} is ordered {', '.join(names)}, and `{key}` does not say its order"
            )
            raise RecordingError(problem, hint="give the port `element_names`, or list the fields under `ports`")
        if missing and self.found.form != "fields":
            problem = f"{log.title} has no `{missing[0]}` for `{key}`: {self._subject} has {', '.join(names[:40])}"
            hint = "correct the port's `element_names`, or set `by_position` to ignore the recording's"
            raise RecordingError(problem, hint=hint)
        return None

    def value(self, cells: Cells) -> Array:
        given = [cells.values[column] for column in self.columns]
        for column, cell in zip(self.columns, given, strict=True):
            if cell is None:
                raise RecordingError(f"there is a gap at {cells.place}: `{column}` has no value", hint="fill it in")
            if isinstance(cell, str):
                raise RecordingError(f"`{column}` is `{cell[:80]}` in {cells.place}, which is no number")
        try:
            array = _joined(given)
        except ValueError:
            raise RecordingError(f"the lists of {self._subject} differ in length in {cells.place}") from None
        if self.order is not None and len(given) == 1:
            axes = [axis for axis, size in enumerate(array.shape) if size == len(self.found.names)]
            array = np.take(array, self.order, axes[-1]) if axes else self._misfit(array, cells.place)
        if np.ma.is_masked(array):
            names = [self.found.names[at] for at in self.order or range(len(self.found.names))]
            name = names[int(np.ma.getmaskarray(array).argmax())]
            problem = f"there is a gap at {cells.place}: {self._subject} has no value for `{name}`"
            raise RecordingError(problem, hint="if it is only late, hold its last value with `max_gap`")
        return self.fitted(np.asarray(array), cells.place)

    def fitted(self, array: Array, place: str) -> Array:
        wanted = self.wanted
        if array.dtype.name not in DTYPES:
            raise RecordingError(f"{self._subject} holds {array.dtype.name} in {place}, and not only numbers")
        dtype = numpy_dtype(wanted.dtype or ("float32" if array.dtype == np.float64 else array.dtype.name))
        if self.found.form == "picture":
            array = _as_picture(array, wanted.shape, dtype)
        if wanted.shape is not None and not wanted.fits(array.shape):
            array = _reshaped(array, wanted) if not wanted.dynamic else array[None]
            if not wanted.fits(array.shape):
                self._misfit(array[0] if wanted.dynamic else array, place)
        with np.errstate(all="ignore"):
            value = np.array(array, dtype, order="C")
        if dtype.kind in "biu" and not np.array_equal(value, array):
            raise RecordingError(f"`{wanted.key}` is {dtype.name}, which cannot hold {self._subject} in {place}")
        return value

    def _misfit(self, array: Array, place: str) -> Array:
        stored = f"; the file holds {list(self.found.stored_shape)}" if self.found.stored_shape else ""
        problem = f"{self._subject} has the shape {list(array.shape)} in {place}"
        raise RecordingError(f"{problem}, and `{self.wanted.key}` takes {list(self.wanted.shape or ())}{stored}")


class Constant(Pick):
    def __init__(self, wanted: Wanted, log: Log, numbers: Any) -> None:
        super().__init__(wanted, log, (), Column(), by_position=True)
        self._subject = f"the constant {numbers}"
        array = np.asarray(numbers)
        self._value = self.fitted(array if array.ndim else np.full(wanted.shape or (), array), "`ports`")

    def value(self, cells: Cells) -> Array:
        return self._value


def find_columns(wanted: Wanted, log: Log, given: Any, others: Sequence[Wanted], by_position: bool) -> Pick | None:
    """`given` is what the user said of the port, if anything. None for a port that may be missing, and is."""
    if given is not None and not all(isinstance(each, str) for each in (given if isinstance(given, list) else [given])):
        return Constant(wanted, log, given)
    kind = str(wanted.semantics.get("kind", ""))

    def single(column: str) -> Pick:
        column = log.narrowed(column, wanted.port, kind)
        return Pick(wanted, log, [column], log.describe(column), by_position)

    def named(name: str) -> Pick | None:
        if column := _column_named(name, log):
            return single(column)
        group = _group(name, log.columns, wanted)
        names = () if all(map(str.isdecimal, group)) else tuple(group)
        return Pick(wanted, log, [*group.values()], Column(names), by_position) if group else None

    if isinstance(given, list):
        columns = [log.narrowed(_column_named(name, log) or _missing(name, wanted, log), "", "") for name in given]
        return Pick(wanted, log, columns, Column(), by_position)
    if given is not None:
        return named(given) or single(_missing(given, wanted, log))
    if pick := named(wanted.key) or named(wanted.port):
        return pick
    if wanted.role == "optional":
        return None
    if column := log.usual_column(kind):
        return single(column)
    rest = [column for column in log.columns if column.casefold() not in _BOOKKEEPING] or [*log.columns]
    if wanted.role == "sample" and len(rest) == 1:
        return single(rest[0])
    labels = list(names_by_axis(wanted.semantics).values())
    alone = not any(other is not wanted and list(names_by_axis(other.semantics).values()) == labels for other in others)
    by_element = len(labels) == 1 and alone and any(at is not None for at in _places(labels[0], rest).values())
    if by_element or (wanted.role == "sample" and log.is_flat and rest):
        return Pick(wanted, log, rest, Column(() if all(map(str.isdecimal, rest)) else tuple(rest)), by_position)
    return None if wanted.role == "output" else single(_missing(wanted.port, wanted, log))


def _missing(name: str, wanted: Wanted, log: Log) -> str:
    problem = f"{log.title} has no column `{name}` for `{wanted.key}`, in row 0 or any other"
    advice = "name it with `column`" if wanted.role == "sample" else "say which column gives the port, with `ports`"
    raise RecordingError(problem, hint="; ".join(filter(None, [advice, did_you_mean(name, log.columns)])))


def _words(name: str, separators: str = r"[./]+") -> tuple[str, ...]:
    return tuple(filter(None, re.split(separators, name.casefold())))


def _column_named(name: str, log: Log) -> str | None:
    """Exactly, or else however its parts are joined, or else as the last parts of a longer name."""
    if name in log.columns:
        return name
    tests: list[Callable[[str], bool]] = [
        lambda column: _words(column, r"[./_ ]+") == _words(name, r"[./_ ]+"),
        lambda column: _words(column)[-len(_words(name)) :] == _words(name),
    ]
    for test in tests:
        if len(found := list(filter(test, log.columns))) > 1:
            problem = f"`{name}` could be `{found[0]}` or `{found[1]}` of {log.title}"
            raise RecordingError(problem, hint="name the port's column in full")
        if found:
            return found[0]
    return None


def _group(name: str, columns: Collection[str], wanted: Wanted) -> dict[str, str]:
    """The columns that each hold one element, such as `q_0`, `q[0]`, `q.hip` or `hip_q`, by number or name."""

    def matching(pattern: str) -> dict[str, str]:
        matches = (re.fullmatch(pattern.replace("NAME", re.escape(name)), column, re.IGNORECASE) for column in columns)
        return {match[1]: match[0] for match in matches if match}

    if numbered := matching(r"NAME[._/\[ ]?(\d+)\]?"):
        return dict(sorted(numbered.items(), key=lambda item: int(item[0])))
    has_names = bool(names_by_axis(wanted.semantics))
    if not has_names and wanted.role in ("output", "optional"):
        return matching(r"NAME[./\[](.+?)\]?")
    return matching(r"NAME[._/\[ ](.+?)\]?") or (matching(r"(.+)[._/ ]NAME") if has_names else {})


def _places(labels: Sequence[str], names: Sequence[str]) -> Mapping[str, int | None]:
    """Where `names` has each label: as it is, or else without what robots and data sets add to a name."""

    def bare(name: str) -> str:
        return re.sub(r"^(?:q|orientation\.q?|position\.)(?=[wxyz]$)|(?:_joint)?(?:\.pos)?$", "", name.casefold())

    places: dict[str, int | None] = {}
    for label in labels:
        alike = [at for at, name in enumerate(names) if name == label]
        alike = alike or [at for at, name in enumerate(names) if bare(name) == bare(label)]
        places[label] = alike[0] if len(alike) == 1 else None
    return places


def _joined(cells: Sequence[Any]) -> Array:
    if len(cells) == 1:
        return cast(Array, np.asanyarray(cells[0]))
    if all(isinstance(cell, int | float) for cell in cells):
        return np.array(cells)
    return np.asarray(np.concatenate([np.ravel(np.ma.filled(cell, np.nan)) for cell in cells]))


def _reshaped(array: Array, wanted: Wanted) -> Array:
    """A flat row, or one that differs only in axes of size 1. Any other could be transposed."""
    shape = wanted.shape or ()
    sizes = [size for size in array.shape if size != 1]
    fits = array.size == math.prod(shape) and (len(sizes) == 1 or sizes == [size for size in shape if size != 1])
    return array.reshape(shape) if fits else array


def _as_picture(array: Array, shape: tuple[int, ...] | None, dtype: np.dtype[Any]) -> Array:
    """In the port's layout, and from 0 to 1 for a port of floats."""
    array = np.atleast_3d(array)
    if shape and shape[-1] != array.shape[-1] and shape[-3:-2] == array.shape[-1:]:
        array = array.transpose(2, 0, 1)
    return array / np.float32(255) if array.dtype == np.uint8 and dtype.kind not in "biu" else array
