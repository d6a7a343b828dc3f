"""The sizes at which dynamic axes are checked."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np

from leapp_build.ir.formulas import derived_sizes
from leapp_build.ir.port import Port, Size
from leapp_build.ir.tensors import Array

Sizes = Mapping[str, int]
"""By the name of a `Dim`."""

_LARGEST_BOUND = 4096


def other_sizes(ports: Iterable[Port], growth: float) -> list[Sizes]:
    """Unseen sizes, then each axis at its minimum, and at its maximum where that is at most `growth` times the work."""
    ports = list(ports)
    every = [(dim, port.shape[axis]) for port in ports for axis, dim in port.dynamic.items()]
    dims: dict[str, tuple[Size, int]] = {root.name: (root, root.traced) for dim, _ in every for root in dim.roots}
    dims |= {dim.name: (dim, size) for dim, size in every if not dim.formula}
    traced = {name: size for name, (_, size) in dims.items()}
    unseen: dict[str, int] = {}
    for name, (dim, size) in dims.items():
        unseen[name] = _neighbour(dim, size, taken=[*traced.values(), *unseen.values()])
    least = {name: dim.fit(0) for name, (dim, _) in dims.items()}
    most = {
        name: dim.fit(dim.max)
        for name, (dim, size) in dims.items()
        if dim.max is not None and dim.max <= min(_LARGEST_BOUND, size * growth)
    }
    candidates = [
        unseen,
        *({**unseen, name: size} for name, size in least.items()),
        least,
        *({**traced, name: size} for name, size in most.items()),
    ]
    new = [sizes for index, sizes in enumerate(candidates) if sizes != traced and sizes not in candidates[:index]]
    return [sizes | derived_sizes(ports, sizes) for sizes in new]


def _neighbour(dim: Size, size: int, taken: list[int]) -> int:
    """A nearby size, unlike the others if it can be: equal sizes would hide axes that were mixed up."""
    steps = [dim.multiple_of * count for count in range(1, len(taken) + 2)]
    nearby = [*(size + step for step in steps), *(size - step for step in steps if step < size)]
    allowed = [each for each in nearby if not dim.broken_rule(each)]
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
