"""The methods and attributes of `ndarray`. One that is not listed here is an escape."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from types import MethodDescriptorType
from typing import Any

import numpy as np
from torch import Tensor

from leapp_build.trace.numpy import bridge, functions, indexing, linalg, memory, reductions
from leapp_build.trace.numpy.bridge import operand
from leapp_build.trace.numpy.follow import Translation, compute, is_followed, natively, store, unfollowed
from leapp_build.trace.numpy.memory import Array
from leapp_build.trace.numpy.reentrancy import Handler, hooked, own_work, this_thread
from leapp_build.trace.numpy.routines import view_of_memory, view_or_copy

_UNTOUCHED = {
    *("__array_finalize__", "__array_function__", "__array_namespace__", "__array_ufunc__", "__array_wrap__"),
    *("__array_prepare__", "__dlpack_device__", "__sizeof__", "setflags", "to_device"),
}
_EXPOSING = ("__array_interface__", "__array_struct__", "ctypes", "data")


def _computed(name: str, translation: Translation) -> Handler:
    return lambda native, /, *args, **kwargs: compute(f"`.{name}()`", native, translation, args, kwargs)


def _rewritten(rewrite: Callable[..., Any]) -> Handler:
    """For a method that is simply said in other NumPy operations."""

    def handler(native: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return rewrite(*args, **kwargs) if is_followed(args, kwargs) else natively(native, args, kwargs)

    return handler


def _reducing(ufunc: np.ufunc, dtype: Any = None) -> Handler:
    def reduce(a: Array, axis: Any = None, *args: Any, **kwargs: Any) -> Any:
        if ufunc not in (np.add, np.multiply):
            args = (kwargs.pop("dtype", None) or dtype, *args)
        return ufunc.reduce(a, axis, *args, **kwargs)

    return _rewritten(reduce)


def _accumulating(ufunc: np.ufunc) -> Handler:
    def accumulate(a: Array, axis: int | None = None, dtype: Any = None, out: Any = None) -> Any:
        return ufunc.accumulate(a.ravel() if axis is None or not a.ndim else a, axis or 0, dtype, out=out)

    return _rewritten(accumulate)


def _transposed(want: Any, a: Array, *axes: Any) -> Tensor:
    order = axes[0] if len(axes) == 1 and np.ndim(axes[0]) else [axis for axis in axes if axis is not None]
    return operand(a).permute(list(order or reversed(range(a.ndim))))


def _trace(a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: Any = None) -> Any:
    return a.diagonal(offset, axis1, axis2).sum(-1, dtype, out)


def _put(a: Array, indices: Any, values: Any, mode: str = "raise") -> None:
    a.flat[np.arange(a.size).take(indices, mode=mode)] = values  # type: ignore[call-overload]


def _sort(native: Callable[..., Any], a: Array, axis: int = -1, *args: Any, **kwargs: Any) -> Any:
    run = functools.partial(natively, native, (a, axis, *args), kwargs)
    return store("`.sort()`", a, run, lambda old: old.copy_(reductions.sort(None, old, axis)), ())


def _view(native: Callable[..., Any], a: Array, /, *args: Any, **kwargs: Any) -> Any:
    view = view_of_memory(native, a, *args, **kwargs)
    if view.dtype != a.dtype:
        memory.escape(a, "a view of another dtype")
    return view


def _numbers(native: Callable[..., Any], a: Array, /, *args: Any) -> Any:
    """`item` and `tolist`."""
    want = natively(native, (a, *args), {})
    if not is_followed(a, args):
        return want
    if args:
        index = args if len(args) > 1 else args[0]
        return np.asarray(a[index] if isinstance(index, tuple) else a.flat[index]).item()
    with own_work():
        if memory.is_numeric(a) and memory.is_traced(a):
            return getattr(bridge.as_tensor(a), native.__name__)()
        memory.escape(a, f"`.{native.__name__}()`")
    return want


def _truth(native: Callable[..., Any], a: Array) -> Any:
    want = natively(native, (a,), {})
    return memory.truth(a) if is_followed(a) else want


def _sized(of_tensor: Callable[[Tensor], Any]) -> Handler:
    def handler(native: Callable[..., Any], a: Array) -> Any:
        tensor = memory.varying(a)
        return native(a) if tensor is None or this_thread.guard is None else of_tensor(tensor)

    return handler


def _iterate(native: Callable[..., Any], a: Array) -> Any:
    if memory.varying(a) is not None:
        operator.index(len(a))  # The number of rounds is a size that the recorder must hear of.
    return native(a)


def _as_text(native: Callable[..., Any], array: Array, *args: Any) -> Any:
    memory.shown(array)
    return _unchanged(native, array, *args)


def _unchanged(native: Callable[..., Any], /, *args: Any) -> Any:
    return natively(native, args, {})


_TRANSLATIONS: dict[str, Translation] = {
    **dict.fromkeys(("__copy__", "copy"), functions.converted),
    **{name: getattr(reductions, name) for name in ("argmax", "argmin", "argsort", "mean", "std", "var")},
    **{name: getattr(functions, name) for name in ("choose", "clip", "compress", "nonzero", "repeat", "take")},
    "dot": linalg.dot,
    "flatten": functions.reshaped,
    "round": functions.rounded,
    "searchsorted": functions.searchsorted,
}
_VIEWS_OR_COPIES: dict[str, Translation] = {
    "__array__": functions.converted,
    "astype": functions.converted,
    "conj": functions.converted,
    "conjugate": functions.converted,
    "ravel": functions.reshaped,
    "reshape": functions.reshaped,
    "squeeze": lambda want, a, axis=None: operand(a).squeeze() if axis is None else operand(a).squeeze(axis),
    "swapaxes": lambda want, a, first, second: operand(a).transpose(first, second),
    "transpose": _transposed,
}
_HANDLERS: dict[str, Handler] = {
    **{name: _computed(name, translation) for name, translation in _TRANSLATIONS.items()},
    **{name: view_or_copy(f"`.{name}()`", translation) for name, translation in _VIEWS_OR_COPIES.items()},
    **dict.fromkeys(("__format__", "__repr__", "__str__"), _as_text),
    "diagonal": view_of_memory,
    **dict.fromkeys(("item", "tolist"), _numbers),
    **{f"__{name}__": functools.partial(unfollowed, f"`{name}()`") for name in ("complex", "float", "int")},
    "__bool__": _truth,
    "__contains__": _rewritten(lambda a, value: bool(np.any(a == value))),
    "__deepcopy__": lambda native, a, memo: native(a, memo) if a.dtype.hasobject else a.__copy__(),
    "__getitem__": indexing.get,
    "__index__": functools.partial(unfollowed, "its use as a Python integer"),
    "__iter__": _iterate,
    "__len__": _sized(lambda tensor: operator.index(tensor.shape[0])),
    "__setitem__": indexing.put,
    "all": _reducing(np.logical_and, bool),
    "any": _reducing(np.logical_or, bool),
    "cumprod": _accumulating(np.multiply),
    "cumsum": _accumulating(np.add),
    "fill": lambda native, a, value: native(a, value) if a.dtype.hasobject else operator.setitem(a, ..., value),
    "max": _reducing(np.maximum),
    "min": _reducing(np.minimum),
    "prod": _reducing(np.multiply),
    "put": _rewritten(_put),
    "sort": _sort,
    "sum": _reducing(np.add),
    "trace": _rewritten(_trace),
    "view": _view,
}


def _attribute(name: str, get: Handler, put: Handler | None = None) -> property:
    native = vars(np.ndarray)[name]
    return property(hooked(native.__get__, get), hooked(native.__set__, put or _setting(name)))


def _setting(name: str) -> Handler:
    def handler(native: Callable[..., Any], a: Array, value: Any) -> None:
        if name == "shape" and memory.varying(a) is None:
            unfollowed("`.shape`", functools.partial(native, a), value)
        else:
            unfollowed(f"an assignment to `.{name}`", native, a, value)

    return handler


def _flat(native: Callable[..., Any], a: Array) -> Any:
    if memory.varying(a) is not None:
        operator.index(a.size)
    return indexing.Flat(a, native(a)) if memory.is_numeric(a) and is_followed(a) else native(a)


def replacements() -> dict[str, Any]:
    natives = vars(np.ndarray)
    unknown = [name for name, native in natives.items() if type(native) is MethodDescriptorType]
    handlers = {name: functools.partial(unfollowed, f"`.{name}()`") for name in unknown if name not in _UNTOUCHED}
    return {
        **{name: hooked(natives[name], handler) for name, handler in (handlers | _HANDLERS).items()},
        **{name: _attribute(name, functools.partial(unfollowed, f"`.{name}`")) for name in _EXPOSING},
        "T": _attribute("T", lambda native, a: native(a) if memory.varying(a) is None else a.transpose()),
        "flat": _attribute("flat", _flat, lambda native, a, value: operator.setitem(a.flat, slice(None), value)),
        **({"mT": _attribute("mT", view_of_memory)} if "mT" in natives else {}),
        "nbytes": _attribute("nbytes", _sized(lambda tensor: tensor.numel() * tensor.element_size())),
        "real": _attribute("real", lambda native, a: native(a)),
        "shape": _attribute("shape", _sized(lambda tensor: tuple(tensor.shape))),
        "size": _attribute("size", _sized(Tensor.numel)),
    }
