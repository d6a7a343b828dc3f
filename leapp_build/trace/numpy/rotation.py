"""SciPy's `Rotation`. It stays SciPy's own object, and is traced when the memory of its quaternions is."""

from __future__ import annotations

import functools
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from leapp_build.trace.numpy import bridge, quaternions
from leapp_build.trace.numpy.follow import Translation, Unfollowed, compute, is_followed, natively, unfollowed
from leapp_build.trace.numpy.memory import Array
from leapp_build.trace.numpy.reentrancy import hooked, own_work
from leapp_build.trees import map_leaves

MODULE = "scipy.spatial.transform"
_OLDEST = "1.11.2"
"""Earlier versions chose other signs for their quaternions."""
_OF_THE_CLASS = (staticmethod, classmethod, types.ClassMethodDescriptorType)
_OPERATORS = ("__init__", "__mul__", "__pow__", "__getitem__", "__setitem__")
_LEFT_ALONE = ("random", "create_group")
"""They are written in terms of the others."""
_DEGREE = np.pi / 180


def _class() -> Any:
    return getattr(sys.modules.get(MODULE), "Rotation", ())


def quaternions_in(value: Any) -> Any:
    """`value`, with the array that each `Rotation` in it keeps in its place."""
    return map_leaves(_class(), _quaternions, value, keep_unchanged=True)


def _quaternions(rotation: Any) -> Array:
    with own_work():
        array, single = rotation.__getstate__()
        return array[0] if single and array.ndim == 2 else array  # type: ignore[no-any-return]


def is_compiled(kind: type) -> bool:
    """Before SciPy 1.17, a `Rotation` has no attributes through which its array could be found or replaced."""
    return kind is _class() and not kind.__dictoffset__


def compiled_fields(rotation: Any) -> dict[Any, Any]:
    """The array itself, of which `__getstate__` gives a new view each time."""
    with own_work():
        view, single = rotation.__getstate__()
        return {"quaternion" if single else "quaternions": view.base.obj.base}


def set_compiled_field(rotation: Any, name: Any, array: Array) -> None:
    with own_work():
        _class().__init__(rotation, array[0] if name == "quaternion" else array, normalize=False, copy=False)


def _double(value: Any) -> Tensor:
    return bridge.operand(value, np.dtype(np.float64))


def _radians(value: Any, degrees: Any) -> Tensor:
    return _double(value) * _DEGREE if bridge.plain(degrees) else _double(value)


def _shown(radians: Tensor, degrees: Any) -> Tensor:
    return radians / _DEGREE if bridge.plain(degrees) else radians


def _init(want: Any, quat: Any, normalize: bool = True, copy: bool = True, scalar_first: bool = False) -> Tensor:
    tensor = _double(quat).roll(-1, -1) if bridge.plain(scalar_first) else _double(quat)
    return quaternions.normalized(tensor) if bridge.plain(normalize) else tensor


def _as_quat(want: Any, quat: Any, canonical: bool = False, *, scalar_first: bool = False) -> Tensor:
    tensor = quaternions.canonical(_double(quat)) if bridge.plain(canonical) else _double(quat)
    return tensor.roll(1, -1) if bridge.plain(scalar_first) else tensor


def _from_matrix(want: Any, matrix: Any, *, assume_valid: bool = False) -> Tensor:
    tensor = _double(matrix)
    mends = _mends_matrices() and not bridge.plain(assume_valid)
    return quaternions.from_matrix(quaternions.nearest_rotation(tensor) if mends else tensor)


@functools.cache
def _mends_matrices() -> bool:
    """Whether this SciPy first replaces a matrix by the nearest rotation, for which its scale is of no account."""
    turn = np.array([[0.0, -1, 0], [1, 0, 0], [0, 0, 1]])
    return bool(np.allclose(_class().from_matrix(2 * turn).as_matrix(), turn))


def _units(axes: Any) -> Array:
    array = np.atleast_2d(np.asarray(bridge.plain(axes), float))
    return array / np.linalg.norm(array, axis=-1, keepdims=True)  # type: ignore[no-any-return]


def _axes(seq: str) -> Array:
    return np.eye(3)[["xyz".index(letter) for letter in seq.lower()]]


def _from_angles(want: Any, axes: Array, angles: Tensor, extrinsic: bool) -> Tensor:
    """The angles of turns about a single axis need no axis of their own."""
    return quaternions.from_angles(axes, angles if angles.ndim == want.ndim else angles.unsqueeze(-1), extrinsic)


def _from_euler(want: Any, seq: str, angles: Any, degrees: bool = False) -> Tensor:
    return _from_angles(want, _axes(seq), _radians(angles, degrees), seq.islower())


def _from_davenport(want: Any, axes: Any, order: str, angles: Any, degrees: bool = False) -> Tensor:
    return _from_angles(want, _units(axes), _radians(angles, degrees), order.startswith("e"))


def _as_euler(want: Any, quat: Any, seq: str, degrees: bool = False, *, suppress_warnings: bool = False) -> Tensor:
    return _shown(quaternions.as_angles(_double(quat), _axes(seq), seq.islower()), degrees)


