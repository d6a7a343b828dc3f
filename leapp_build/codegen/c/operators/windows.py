"""Convolution and pooling. Both see their input as a view with an axis for each window and each place within one.

A convolution's result lies in memory with its channels last, and what follows it keeps that order.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from leapp_build.codegen.c.operators.elementwise import apply
from leapp_build.codegen.c.operators.layout import concatenate, padded
from leapp_build.codegen.c.operators.products import FEWEST_COLUMNS, product
from leapp_build.codegen.c.operators.reductions import mean, neutral, reduce
from leapp_build.codegen.c.operators.registry import operator, require
from leapp_build.codegen.c.tensor import Tensor
from leapp_build.codegen.c.writer import Writer

Sizes = Sequence[int]


@dataclass(frozen=True)
class _Axis:
    size: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int
    count: int
    """Of windows."""

    @property
    def places(self) -> np.ndarray[tuple[int, int], np.dtype[np.int64]]:
        return np.add.outer(np.arange(self.count) * self.stride, np.arange(self.kernel) * self.dilation) - self.before


def _axes(
    x: Tensor, kernel: Sizes, strides: Sizes, dilations: Sizes, pads: Sizes, auto_pad: str, ceil_mode: int = 0
) -> list[_Axis]:
    rank, found = x.rank - 2, []
    require(len(kernel) == rank, "its kernel does not fit its input")
    for at, size in enumerate(x.shape[2:]):
        stride, dilation = strides[at] if strides else 1, dilations[at] if dilations else 1
        span = (kernel[at] - 1) * dilation + 1
        before, after = (pads[at], pads[rank + at]) if pads and auto_pad == "NOTSET" else (0, 0)
        if auto_pad.startswith("SAME"):
            total = max((math.ceil(size / stride) - 1) * stride + span - size, 0)
            before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
            after = total - before
        room = size + before + after - span
        count = room // stride + 1
        if ceil_mode and room % stride and count * stride < size + before:
            count += 1
        found.append(_Axis(size, kernel[at], stride, dilation, before, after, count))
    return found


def _windows(p: Writer, x: Tensor, axes: Sequence[_Axis], filler: float) -> Tensor:
    """With the axes: batch, channel, the window's place, the place within the window."""
    after = [int(each.places.max()) + 1 - each.size for each in axes]
    whole = p.store(padded(p, x, [0, 0, *(each.before for each in axes)], [0, 0, *after], filler))

    def strides(old: Sizes) -> Sizes:
        pairs = list(zip(old[2:], axes, strict=True))
        return [
            *old[:2],
            *(step * each.stride for step, each in pairs),
            *(step * each.dilation for step, each in pairs),
        ]

    return whole.restrided([*x.shape[:2], *(each.count for each in axes), *(each.kernel for each in axes)], strides)


