"""The values that an input gets on traced ticks, in rollouts and in probes."""

from __future__ import annotations

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from leapp_build.ir.port import Port
from leapp_build.ir.tensors import Array, numpy_dtype
from leapp_build.validate.sizes import Sizes, resized, shape_at

SCALES = (1.0, 100.0, 10.0, 1000.0, 0.05, 10_000.0, 3.0, 30.0)
"""How far each probe strays from ordinary values, ordered so that the first few already reach clipping."""


@dataclass(frozen=True)
class Feed:
    """A value depends on the seed, the node, the port and its own number, and on nothing else."""

    node: str
    port: Port
    seed: int
    bounds: tuple[float, float] | None = None
    known: Sequence[Array] = ()
    """Realistic values: from a samples file, the producer or the trace."""

    def ordinary(self, index: int) -> Array:
        if self.known:
            return np.array(self.known[index % len(self.known)], order="C")
        value = self._draw("tick", index, self.port.shape, 1.0)
        if value.dtype == bool and value.ndim and value.shape[-1] > 1:
            # Attention gives NaN on a row that is all padding, whichever of the two means padding.
            value[..., -1] = ~value[..., 0]
        return value

    def probe(self, index: int) -> Array:
        shape = self.known[index % len(self.known)].shape if self.known else self.port.shape
        return self._draw("probe", index, shape, SCALES[index % len(SCALES)])

    def sized(self, index: int, sizes: Sizes) -> Array:
        return self._draw("size", index, shape_at(self.port, sizes), 1.0)

    def _draw(self, purpose: str, index: int, shape: tuple[int, ...], scale: float) -> Array:
        words = [zlib.crc32(word.encode()) for word in (self.node, self.port.name, purpose)]
        rng = np.random.default_rng([self.seed % 2**64, *words, index])
        base = resized(self.known[index % len(self.known)], shape) if self.known else None
        dtype = numpy_dtype(self.port.dtype)
        if dtype.kind in "biu":
            if purpose == "size" and base is not None:
                return base
            return np.asarray(self._integers(rng, shape, scale, base), dtype)
        if self.bounds and math.isfinite(self.bounds[1] - self.bounds[0]):
            values = _within(rng, shape, scale, *self.bounds)
        else:
            values = self._unbounded(rng, shape, scale, base, keep_sign=index % 2 == 0)
        limit = 6e4 if dtype.name == "float16" else np.inf
        return np.asarray(np.clip(values, -limit, limit), dtype)

    def _unbounded(
        self, rng: np.random.Generator, shape: tuple[int, ...], scale: float, base: Array | None, keep_sign: bool
    ) -> Array:
        noise = np.asarray(rng.standard_normal(shape))
        if base is None:
            values = scale * noise
        else:
            base = np.nan_to_num(base.astype(np.float64), posinf=0.0, neginf=0.0)
            spread = math.sqrt(np.mean(base**2)) if base.any() else 1.0
            if scale == 1:
                # Close to what was seen, so that one probe at least stays where a root or a logarithm is defined.
                values = np.where(base == 0, 0.1 * spread * np.abs(noise), base * np.exp(0.3 * noise))
            else:
                values = base + scale * (max(spread, 1.0) if scale > 1 else spread) * noise
                values = np.abs(values) if keep_sign and (base >= 0).all() and base.any() else values
        low, high = self.bounds or (-math.inf, math.inf)
        if math.isfinite(low):
            return np.asarray(low + np.abs(values - (0 if base is None else low)))
        return np.asarray(high - np.abs(values - (0 if base is None else high)) if math.isfinite(high) else values)

    def _integers(self, rng: np.random.Generator, shape: tuple[int, ...], scale: float, base: Array | None) -> Array:
        """An integer may be an index or a token, so without a range it stays among values known to be valid."""
        if self.port.dtype == "bool":
            low, high = (bool(bound) for bound in self.bounds or (0, 1))
            return np.asarray(rng.integers(low, high, shape, endpoint=True))
        limits = np.iinfo(self.port.dtype)
        seen = [array for array in self.known[:64] if array.size]
        if self.bounds:
            least, most = math.ceil(max(self.bounds[0], limits.min)), math.floor(min(self.bounds[1], limits.max))
        elif seen:
            least, most = min(int(array.min()) for array in seen), max(int(array.max()) for array in seen)
            if least == most:
                least, most = min(least, 0), max(most, 1)
        else:
            least, most = 0, 255 if self.port.dtype == "uint8" else 1
        values = np.asarray(rng.integers(least, max(least, most), shape, self.port.dtype, endpoint=True))
        if scale >= 1000:
            values = np.where(rng.random(shape) < 0.5, np.array(least, values.dtype), np.array(most, values.dtype))
        is_row = bool(shape) and (shape[-1] > 1 or len(shape) - 1 in self.port.dynamic)
        if (least, most) == (0, 1) and is_row and values.size:
            # It may be a mask, and one that hides a whole row is outside what models define.
            values[..., 0] = 1 if base is None else base[..., 0]
        return values


def _within(rng: np.random.Generator, shape: tuple[int, ...], scale: float, low: float, high: float) -> Array:
    """Near the bounds for a large scale, but not on them: equal elements would leave a sort's order open."""
    share = np.asarray(rng.random(shape))
    if scale >= 100:
        share = np.where(rng.random(shape) < 0.5, 0.02 * share, 1 - 0.02 * share)
    values, rest = low + share * (high - low), min(max(0.0, low), high)
    return np.asarray(rest + min(scale, 1.0) * (values - rest))
