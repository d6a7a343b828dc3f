"""Reading an image or a height map at places that are computed at run time."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator

from leapp_build.codegen.c.operators.elementwise import apply, clip, convert, modulo
from leapp_build.codegen.c.operators.registry import operator, require
from leapp_build.codegen.c.tensor import Tensor
from leapp_build.codegen.c.writer import Writer

_CUBIC = -0.75


@operator("GridSample")
def grid_sample(
    p: Writer, x: Tensor, grid: Tensor, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Tensor:
    require(x.is_float, "it interpolates integers")
    require(grid.shape == (x.shape[0], *grid.shape[1 : x.rank - 1], x.rank - 2), "its grid does not fit its input")
    x, grid, mode = p.store(x).moved(1, -1), p.store(convert(p, grid, x.dtype)), mode.removeprefix("bi")
    axes = []
    for axis, size in enumerate(x.shape[1:-1]):
        shifted = apply(p, "add", grid.picked(grid.rank - 1, x.rank - 3 - axis), 1)
        centres = apply(p, "sub", apply(p, "mul", shifted, (size - align_corners) / 2), (1 - align_corners) / 2)
        if padding_mode == "border" and mode != "cubic":
            centres = clip(p, centres, 0, size - 1)
        taps = _taps(p, p.store(centres), mode)
        axes.append([(*_within(p, place, size, padding_mode, align_corners), weight) for place, weight in taps])

    result = p.assign(p.new(x.dtype, [*grid.shape[:-1], x.shape[-1]]), 0)
    for corner in itertools.product(*axes) if result.size else ():
        places, inside, weights = zip(*corner, strict=True)
        counts = p.store(functools.reduce(functools.partial(apply, p, "and"), inside))
        weight = p.store(functools.reduce(functools.partial(apply, p, "mul"), weights))
        with p.loops(grid.shape[:-1]) as at:
            value = apply(p, "where", counts[at], x[[at[0], *(p.read(each[at]) for each in places)]], 0)
            p.assign(result[at], apply(p, "add", result[at], apply(p, "mul", value, weight[at])))
    return result.moved(-1, 1)


def _taps(p: Writer, centres: Tensor, mode: str) -> Iterator[tuple[Tensor, Tensor]]:
    """The places and the weights."""
    if mode == "nearest":
        yield p.store(apply(p, "round", centres)), p.number(1, centres.dtype).broadcast(centres.shape)
        return
    for offset in {"linear": (0, 1), "cubic": (-1, 0, 1, 2)}[mode]:
        place = p.store(apply(p, "add", apply(p, "floor", centres), offset))
        far = p.store(apply(p, "abs", apply(p, "sub", place, centres)))
        near, outer = (_CUBIC + 2, -_CUBIC - 3, 0, 1), (_CUBIC, -5 * _CUBIC, 8 * _CUBIC, -4 * _CUBIC)
        first, *rest = (-1, 1) if mode == "linear" else near if offset in (0, 1) else outer
        weight = p.number(first, far.dtype)
        for coefficient in rest:
            weight = apply(p, "add", apply(p, "mul", weight, far), coefficient)
        yield place, p.store(weight)


def _within(p: Writer, place: Tensor, size: int, padding: str, align_corners: int) -> tuple[Tensor, Tensor]:
    """An index that is within the axis even for NaN, and whether its element counts."""
    if padding == "reflection":
        period = max(2 * (size - align_corners), 1)
        place = p.store(modulo(p, place, p.number(period, place.dtype)))
        place = apply(p, "min", place, apply(p, "sub", period - 1 + align_corners, place))
    index = p.store(clip(p, convert(p, clip(p, place, 0, size - 1), "int32"), 0, size - 1))
    if padding != "zeros":
        return index, p.number(True, "bool").broadcast(index.shape)
    return index, p.store(apply(p, "equal", convert(p, index, place.dtype), place))
