"""The resizes that ONNX's `Resize` lacks or computes otherwise than torch. Each works along one axis at a time."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from leapp_build.aten.private.dispatch import without_modes
from leapp_build.backends.onnx.translate.rules import Rewrites, When
from leapp_build.ir.graph import Value
from leapp_build.ir.tensors import Array

aten = torch.ops.aten
Sizes = Sequence[int] | None
Factors = Sequence[float] | None
_MOST_FRACTION_BITS = 22


def _axes(x: Tensor, sizes: Sizes, factors: Factors) -> Iterator[tuple[int, int, float | None]]:
    """Each axis with its new size and its factor, from the last, as torch goes."""
    for axis in range(-1, 1 - x.dim(), -1):
        if factors is None:
            assert sizes is not None
            yield axis, sizes[axis], None
        else:
            yield axis, torch.sym_int(x.shape[axis] * factors[axis]), factors[axis]


def _nearest(offset: float, x: Tensor, sizes: Sizes, factors: Factors) -> Tensor:
    for axis, size, factor in _axes(x, sizes, factors):
        old = x.shape[axis]
        if not offset and isinstance(old, int) and isinstance(size, int) and size in (old, 2 * old):
            factor = None  # torch has shortcuts for these sizes.
        step = torch.full((), 1 / factor) if factor else torch.full((), old).float() / size
        x = x.index_select(axis, ((torch.arange(size) + offset) * step).long().clamp(max=old - 1))
    return x


def _weights(operator: Any, old: int, size: int, corners: bool, factor: float | None) -> Array:
    """What each old place adds to each new one. torch itself says, when it resizes an identity matrix."""
    with without_modes():
        eye = torch.eye(old, dtype=torch.float64)
        if "1d" in str(operator):
            return np.asarray(operator(eye[None], [size], corners, factor)[0].numpy().T)
        return np.asarray(operator(eye[None, :, None], [1, size], corners, None, factor)[0, :, 0].numpy().T)


def _weighted(x: Tensor, axis: int, weights: Array) -> Tensor:
    """Each new place reads only a few old ones. Along the second last axis, runtimes gather whole rows."""
    x = x.movedim(axis, -2)
    places = np.argsort(weights == 0, axis=1, kind="stable")[:, : (weights != 0).sum(1).max()]
    taps = np.take_along_axis(weights, places, 1)
    places = np.where(taps == 0, places[:, :1], places)
    terms = [
        x.index_select(-2, torch.tensor(place.tolist())) * torch.from_numpy(tap[:, None].copy())
        for place, tap in zip(places.T, taps.T, strict=True)
    ]
    return functools.reduce(torch.add, terms).movedim(-2, axis)


def _interpolated(operator: Any, x: Tensor, sizes: Sizes, corners: bool, factors: Factors) -> Tensor:
    for axis, size, factor in list(_axes(x, sizes, factors)):
        if not isinstance(old := x.shape[axis], int) or not isinstance(size, int):
            raise NotImplementedError("we write this resize out only for a fixed height and width")
        if size == old and x.dtype == torch.uint8:
            continue
        weights = _weights(operator, old, size, corners, factor)
        if x.dtype == torch.uint8:
            x = _in_fixed_point(x, axis, weights)
        else:
            x = _weighted(x, axis, weights.astype(np.float64 if x.dtype == torch.float64 else np.float32))
    return x


def _in_fixed_point(x: Tensor, axis: int, weights: Array) -> Tensor:
    """torch rounds the weights to 16 bits, and the pixels to 8 after each axis."""
    fits = (bits for bits in range(_MOST_FRACTION_BITS) if int(0.5 + weights.max() * 2 ** (bits + 1)) >= 2**15)
    unit = 2 ** next(fits, _MOST_FRACTION_BITS)
    whole = np.trunc(weights * unit + np.copysign(0.5, weights)).astype(np.int32)
    total: Tensor = _weighted(x, axis, whole) + unit // 2
    return total.div(unit, rounding_mode="trunc").clamp(0, 255).to(torch.uint8)


def _has_fraction(x: Value, factors: Factors) -> bool:
    """Whether a factor gives a size that is rounded. torch still steps by that factor, and the exporters may not."""
    sizes = (x.shape or ())[2:]
    return (
        factors is not None and _is_fixed(x) and any(n * f % 1 for n, f in zip(map(int, sizes), factors, strict=True))
    )


def _is_fixed(x: Value) -> bool:
    return all(isinstance(size, int) for size in (x.shape or ())[2:])


def _is_uneven(x: Value, sizes: Sizes, factors: Factors) -> bool:
    """Unless the step is a power of two, a runtime may round a place to its other neighbour."""
    if not _is_fixed(x) or not all(isinstance(size, int) for size in sizes or ()):
        return False
    ratios = factors or [new / int(old) for new, old in zip(sizes or (), (x.shape or ())[2:], strict=True)]
    return _has_fraction(x, factors) or any(math.log2(ratio) % 1 for ratio in ratios)


def _linear(name: str, along_one_axis: str) -> tuple[str, When]:
    def applies(x: Value, sizes: Sizes, _: bool, factors: Factors) -> bool:
        # ONNX Runtime takes three axes for a volume, and so spreads a NaN to other channels.
        is_line = len(x.shape or ()) == 3 and _is_fixed(x) and all(isinstance(size, int) for size in sizes or ())
        return is_line or x.dtype == "uint8" or _has_fraction(x, factors)

    rewrite: Callable[..., Tensor] = functools.partial(_interpolated, getattr(aten, along_one_axis).default)
    return f"aten.{name}.vec", When(applies, rewrite)


REWRITES: Rewrites = {
    **{f"aten._upsample_nearest_exact{n}d.vec": functools.partial(_nearest, 0.5) for n in (1, 2, 3)},
    **{f"aten.upsample_nearest{n}d.vec": When(_is_uneven, functools.partial(_nearest, 0.0)) for n in (1, 2, 3)},
    **dict(_linear(f"upsample_{name}", "upsample_linear1d") for name in ("linear1d", "bilinear2d", "trilinear3d")),
    **dict(_linear(name, name) for name in ("upsample_bicubic2d", "_upsample_bilinear2d_aa", "_upsample_bicubic2d_aa")),
}