def _as_davenport(
    want: Any, quat: Any, axes: Any, order: str, degrees: bool = False, *, suppress_warnings: bool = False
) -> Tensor:
    return _shown(quaternions.as_angles(_double(quat), _units(axes), order.startswith("e")), degrees)


def _apply(want: Any, quat: Any, vectors: Any, inverse: bool = False) -> Tensor:
    return quaternions.apply(_double(quat), _double(vectors), bool(bridge.plain(inverse)))


def _power(want: Any, quat: Any, n: Any, modulus: None = None) -> Tensor:
    base, exponent = _double(quat), _double(n).reshape(())
    power = quaternions.from_rotvec(exponent * quaternions.as_rotvec(base))
    # These two keep the quaternion's sign, which a rotation vector loses.
    return torch.where(exponent == 1, base, torch.where(exponent == -1, quaternions.inverse(base), power))


def _approx_equal(want: Any, quat: Any, other: Any, atol: Any = None, degrees: bool = False) -> Tensor:
    between = quaternions.product(_double(other), quaternions.inverse(_double(quat)))
    close = quaternions.magnitude(between).squeeze(-1) < (1e-8 if atol is None else _radians(atol, degrees))
    return close if close.ndim == np.ndim(want) else close.unsqueeze(0)


def _concatenate(want: Any, rotations: Any) -> Tensor:
    if isinstance(rotations, np.ndarray):
        return _double(rotations)
    if not isinstance(rotations, list | tuple):
        raise Unfollowed("of anything but a list or a tuple")
    return torch.cat([each if each.ndim > 1 else each.unsqueeze(0) for each in map(_double, rotations)])


_TRANSLATIONS: dict[str, Translation] = {
    "__init__": _init,
    "from_quat": lambda want, quat, *, scalar_first=False: _init(want, quat, scalar_first=scalar_first),
    "from_matrix": _from_matrix,
    "from_rotvec": lambda want, rotvec, degrees=False: quaternions.from_rotvec(_radians(rotvec, degrees)),
    "from_mrp": lambda want, mrp: quaternions.from_mrp(_double(mrp)),
    "from_euler": _from_euler,
    "from_davenport": _from_davenport,
    "identity": lambda want, *args, **kwargs: bridge.constant_like(want),
    "concatenate": _concatenate,
    "as_quat": _as_quat,
    "as_matrix": lambda want, quat: quaternions.as_matrix(_double(quat)),
    "as_rotvec": lambda want, quat, degrees=False: _shown(quaternions.as_rotvec(_double(quat)), degrees),
    "as_mrp": lambda want, quat: quaternions.as_mrp(_double(quat)),
    "as_euler": _as_euler,
    "as_davenport": _as_davenport,
    "apply": _apply,
    "inv": lambda want, quat: quaternions.inverse(_double(quat)),
    "magnitude": lambda want, quat: quaternions.magnitude(_double(quat)).squeeze(-1),
    "approx_equal": _approx_equal,
    "__mul__": lambda want, p, q: quaternions.normalized(quaternions.product(_double(p), _double(q))),
    "__pow__": _power,
}


def _call(name: str, native: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """`args` start with the rotation, unless the method is the class's."""
    operands, options = quaternions_in((args[1:] if name == "__init__" else args, kwargs))
    followed = is_followed(operands, options)
    result = natively(native, args, kwargs)
    if not followed or result is NotImplemented:
        return result
    title, made = (
        "`Rotation`" if name == "__init__" else f"`Rotation.{name}`",
        args[0] if name == "__init__" else result,
    )
    want = np.float64(made) if type(made) is float else quaternions_in(made)
    if name == "__pow__":
        want = natively(np.copy, [want], {})  # `r ** 1` is on the memory of `r`.
    if np.lib.NumpyVersion(sys.modules["scipy"].__version__) < _OLDEST:
        unfollowed(f"{title} of a SciPy older than {_OLDEST}", lambda *_, **__: None, *operands, **options)
        return result
    if name == "__getitem__":
        traced = operands[0][operands[1]].copy()
    elif name in _TRANSLATIONS and bridge.is_numpy(want):
        traced = compute(title, lambda *_, **__: want, _TRANSLATIONS[name], operands, options, fresh=True)
    else:
        unfollowed(f"{title}, which is not followed", lambda *_, **__: None, *operands, **options)
        return result
    if not isinstance(made, _class()):
        return traced.item() if type(made) is float else traced
    with own_work():
        _class().__init__(made, traced, normalize=False, copy=False)
        is_shared = traced.size == 0 or np.shares_memory(_quaternions(made), traced)
    if not is_shared:
        _quaternions(made)[...] = traced
    return result


def replacements(rotation: type) -> dict[str, Any]:
    """For every method that reads quaternions: before SciPy 1.17 they are compiled, and hold their array unseen."""

    def replacement(name: str, method: Any) -> Any:
        handler = functools.partial(_call, name)
        if isinstance(method, _OF_THE_CLASS):
            return classmethod(lambda cls, *args, **kwargs: hooked(method.__get__(None, cls), handler)(*args, **kwargs))
        return hooked(method, handler)

    return {
        name: replacement(name, method)
        for name, method in vars(rotation).items()
        if name in _OPERATORS or not (name.startswith("_") or name in _LEFT_ALONE or hasattr(method, "__set__"))
    }