@operator("Conv")
def convolve(
    p: Writer,
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sizes = (),
    group: int = 1,
    kernel_shape: Sizes = (),
    pads: Sizes = (),
    strides: Sizes = (),
) -> Tensor:
    rank, (inputs, outputs) = x.rank - 2, (w.shape[1], w.shape[0] // group)
    require(x.shape[1] == inputs * group, "its weights do not fit its input")
    windows = _windows(p, x, _axes(x, w.shape[2:], strides, dilations, pads, auto_pad), 0).moved(1, rank + 1)
    places, kernel = windows.shape[: rank + 1], w.shape[2:]
    if group == 1 or outputs >= 2 * FEWEST_COLUMNS:
        parts = [
            product(
                p,
                windows.sliced(rank + 1, at * inputs, inputs),
                w.sliced(0, at * outputs, outputs).moved(0, -1),
                bias and bias.sliced(0, at * outputs, outputs),
            )
            for at in range(group)
        ]
        return concatenate(p, *parts, axis=-1).moved(-1, 1)

    # Depthwise, or nearly so: the channels are the innermost loop.
    source = windows.reshaped([*places, group, 1, inputs, *kernel])
    filters = w.reshaped([group, outputs, inputs, *kernel])
    filters = p.dense(filters.moved(0, -1).moved(0, -1)).moved(-1, 0).moved(-1, 0)
    terms = apply(p, "mul", source, filters)
    result = p.reshape(reduce(p, "add", terms, range(rank + 3, terms.rank)), [*places, group * outputs])
    return (result if bias is None else apply(p, "add", result, bias)).moved(-1, 1)


@operator("ConvTranspose")
def convolve_transposed(
    p: Writer,
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sizes = (),
    group: int = 1,
    kernel_shape: Sizes = (),
    output_padding: Sizes = (),
    output_shape: Sizes = (),
    pads: Sizes = (),
    strides: Sizes = (),
) -> Tensor:
    """A convolution with the mirrored kernel, over the input with zeros between its elements."""
    rank, before, after = x.rank - 2, [], []
    strides, dilations = strides or [1] * rank, dilations or [1] * rank
    sizes = [(size - 1) * stride + 1 for size, stride in zip(x.shape[2:], strides, strict=True)]
    spread = target = p.assign(p.new(x.dtype, [*x.shape[:2], *sizes], x.memory_order()), 0)
    for at, size in enumerate(sizes):
        kernel, extra = w.shape[2 + at], output_padding[at] if output_padding else 0
        target, w = target.sliced(2 + at, 0, x.shape[2 + at], strides[at]), w.sliced(2 + at, kernel - 1, kernel, -1)
        reach = (kernel - 1) * dilations[at]
        low, high = (pads[at], pads[rank + at]) if pads else (0, 0)
        if output_shape or auto_pad.startswith("SAME"):
            total = size + reach + extra - (output_shape[at - rank] if output_shape else x.shape[2 + at] * strides[at])
            low = max(total // 2 if auto_pad == "SAME_UPPER" else total - total // 2, 0)
            high = total - low
        before.append(reach - low)
        after.append(reach + extra - high)
    p.assign(target, x)
    inputs, outputs = w.shape[0] // group, w.shape[1]
    swapped = w.reshaped([group, inputs, *w.shape[1:]]).moved(1, 2)
    filters = p.reshape(swapped, [group * outputs, inputs, *w.shape[2:]])
    return convolve(p, spread, filters, bias, dilations=dilations, group=group, pads=[*before, *after])


def _pool(p: Writer, name: str, x: Tensor, axes: Sequence[_Axis]) -> Tensor:
    windows = _windows(p, x, axes, neutral(name, x.dtype))
    return reduce(p, name, windows, range(x.rank, windows.rank)).reshaped(windows.shape[: x.rank])


@operator("MaxPool")
def max_pool(
    p: Writer,
    x: Tensor,
    *,
    kernel_shape: Sizes,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sizes = (),
    pads: Sizes = (),
    storage_order: int = 0,
    strides: Sizes = (),
    outputs: Sequence[str],
) -> list[Tensor]:
    axes = _axes(x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    x = p.store(x) if any(outputs[1:]) else x
    largest = _pool(p, "max", x, axes)
    if not any(outputs[1:]):
        return [largest]
    numbers = np.arange(x.size).reshape(*x.shape[:2], *x.shape[2:][:: -1 if storage_order else 1])
    numbers = numbers.transpose(0, 1, *range(2, x.rank)[:: -1 if storage_order else 1])
    places, values = _windows(p, p.number(numbers, "int64"), axes, x.size), _windows(p, x, axes, 0)
    beaten = apply(p, "outranks", largest.reshaped([*largest.shape, *[1] * len(axes)]), values)
    first = reduce(p, "min", apply(p, "where", beaten, x.size, places), range(x.rank, places.rank))
    return [largest, first.reshaped(largest.shape)]


@operator("AveragePool")
def average_pool(
    p: Writer,
    x: Tensor,
    *,
    kernel_shape: Sizes,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Sizes = (),
    pads: Sizes = (),
    strides: Sizes = (),
) -> Tensor:
    axes = _axes(x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    bounds = [(-each.before, each.size + each.after) if count_include_pad else (0, each.size) for each in axes]
    along = [((a.places >= low) & (a.places < high)).sum(1) for a, (low, high) in zip(axes, bounds, strict=True)]
    counts = functools.reduce(np.multiply.outer, along)
    return apply(p, "div", _pool(p, "add", x, axes), p.number(counts if np.ptp(counts) else counts.max(), x.dtype))


@operator("GlobalAveragePool")
def global_average_pool(p: Writer, x: Tensor) -> Tensor:
    return mean(p, x, range(2, x.rank))


@operator("GlobalMaxPool")
def global_max_pool(p: Writer, x: Tensor) -> Tensor:
    return reduce(p, "max", x, range(2, x.rank))
