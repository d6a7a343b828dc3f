"""From what leapp.yaml says of a declared node's inputs and state to their ports and values."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

import numpy as np

from leapp_build.errors import RecordingError, TraceError, did_you_mean, missing_file_hint
from leapp_build.ir.graph import VARYING
from leapp_build.ir.port import DTYPES, Dim, Port
from leapp_build.ir.recipe import DeclaredRecipe, Input, Output, State
from leapp_build.ir.recording import Recording
from leapp_build.ir.samples import load_samples
from leapp_build.ir.tensors import Array, load_tensors, numpy_dtype
from leapp_build.recordings.columns import Wanted
from leapp_build.recordings.read import read_rows
from leapp_build.trace.probes.feeds import Feed

Upstream = Mapping[str, tuple[Port, Path]]

MOST_ELEMENTS = 2**26
"""Of one generated sample."""
_TRACED_ROWS = 64


def feeds_of(recipe: DeclaredRecipe, upstream: Upstream) -> dict[str, Feed]:
    return {spec.name: _feed(recipe, spec, upstream.get(spec.name)) for spec in recipe.inputs}


def fed_back_of(recipe: DeclaredRecipe, feeds: Mapping[str, Feed]) -> dict[str, Array]:
    """The first value of each input that a `feedback` edge feeds."""
    specs = [(spec, feeds[spec.name].port) for spec in recipe.inputs if spec.fed_back]
    return {spec.name: initial_of(recipe, spec, np.zeros(port.shape, numpy_dtype(port.dtype))) for spec, port in specs}


def initial_of(recipe: DeclaredRecipe, spec: Input | State, like: Array | None = None) -> Array:
    """The first value of a state or a fed-back input. `like` gives what the declaration leaves open."""
    try:
        given = _read(recipe, spec, spec.initial) if isinstance(spec.initial, str) else np.asarray(spec.initial or 0.0)
    except ValueError:
        _reject(recipe, spec, "has an `initial` whose rows differ in length")
    shape = spec.shape if spec.shape is not None else like.shape if like is not None else given.shape or None
    if shape is None:
        _reject(recipe, spec, "has no `shape`", "give it one, or an `initial` array")
    _bound(recipe, spec, shape)
    dtype = spec.dtype or (like.dtype.name if like is not None else "float32")
    if spec.initial is None and like is not None and like.shape == tuple(shape):
        given = like
    try:
        return _cast(recipe, spec, np.broadcast_to(given, shape), dtype).copy()
    except ValueError:
        _reject(recipe, spec, f"has the shape {list(shape)}, and an `initial` of shape {list(given.shape)}")


def check_outputs(recipe: DeclaredRecipe, ports: Sequence[Port]) -> None:
    found = {port.name: port for port in ports}
    for spec in recipe.outputs:
        port = found.get(spec.name)
        if port and ((spec.dtype or port.dtype) != port.dtype or not _fits(port.shape, spec.shape, port.dynamic)):
            declared = f"{spec.dtype or port.dtype} {list(port.shape if spec.shape is None else spec.shape)}"
            _reject(recipe, spec, f"is declared as {declared}, but it is {port.dtype} {list(port.shape)}")


def dynamic_of(recipe: DeclaredRecipe, name: str, rank: int) -> dict[int, Dim]:
    axes = recipe.options.dynamic_axes.get(name, {})
    if beyond := [axis for axis in axes if not -rank <= axis < rank]:
        problem = f"`{name}` of the node `{recipe.name}` has {rank} axes, so axis {beyond[0]} cannot be dynamic"
        raise TraceError(problem, where=recipe.where, hint="axes count from 0")
    return {axis % rank: dim for axis, dim in axes.items()}


def _feed(recipe: DeclaredRecipe, spec: Input, producer: tuple[Port, Path] | None) -> Feed:
    known: list[Array] = []
    inherited: dict[int, Dim] = {}
    if producer is not None:
        source, samples = producer
        if (spec.dtype or source.dtype) != source.dtype or not _fits(source.shape, spec.shape, source.dynamic):
            declared = f"{spec.dtype or source.dtype} {list(source.shape if spec.shape is None else spec.shape)}"
            problem = f"is declared as {declared}, but its producer gives {source.dtype} {list(source.shape)}"
            _reject(recipe, spec, problem, "leave `shape` and `dtype` out: `from` supplies them")
        runs = [run.ticks for run in load_samples(samples) if run.kind in ("trace", "rollout")]
        known = [tick.outputs[source.name] for tick in max(runs, key=len, default=())]
        port = Port(spec.name, source.dtype, known[0].shape if known else source.shape)
        inherited = {
            axis: replace(dim, name=f"{spec.name}_{axis}") if dim.name == VARYING else dim
            for axis, dim in source.dynamic.items()
        }
    elif spec.samples is not None:
        known = _samples(recipe, spec, spec.samples)
        port = Port(spec.name, known[0].dtype.name, known[0].shape)
    elif spec.shape is None and spec.fed_back:
        first = initial_of(recipe, spec)
        port = Port(spec.name, first.dtype.name, first.shape)
    elif spec.shape is None:
        _reject(recipe, spec, "has no `shape`", "give it `shape`, `samples` or `from`")
    else:
        _bound(recipe, spec, spec.shape)
        port = Port(spec.name, spec.dtype or "float32", tuple(spec.shape))
    port = replace(port, dynamic=inherited | dynamic_of(recipe, spec.name, len(port.shape)))
    return Feed(recipe.name, port, recipe.seed, spec.range, known)


def _samples(recipe: DeclaredRecipe, spec: Input, path: str) -> list[Array]:
    """The first rows, for the trace's own ticks. A later step streams all of them through the finished models."""
    dynamic = dynamic_of(recipe, spec.name, len(spec.shape)) if spec.shape is not None else {}
    wanted = Wanted(f"{recipe.name}/{spec.name}", spec.shape, spec.dtype, dynamic, spec.labels, "sample")
    rows = read_rows(Recording(path, spec.reading, spec.where or recipe.where), [wanted])
    try:
        first = [row.values[wanted.key] for row in itertools.islice(rows, max(recipe.options.ticks or 0, _TRACED_ROWS))]
    except RecordingError as error:
        raise TraceError(*error.diagnostics) from None
    _bound(recipe, spec, first[0].shape)
    if spec.shape is None and (odd := [row for row, each in enumerate(first) if each.shape != first[0].shape]):
        _reject(recipe, spec, f"has the shape {list(first[odd[0]].shape)} in row {odd[0]} of {path}, unlike in row 0")
    return first


