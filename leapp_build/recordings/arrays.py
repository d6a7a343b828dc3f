"""Files of named arrays whose first axis is the row: .npy, .npz, safetensors and HDF5."""

from __future__ import annotations

import functools
import io
import math
import re
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from leapp_build.errors import RecordingError
from leapp_build.ir.tensors import Array, load_tensors
from leapp_build.recordings.log import Cells, Column, Log, Table, optional

_CHUNK_BYTES = 4 << 20
_NAME_KEYS = ("element_names", "joint_names", "names")
_EPISODE = re.compile(r"(?i)((?:.*?/)?(?:demo|episode|ep|traj|trajectory|rollout|run)[_-]?(\d+))/(.+)")


@dataclass(frozen=True)
class _Stored:
    shape: tuple[int, ...]
    is_text: bool
    rows: Callable[[], Iterator[Any]]
    attributes: Mapping[str, Any]


class _Arrays(Table):
    def __init__(self, title: str, arrays: Mapping[str, _Stored]) -> None:
        super().__init__(title, [name for name, each in arrays.items() if not each.is_text])
        self._arrays = arrays

    def describe(self, column: str) -> Column:
        """Names are an attribute or an array of their own. Those of the whole file must fit the column's last axis."""
        stored = self._arrays[column]
        folder = column.rpartition("/")[0]
        beside = [f"{column}_names", *(f"{folder}/{key}" for key in _NAME_KEYS), *_NAME_KEYS]
        texts = [each for name in beside if (each := self._arrays.get(name)) and each.is_text and len(each.shape) == 1]
        for names in (*(stored.attributes.get(key, ()) for key in _NAME_KEYS), *(list(each.rows()) for each in texts)):
            if np.shape(names) == stored.shape[-1:] != ():
                decoded = tuple(name.decode() if isinstance(name, bytes) else str(name) for name in names)
                return Column(decoded, stored_shape=stored.shape)
        return Column(stored_shape=stored.shape)

    def cells(self, columns: Sequence[str]) -> Iterator[Cells]:
        lengths = {name: (self._arrays[name].shape or (1,))[0] for name in columns}
        if len(set(lengths.values())) > 1:
            short, long = (pick(lengths, key=lengths.__getitem__) for pick in (min, max))
            problem = f"`{short}` ends before {self.place(lengths[short])}, and `{long}` has {lengths[long]} rows"
            raise RecordingError(problem, hint="each column needs a value for every row")
        for row, values in enumerate(zip(*(self._arrays[name].rows() for name in columns), strict=True)):
            yield Cells(self.place(row), dict(zip(columns, values, strict=True)))


def read_npy(path: str) -> Iterator[Log]:
    yield _Arrays(path, {Path(path).stem: _streamed(functools.partial(io.FileIO, path))})


def read_npz(path: str) -> Iterator[Log]:
    with zipfile.ZipFile(path) as archive:
        members = [name for name in archive.namelist() if name.endswith(".npy")]
        yield _Arrays(path, {name[:-4]: _streamed(functools.partial(archive.open, name)) for name in members})


def read_safetensors(path: str) -> Iterator[Log]:
    yield _Arrays(path, {name: _sliced(array, {}) for name, array in load_tensors(Path(path)).items()})


def read_hdf5(path: str) -> Iterator[Log]:
    """Groups such as `data/demo_3` are episodes."""
    h5py = optional("h5py", "hdf5", path)
    with h5py.File(path, "r") as file:
        names: list[str] = []
        file.visititems(lambda name, item: names.append(name) if isinstance(item, h5py.Dataset) else None)

        def stored(name: str) -> _Stored:
            owners = [file[folder.as_posix()] for folder in reversed(Path("/", name).parents)] + [file[name]]
            return _sliced(
                file[name], {key: each.attrs[key] for each in owners for key in _NAME_KEYS if key in each.attrs}
            )

        episodes: dict[tuple[int, str], dict[str, str]] = {}
        for match in filter(None, map(_EPISODE.fullmatch, names)):
            episodes.setdefault((int(match[2]), match[1]), {})[match[3]] = match[0]
        outside = {name: stored(name) for name in names if not _EPISODE.fullmatch(name)}
        if not episodes:
            yield _Arrays(path, outside)
        texts = {name.rpartition("/")[2]: each for name, each in outside.items() if each.is_text}
        for (_, group), members in sorted(episodes.items()):
            yield _Arrays(f"{path} ({group})", texts | {inner: stored(name) for inner, name in members.items()})


def _rows_at_once(shape: tuple[int, ...], dtype: np.dtype[Any]) -> int:
    return max(_CHUNK_BYTES // max(math.prod(shape[1:]) * dtype.itemsize, 1), 1)


def _sliced(array: Any, attributes: Mapping[str, Any]) -> _Stored:
    shape = tuple(array.shape or ())

    def rows() -> Iterator[Array]:
        if not shape:
            yield array[()]
            return
        step = _rows_at_once(shape, array.dtype)
        for start in range(0, shape[0], step):
            yield from array[start : start + step]

    return _Stored(shape, array.dtype.kind in "OSU", rows, attributes)


def _streamed(opener: Callable[[], IO[bytes]]) -> _Stored:
    """`np.load` would read the whole of an array in an archive."""

    def header(file: IO[bytes]) -> Any:
        read = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        return read(file)

    with opener() as file:
        shape, by_column, dtype = header(file)

    def rows() -> Iterator[Array]:
        with opener() as file:
            if by_column or not shape or dtype.hasobject:
                yield from np.atleast_1d(npy.read_array(file))
                return
            header(file)
            step, size = _rows_at_once(shape, dtype), math.prod(shape[1:])
            for start in range(0, shape[0], step):
                count = min(step, shape[0] - start)
                yield from np.frombuffer(file.read(count * size * dtype.itemsize), dtype).reshape(count, *shape[1:])

    return _Stored(shape, dtype.kind in "OSU", rows, {})
