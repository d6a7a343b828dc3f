"""Inverses, solves and factors of the small matrices that controllers use. ONNX has none, so they are unrolled."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_LARGEST, _LARGEST_ROTATED = 64, 16
_SQUARINGS = 24


def _order(matrix: Tensor, largest: int = _LARGEST) -> int:
    size = matrix.shape[-1]
    if not isinstance(size, int) or size > largest:
        raise NotImplementedError(f"ONNX lacks it, and we write it out only for a fixed size up to {largest}")
    return size


def _eliminate(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Gauss-Jordan elimination with partial pivoting, in float64. Returns `a`'s inverse times `b`, and its pivots."""
    size = _order(a)
    batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    rows = torch.cat([each.double().expand(*batch, *each.shape[-2:]) for each in (a, b)], -1)
    numbers = torch.arange(size).unsqueeze(-1)
    pivots = []
    for step in range(size):
        best = rows[..., step:, :1].abs().argmax(-2, keepdim=True) + step
        pivot_row = rows.gather(-2, best.expand(*batch, 1, rows.shape[-1]))
        rows = torch.where(numbers == best, rows[..., step : step + 1, :], rows)
        pivot = pivot_row[..., :1]
        pivots.append(torch.where(best == step, pivot, -pivot))
        scaled = pivot_row[..., 1:] / pivot
        rows = torch.where(numbers == step, scaled, rows[..., 1:] - rows[..., :1] * scaled)
    return rows, torch.cat(pivots, -1).squeeze(-2)


def _solve(a: Tensor, b: Tensor, *, left: bool = True, **_: Any) -> Tensor:
    if not left:
        return _solve(a.mT, b.mT).mT
    if b.dim() == 1 or (b.dim() == a.dim() - 1 and b.shape == a.shape[:-1]):
        return _eliminate(a, b.unsqueeze(-1))[0].squeeze(-1)
    return _eliminate(a, b)[0]


def _inverse(a: Tensor, **_: Any) -> Tensor:
    return _eliminate(a, torch.eye(_order(a)))[0]


def _pivots(a: Tensor) -> Tensor:
    """The pivots after a zero pivot are NaN, and must not turn a determinant of zero into NaN."""
    pivots = _eliminate(a, a[..., :1])[1]
    return torch.where((pivots == 0).any(-1, keepdim=True), 0, pivots)


def _cholesky(a: Tensor, *, upper: bool = False, **_: Any) -> Tensor:
    rest, numbers, columns = (a.mT if upper else a).double(), torch.arange(_order(a)).unsqueeze(-1), []
    for step in range(_order(a)):
        column = rest[..., step : step + 1]
        columns.append(torch.where(numbers >= step, column / column[..., step : step + 1, :].sqrt(), 0))
        rest = rest - columns[-1] * columns[-1].mT
    factor = torch.cat(columns, -1)
    return factor.mT if upper else factor


def _solve_triangular(a: Tensor, b: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False) -> Tensor:
    a = a.triu(int(unitriangular)) if upper else a.tril(-int(unitriangular))
    a = a + torch.eye(_order(a)) if unitriangular else a
    return _eliminate(a, b)[0] if left else _eliminate(a.mT, b.mT)[0].mT


def _cholesky_solve(b: Tensor, factor: Tensor, upper: bool = False) -> Tensor:
    lower = (factor.mT if upper else factor).double().tril()
    return _eliminate(lower @ lower.mT, b)[0]


def _orthogonalized(a: Tensor) -> tuple[Tensor, Tensor]:
    """One-sided Jacobi rotations, in float64, on a matrix with no more rows than columns.

    Returns orthogonal rows, whose lengths are the singular values, and the rotation that makes them of `a`'s.
    """
    count, width = _order(a.mT, _LARGEST_ROTATED), a.shape[-1]
    half = (count + 1) // 2
    rows = torch.cat([a.double(), torch.eye(count, dtype=torch.float64).expand(*a.shape[:-1], count)], -1)
    rows = torch.nn.functional.pad(rows, (0, 0, 0, count % 2))
    # As in a round-robin tournament: every two rows meet once in a sweep, after which all are back in place.
    ring = [*range(1, half), *reversed(range(half, 2 * half))]
    moved = dict(zip(ring, ring[1:] + ring[:1], strict=True))
    seats = torch.tensor([moved.get(seat, 0) for seat in range(2 * half)])
    data = (torch.arange(rows.shape[-1]) < width).double()
    zero, one = (torch.tensor(each, dtype=torch.float64) for each in (0.0, 1.0))
    for _ in range((2 * half - 1) * (2 if half == 1 else 6 + half.bit_length())):
        top, bottom = rows.split(half, -2)
        overlap = (top * bottom * data).sum(-1, keepdim=True)
        gap = ((bottom - top) * (bottom + top) * data).sum(-1, keepdim=True) / 2
        reach = (gap * gap + overlap * overlap).sqrt()
        tangent = torch.where(reach == 0, zero, overlap / torch.where(gap < 0, gap - reach, gap + reach))
        rows = torch.stack([top - tangent * bottom, bottom + tangent * top], -3)
        rows = rows / (one + tangent * tangent).sqrt().unsqueeze(-3)
        rows = rows.flatten(-3, -2).index_select(-2, seats)
    return rows[..., :count, :width], rows[..., :count, width:]


