"""Operators that the exporters lack or get wrong, written with ones that they get right.

Each function is traced in place of its operator, after type promotion. Calling that operator leaves it to the exporter.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

from leapp_build.backends.onnx.translate import indexing, linalg, ordering, resize, special, spectra, windows
from leapp_build.backends.onnx.translate.rules import Rewrites, When, on_integers


def _remainder(a: Tensor, b: Tensor) -> Tensor:
    """`a - floor(a / b) * b` loses the digits that a phase needs once the clock is large."""
    if not a.is_floating_point():
        return torch.remainder(a, b)
    rest = torch.fmod(a, b)
    return torch.where((rest != 0) & ((rest < 0) != (b < 0)), rest + b, rest)


def _fmod(a: Tensor, b: Tensor) -> Tensor:
    """ONNX Runtime works out an integer `fmod` in floating point."""
    if a.is_floating_point():
        return torch.fmod(a, b)
    rest = torch.remainder(a, b)
    return torch.where((rest != 0) & ((a < 0) != (b < 0)), rest - b, rest)


def _floor_divide(a: Tensor, b: Tensor) -> Tensor:
    if not a.is_floating_point():
        quotient = a.div(b, rounding_mode="trunc")
        return quotient - (a - quotient * b != a % b).to(a.dtype)
    rest = torch.fmod(a, b)
    quotient = (a - rest) / b - ((rest != 0) & ((rest < 0) != (b < 0))).to(a.dtype)
    return torch.where(b == 0, a / b, quotient.round())


def _shift_left(x: Tensor, bits: Tensor) -> Tensor:
    return x * 2**bits


def _shift_right(x: Tensor, bits: Tensor) -> Tensor:
    """In two halves, as 2**63 does not fit. torch takes a negative count for a large one."""
    bits = torch.where((bits < 0) | (bits > 63), 63, bits.long())
    half = bits.div(2, rounding_mode="trunc")
    return x.long() // 2**half // 2 ** (bits - half)


def _gcd(a: Tensor, b: Tensor) -> Tensor:
    """Euclid's algorithm, which halves the smaller number on each step if it takes the nearest multiple."""
    a, b = torch.broadcast_tensors(a.abs(), b.abs())
    for _ in range(torch.iinfo(a.dtype).bits):
        divisor = b.clamp(min=1)
        rest = a % divisor
        a, b = torch.where(b == 0, a, b), torch.minimum(rest, divisor - rest)
    return a


def _product(x: Tensor, dim: int | None = None, keepdim: bool = False, **_: Any) -> Tensor:
    """ONNX Runtime multiplies integers in float64."""
    if dim is None:
        return _product(x.reshape(-1), 0)
    last = x.cumprod(dim).narrow(dim, x.shape[dim] - 1, 1)
    return last if keepdim else last.squeeze(dim)


def _div(a: Tensor, b: Tensor, *, rounding_mode: str | None = None) -> Tensor:
    if rounding_mode == "trunc" and a.is_floating_point():
        return (a / b).trunc()
    return torch.floor_divide(a, b) if rounding_mode == "floor" else a.div(b, rounding_mode=rounding_mode)


def _round(x: Tensor, *, decimals: int) -> Tensor:
    scale = 10.0 ** abs(decimals)
    return (x * scale).round() / scale if decimals >= 0 else (x / scale).round() * scale


