"""Linear algebra in torch. Results that are not unique, such as singular vectors, are left out."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from leapp_build.trace.numpy.bridge import operand, plain
from leapp_build.trace.numpy.follow import Unfollowed


def _double(value: Any) -> Tensor:
    """NumPy factorises in float64, whatever it returns."""
    return operand(value, np.dtype(np.float64))


def solve(want: Any, a: Any, b: Any) -> Any:
    matrix, right = _double(a), _double(b)
    if right.ndim == 1:
        return torch.linalg.solve(matrix, right.unsqueeze(-1)).squeeze(-1)
    # torch would take a right side of one dimension less for a batch of vectors.
    return torch.linalg.solve(matrix, right[(None,) * (matrix.ndim - right.ndim)])


def pinv(want: Any, a: Any, rcond: float | None = None) -> Any:
    return torch.linalg.pinv(_double(a), rtol=1e-15 if rcond is None else rcond)


def lstsq(want: Any, a: Any, b: Any, rcond: float | None = None) -> tuple[Tensor, ...]:
    matrix, right = _double(a), _double(b)
    epsilon = float(np.finfo(np.float64).eps)
    cut = epsilon * max(matrix.shape) if rcond is None else epsilon if rcond < 0 else float(rcond)
    solution, values = torch.linalg.pinv(matrix, rtol=cut) @ right, torch.linalg.svdvals(matrix)
    residuals = (matrix @ solution - right).square().sum(0).reshape(-1)[: want[1].size]
    return solution, residuals, (values > values[0] * cut).long().sum(), values


def singular_values(want: Any, a: Any, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    if compute_uv:
        raise Unfollowed("whose vectors differ in sign from library to library")
    return torch.linalg.svdvals(_double(a))


def cross(want: Any, a: Any, b: Any) -> Tensor:
    (ax, ay, az), (bx, by, bz) = (operand(each, want.dtype).unbind(-1) for each in (a, b))
    return torch.stack([ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx], -1)


def dot(want: Any, a: Any, b: Any, out: Any = None) -> Tensor:
    left, right = operand(a, want.dtype), operand(b, want.dtype)
    if 0 in (left.ndim, right.ndim):
        return left * right
    if left.ndim == right.ndim == 1:
        return (left * right).sum()
    return left @ right if right.ndim <= 2 else torch.tensordot(left, right, ([-1], [-2]))


def vdot(want: Any, a: Any, b: Any) -> Tensor:
    return (operand(a, want.dtype).reshape(-1) * operand(b, want.dtype).reshape(-1)).sum()


def inner(want: Any, a: Any, b: Any) -> Tensor:
    right = operand(b, want.dtype)
    return dot(want, a, right.transpose(-1, -2) if right.ndim > 1 and np.ndim(plain(a)) else right)


def einsum(want: Any, subscripts: Any, *operands: Any, dtype: Any = None, optimize: Any = False) -> Tensor:
    if not isinstance(subscripts, str):
        raise NotImplementedError("subscripts as lists")
    return torch.einsum(subscripts.replace(" ", ""), *(operand(each, want.dtype) for each in operands))


FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.cross: cross,
    np.dot: dot,
    np.einsum: einsum,
    np.inner: inner,
    np.vdot: vdot,
    np.linalg.cholesky: lambda want, a: torch.linalg.cholesky(_double(a)),
    np.linalg.det: lambda want, a: torch.linalg.det(_double(a)),
    np.linalg.eigvalsh: lambda want, a: torch.linalg.eigvalsh(_double(a)),
    np.linalg.inv: lambda want, a: torch.linalg.inv(_double(a)),
    np.linalg.lstsq: lstsq,
    np.linalg.pinv: pinv,
    np.linalg.slogdet: lambda want, a: torch.linalg.slogdet(_double(a)),
    np.linalg.solve: solve,
    np.linalg.svd: singular_values,
}
