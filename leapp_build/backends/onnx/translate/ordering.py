"""Operators that rank or search. torch takes NaN for the largest value in a sort, and for the result of a median."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from leapp_build.backends.onnx.translate.rules import Rewrites


def _kthvalue(x: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> list[Tensor]:
    return [each.narrow(dim, k - 1, 1) if keepdim else each.select(dim, k - 1) for each in x.sort(dim)]


def _ranked(x: Tensor, rank: Tensor, dim: int, keepdim: bool) -> list[Tensor]:
    """The value and the index that a sort puts at `rank`, which has size 1 along `dim`."""
    found = [each.gather(dim, rank) for each in x.sort(dim)]
    return found if keepdim else [each.squeeze(dim) for each in found]


def _median(skips_nan: bool, x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    if dim is None:
        return _median(skips_nan, x.reshape(-1), 0)[0]
    numbers = (x == x).sum(dim, keepdim=True)
    middle = (numbers - 1).div(2, rounding_mode="trunc")
    return _ranked(x, middle if skips_nan else torch.where(numbers < x.shape[dim], numbers, middle), dim, keepdim)


def _mode(x: Tensor, dim: int = -1, keepdim: bool = False) -> list[Tensor]:
    """The last of the first longest run, once sorted."""
    values = x.sort(dim).values
    places = torch.ones_like(x, dtype=torch.int64).cumsum(dim) - 1
    starts = torch.where(values != values.roll(1, dim), places, 0).cummax(dim).values
    return _ranked(x, (places - starts).argmax(dim, keepdim=True), dim, keepdim)


def _searchsorted(
    edges: Tensor, x: Any, *, right: bool = False, side: str | None = None, sorter: Tensor | None = None, **_: Any
) -> Tensor:
    """Counting needs no order, so `sorter` changes nothing. NaN sorts last."""
    x = x.unsqueeze(-1) if isinstance(x, Tensor) else x
    edges = edges.unsqueeze(-2) if edges.dim() > 1 else edges
    return torch.sum(~(edges > x if right or side == "right" else edges >= x), -1)


def _nonzero_static(x: Tensor, *, size: int, fill_value: int = -1) -> Tensor:
    flat = _searchsorted((x != 0).reshape(-1).cumsum(0), torch.arange(size), right=True)
    found, columns = flat < x.numel(), []
    for length in reversed(x.shape):
        columns.append(torch.where(found, flat % length, fill_value))
        flat = flat.div(length, rounding_mode="trunc")
    return torch.stack(columns[::-1], 1)


REWRITES: Rewrites = {
    "aten.amax": lambda x, dim=(), keepdim=False: x.amax(dim or list(range(x.dim())), keepdim) if x.dim() else x,
    "aten.amin": lambda x, dim=(), keepdim=False: x.amin(dim or list(range(x.dim())), keepdim) if x.dim() else x,
    "aten.bucketize": lambda x, edges, **options: _searchsorted(edges, x, **options),
    "aten.kthvalue": _kthvalue,
    "aten.median": lambda *args, **kwargs: _median(False, *args, **kwargs),
    "aten.mode": _mode,
    "aten.nanmedian": lambda *args, **kwargs: _median(True, *args, **kwargs),
    "aten.nonzero_static": _nonzero_static,
    "aten.searchsorted": _searchsorted,
    "aten.sort.stable": lambda x, *, stable, dim=-1, descending=False: x.sort(dim, descending),
}
