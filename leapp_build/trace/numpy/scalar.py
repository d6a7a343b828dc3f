"""What stands for a NumPy scalar while it is traced.

A real one has no memory that a tensor could share, and `math.sin` reads a `float64` without calling any method of it.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from leapp_build.trace.numpy import memory
from leapp_build.trace.numpy.reentrancy import own_work
from leapp_build.trace.recorder.escapes import CompiledCode
from leapp_build.trees import map_leaves


def _leaving(how: str, convert: Callable[..., Any]) -> Callable[..., Any]:
    def method(self: TracedScalar, /, *args: Any, **kwargs: Any) -> Any:
        with own_work():
            result = convert(self.value, *args, **kwargs)  # First, as callers try conversions that may fail.
        if convert is operator.index:
            return memory.known(self.array, result, how)
        memory.escape(self.array, how)
        return result

    return method


def _shown(convert: Callable[..., str]) -> Callable[..., str]:
    def method(self: TracedScalar, *args: Any) -> str:
        memory.shown(self.array)
        return convert(self.value, *args)

    return method


def _binary(ufunc: np.ufunc, reflected: bool = False) -> Callable[..., Any]:
    def method(self: TracedScalar, other: Any) -> Any:
        if isinstance(other, torch.Tensor | str) or other is None or getattr(other, "__array_ufunc__", True) is None:
            return NotImplemented
        if ufunc is np.multiply and isinstance(other, list | tuple):
            return other * operator.index(self)
        return ufunc(other, self) if reflected else ufunc(self, other)

    return method


def _unary(ufunc: np.ufunc) -> Callable[..., Any]:
    return lambda self: ufunc(self)


class TracedScalar:
    """Passes for the scalar in `isinstance`, and computes as the scalar does once the trace is over."""

    __slots__ = ("array",)

    def __init__(self, array: memory.Array) -> None:
        self.array = array
        """Of no dimensions, and never written to."""

    @property
    def value(self) -> Any:
        with own_work():
            return self.array[()]

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return self.array.dtype.type

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "array":
            raise AttributeError(name)
        if not hasattr(np.ndarray, name):
            memory.escape(self.array, f"`.{name}`")
            return getattr(self.value, name)
        found = getattr(self.array, name)
        if not callable(found):
            return _as_scalar(found)
        return functools.wraps(found)(lambda *args, **kwargs: _as_scalar(found(*args, **kwargs)))

    def __getitem__(self, key: Any) -> Any:
        return self.array.copy()[key]

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        values = [each.value if type(each) is TracedScalar else each for each in inputs]
        return getattr(ufunc, method)(*values, **kwargs)

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """While the trace runs, the front has replaced the scalar before this is asked."""
        values = map_leaves(cls, lambda each: each.value, (args, kwargs or {}), keep_unchanged=True)
        return function(*values[0], **values[1])

    def __bool__(self) -> bool:
        return memory.truth(self.array)

    def __round__(self, digits: int | None = None) -> Any:
        return int(self.round()) if digits is None else self.round(digits)

    def __copy__(self) -> TracedScalar:
        return self

    def __deepcopy__(self, memo: object) -> TracedScalar:
        return self

    __iter__ = None
    __float__ = _leaving("`float()`", float)
    __int__ = __trunc__ = _leaving("`int()`", int)
    __complex__ = _leaving("`complex()`", complex)
    __index__ = _leaving("its use as a Python integer", operator.index)
    __hash__ = _leaving("`hash()`", hash)
    __array__ = _leaving(CompiledCode("compiled code"), lambda value, dtype=None, copy=None: np.array(value, dtype))
    __reduce_ex__ = _leaving("`pickle`", lambda value, protocol: value.__reduce_ex__(protocol))
    __repr__, __str__, __format__ = _shown(repr), _shown(str), _shown(format)


def _as_scalar(result: Any) -> Any:
    return result[()] if type(result) is np.ndarray and result.ndim == 0 else result


_ARITHMETIC = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "divmod": np.divmod,
    "pow": np.power,
    "lshift": np.left_shift,
    "rshift": np.right_shift,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}
_COMPARISONS = {
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "eq": np.equal,
    "ne": np.not_equal,
}
_UNARY = {"neg": np.negative, "pos": np.positive, "abs": np.absolute, "invert": np.invert}
_OPERATORS = {
    **{name: _binary(ufunc) for name, ufunc in (_ARITHMETIC | _COMPARISONS).items()},
    **{f"r{name}": _binary(ufunc, reflected=True) for name, ufunc in _ARITHMETIC.items()},
    **{name: _unary(ufunc) for name, ufunc in _UNARY.items()},
}
for _name, _method in _OPERATORS.items():
    setattr(TracedScalar, f"__{_name}__", _method)
