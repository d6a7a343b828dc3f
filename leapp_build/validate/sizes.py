"""The sizes at which dynamic axes are checked."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np

from leapp_build.ir.port import Dim, Port
from leapp_build.ir.tensors import Array

Sizes = Mapping[str, int]
"""By the name of a `Dim`."""

_LARGEST_BOUND = 4096


def other_sizes(ports: Iterable[Port], growth: float) -> list[Sizes]:
    """Unseen sizes, then each axis at its minimum, and at its maximum where that is at most `growth` times the work."""
    dims = {dim.name: (dim, port.shape[axis]) for port in ports for axis, dim in port.dynamic.items()}
    traced = {name: size for name, (_, size) in dims.items()}
    unseen: dict[str, int] = {}
    for name, (dim, size) in dims.items():
        unseen[name] = _neighbour(dim, size, taken=[*traced.values(), *unseen.values()])
    least = {name: dim.min for name, (dim, _) in dims.items()}
    most = {
        name: dim.max
        for name, (dim, size) in dims.items()
        if dim.max is not None and dim.max <= min(_LARGEST_BOUND, size * growth)
    }
    candidates = [
        unseen,
        *({**unseen, name: size} for name, size in least.items()),
        least,
        *({**traced, name: size} for name, size in most.items()),
    ]
    return [sizes for index, sizes in enumerate(candidates) if sizes != traced and sizes not in candidates[:index]]


def _neighbour(dim: Dim, size: int, taken: list[int]) -> int:
    """A nearby size, unlike the others if it can be: equal sizes would hide axes that were mixed up."""
    nearby = [*range(size + 1, size + len(taken) + 2), *range(size - 1, max(size - len(taken) - 2, 0), -1)]
    allowed = [each for each in nearby if dim.min <= each <= (each if dim.max is None else dim.max)]
    return next((each for each in allowed if each not in taken), allowed[0] if allowed else size)


def shape_at(port: Port, sizes: Sizes) -> tuple[int, ...]:
    return tuple(
        sizes.get(port.dynamic[axis].name, size) if axis in port.dynamic else size
        for axis, size in enumerate(port.shape)
    )


def sizes_of(ports: Iterable[Port], arrays: Mapping[str, Array]) -> Sizes:
    given = [port for port in ports if port.name in arrays]
    return {dim.name: arrays[port.name].shape[axis] for port in given for axis, dim in port.dynamic.items()}


def show_sizes(sizes: Sizes) -> str:
    return ", ".join(f"{name}={size}" for name, size in sizes.items())


def resized(array: Array, shape: tuple[int, ...]) -> Array:
    """A copy, cut or repeated along each axis, so that its values stay valid."""
    if not array.size:
        return np.zeros(shape, array.dtype)
    for axis, size in enumerate(shape):
        if size != array.shape[axis]:
            array = np.take(array, np.arange(size), axis, mode="wrap")
    return np.array(array, order="C")
