"""Warp's functions of vectors, matrices, quaternions (x, y, z, w), transforms and spatial vectors."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from leapp_build.trace.warp.values import Kind, Untranslatable, Var, apply, spread


def components(value: Var) -> list[Var]:
    """A vector's numbers, or a matrix's rows."""
    kind: Kind = "vector" if value.kind == "matrix" else "scalar"
    return [
        apply(kind, functools.partial(torch.select, dim=-value.rank, index=at), value) for at in range(value.inner[0])
    ]


def stack(parts: Sequence[Tensor], axis: int = -1) -> Tensor:
    return torch.stack(_alike(parts), axis)


def join(*parts: Tensor) -> Tensor:
    """Vectors, one after the other."""
    outer = torch.broadcast_shapes(*(each.shape[:-1] for each in parts))
    return torch.cat([each if each.shape[:-1] == outer else each.expand(*outer, -1) for each in parts], -1)


def product(a: Var, b: Var) -> Var:
    match a.kind, b.kind:
        case "quaternion", "quaternion":
            return apply("quaternion", _quat_multiply, a, b)
        case "transform", "transform":
            return apply("transform", _transform_multiply, a, b)
        case "matrix", "matrix":
            return apply("matrix", lambda x, y: _sum(x.unsqueeze(-1) * y.unsqueeze(-3), -2), a, b)
        case "matrix", "vector":
            return apply("vector", lambda x, y: _dot(x, y.unsqueeze(-2)), a, b)
        case "vector", "matrix":
            return apply("vector", lambda x, y: _sum(x.unsqueeze(-1) * y, -2), a, b)
    raise Untranslatable(f"a {a.kind} times a {b.kind} cannot be exported", "use `wp.dot` or `wp.cw_mul`")


def _alike(parts: Sequence[Tensor]) -> list[Tensor]:
    shape = torch.broadcast_shapes(*(each.shape for each in parts))
    return [each if each.shape == shape else each.expand(shape) for each in parts]


def _sum(x: Tensor, axis: int = -1) -> Tensor:
    return x.sum(axis) if x.is_floating_point() else x.sum(axis).to(x.dtype)


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return _sum(a * b)


def _length(x: Tensor) -> Tensor:
    return _dot(x, x).sqrt()


def _cross(a: Tensor, b: Tensor) -> Tensor:
    crossed: Tensor = torch.linalg.cross(*_alike([a, b]))
    return crossed


def _normalize(x: Tensor) -> Tensor:
    length = spread(_length(x), 1)
    return torch.where(length > 0, x / length, 0)


def _normalize_quaternion(q: Tensor) -> Tensor:
    length = spread(_length(q), 1)
    return torch.where(length > 0, q / length, q.new_tensor([0, 0, 0, 1]))


def _quat_multiply(a: Tensor, b: Tensor) -> Tensor:
    (u, s), (v, t) = a.split(3, -1), b.split(3, -1)
    return join(s * v + t * u + _cross(u, v), s * t - _dot(u, v).unsqueeze(-1))


def _rotate(q: Tensor, x: Tensor, add: Callable[[Tensor, Tensor], Tensor] = operator.add) -> Tensor:
    """As Warp writes it, which matters for a quaternion whose length is not 1."""
    u, w = q.split(3, -1)
    return add(x * (2 * w * w - 1) + u * (2 * _dot(u, x).unsqueeze(-1)), _cross(u, x) * w * 2)


def _conjugate(q: Tensor) -> Tensor:
    return q * q.new_tensor([-1, -1, -1, 1])


def _from_axis_angle(axis: Tensor, angle: Tensor) -> Tensor:
    half = (angle * 0.5).unsqueeze(-1)
    return join(axis * half.sin(), half.cos())


def _axis(q: Tensor) -> Tensor:
    u, w = q.split(3, -1)
    return torch.where(w < 0, -(unit := _normalize(u)), unit)


def _angle(q: Tensor) -> Tensor:
    return 2 * torch.atan2(_length(q[..., :3]), q[..., 3].abs())


def _slerp(a: Tensor, b: Tensor, t: Tensor) -> Tensor:
    between = _quat_multiply(_conjugate(a), b)
    return _quat_multiply(a, _from_axis_angle(_axis(between), t * _angle(between)))


def _from_rpy(*angles: Tensor) -> Tensor:
    (cr, sr), (cp, sp), (cy, sy) = (((each * 0.5).cos(), (each * 0.5).sin()) for each in angles)
    x, y = cy * sr * cp - sy * cr * sp, cy * cr * sp + sy * sr * cp
    return stack([x, y, sy * cr * cp - cy * sr * sp, cy * cr * cp + sy * sr * sp])


def _to_matrix(q: Tensor) -> Tensor:
    return _rotate(q.unsqueeze(-2), torch.eye(3, dtype=q.dtype)).transpose(-1, -2)


def _from_matrix(matrix: Tensor) -> Tensor:
    """From the largest of the four components, which decides the sign."""
    (a, b, c), (d, e, f), (g, h, i) = (row[:3] for row in _entries(matrix)[:3])
    by_x, by_y = stack([1 + a - e - i, b + d, c + g, h - f]), stack([b + d, 1 + e - a - i, f + h, c - g])
    by_z, by_w = stack([c + g, f + h, 1 + i - a - e, d - b]), stack([h - f, c - g, d - b, 1 + a + e + i])
    chosen = torch.where(spread(i > torch.maximum(a, e), 1), by_z, torch.where(spread(e > a, 1), by_y, by_x))
    return _normalize_quaternion(torch.where(spread(a + e + i >= 0, 1), by_w, chosen))


def _transform_point(t: Tensor, x: Tensor) -> Tensor:
    if t.shape[-1] == 7:
        return t[..., :3] + _rotate(t[..., 3:], x)
    return _transform_vector(t, x) + t[..., :3, 3]


def _transform_vector(t: Tensor, x: Tensor) -> Tensor:
    return _rotate(t[..., 3:], x) if t.shape[-1] == 7 else _dot(t[..., :3, :3], x.unsqueeze(-2))


def _transform_multiply(a: Tensor, b: Tensor) -> Tensor:
    return join(_transform_point(a, b[..., :3]), _quat_multiply(a[..., 3:], b[..., 3:]))


def _transform_inverse(t: Tensor) -> Tensor:
    turn = _conjugate(t[..., 3:])
    return join(-_rotate(turn, t[..., :3]), turn)


def _spatial_cross(a: Tensor, b: Tensor) -> Tensor:
    (w, v), (x, y) = a.split(3, -1), b.split(3, -1)
    return join(_cross(w, x), _cross(v, x) + _cross(w, y))


def _spatial_cross_dual(a: Tensor, b: Tensor) -> Tensor:
    (w, v), (x, y) = a.split(3, -1), b.split(3, -1)
    return join(_cross(w, x) + _cross(v, y), _cross(w, y))


def _spatial_adjoint(rotation: Tensor, skew: Tensor) -> Tensor:
    rotation, skew = _alike([rotation, skew])
    return torch.cat([join(rotation, torch.zeros_like(skew)), join(skew, rotation)], -2)


def _entries(matrix: Tensor) -> list[list[Tensor]]:
    return [list(row.unbind(-1)) for row in matrix.unbind(-2)]


def _cofactor(rows: list[list[Tensor]], row: int, column: int) -> Tensor:
    minor = _determinant([[*each[:column], *each[column + 1 :]] for at, each in enumerate(rows) if at != row])
    return -minor if (row + column) % 2 else minor


def _determinant(rows: list[list[Tensor]]) -> Tensor:
    if len(rows) == 1:
        return rows[0][0]
    return functools.reduce(torch.add, (each * _cofactor(rows, 0, at) for at, each in enumerate(rows[0])))


def _inverse(matrix: Tensor) -> Tensor:
    """Zeros for a singular one."""
    rows, size = _entries(matrix), matrix.shape[-1]
    adjugate = stack([stack([_cofactor(rows, j, i) for j in range(size)]) for i in range(size)], -2)
    determinant = spread(_dot(matrix[..., 0, :], adjugate[..., 0]), 2)
    return torch.where(determinant != 0, adjugate / determinant, 0)


def _identity(like: Tensor) -> Tensor:
    return torch.eye(like.shape[-1]) > 0


def _diagonal(matrix: Tensor) -> Tensor:
    return matrix.flatten(-2)[..., :: matrix.shape[-1] + 1]


def _skew(vector: Tensor) -> Tensor:
    (x, y, z), zero = vector.unbind(-1), vector.new_zeros(())
    return torch.unflatten(stack([zero, -z, y, z, zero, -x, -y, x, zero]), -1, (3, 3))


_BY_RESULT: dict[Kind, dict[str, Callable[..., Tensor]]] = {
    "scalar": {
        "dot": _dot,
        "spatial_dot": _dot,
        "ddot": lambda a, b: _dot(a.flatten(-2), b.flatten(-2)),
        "length": _length,
        "length_sq": lambda x: _dot(x, x),
        "trace": lambda matrix: _sum(_diagonal(matrix)),
        "determinant": lambda matrix: _determinant(_entries(matrix)),
    },
    "vector": {
        "cross": _cross,
        "get_diag": _diagonal,
        "quat_rotate": _rotate,
        "quat_rotate_inv": functools.partial(_rotate, add=operator.sub),
        "transform_point": _transform_point,
        "transform_vector": _transform_vector,
        "transform_get_translation": lambda t: t[..., :3],
        "spatial_top": lambda x: x[..., :3],
        "spatial_bottom": lambda x: x[..., 3:],
        "spatial_cross": _spatial_cross,
        "spatial_cross_dual": _spatial_cross_dual,
    },
    "quaternion": {
        "quat_inverse": _conjugate,
        "quat_from_axis_angle": _from_axis_angle,
        "quat_from_matrix": _from_matrix,
        "quat_rpy": _from_rpy,
        "quat_slerp": _slerp,
        "transform_get_rotation": lambda t: t[..., 3:],
    },
    "transform": {"transform_multiply": _transform_multiply, "transform_inverse": _transform_inverse},
    "matrix": {
        "quat_to_matrix": _to_matrix,
        "transpose": lambda matrix: matrix.transpose(-1, -2),
        "inverse": _inverse,
        "outer": lambda a, b: a.unsqueeze(-1) * b.unsqueeze(-2),
        "skew": _skew,
        "diag": lambda x: torch.where(_identity(x), x.unsqueeze(-1), 0),
        "matrix_from_rows": lambda *rows: stack(rows, -2),
        "matrix_from_cols": lambda *columns: stack(columns),
        "spatial_adjoint": _spatial_adjoint,
    },
}

BUILTINS: dict[str, Callable[..., Any]] = {
    **{
        name: functools.partial(apply, kind, each) for kind, group in _BY_RESULT.items() for name, each in group.items()
    },
    "normalize": lambda x: apply(x.kind, _normalize_quaternion if x.kind == "quaternion" else _normalize, x),
    "quat_to_axis_angle": lambda q: (apply("vector", _axis, q), apply("scalar", _angle, q)),
}
