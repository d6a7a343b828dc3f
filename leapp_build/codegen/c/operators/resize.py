"""Resizing an image: along each axis in turn, a weighted sum of a few elements whose places are known."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from leapp_build.codegen.c.operators.elementwise import apply
from leapp_build.codegen.c.operators.indexing import take
from leapp_build.codegen.c.operators.reductions import reduce
from leapp_build.codegen.c.operators.registry import fixed, fixed_list, operator, require
from leapp_build.codegen.c.tensor import Tensor, with_item
from leapp_build.codegen.c.writer import Writer
from leapp_build.ir.tensors import Array


@operator("Resize")
def resize(
    p: Writer,
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] = (),
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
    opset: int,
) -> Tensor:
    require(opset >= 11, "its definition before opset 11 leaves open where the samples lie")
    require(mode == "nearest" or x.is_float, "it interpolates integers")
    along = [*map(x.axis, axes or range(x.rank))]
    old = np.array([x.shape[axis] for axis in along])
    if sizes is None or not sizes.size:
        factors = np.array(fixed_list(scales or (), "scales"))
        new = (factors.astype("float32") * old.astype("float32")).astype(int)
    elif keep_aspect_ratio_policy == "stretch":
        factors = (new := np.array(fixed_list(sizes, "sizes"))) / old
    else:
        choose = min if keep_aspect_ratio_policy == "not_larger" else max
        factors = np.full(len(old), choose(fixed_list(sizes, "sizes") / old))
        new = (factors * old + 0.5).astype(int)
    cropping = coordinate_transformation_mode == "tf_crop_and_resize"
    crops = fixed(roi, "roi").reshape(2, -1).T.tolist() if roi and cropping else [(0, 1)] * len(along)
    inside = np.array(True)
    for axis, factor, count, (first, last) in zip(along, factors.tolist(), new.tolist(), crops, strict=True):
        size = x.shape[axis]
        if (factor, first, last) == (1, 0, 1):
            continue
        if cropping:
            centres = np.linspace(first, last, count) if count > 1 else np.array([(first + last) / 2])
            centres *= size - 1
            inside = inside & ((centres >= 0) & (centres <= size - 1)).reshape(-1, *[1] * (x.rank - axis - 1))
        else:
            centres = _centres(coordinate_transformation_mode, size, count, factor, mode == "nearest")
        if mode == "nearest":
            x = take(p, x, axis, _nearest(centres, nearest_mode).clip(0, size - 1))
            continue
        narrowing = min(factor, 1) if antialias else 1
        places, weights = _taps(centres, narrowing, None if mode == "linear" else cubic_coeff_a)
        if exclude_outside:
            weights *= (places >= 0) & (places < size)
        weights /= weights.sum(0)
        table = p.number(weights.reshape(*weights.shape, *[1] * (x.rank - axis - 1)), x.dtype)
        terms = apply(p, "mul", take(p, x, axis, places.clip(0, size - 1)), table)
        x = reduce(p, "add", terms, [axis]).reshaped(with_item(x.shape, axis, count))
    return x if inside.all() else apply(p, "where", p.number(inside, "bool"), x, extrapolation_value)


def _centres(mode: str, size: int, count: int, factor: float, single: bool) -> Array:
    """Where each new element lies among the old. Which is nearest can turn on rounding as ONNX Runtime rounds."""
    at = np.arange(count, dtype="float32" if single else "float64")
    scale = at.dtype.type(factor)
    if mode == "align_corners":
        return np.asarray(at * (size - 1) / max(count - 1, 1))
    if mode == "asymmetric":
        return np.asarray(at / scale)
    centres: Array = (at + 0.5) / scale - 0.5
    shifts = {
        "half_pixel": 0,
        "pytorch_half_pixel": 0 if count > 1 else -centres,
        "half_pixel_symmetric": size / 2 * (1 - count / (size * factor)),
        "tf_half_pixel_for_nn": 0.5,
    }
    return centres + shifts[mode]


def _nearest(centres: Array, mode: str) -> Array:
    ways = {"round_prefer_floor": np.ceil(centres - 0.5), "round_prefer_ceil": np.floor(centres + 0.5)}
    return (ways | {"floor": np.floor(centres), "ceil": np.ceil(centres)})[mode]


def _taps(centres: Array, narrowing: float, cubic: float | None) -> tuple[Array, Array]:
    """The places and weights of a triangle or Keys filter, with a row for each tap."""
    reach = int(np.ceil((1 if cubic is None else 2) / narrowing))
    places = np.floor(centres) + np.arange(1 - reach, reach + 1)[:, None]
    far = np.abs(places - centres) * narrowing
    if cubic is None:
        return places, (1 - far).clip(0)
    near, outer = ((cubic + 2) * far - (cubic + 3)) * far * far + 1, (((far - 5) * far + 8) * far - 4) * cubic
    return places, np.where(far <= 1, near, np.where(far < 2, outer, 0))
