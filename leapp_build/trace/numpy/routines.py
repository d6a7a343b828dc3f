"""NumPy's functions. Most are Python code on top of a few compiled ones, and are followed by running that code."""

from __future__ import annotations

import functools
import inspect
import itertools
import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from leapp_build.trace.numpy import bridge, functions, linalg, memory, reductions
from leapp_build.trace.numpy.bridge import carriers, constant_like, operand
from leapp_build.trace.numpy.follow import Translation, assign, compute, is_followed, natively, store, unfollowed
from leapp_build.trace.numpy.reentrancy import Handler, own_work
from leapp_build.trace.recorder import hooks
from leapp_build.trees import SEQUENCES

_TRANSLATIONS = functions.FUNCTIONS | linalg.FUNCTIONS | reductions.FUNCTIONS
_WITHOUT_VALUES = {
    *(np.array2string, np.array_repr, np.array_str, np.can_cast, np.common_type, np.iscomplexobj, np.isrealobj),
    *(np.may_share_memory, np.result_type, np.shares_memory),
}
_signature = functools.cache(inspect.signature)


def dispatch(native: Callable[..., Any], function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if function in _WITHOUT_VALUES or not is_followed(args, kwargs):
        return natively(native, (function, *args), kwargs)
    name, run = f"`{function.__module__}.{function.__name__}`", functools.partial(native, function)
    if function in _HANDLERS:
        return _HANDLERS[function](run, *args, **kwargs)
    in_python = type(function.__wrapped__) is FunctionType
    if function in _TRANSLATIONS and _accepts(_TRANSLATIONS[function], args, kwargs):
        step_by_step = functools.partial(run, *args, **kwargs) if in_python else None
        return compute(name, run, _TRANSLATIONS[function], args, kwargs, otherwise=step_by_step)
    return run(*args, **kwargs) if in_python else unfollowed(name, run, *args, **kwargs)


def _accepts(translation: Translation, args: Any, kwargs: Any) -> bool:
    try:
        _signature(translation).bind(None, *args, **kwargs)
    except TypeError:
        return False
    return True


def view_or_copy(name: str, translation: Translation) -> Handler:
    """For an operation that may give a view. That needs no record, since the recorder follows the memory."""

    def handler(native: Callable[..., Any], a: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not is_followed(a, args, kwargs):
            return natively(native, (a, *args), kwargs)
        if not isinstance(a, np.ndarray | np.generic) and hasattr(type(a), "__array__"):
            a = bridge.unwrapped(a)
        want = natively(native, (a, *args), kwargs)
        with own_work():
            if isinstance(a, np.ndarray):
                is_view = memory.varying(a) is None and (want is a or np.may_share_memory(want, a))
            else:
                is_view = want.base is not None and not isinstance(a, (*SEQUENCES, np.generic, int, float))
            if is_view:
                bridge.escape((args, kwargs), f"a setting of {name}")
                return want
        return compute(name, lambda *_, **__: want, translation, (a, *args), kwargs, fresh=True)

    return handler


def _converter(name: str) -> Handler:
    convert = view_or_copy(f"`numpy.{name}`", functions.converted)

    def handler(native: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        by_keyword = [kwargs.pop(key) for key in ("object", "a") if key in kwargs and not args]
        return convert(native, *by_keyword, *args, **kwargs) if args or by_keyword else native(**kwargs)

    return handler


def _zeros(want: Any, *args: Any, **kwargs: Any) -> Tensor:
    want.fill(0)  # What `empty` happens to hold must not reach the graph.
    dtype = getattr(torch, want.dtype.name)
    if args and isinstance(args[0], np.ndarray | np.generic) and args[0].shape == want.shape:
        return torch.zeros_like(operand(args[0]), dtype=dtype)
    return torch.zeros(
        bridge.sizes(args[0]) if args and not isinstance(args[0], np.ndarray) else want.shape, dtype=dtype
    )


def _arange(want: Any, *args: Any, **kwargs: Any) -> Tensor:
    if any(type(each) is hooks.TracedNumber for each in args) and want.dtype.kind == "i" and len(args) <= 3:
        return torch.arange(*bridge.sizes(args))
    return constant_like(want)


def _creator(name: str, translation: Translation) -> Handler:
    """The recorder would take an array whose making it had not seen for one that outlives the tick."""
    return lambda native, /, *args, **kwargs: compute(f"`numpy.{name}`", native, translation, args, kwargs, fresh=True)


def _empty_like(native: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if args and isinstance(args[0], np.ndarray) and memory.varying(args[0]) is not None:
        return compute("`numpy.empty_like`", native, _zeros, args, kwargs)
    want = natively(native, args, kwargs)
    return compute("`numpy.empty_like`", lambda: want, _zeros, (), {}, fresh=True)


def _copyto(native: Callable[..., Any], dst: Any, src: Any, casting: str = "same_kind", where: Any = True) -> Any:
    run = functools.partial(natively, native, (dst, src, casting, where), {})
    if not isinstance(dst, np.ndarray):
        return run()
    return store("`numpy.copyto`", dst, run, lambda old: assign(old, src, dst, where), (src, where))


def _putmask(native: Callable[..., Any], a: Any, mask: Any, values: Any) -> Any:
    if not isinstance(a, np.ndarray) or (np.size(values) != 1 and np.shape(values) != a.shape):
        return unfollowed("`numpy.putmask`", native, a, mask, values)
    run = functools.partial(natively, native, (a, mask, values), {})
    return store("`numpy.putmask`", a, run, lambda old: assign(old, values, a, mask), (values, mask))


def _place(native: Callable[..., Any], arr: Any, mask: Any, vals: Any) -> Any:
    return (
        _putmask(native, arr, mask, vals)
        if np.size(vals) == 1
        else unfollowed("`numpy.place`", native, arr, mask, vals)
    )


def _from_iterable(native: Callable[..., Any], iter: Any, dtype: Any, count: int = -1, **options: Any) -> Any:
    if not is_followed(iter):
        return native(iter, dtype, count, **options)
    items = list(iter if count < 0 else itertools.islice(iter, count))
    run = functools.partial(native, dtype=dtype, count=count, **options)
    return compute("`numpy.fromiter`", run, functions.converted, (items,), {}, fresh=True)


class _Converter:
    """What NumPy's Python code uses to turn its arguments into arrays, and its result back."""

    def __init__(self, native: Callable[..., Any], /, *values: Any) -> None:
        self._native = natively(native, values, {})
        self._values = values
        self.result_type, self.scalar_input = self._native.result_type, self._native.scalar_input

    def __getitem__(self, index: int) -> Any:
        return np.asanyarray(self._values[index])

    def as_arrays(self, subok: bool = True, **options: Any) -> tuple[Any, ...]:
        arrays = natively(self._native.as_arrays, (), {"subok": subok, **options})
        convert = np.asanyarray if subok else np.asarray
        pairs = zip(self._values, arrays, strict=True)
        return tuple(convert(value) if isinstance(array, np.ndarray) else value for value, array in pairs)

    def wrap(self, array: Any, **options: Any) -> Any:
        want = natively(self._native.wrap, (array,), options)
        if type(want) is np.ndarray:
            return np.asarray(array)
        if isinstance(want, np.generic):
            return np.asarray(array)[()]
        return unfollowed(f"`{type(want).__name__}`", lambda _: want, array)


def view_of_memory(native: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """For an operation that gives only views, by way of code that would pass for an escape."""
    args = tuple(np.asanyarray(each) if any(True for _ in carriers(each)) else each for each in args)
    with own_work():
        arrays = [each for each in carriers((args, kwargs)) if isinstance(each, np.ndarray)]
        bridge.escape([each for each in arrays if memory.varying(each) is not None], "a view whose size varies")
    return natively(native, args, kwargs)


def _broadcast_to(native: Callable[..., Any], array: Any, shape: Any, subok: bool = False) -> Any:
    if not any(type(size) is hooks.TracedNumber for size in carriers(shape)):
        return view_of_memory(native, array, shape, subok)
    args = (np.asarray(array), shape)
    return compute("`numpy.broadcast_to`", native, lambda _, a, to: operand(a).expand(bridge.sizes(to)), args, {})


def scalar_type(native: Callable[..., Any], cls: type, /, *args: Any, **kwargs: Any) -> Any:
    """`np.float32(x)`."""
    if len(args) == 1 and cls.__module__ == "numpy" and any(True for _ in carriers(args)):
        return np.array(args[0], dtype=cls)[()]
    return natively(native, (cls, *args), kwargs)


_HANDLERS: dict[Any, Handler] = {
    np.broadcast_arrays: view_of_memory,
    np.broadcast_to: _broadcast_to,
    np.copyto: _copyto,
    np.empty_like: _empty_like,
    np.lib.stride_tricks.sliding_window_view: view_of_memory,
    np.place: _place,
    np.putmask: _putmask,
}
UNDISPATCHED: dict[Callable[..., Any], Handler] = {
    **{
        function: _converter(function.__name__)
        for function in (np.array, np.asarray, np.asanyarray, np.ascontiguousarray, np.asfortranarray)
    },
    np.arange: _creator("arange", _arange),
    np.empty: _creator("empty", _zeros),
    np.fromiter: _from_iterable,
    np.zeros: _creator("zeros", _zeros),
    np.lib.stride_tricks.as_strided: view_of_memory,
}
"""The functions that NumPy calls without asking their arguments."""
if _converter_type := getattr(sys.modules.get("numpy._core._multiarray_umath"), "_array_converter", None):
    UNDISPATCHED[_converter_type] = _Converter
