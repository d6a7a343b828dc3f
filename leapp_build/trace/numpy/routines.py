"""NumPy's functions. Most are Python code on top of a few compiled ones, and are followed by running that code."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from leapp_build.trace.numpy import bridge, functions, linalg, memory, reductions
from leapp_build.trace.numpy.bridge import carriers, constant_like, operand
from leapp_build.trace.numpy.follow import Translation, assign, compute, is_followed, natively, store, unfollowed
from leapp_build.trace.numpy.gate import Handler, own_work
from leapp_build.trace.numpy.nested import SEQUENCES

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
            a = a.__array__()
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
    return torch.zeros(want.shape, dtype=dtype)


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


def view_of_memory(native: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """For an operation that gives only views, by way of code that would pass for an escape."""
    args = tuple(np.asanyarray(each) if any(True for _ in carriers(each)) else each for each in args)
    with own_work():
        arrays = [each for each in carriers((args, kwargs)) if isinstance(each, np.ndarray)]
        bridge.escape([each for each in arrays if memory.varying(each) is not None], "a view whose size varies")
    return natively(native, args, kwargs)


def scalar_type(native: Callable[..., Any], cls: type, /, *args: Any, **kwargs: Any) -> Any:
    """`np.float32(x)`."""
    if len(args) == 1 and cls.__module__ == "numpy" and any(True for _ in carriers(args)):
        return np.array(args[0], dtype=cls)[()]
    return natively(native, (cls, *args), kwargs)


_HANDLERS: dict[Any, Handler] = {
    np.broadcast_arrays: view_of_memory,
    np.broadcast_to: view_of_memory,
    np.copyto: _copyto,
    np.empty_like: _empty_like,
    np.lib.stride_tricks.sliding_window_view: view_of_memory,
    np.putmask: _putmask,
}
UNDISPATCHED: dict[Callable[..., Any], Handler] = {
    **{
        function: _converter(function.__name__)
        for function in (np.array, np.asarray, np.asanyarray, np.ascontiguousarray, np.asfortranarray)
    },
    np.arange: _creator("arange", lambda want, *args, **kwargs: constant_like(want)),
    np.empty: _creator("empty", _zeros),
    np.zeros: _creator("zeros", _zeros),
    np.lib.stride_tricks.as_strided: view_of_memory,
}
"""The functions that NumPy calls without asking their arguments."""
