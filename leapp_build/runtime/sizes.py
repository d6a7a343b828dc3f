"""Whether an array suits a port, and the sizes of dynamic axes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from leapp_build.errors import BundleError, LeappError
from leapp_build.ir import formulas
from leapp_build.ir.noise import noise_kind
from leapp_build.ir.pipeline import Node
from leapp_build.ir.port import Port, shape_text
from leapp_build.ir.tensors import Array, numpy_dtype
from leapp_build.runtime.noise import draw_noise

Function = Callable[[Sequence[Array]], Sequence[Array]]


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
        self._derives = any(dim.formula for port in node.inputs for dim in port.dynamic.values())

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
        if self._derives and (
            problem := _underived(self._node.name, self._node.inputs, resized, _sizes(self._node, resized))
        ):
            raise InputError(problem)
        return resized

    def _check(self, index: int, array: Array, sizes: dict[str, tuple[int, str]]) -> None:
        port = self._node.inputs[index]
        key = f"{self._node.name}/{port.name}"
        if array.shape != port.shape and (problem := misfit(array, port)):
            raise InputError(f"`{key}` {problem}")
        for axis, dim in port.dynamic.items():
            size = array.shape[axis]
            shared, owner = sizes.setdefault(dim.name, (size, key))
            rule = dim.broken_rule(size) or (size != shared and f"{shared}, as in `{owner}`")
            if not rule:
                continue
            hint = "state keeps its size between ticks; call reset() first" if index in self._initial else ""
            raise InputError(f"axis {axis} of `{key}` has size {size}, but `{dim.name}` must be {rule}", hint=hint)


def with_derived_sizes_checked(node: Node, model: Function) -> Function:
    """The model, failing where the size of an output is not what the spec's expression gives."""
    if not any(dim.formula for port in node.outputs for dim in port.dynamic.values()):
        return model

    def checked(arrays: Sequence[Array]) -> Sequence[Array]:
        results = model(arrays)
        if problem := _underived(node.name, node.outputs, results, _sizes(node, arrays)):
            raise BundleError(f"the model and the spec disagree: {problem}")
        return results

    return checked


def _sizes(node: Node, inputs: Sequence[Array]) -> dict[str, int]:
    """Those that the inputs have, and the roots that follow from them: an input of `2 * n` rows gives `n`."""
    axes = [
        (dim, array.shape[at])
        for port, array in zip(node.inputs, inputs, strict=True)
        for at, dim in port.dynamic.items()
    ]
    sizes = {dim.name: size for dim, size in axes}
    for dim, size in axes:
        terms, offset = (dim.formula and formulas.linear(dim.formula)) or ({}, 0)
        for name, factor in terms.items() if len(terms) == 1 else ():
            sizes.setdefault(name, (size - offset) // factor)
    return sizes


def _underived(node: str, ports: Sequence[Port], arrays: Sequence[Array], sizes: Mapping[str, int]) -> str | None:
    derived = formulas.derived_sizes(ports, sizes)
    for port, array in zip(ports, arrays, strict=False):
        for axis, dim in port.dynamic.items():
            if dim.formula and dim.name in derived and axis < array.ndim and array.shape[axis] != derived[dim.name]:
                roots = ", ".join(f"{name}={sizes[name]}" for name in formulas.names_in(dim.formula))
                rule = f"`{formulas.show(dim.formula)}`, which is {derived[dim.name]} with {roots}"
                return f"axis {axis} of `{node}/{port.name}` has size {array.shape[axis]}, but must be {rule}"
    return None


def _resize(array: Array, port: Port, sizes: Mapping[str, tuple[int, str]]) -> Array:
    """Resizes an initial state, but only along an axis whose rows are all equal, so that nothing is guessed."""
    for axis, dim in port.dynamic.items():
        if dim.name in sizes and array.shape[axis] not in (0, sizes[dim.name][0]):
            row = array.take([0], axis)
            if np.all(array == row):
                array = row.repeat(sizes[dim.name][0], axis)
    return array
