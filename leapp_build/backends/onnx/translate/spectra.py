"""Singular values, eigenvalues and QR factors of small matrices, unrolled as in `linalg.py`."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from leapp_build.backends.onnx.translate.linalg import order
from leapp_build.backends.onnx.translate.rules import Rewrites

_LARGEST = 16


def _orthogonalized(a: Tensor) -> tuple[Tensor, Tensor]:
    """One-sided Jacobi rotations, in float64, on a matrix with no more rows than columns.

    Returns orthogonal rows, whose lengths are the singular values, and the rotation that makes them of `a`'s.
    """
    count, width = order(a.mT, _LARGEST), a.shape[-1]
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
    return torch.where((values <= cut).unsqueeze(-1), 0, rows / squares.unsqueeze(-1)).mT @ rotation


def _least_squares(a: Tensor, b: Tensor, rcond: float | None = None, *, driver: str | None = None) -> list[Tensor]:
    """The solution, residuals, rank and singular values. torch's default driver leaves two of them empty."""
    if driver not in (None, "gelsy"):
        raise NotImplementedError("we write it out only for the default `driver`")
    rtol = torch.finfo(a.dtype).eps * max(a.shape[-2:]) if rcond is None else rcond
    inverse, values = _pseudo_inverse(a, rtol), _singular_values(a)
    is_vector = b.dim() == 1 or (b.dim() == a.dim() - 1 and b.shape == a.shape[:-1])
    solution = (inverse @ b.double().unsqueeze(-1)).squeeze(-1) if is_vector else inverse @ b.double()
    return [solution, torch.zeros(0), (values > values[..., :1] * rtol).sum(-1), torch.zeros(0)]


def _sorted(values: Tensor, *matrices: Tensor, descending: bool) -> list[Tensor]:
    """The values in order, and each matrix with its rows in that order."""
    values, places = values.sort(descending=descending)
    return [values, *(each.gather(-2, places.unsqueeze(-1).expand(each.shape)) for each in matrices)]


def _eigh(a: Tensor, UPLO: str = "L", compute_v: bool = True) -> tuple[Tensor, Tensor]:
    """The singular value decomposition of the matrix, shifted so that no eigenvalue is negative."""
    lower = (a if UPLO.upper() == "L" else a.mT).double().tril()
    full = lower + lower.tril(-1).mT
    shift = full.square().sum((-2, -1), keepdim=True).sqrt()
    rows, rotation = _orthogonalized(full + shift * torch.eye(order(a)))
    values, vectors = _sorted(rows.square().sum(-1).sqrt() - shift.squeeze(-1), rotation, descending=False)
    return values, vectors.mT if compute_v else torch.zeros(0)


def _qr(a: Tensor, mode: str = "reduced") -> tuple[Tensor, Tensor]:
    """Householder reflections, in float64 and with LAPACK's signs."""
    height = a.shape[-2]
    steps = order(a if a.shape[-1] <= height else a.mT)
    r, numbers, reflections = a.double(), torch.arange(height).unsqueeze(-1), []
    for step in range(steps):
        column = r[..., step : step + 1]
        head, tail = column[..., step : step + 1, :], torch.where(numbers > step, column, 0)
        below = tail.square().sum(-2, keepdim=True)
        length = (head.square() + below).sqrt()
        lead = head + torch.where(head < 0, -length, length)
        normal = torch.where(numbers == step, lead, tail)
        scaled = torch.where(below == 0, 0, 2 * normal / (lead.square() + below))
        r = r - scaled * (normal.mT @ r)
        reflections.append((scaled, normal.mT))
    width = height if mode == "complete" else steps
    q = torch.eye(height, width, dtype=torch.float64).expand(*a.shape[:-2], height, width)
    for scaled, normal in reversed(reflections):
        q = q - scaled * (normal @ q)
    return torch.zeros(0) if mode == "r" else q, r[..., :width, :].triu()


def _svd(a: Tensor, full_matrices: bool = True, compute_uv: bool = True, **_: Any) -> tuple[Tensor, Tensor, Tensor]:
    if not compute_uv:
        return torch.zeros(0), _singular_values(a), torch.zeros(0)
    if a.shape[-2] > a.shape[-1]:
        u, values, vh = _svd(a.mT, full_matrices)
        return vh.mT, values, u.mT
    rows, rotation = _orthogonalized(a)
    values, rows, rotation = _sorted(rows.square().sum(-1).sqrt(), rows, rotation, descending=True)
    # QR brings the rows to unit length, and also finds directions for those that are zero or missing.
    q, r = _qr(rows.mT, "complete" if full_matrices else "reduced")
    signs = torch.where(r.diagonal(0, -2, -1) < 0, -1, 1)
    return rotation.mT * signs.unsqueeze(-2), values, q.mT


def _older_svd(a: Tensor, some: bool = True, compute_uv: bool = True) -> tuple[Tensor, Tensor, Tensor]:
    u, values, vh = _svd(a, not (some and compute_uv))
    return (u, values, vh.mT) if compute_uv else (torch.zeros_like(u), values, torch.zeros_like(vh))


REWRITES: Rewrites = {
    **dict.fromkeys(("aten.linalg_eigh", "aten._linalg_eigh"), _eigh),
    "aten.linalg_eigvalsh": lambda *args, **kwargs: _eigh(*args, **kwargs)[0],
    "aten.linalg_lstsq": _least_squares,
    **dict.fromkeys(("aten.linalg_pinv", "aten.pinverse"), _pseudo_inverse),
    "aten.linalg_qr": _qr,
    "aten.qr": lambda a, some=True: _qr(a, "reduced" if some else "complete"),
    "aten.linalg_svd": _svd,
    "aten._linalg_svd": lambda a, full_matrices=False, *args, **kwargs: _svd(a, full_matrices, *args, **kwargs),
    "aten.svd": _older_svd,
    "aten.linalg_svdvals": _singular_values,
}
