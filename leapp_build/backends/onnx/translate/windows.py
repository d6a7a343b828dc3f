"""Splits and pooling, whose windows the exporters can place only on an axis of a convenient fixed size."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from leapp_build.backends.onnx.translate.rules import Rewrites, When

aten = torch.ops.aten


def _between(x: Tensor, dim: int, edges: Sequence[Any]) -> list[Tensor]:
    return [aten.slice(x, dim, start, end) for start, end in zip([0, *edges], [*edges, 2**62], strict=True)]


def _chunk(x: Tensor, chunks: int, dim: int = 0) -> Sequence[Tensor]:
    step = (x.shape[dim] + chunks - 1) // chunks
    return (
        torch.split(x, step, dim) if isinstance(step, int) else _between(x, dim, [step * n for n in range(1, chunks)])
    )


def _sections(x: Tensor, sections: int, dim: int = 0) -> list[Tensor]:
    step, longer = x.shape[dim] // sections, x.shape[dim] % sections
    return _between(x, dim, [step * n + torch.sym_min(longer, n) for n in range(1, sections)])


def _windows(size: int, count: int) -> Tensor:
    """For each of `count` windows, which places of an axis it covers."""
    places, numbers = torch.arange(size), torch.arange(count).unsqueeze(-1)
    return ((places + 1) * count > numbers * size) & (places * count < (numbers + 1) * size)


def _average_pool(rank: int, x: Tensor, output_size: Sequence[int]) -> Tensor:
    sizes, counts = x.shape[-rank:], list(output_size) * (rank // len(output_size))
    if counts == [1] * rank:
        return x.mean(list(range(-rank, 0)), keepdim=True)
    if x.dim() == rank + 2 and all(isinstance(n, int) and n % c == 0 for n, c in zip(sizes, counts, strict=True)):
        steps = [size // count for size, count in zip(sizes, counts, strict=True)]
        return getattr(aten, f"avg_pool{rank}d")(x, steps, steps)  # type: ignore[no-any-return]
    for axis, count in enumerate(counts, -rank):
        windows = _windows(x.shape[axis], count)
        sums = torch.where(windows, x.movedim(axis, -1).unsqueeze(-2), 0).sum(-1)
        x = (sums / windows.sum(-1)).movedim(-1, axis)
    return x


def _divided_pool(
    rank: int, x: Tensor, kernel: Any, stride: Any, padding: Any, ceil_mode: bool, _: bool, divisor: int
) -> Tensor:
    """Average pooling with `divisor_override`. Once padded, every window is whole."""
    kernel, stride, padding = (list(each) * (rank // len(each)) for each in (kernel, stride or kernel, padding))
    pads: list[int] = []
    for size, width, step, before in zip(x.shape[-rank:], kernel, stride, padding, strict=True):
        last = (size + 2 * before - width + (step - 1) * ceil_mode) // step * step
        last -= step * (last >= size + before)
        pads = [before, last + width - size - before, *pads]
    mean: Tensor = getattr(aten, f"avg_pool{rank}d")(aten.constant_pad_nd(x, pads), kernel, stride)
    return mean * (math.prod(kernel) / divisor)


def _max_pool(rank: int, x: Tensor, output_size: Sequence[int]) -> tuple[Tensor, Tensor]:
    counts, stride = list(output_size) * (rank // len(output_size)), 1
    places = torch.zeros_like(x, dtype=torch.int64)
    for axis in range(-1, -rank - 1, -1):
        size = x.shape[axis]
        values, best = torch.where(_windows(size, counts[axis]), x.movedim(axis, -1).unsqueeze(-2), -torch.inf).max(-1)
        places = (places.movedim(axis, -1).gather(-1, best) + best * stride).movedim(-1, axis)
        x, stride = values.movedim(-1, axis), stride * size
    return x, places


def _padded_convolution(
    x: Tensor, weight: Tensor, bias: Any, stride: Any, padding: str, dilation: Sequence[int], groups: int = 1
) -> Tensor:
    """ONNX Runtime cannot work out the padding `same` for a kernel with gaps."""
    rank = weight.dim() - 2
    gaps = list(dilation) * (rank // len(dilation))
    spans = [gap * (size - 1) * (padding == "same") for gap, size in zip(gaps, weight.shape[2:], strict=True)]
    x = aten.constant_pad_nd(x, [side for span in reversed(spans) for side in (span // 2, span - span // 2)])
    return getattr(torch, f"conv{rank}d")(x, weight, bias, stride, 0, gaps, groups)  # type: ignore[no-any-return]


_DILATED = When(lambda *args: len(args) > 5 and max(args[5]) > 1, _padded_convolution)

REWRITES: Rewrites = {
    **dict.fromkeys(("aten._convolution_mode", *(f"aten.conv{n}d.padding" for n in (1, 2, 3))), _DILATED),
    **{
        f"aten.avg_pool{n}d": When(lambda *args: len(args) > 6 and args[6], functools.partial(_divided_pool, n))
        for n in (2, 3)
    },
    "aten.chunk": _chunk,
    "aten.tensor_split.indices": lambda x, indices, dim=0: _between(x, dim, indices),
    "aten.tensor_split.sections": _sections,
    **{
        f"aten.{mark}adaptive_avg_pool{n}d": functools.partial(_average_pool, n)
        for n in (1, 2, 3)
        for mark in ("", "_")
    },
    **{f"aten.adaptive_max_pool{n}d": functools.partial(_max_pool, n) for n in (1, 2, 3)},
}
