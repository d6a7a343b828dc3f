"""The arithmetic of rotations in torch, with SciPy's conventions: a quaternion is (x, y, z, w) along the last axis.

What is linear in its operands, or in their products, is one multiplication by a table. That keeps graphs small.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from leapp_build.trace.numpy.bridge import constant_like
from leapp_build.trace.numpy.memory import Array

_W = 3
_GIMBAL_LOCK = 1e-7
_POLAR_STEPS = 8
"""Enough for every matrix that float64 can tell from a singular one."""
_CONJUGATE = np.array([-1.0, -1.0, -1.0, 1.0])
_UNITS = np.eye(4)


def _product_table() -> Array:
    table = np.zeros((4, 4, 4))
    for i in range(3):
        j, k = (i + 1) % 3, (i + 2) % 3
        table[_W, i, i] = table[i, _W, i] = table[i, j, k] = 1
        table[i, i, _W] = table[j, i, k] = -1
    table[_W, _W, _W] = 1
    return table


_PRODUCT = _product_table()
"""`[i, j, k]` is the factor of `p[i] * q[j]` in member k of the product."""
_MATRIX = np.einsum("ick,kjr,j->ijrc", _PRODUCT[:, :3], _PRODUCT[..., :3], _CONJUGATE).reshape(16, 9)
"""The same for the matrix of q, whose column c is q times axis c times the conjugate of q."""


def _outer(p: Tensor, q: Tensor) -> Tensor:
    return (p.unsqueeze(-1) * q.unsqueeze(-2)).flatten(-2)


def _length(vector: Tensor) -> Tensor:
    return (vector * vector).sum(-1, keepdim=True).sqrt()


def normalized(quat: Tensor) -> Tensor:
    return quat / _length(quat)


def product(p: Tensor, q: Tensor) -> Tensor:
    return _outer(p, q) @ constant_like(_PRODUCT.reshape(16, 4))


def inverse(quat: Tensor) -> Tensor:
    return quat * constant_like(_CONJUGATE)


def canonical(quat: Tensor) -> Tensor:
    """Of q and -q, the one in which the first of w, x, y and z that is not 0 is positive."""
    lead = (quat.sign() * constant_like(np.array([4.0, 2.0, 1.0, 8.0]))).sum(-1, keepdim=True)
    return torch.where(lead < 0, -quat, quat)


def magnitude(quat: Tensor) -> Tensor:
    return 2 * torch.atan2(_length(quat[..., :3]), quat[..., 3:].abs())


def as_matrix(quat: Tensor) -> Tensor:
    result: Tensor = (_outer(quat, quat) @ constant_like(_MATRIX)).unflatten(-1, (3, 3))
    return result


def from_matrix(matrix: Tensor) -> Tensor:
    """Each row of `rows` is a multiple of the quaternion. That with the largest diagonal member is the most exact."""
    flat = matrix.flatten(-2)
    rows = (flat @ constant_like(_MATRIX.T) + constant_like(_UNITS.ravel())).unflatten(-1, (4, 4))
    diagonal = flat[..., ::4]
    best = torch.cat([diagonal, diagonal.sum(-1, keepdim=True)], -1).argmax(-1, keepdim=True)
    chosen = (best == constant_like(np.arange(4))).to(rows.dtype)
    return normalized((rows * chosen.unsqueeze(-1)).sum(-2))


def nearest_rotation(matrix: Tensor) -> Tensor:
    """The orthogonal factor, by Newton's iteration with scaling, since ONNX has no singular value decomposition."""
    flat = matrix.flatten(-2)
    crossing = _PRODUCT[:3, :3, :3]
    cofactors = constant_like(np.einsum("abr,cds->acbdrs", crossing, crossing).reshape(81, 9))
    for _ in range(_POLAR_STEPS):
        flat = normalized(flat) + normalized(_outer(flat, flat) @ cofactors)
    result: Tensor = (normalized(flat) * math.sqrt(3)).unflatten(-1, (3, 3))
    return result


