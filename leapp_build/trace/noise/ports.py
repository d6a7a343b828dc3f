"""The noise inputs of a traced node: the draws that an output depends on, in the order drawn."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from leapp_build.aten.tensors import to_array
from leapp_build.errors import Diagnostic
from leapp_build.ir.noise import UNIFORM, VARIES, Draw, noise_kind
from leapp_build.ir.pipeline import Node
from leapp_build.ir.port import Port
from leapp_build.ir.tensors import Array
from leapp_build.runtime.noise import draw_noise
from leapp_build.trace.probes.feeds import Feed
from leapp_build.trace.recorder.extract import dim_of
from leapp_build.trace.recorder.shapes import Axis
from leapp_build.trace.recorder.values import Noise, Value, same_data
from leapp_build.validate.sizes import Sizes, shape_at

MOST_INPUTS = 1024
Drawn = Mapping[Draw, torch.Tensor]
"""What one tick drew."""


def name_noise(live: Sequence[Value], taken: Collection[str]) -> dict[str, Noise]:
    names = (name for index in itertools.count() if (name := f"noise_{index}") not in taken)
    drawn = sorted((value for value in live if isinstance(value, Noise)), key=lambda value: value.order)
    return dict(zip(names, drawn, strict=False))


def noise_refusals(live: Sequence[Value], ticks: Sequence[Drawn], axes: Mapping[str, Axis]) -> Iterator[Diagnostic]:
    """A generator that is seeded anew for each tick gives a constant, for which fresh noise would be wrong."""
    drawn = list(name_noise(live, ()).values())
    if len(drawn) > MOST_INPUTS:
        message = f"this node makes {len(drawn):,} draws a tick, and the limit is {MOST_INPUTS:,}"
        yield Diagnostic(message, drawn[-1].origin.where, "draw the numbers of a loop at once, as one tensor")
        return
    for noise in drawn:
        values = [tick[noise.draw] for tick in ticks if noise.draw in tick]
        varying = [axis for axis, size in enumerate(noise.draw.shape) if size == VARIES]
        if not all(dim_of(noise.form, axis, axes) for axis in varying):
            message = f"`{noise.function}` draws a number of values that varies, and is no dynamic axis of an input"
            yield Diagnostic(message, noise.origin.where, "draw for an input's whole shape, and select from that")
        elif len(ticks) < 2:
            message = f"one tick cannot show whether `{noise.function}` draws new numbers on each"
            yield Diagnostic(message, noise.origin.where, "run the pipeline for two ticks or more")
        elif len(values) > 1 and all(same_data(values[0], each) for each in values[1:]):
            message = f"`{noise.function}` draws the same numbers on each tick, so they are no noise"
            hint = "seed the generator once, before the first tick; draw there, too, what is to stay fixed"
            yield Diagnostic(message, noise.origin.where, hint)


def noise_notes(ports: Mapping[str, Noise]) -> list[Diagnostic]:
    """One for each line."""
    names: dict[tuple[str, str], list[str]] = {}
    for name, noise in ports.items():
        names.setdefault((noise.draw.place, noise.function), []).append(name)
    notes = []
    for (_, function), (first, *rest) in names.items():
        inputs = f"the inputs `{first}` to `{rest[-1]}`" if rest else f"the input `{first}`"
        message = f"found noise: what `{function}` draws now comes from {inputs}"
        notes.append(Diagnostic(message, ports[first].origin.where, level="note"))
    return notes


def noise_samples(ports: Mapping[str, Noise], drawn: Drawn) -> dict[str, Array]:
    """A draw that the tick did not make may have any value."""
    return {
        name: to_array(drawn.get(noise.draw, torch.zeros(noise.form.shape, dtype=noise.form.dtype)))
        for name, noise in ports.items()
    }


@dataclass(frozen=True)
class NoiseFeed(Feed):
    """Probes get noise like any other tick, since the code could draw nothing else."""

    @staticmethod
    def of(node: str, port: Port, seed: int) -> NoiseFeed:
        return NoiseFeed(node, port, seed, (0.0, 0.99) if noise_kind(port) == UNIFORM else (-4.0, 4.0))

    def ordinary(self, index: int) -> Array:
        return self._noise(0, index, self.port.shape)

    def probe(self, index: int) -> Array:
        return self._noise(1, index, self.port.shape)

    def sized(self, index: int, sizes: Sizes) -> Array:
        return self._noise(2, index, shape_at(self.port, sizes))

    def _noise(self, purpose: int, index: int, shape: tuple[int, ...]) -> Array:
        name = f"{self.node}/{self.port.name}".encode()
        return draw_noise(self.port, np.random.default_rng([self.seed % 2**64, *name, purpose, index]), shape)


def noise_feeds(node: Node, seed: int) -> dict[str, Feed]:
    return {port.name: NoiseFeed.of(node.name, port, seed) for port in node.inputs if port.name in node.noise}