def _scan(combine: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    """A running product or the like, in log(n) steps."""

    def scan(x: Tensor, dim: int, **_: Any) -> Tensor:
        size, step = int(x.shape[dim]) if x.dim() else 1, 1
        while step < size:
            rest = combine(x.narrow(dim, 0, size - step), x.narrow(dim, step, size - step))
            x, step = torch.cat([x.narrow(dim, 0, step), rest], dim), step * 2
        return x

    return scan


def _logcumsumexp(x: Tensor, dim: int) -> Tensor:
    """The exporter takes one maximum for the whole axis, which loses the sums that come before it."""
    return _scan(torch.logaddexp)(x, dim) if isinstance(x.shape[dim], int) else x.logcumsumexp(dim)


def _running(best: Callable[[Tensor, Tensor], Tensor]) -> Callable[[Tensor, int], tuple[Tensor, Tensor]]:
    def running(x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
        values = _scan(best)(x, dim)
        places = torch.ones_like(x, dtype=torch.int64).cumsum(dim) - 1
        return values, _scan(torch.maximum)(torch.where((x == values) | (x != x), places, 0), dim)

    return running


def _cosine_similarity(a: Tensor, b: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """torch broadcasts before it takes the lengths, and holds each above `eps` by itself."""
    both = (each.to(torch.result_type(a, b)) for each in torch.broadcast_tensors(a, b))
    a, b = (each / each.norm(dim=dim, keepdim=True).clamp(min=eps) for each in both)
    return (a * b).sum(dim)


def _length(x: Tensor, p: float) -> Tensor:
    return x.abs().ceil().clamp(max=1).sum(-1) if p == 0 else torch.norm(x, p, -1)


def _distances(a: Tensor, b: Tensor, p: float = 2, compute_mode: int | None = None) -> Tensor:
    gaps = a.unsqueeze(-2) - b.unsqueeze(-3)
    return _length(torch.where(gaps != gaps, 0, gaps) if p == math.inf else gaps, p)  # There torch skips a NaN.


def _pair_distances(x: Tensor, p: float = 2) -> Tensor:
    first, second = zip(*itertools.combinations(range(x.shape[0]), 2), strict=True)
    return _length(x.index_select(0, torch.tensor(first)) - x.index_select(0, torch.tensor(second)), p)


def _covariance(x: Tensor, *, correction: int = 1, fweights: Any = None, aweights: Any = None) -> Tensor:
    x = torch.atleast_2d(x if x.is_floating_point() else x.float())
    weights = math.prod((each for each in (fweights, aweights) if each is not None), start=x.new_ones(x.shape[1]))
    total = weights.sum()
    centred = x - (x * weights).sum(1, keepdim=True) / total
    freedom = total - correction * (1 if aweights is None else (weights * aweights).sum() / total)
    return (torch.mm(centred, (centred * weights).T) / freedom.clamp(min=0)).squeeze()


def _correlation(x: Tensor) -> Tensor:
    covariance = _covariance(x)
    if not covariance.dim():
        return covariance / covariance
    deviations = covariance.diagonal().sqrt()
    return (covariance / deviations.unsqueeze(-1) / deviations).clamp(-1, 1)


def _tensordot(a: Tensor, b: Tensor, own: Sequence[int], other: Sequence[int]) -> Tensor:
    """torch's own decomposition fails on a size that varies."""
    a = a.movedim(list(own), list(range(-len(own), 0)))
    b = b.movedim(list(other), list(range(len(other))))
    rows, columns = a.shape[: a.dim() - len(own)], b.shape[len(other) :]
    shared = torch.broadcast_shapes(a.shape[len(rows) :], b.shape[: len(other)])
    a, b = a.expand([*rows, *shared]), b.expand([*shared, *columns])
    product = a.reshape(math.prod(rows), math.prod(shared)) @ b.reshape(math.prod(shared), math.prod(columns))
    return product.reshape([*rows, *columns])


def _bilinear(a: Tensor, b: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    product = linear((a.unsqueeze(-1) * b.unsqueeze(-2)).flatten(-2), weight.flatten(1))
    return product if bias is None else product + bias


def _gru_cell(x: Tensor, h: Tensor, w_x: Tensor, w_h: Tensor, b_x: Any = None, b_h: Any = None) -> Tensor:
    (r_x, z_x, n_x), (r_h, z_h, n_h) = linear(x, w_x, b_x).chunk(3, -1), linear(h, w_h, b_h).chunk(3, -1)
    new = (n_x + (r_x + r_h).sigmoid() * n_h).tanh()
    return new + (h - new) * (z_x + z_h).sigmoid()


def _lstm_cell(x: Tensor, state: Any, w_x: Tensor, w_h: Tensor, b_x: Any = None, b_h: Any = None) -> list[Tensor]:
    enter, forget, new, leave = (linear(x, w_x, b_x) + linear(state[0], w_h, b_h)).chunk(4, -1)
    cell = forget.sigmoid() * state[1] + enter.sigmoid() * new.tanh()
    return [leave.sigmoid() * cell.tanh(), cell]


REWRITES: Rewrites = {
    "aten.addcmul": lambda x, a, b, *, value=1: x + value * a * b,
    **dict.fromkeys(("aten.cdist", "aten._cdist_forward"), _distances),
    "aten.copy": lambda x, source, *_: source.expand(x.shape),
    "aten.corrcoef": _correlation,
    "aten.cov": _covariance,
    "aten.cosine_similarity": _cosine_similarity,
    "aten.cummax": _running(torch.maximum),
    "aten.cummin": _running(torch.minimum),
    "aten.cumprod": _scan(torch.mul),
    # ONNX Runtime's kernel sums integers in float64.
    "aten.einsum": When(lambda _, operands, **__: on_integers(operands[0]), torch.ops.aten.einsum),
    "aten.floor_divide": _floor_divide,
    "aten.fmod": _fmod,
    "aten.gcd": _gcd,
    "aten.heaviside": lambda x, at_zero: torch.where(x == 0, at_zero, (x > 0).to(x.dtype)),
    "aten.isfinite": lambda x: x.abs() < math.inf if x.is_floating_point() else x == x,
    "aten.isinf": lambda x: x.abs() == math.inf if x.is_floating_point() else x != x,
    "aten.isnan": When(lambda x: "float" not in x.dtype, lambda x: x != x),
    "aten.isneginf": lambda x: x == -math.inf,
    "aten.isposinf": lambda x: x == math.inf,
    **dict.fromkeys(("aten.__lshift__", "aten.bitwise_left_shift"), _shift_left),
    **dict.fromkeys(("aten.__rshift__", "aten.bitwise_right_shift"), _shift_right),
    "aten.logcumsumexp": _logcumsumexp,
    **dict.fromkeys(("aten.pdist", "aten._pdist_forward"), _pair_distances),
    "aten.pairwise_distance": lambda a, b, p=2, eps=1e-6, keepdim=False: torch.norm(a - b + eps, p, -1, keepdim),
    "aten.prod": When(lambda x, *_, **__: on_integers(x) and x.is_static and 0 not in x.shape, _product),
    "aten.remainder": _remainder,
    "aten.round.decimals": _round,
    "aten.div.Tensor_mode": _div,
    **indexing.REWRITES,
    **linalg.REWRITES,
    **ordering.REWRITES,
    **resize.REWRITES,
    **special.REWRITES,
    **spectra.REWRITES,
    **windows.REWRITES,
}

FALLBACKS: dict[str, Callable[..., Any]] = {
    "aten.addbmm": lambda x, a, b, *, beta=1, alpha=1: alpha * torch.bmm(a, b).sum(0) + (beta * x if beta else 0),
    "aten.bilinear": _bilinear,
    "aten.fmax": lambda a, b: torch.where((a > b) | (b != b), a, b),
    "aten.fmin": lambda a, b: torch.where((a < b) | (b != b), a, b),
    "aten.gru_cell": _gru_cell,
    "aten.inner": lambda a, b: _tensordot(a, b, [-1], [-1]) if a.dim() and b.dim() else a * b,
    "aten.lstm_cell": _lstm_cell,
    "aten.rsub": lambda x, other, alpha=1: torch.sub(other, x, alpha=alpha),
    "aten.sym_numel": lambda x: math.prod(x.shape),
    "aten.tensordot": _tensordot,
    "aten.trunc": lambda x: torch.where(x < 0, x.ceil(), x.floor()),
    **special.FALLBACKS,
}
"""For an exporter that lacks the operator, where torch's own decomposition leads nowhere or is slow to load."""
