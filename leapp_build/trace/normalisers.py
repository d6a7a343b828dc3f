"""Finds the ways in which an export loses its normaliser: dropped, left as the identity, or still learning."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from leapp_build.adapters.checkpoints.files import sections
from leapp_build.adapters.checkpoints.statistics import NORMALISER, role_of, statistics_in
from leapp_build.aten.private.dispatch import without_modes
from leapp_build.errors import Diagnostic, Location, listed
from leapp_build.ir.pipeline import Statistics
from leapp_build.ir.tensors import Array, load_tensors
from leapp_build.ir.trace import NodeTrace, Trace
from leapp_build.trace.frames import shown_path
from leapp_build.trace.numpy.reentrancy import own_work
from leapp_build.trace.recorder.hooks import paused

_LARGEST = 2**22
"""The elements of a statistic, which is no larger than one observation."""
_COPIES = {"alias", "clone", "contiguous", "detach", "to", "_to_copy", "view", "reshape", "squeeze", "unsqueeze"}
_SCALING = {"sub", "add", "mul", "div"}
_AROUND_SCALING = {"sqrt", "rsqrt", "reciprocal", "clamp", "clip", "zeros", "ones", "full", "zeros_like", "ones_like"}


@dataclass(frozen=True)
class Read:
    """The statistics in a file that was read, by normaliser."""

    file: str
    groups: Mapping[str, Mapping[str, Array]]
    where: Location | None


def read_of(source: Any, content: Any, where: Location | None) -> Read:
    """`source` is what a loader was given. `content` is what it gave."""
    name = source if isinstance(source, str | os.PathLike) else getattr(source, "name", None)
    file = shown_path(os.fspath(name)) if isinstance(name, str | os.PathLike) else "a checkpoint"
    groups = {}
    # The user's own read decides whether the file is good.
    with paused(), own_work(), suppress(OSError, ValueError, KeyError):
        content = load_tensors(Path(source)) if hasattr(content, "get_tensor") else content
        # Only names are listed, since an .npz reads an array on each access.
        found = [("", content)] if isinstance(content, np.lib.npyio.NpzFile) else sections(content)
        places = {f"{key}.{name}".lstrip("."): (section, name) for key, section in found for name in section}
        for owner, names in statistics_in(places).items():
            if arrays := numbers_in({name: places[name][0][places[name][1]] for name in names}):
                groups[owner] = arrays
    return Read(file, groups, where)


def numbers_in(values: Mapping[str, Any]) -> dict[str, Array]:
    """Flat float32 copies of those that could be statistics."""
    found = {}
    with own_work(), without_modes(), np.errstate(over="ignore"):
        for name, value in values.items():
            if isinstance(value, torch.Tensor) and value.is_floating_point() and value.numel() <= _LARGEST:
                value = None if value.is_meta or value.is_sparse else value.detach().float().cpu().numpy()
            if isinstance(value, np.ndarray) and "float" in value.dtype.name and 0 < value.size <= _LARGEST:
                found[name] = value.astype(np.float32).reshape(-1)
    return found


def statistics_of(
    reads: Sequence[Read], loaded: Iterable[Mapping[str, Array]], trace: Trace, where: Location | None
) -> tuple[Statistics, ...]:
    """Those that were `loaded` into a module count as used: `unused_weights` follows them from there."""
    if not any(read.groups for read in reads):
        return ()
    known = [pair for arrays in (*loaded, *map(_constants, trace.nodes.values())) for pair in arrays.items()]
    found = []
    for read in reads:
        used = {owner: any(_is_among(each, known) for each in group.values()) for owner, group in read.groups.items()}
        # A file may hold a network twice, as with an averaged copy, and one of the two is enough.
        copies = {owner.partition(".")[2] for owner in used if used[owner]} - {""}
        for owner, group in read.groups.items():
            is_copy = owner.partition(".")[2] in copies and NORMALISER.search(owner.partition(".")[2]) is not None
            found.append(Statistics(read.file, tuple(group), used[owner] or is_copy, read.where or where))
    return tuple(dict.fromkeys(found))


def _constants(node: NodeTrace) -> dict[str, Array]:
    """Unnamed ones get a statistic's name, as any of them might be one."""
    assert node.graph is not None
    named = {weight.name for weight in node.graph.weights if weight.named}
    arrays = {name if name in named else f"{name}.mean": array for name, array in node.weights.items()}
    numbers = {leaf for op in node.graph.ops for leaf in op.leaves() if isinstance(leaf, float)}
    return numbers_in({**arrays, **node.initial, **{str(number): np.array(number) for number in numbers}})


def _is_among(statistic: Array, known: Sequence[tuple[str, Array]]) -> bool:
    """By value, since code converts, slices and joins statistics. All zeros or ones could be any layer's."""
    distinct = np.unique(statistic)
    plain = len(distinct) == 1 and distinct[0] in (0, 1)
    for name, array in known:
        if plain and not (role_of(name) or NORMALISER.search(name)):
            continue
        if array.size == statistic.size and np.allclose(array, statistic, rtol=1e-2, atol=0):
            return True
        if not plain and array.size <= 64 * statistic.size:
            small, large = sorted([distinct, np.unique(array)], key=len)
            if not np.isin(small, (0, 1)).all() and np.isin(small, large).all():
                return True
    return False


def stage_warnings(name: str, node: NodeTrace, where: Location | None) -> Iterator[Diagnostic]:
    if node.graph is None or not (ticks := [tick for run in node.samples for tick in run.ticks]):
        return
    where = next((origin.where for origin in node.origins if origin.where), where)
    found_state = [port for port in node.initial if port not in ticks[0].inputs]
    learning = [port for port in found_state if role_of(port)]
    roles = {*map(role_of, learning)}
    if "centre" in roles and (len(roles) > 1 or any("running" in port or NORMALISER.search(port) for port in learning)):
        problem = f"the statistics of `{name}` keep learning, as in training mode, so it will drift: {listed(learning)}"
        hint = "call `.eval()` on the model before the first tick; if they are meant to adapt, declare them as state"
        yield Diagnostic(problem, where, hint, "warning")

    operators = {op.target.split(".")[1] for op in node.graph.ops} - _COPIES
    if node.initial or (operators and not (operators & _SCALING and operators <= _SCALING | _AROUND_SCALING)):
        return

    def repeats(output: str) -> Callable[[str], bool]:
        return lambda given: all(_is_same(tick.inputs.get(given), tick.outputs.get(output)) for tick in ticks)

    if node.graph.outputs and all(any(map(repeats(port.name), ticks[0].inputs)) for port in node.graph.outputs):
        hint = "if it is a normaliser, its statistics were not loaded: check the names that it looks up"
        yield Diagnostic(f"`{name}` is the identity: it returns its inputs as they are", where, hint, "warning")


def _is_same(given: Array | None, result: Array | None) -> bool:
    if given is None or result is None or (given.dtype, given.shape) != (result.dtype, result.shape):
        return False
    return bool(np.allclose(given.astype(np.float64), result.astype(np.float64), rtol=1e-4, atol=0))
