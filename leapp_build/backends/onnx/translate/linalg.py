"""Inverses, solves and factors of the small matrices that controllers use. ONNX has none, so they are unrolled."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

_LARGEST = 64
_SQUARINGS = 24


def order(matrix: Tensor, largest: int = _LARGEST) -> int:
    size = matrix.shape[-1]
    if not isinstance(size, int) or size > largest:
        raise NotImplementedError(f"ONNX lacks it, and we write it out only for a fixed size up to {largest}")
    return size


def _eliminate(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Gauss-Jordan elimination with partial pivoting, in float64. Returns `a`'s inverse times `b`, and its pivots."""
    size = order(a)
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
    return _eliminate(a, torch.eye(order(a)))[0]


def _pivots(a: Tensor) -> Tensor:
    """The pivots after a zero pivot are NaN, and must not turn a determinant of zero into NaN."""
    pivots = _eliminate(a, a[..., :1])[1]
    return torch.where((pivots == 0).any(-1, keepdim=True), 0, pivots)


def _cholesky(a: Tensor, upper: bool = False, **_: Any) -> Tensor:
    rest, numbers, columns = (a.mT if upper else a).double(), torch.arange(order(a)).unsqueeze(-1), []
    for step in range(order(a)):
        column = rest[..., step : step + 1]
        columns.append(torch.where(numbers >= step, column / column[..., step : step + 1, :].sqrt(), 0))
        rest = rest - columns[-1] * columns[-1].mT
    factor = torch.cat(columns, -1)
    return factor.mT if upper else factor


def _substitute(a: Tensor, b: Tensor, upper: bool, unit: bool = False) -> Tensor:
    """Solves with one triangle of `a`, in float64. The rest of `a` is never read."""
    if upper:
        return _substitute(a.flip(-2, -1), b.flip(-2), False, unit).flip(-2)
    batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, rest, rows = a.double(), b.double().expand(*batch, *b.shape[-2:]), []
    for step in range(order(a)):
        column = a[..., step:, step : step + 1]
        rows.append(rest[..., :1, :] if unit else rest[..., :1, :] / column[..., :1, :])
        rest = rest[..., 1:, :] - column[..., 1:, :] * rows[-1]
    return torch.cat(rows, -2)


def _solve_triangular(a: Tensor, b: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False) -> Tensor:
    return _substitute(a, b, upper, unitriangular) if left else _substitute(a.mT, b.mT, not upper, unitriangular).mT


def _triangular_solve(
    b: Tensor, a: Tensor, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> tuple[Tensor, Tensor]:
    solution = _substitute(a.mT if transpose else a, b, upper != transpose, unitriangular)
    return solution, a.expand(*solution.shape[:-2], *a.shape[-2:])


def _cholesky_solve(b: Tensor, factor: Tensor, upper: bool = False) -> Tensor:
    lower = factor.mT if upper else factor
    return _substitute(lower.mT, _substitute(lower, b, False), True)


def _cholesky_inverse(factor: Tensor, upper: bool = False) -> Tensor:
    root = _substitute(factor if upper else factor.mT, torch.eye(order(factor)), True).triu()
    return root @ root.mT


def _tensor_solve(a: Tensor, b: Tensor, dims: Sequence[int] | None = None) -> Tensor:
    a = a.movedim(list(dims), list(range(-len(dims), 0))) if dims else a
    return _solve(a.reshape(b.numel(), b.numel()), b.reshape(-1)).reshape(a.shape[b.dim() :])


def _exponential(a: Tensor) -> Tensor:
    """Scaling and squaring, on the difference from the identity so that small terms keep their digits."""
    small = a.double() / 2**_SQUARINGS
    square = small @ small
    rest = small + square / 2 + square @ small / 6
    for _ in range(_SQUARINGS):
        rest = rest + rest + rest @ rest
    return torch.add(rest, torch.eye(order(a), dtype=torch.float64))


def _status(failed: Tensor) -> Tensor:
    """The second result of an `_ex` form: the number of the first step that failed, or zero."""
    return torch.where(failed.any(-1), failed.int().argmax(-1) + 1, 0)


def _cholesky_with_status(a: Tensor, **options: Any) -> tuple[Tensor, Tensor]:
    factor = _cholesky(a, **options)
    return factor, _status(~(factor.diagonal(0, -2, -1) > 0))


def _solve_with_status(a: Tensor, b: Tensor | None = None, *, left: bool = True, **_: Any) -> tuple[Tensor, Tensor]:
    return _inverse(a) if b is None else _solve(a, b, left=left), _status(_eliminate(a, a[..., :1])[1] == 0)


REWRITES: dict[str, Callable[..., Any]] = {
    "aten.cholesky": _cholesky,
    "aten.cholesky_inverse": _cholesky_inverse,
    "aten.cholesky_solve": _cholesky_solve,
    "aten.inverse": _inverse,
    "aten.linalg_cholesky": _cholesky,
    "aten.linalg_cholesky_ex": _cholesky_with_status,
    "aten.linalg_inv": _inverse,
    "aten.linalg_inv_ex": _solve_with_status,
    **dict.fromkeys(("aten.linalg_matrix_exp", "aten.matrix_exp"), _exponential),
    "aten.linalg_solve": _solve,
    "aten.linalg_solve_ex": _solve_with_status,
    "aten.linalg_solve_triangular": _solve_triangular,
    "aten.linalg_tensorsolve": _tensor_solve,
    "aten.triangular_solve": _triangular_solve,
    **dict.fromkeys(("aten.det", "aten.linalg_det"), lambda a: _pivots(a).prod(-1)),
    **dict.fromkeys(
        ("aten.slogdet", "aten.linalg_slogdet"),
        lambda a: ((pivots := _pivots(a)).sign().prod(-1), pivots.abs().log().sum(-1)),
    ),
}