def _fits(shape: tuple[int, ...], declared: tuple[int, ...] | None, dynamic: Mapping[int, Dim]) -> bool:
    if declared is None:
        return True
    return len(shape) == len(declared) and all(size == shape[i] or i in dynamic for i, size in enumerate(declared))


def _read(recipe: DeclaredRecipe, spec: Input | State, path: str) -> Array:
    """The file's only array, or the one named like the port."""
    if not Path(path).is_file():
        _reject(recipe, spec, f"needs {path}, which does not exist", missing_file_hint(path))
    try:
        content = load_tensors(Path(path)) if path.lower().endswith(".safetensors") else np.load(path, mmap_mode="r")
        arrays = {spec.name: content} if isinstance(content, np.ndarray) else content
        names = list(arrays)
        name = names[0] if len(names) == 1 else spec.name
        array = np.asarray(arrays[name]) if name in names else None
    except Exception as error:
        _reject(recipe, spec, f"cannot read {path}: {error}", "use a whole .npy, .npz or .safetensors file of numbers")
    if array is None:
        _reject(recipe, spec, f"needs an array named `{spec.name}` in {path}", did_you_mean(spec.name, names))
    if array.dtype.name not in DTYPES:
        _reject(recipe, spec, f"cannot use {path}, which holds {array.dtype.name}")
    return array


def _cast(recipe: DeclaredRecipe, spec: Input | State, array: Array, dtype: str) -> Array:
    with np.errstate(all="ignore"):
        cast = array.astype(numpy_dtype(dtype), order="C", copy=False)
    if cast.dtype.kind in "biu" and not np.array_equal(cast, array):
        _reject(recipe, spec, f"is {dtype}, which cannot hold the values given for it")
    return cast


def _bound(recipe: DeclaredRecipe, spec: Input | State, shape: tuple[int, ...]) -> None:
    if (elements := math.prod(shape)) > MOST_ELEMENTS:
        _reject(recipe, spec, f"has {elements:,} elements, and the limit is {MOST_ELEMENTS:,}", "check its `shape`")


def _reject(recipe: DeclaredRecipe, spec: Input | State | Output, problem: str, hint: str = "") -> NoReturn:
    subject = f"the {type(spec).__name__.lower()} `{spec.name}` of the node `{recipe.name}`"
    raise TraceError(f"{subject} {problem}", where=spec.where or recipe.where, hint=hint)
