"""Draws the noise inputs that a caller leaves out."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from leapp_build.errors import UsageError
from leapp_build.ir.noise import NORMAL, SIGNIFICANT_BITS, noise_kind
from leapp_build.ir.pipeline import Endpoint
from leapp_build.ir.port import Port
from leapp_build.ir.tensors import Array, numpy_dtype


def draw_noise(port: Port, random: np.random.Generator, shape: tuple[int, ...]) -> Array:
    if noise_kind(port) == NORMAL:
        return np.asarray(random.standard_normal(shape), numpy_dtype(port.dtype))
    steps = 2.0 ** SIGNIFICANT_BITS[port.dtype]  # A finer number could be rounded up to 1.
    return np.asarray(np.floor(random.random(shape) * steps) / steps, numpy_dtype(port.dtype))


class NoiseSource:
    """Each port has a generator of its own, so that passing one leaves the others' values as they were."""

    def __init__(self, inputs: Mapping[Endpoint, Port], seed: int | None) -> None:
        if seed is not None and not (isinstance(seed, int | np.integer) and seed >= 0):
            raise UsageError(f"seed must be a whole number from 0 up, not {seed!r}")
        self._inputs, self._seed = inputs, seed
        self.ports = {str(each): port for each, port in inputs.items() if noise_kind(port)}
        self.reset()

    def reset(self) -> None:
        seeds = np.random.SeedSequence(self._seed).spawn(len(self.ports)) if self.ports else []
        self._generators = dict(zip(self.ports, map(np.random.default_rng, seeds) if seeds else (), strict=True))

    def draw(self, key: str, given: Mapping[str, Array]) -> Array:
        """A dynamic axis takes its size from the input in `given` that has an axis of the same name."""
        port = self.ports[key]
        shape = list(port.shape)
        for axis, dim in port.dynamic.items():
            own_node_first = sorted(self._inputs, key=lambda each: each.node != key.partition("/")[0])
            sizes = (
                given[str(each)].shape[index]
                for each in own_node_first
                for index, other in self._inputs[each].dynamic.items()
                if other.name == dim.name and str(each) in given
            )
            shape[axis] = next(sizes, shape[axis])
        return draw_noise(port, self._generators[key], tuple(shape))