def _singular_values(a: Tensor, **_: Any) -> Tensor:
    rows = _orthogonalized(a if a.shape[-2] <= a.shape[-1] else a.mT)[0]
    return rows.square().sum(-1).sqrt().sort(descending=True).values


def _pseudo_inverse(
    a: Tensor, rcond: Any = None, *, atol: Any = None, rtol: Any = None, hermitian: bool = False
) -> Tensor:
    if hermitian:
        a = a.tril() + a.tril(-1).mT
    if a.shape[-2] > a.shape[-1]:
        return _pseudo_inverse(a.mT, rcond, atol=atol, rtol=rtol).mT
    rtol = rcond if rtol is None else rtol
    if rtol is None:
        rtol = torch.finfo(a.dtype).eps * a.shape[-1] * (atol is None or atol <= 0)
    rows, rotation = _orthogonalized(a)
    squares = rows.square().sum(-1)
    values = squares.sqrt()
    cut = (values.amax(-1) * rtol).clamp(min=atol if atol is not None else 0).unsqueeze(-1)
    return torch.where((values > cut).unsqueeze(-1), rows / squares.unsqueeze(-1), 0).mT @ rotation


def _eigenvalues(a: Tensor, UPLO: str = "L") -> Tensor:
    """Once a symmetric matrix is shifted so that no eigenvalue is negative, they equal its singular values."""
    lower = (a if UPLO == "L" else a.mT).double().tril()
    full = lower + lower.tril(-1).mT
    shift = full.square().sum((-2, -1), keepdim=True).sqrt()
    return _singular_values(full + shift * torch.eye(_order(a))).flip(-1) - shift.squeeze(-1)


def _exponential(a: Tensor) -> Tensor:
    """Scaling and squaring, on the difference from the identity so that small terms keep their digits."""
    small = a.double() / 2**_SQUARINGS
    square = small @ small
    rest = small + square / 2 + square @ small / 6
    for _ in range(_SQUARINGS):
        rest = rest + rest + rest @ rest
    return torch.add(rest, torch.eye(_order(a), dtype=torch.float64))


def _with_status(function: Callable[..., Tensor]) -> Callable[..., tuple[Tensor, Tensor]]:
    """The `_ex` form, whose second result is zero on success. A failure shows as NaN or infinity."""

    def call(a: Tensor, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
        result = function(a, *args, **kwargs)
        return result, (~result.isfinite()).reshape(*a.shape[:-2], -1).any(-1)

    return call


REWRITES: dict[str, Callable[..., Any]] = {
    "aten.cholesky_solve": _cholesky_solve,
    "aten.inverse": _inverse,
    "aten.linalg_cholesky": _cholesky,
    "aten.linalg_cholesky_ex": _with_status(_cholesky),
    "aten.linalg_eigvalsh": _eigenvalues,
    "aten.linalg_inv": _inverse,
    "aten.linalg_inv_ex": _with_status(_inverse),
    **dict.fromkeys(("aten.linalg_pinv", "aten.pinverse"), _pseudo_inverse),
    **dict.fromkeys(("aten.linalg_matrix_exp", "aten.matrix_exp"), _exponential),
    "aten.linalg_solve": _solve,
    "aten.linalg_solve_ex": _with_status(_solve),
    "aten.linalg_solve_triangular": _solve_triangular,
    "aten.linalg_svdvals": _singular_values,
    **dict.fromkeys(("aten.det", "aten.linalg_det"), lambda a: _pivots(a).prod(-1)),
    **dict.fromkeys(
        ("aten.slogdet", "aten.linalg_slogdet"),
        lambda a: ((pivots := _pivots(a)).sign().prod(-1), pivots.abs().log().sum(-1)),
    ),
}
