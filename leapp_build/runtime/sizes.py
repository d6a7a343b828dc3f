"""Whether an array suits a port, and the sizes of dynamic axes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from leapp_build.errors import LeappError
from leapp_build.ir.noise import noise_kind
from leapp_build.ir.pipeline import Node
from leapp_build.ir.port import Port, shape_text
from leapp_build.ir.tensors import Array, numpy_dtype
from leapp_build.runtime.noise import draw_noise


class InputError(LeappError, ValueError):
    """A tick's inputs are missing, misspelt or misshapen."""


def zeros(port: Port) -> Array:
    return np.zeros(port.shape, numpy_dtype(port.dtype))


def mock_array(port: Port, random: np.random.Generator) -> Array:
    """Normal floats. Integers may be indices, so they are 0, and booleans with them."""
    if noise_kind(port):
        return draw_noise(port, random, port.shape)
    if "float" not in port.dtype:
        return zeros(port)
    return np.array(random.standard_normal(port.shape), numpy_dtype(port.dtype))


def misfit(array: Array, port: Port) -> str | None:
    """How the array differs from the port, leaving the sizes of dynamic axes aside."""
    fixed = (array.shape[axis] == size for axis, size in enumerate(port.shape) if axis not in port.dynamic)
    if array.ndim != len(port.shape) or not all(fixed):
        return f"has the shape {list(array.shape)}, and should have {shape_text(port)}"
    if array.dtype != numpy_dtype(port.dtype):
        return f"is {array.dtype}, and should be {port.dtype}"
    return None


class SizeCheck:
    """Checks that a node's dynamic axes are within their bounds, and that axes of one name have one size."""

    def __init__(self, node: Node, initial: Mapping[int, Array]) -> None:
        """`initial` holds, by position, the arrays that the node's state starts from."""
        self._node = node
        self._initial = initial
        self._steps = [{axis: _multiple_of(port, axis) for axis in port.dynamic} for port in node.inputs]

    def __call__(self, arrays: Sequence[Array]) -> Sequence[Array]:
        """The arrays, with initial state resized to suit the others."""
        sizes: dict[str, tuple[int, str]] = {}
        unused = [index for index, array in self._initial.items() if np.array_equal(arrays[index], array)]
        for index, array in enumerate(arrays):
            if index not in unused:
                self._check(index, array, sizes)
        resized = list(arrays)
        for index in unused:
            resized[index] = _resize(arrays[index], self._node.inputs[index], sizes)
            self._check(index, resized[index], sizes)
        return resized

    def _check(self, index: int, array: Array, sizes: dict[str, tuple[int, str]]) -> None:
        port = self._node.inputs[index]
        key = f"{self._node.name}/{port.name}"
        if array.shape != port.shape and (problem := misfit(array, port)):
            raise InputError(f"`{key}` {problem}")
        for axis, dim in port.dynamic.items():
            size, step = array.shape[axis], self._steps[index][axis]
            shared, owner = sizes.setdefault(dim.name, (size, key))
            if size < dim.min or size > (size if dim.max is None else dim.max):
                rule = f"at least {dim.min}" if dim.max is None else f"from {dim.min} to {dim.max}"
            elif size % step:
                rule = f"a multiple of {step}"
            elif size != shared:
                rule = f"{shared}, as in `{owner}`"
            else:
                continue
            hint = "state keeps its size between ticks; call reset() first" if index in self._initial else ""
            raise InputError(f"axis {axis} of `{key}` has size {size}, but `{dim.name}` must be {rule}", hint=hint)


def _multiple_of(port: Port, axis: int) -> int:
    entry: Any = port.semantics.get("axes")
    try:
        return int(entry[axis]["variable"]["multiple_of"])
    except (TypeError, LookupError):
        return 1


def _resize(array: Array, port: Port, sizes: Mapping[str, tuple[int, str]]) -> Array:
    """Resizes an initial state, but only along an axis whose rows are all equal, so that nothing is guessed."""
    for axis, dim in port.dynamic.items():
        if dim.name in sizes and array.shape[axis] not in (0, sizes[dim.name][0]):
            row = array.take([0], axis)
            if np.all(array == row):
                array = row.repeat(sizes[dim.name][0], axis)
    return array