def apply(quat: Tensor, vectors: Tensor, backwards: bool) -> Tensor:
    matrix = as_matrix(quat)
    return (matrix * vectors.unsqueeze(-1)).sum(-2) if backwards else (matrix * vectors.unsqueeze(-2)).sum(-1)


def from_rotvec(rotvec: Tensor) -> Tensor:
    angle = _length(rotvec)
    scale = torch.where(angle < 1e-8, 0.5, torch.sin(angle / 2) / angle.clamp(min=1e-8))
    return torch.cat([rotvec * scale, torch.cos(angle / 2)], -1)


def as_rotvec(quat: Tensor) -> Tensor:
    axis = canonical(quat)[..., :3]
    angle = magnitude(quat)
    return axis * torch.where(angle < 1e-8, 2.0, angle / torch.sin(angle / 2).clamp(min=1e-9))


def from_mrp(mrp: Tensor) -> Tensor:
    square = (mrp * mrp).sum(-1, keepdim=True)
    return torch.cat([2 * mrp, 1 - square], -1) / (1 + square)


def as_mrp(quat: Tensor) -> Tensor:
    axis, w = quat[..., :3], quat[..., 3:]
    return torch.where(w < 0, -axis, axis) / (1 + w.abs())


def from_angles(axes: Array, angles: Tensor, extrinsic: bool) -> Tensor:
    """One turn about each of `axes`, which are unit vectors."""
    half = angles.unsqueeze(-1) / 2
    turns = torch.sin(half) * constant_like(np.pad(axes, ((0, 0), (0, 1)))) + torch.cos(half) * constant_like(
        _UNITS[_W]
    )
    each: Sequence[Tensor] = turns.unbind(-2)
    return functools.reduce(product, each[::-1] if extrinsic else each)


def as_angles(quat: Tensor, axes: Array, extrinsic: bool) -> Tensor:
    """Three turns about unit vectors, of which each is at right angles to the next.

    The method is that of Bernardes and Viollet, "Quaternion to Euler angles conversion" (2022): a fixed turn about the
    middle axis puts the last axis on the first, and the angles of such a sequence are those of two points in the plane.
    """
    first, middle, last = axes if extrinsic else axes[::-1]
    offset = math.atan2(last @ np.cross(first, middle), last @ first)
    signs = np.array([1, 1, -1.0 if offset < 0 else 1][:: 1 if extrinsic else -1])
    offset += math.pi * (offset < 0)
    # Of any length. With whole numbers an angle of exactly π comes out on the same side as in SciPy.
    turn = np.append(middle, 1) if offset == math.pi / 2 else np.append(np.sin(offset / 2) * middle, np.cos(offset / 2))
    frame = np.array([_UNITS[_W], *(np.append(each, 0) for each in (first, middle, np.cross(first, middle)))])
    points = _times(quat, np.einsum("i,ijk,nk->jn", turn, _PRODUCT, frame)).unflatten(-1, (2, 2))
    half_sum, half_difference = torch.atan2(points[..., 1], points[..., 0]).unbind(-1)
    near, far = _length(points).squeeze(-1).unbind(-1)
    tilt = 2 * torch.atan2(far, near)
    upright, locked = tilt <= _GIMBAL_LOCK, (tilt <= _GIMBAL_LOCK) | (tilt >= math.pi - _GIMBAL_LOCK)
    outer = [half_sum - half_difference, half_sum + half_difference][:: 1 if extrinsic else -1]
    # In gimbal lock the first angle takes the whole turn.
    whole = 2 * torch.where(upright, half_sum, -half_difference if extrinsic else half_difference)
    angles = torch.stack([torch.where(locked, whole, outer[0]), tilt - offset, outer[1] * ~locked], -1)
    angles = angles * constant_like(signs) if signs.min() < 0 else angles
    return angles - 2 * math.pi * angles.sign() * (angles.abs() > math.pi)


def _times(quat: Tensor, table: Array) -> Tensor:
    """A sum would lose the sign of a zero, which tells π from -π."""
    if (np.count_nonzero(table, 0) > 1).any():
        return quat @ constant_like(table)
    return quat.index_select(-1, constant_like(np.abs(table).argmax(0))) * constant_like(table.sum(0))
