"""Every ufunc call, which includes every arithmetic operator of every array."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from leapp_build.trace.numpy import bridge, indexing, reductions
from leapp_build.trace.numpy.bridge import cast, operand, plain
from leapp_build.trace.numpy.elementwise import KERNELS
from leapp_build.trace.numpy.follow import assign, compute, is_followed, natively, store, unfollowed
from leapp_build.trace.numpy.reentrancy import Handler
from leapp_build.trace.numpy.scalar import TracedScalar
from leapp_build.trace.recorder import hooks
from leapp_build.trace.recorder.escapes import CompiledCode

_OPTIONS = {"casting", "dtype", "order", "subok"}
"""Those that show in the result, so that a translation need not read them."""


def _is_known(ufunc: np.ufunc) -> bool:
    homes = (np, sys.modules.get("scipy.special"))
    named = ufunc.__name__ in KERNELS or ufunc in (np.divmod, np.modf)
    return named and any(getattr(home, ufunc.__name__, None) is ufunc for home in homes)


def _apply(want: Any, ufunc: np.ufunc, *inputs: Any, **options: Any) -> Any:
    if ufunc is np.divmod:
        return _apply(want[0], np.floor_divide, *inputs), _apply(want[1], np.remainder, *inputs)
    if ufunc is np.modf:
        x = operand(inputs[0], want[0].dtype)
        return torch.where(x.isinf(), torch.zeros_like(x), x - x.trunc()), x.trunc()
    kernel, common = KERNELS[ufunc.__name__], want.dtype
    if common.kind == "b" and not ufunc.__name__.startswith("logical"):
        weak = (each if type(each) in (bool, int, float) else np.asarray(each) for each in plain(inputs))
        common = np.result_type(*weak)
    operands = [operand(each, common) for each in inputs]
    if not operands[0].is_floating_point() and common != np.dtype(bool):
        # ONNX Runtime lacks most operators for the narrow integers. The cast back wraps as NumPy does.
        operands = [cast(each, torch.int64) for each in operands]
    return kernel(*operands)


def _overrides(value: Any) -> bool:
    ours = (np.ndarray.__array_ufunc__, TracedScalar.__array_ufunc__)
    return getattr(type(value), "__array_ufunc__", ours[0]) not in ours


def call(native: Callable[..., Any], ufunc: np.ufunc, /, *args: Any, **kwargs: Any) -> Any:
    if any(map(_overrides, args)):
        return native(ufunc, *(each.array if type(each) is TracedScalar else each for each in args), **kwargs)
    if not is_followed(args, kwargs):
        return natively(native, (ufunc, *args), kwargs)
    if "raise" in np.geterr().values() and any(map(bridge.is_traced, bridge.carriers(args))):
        hooks.may_fault(FloatingPointError)
    name, options = f"`{ufunc.__name__}`", dict(kwargs)
    outs, where = args[ufunc.nin :] or options.pop("out", None), options.pop("where", True)
    out, *other_outs = outs if isinstance(outs, tuple) else (outs,)
    if not _is_known(ufunc):
        return unfollowed(CompiledCode.named(ufunc.__name__), native, ufunc, *args, **kwargs)
    leaves_garbage = where is not True and not isinstance(out, np.ndarray)
    if leaves_garbage or options.keys() - _OPTIONS or any(each is not None for each in other_outs):
        return unfollowed(f"{name} with these arguments", native, ufunc, *args, **kwargs)
    if not isinstance(out, np.ndarray):
        result = compute(name, native, _apply, (ufunc, *args[: ufunc.nin]), options)
        return np.asanyarray(result) if out is Ellipsis else result
    with np.errstate(all="ignore"):
        result = compute(name, native, _apply, (ufunc, *args[: ufunc.nin]), options)
    run = functools.partial(natively, native, (ufunc, *args), kwargs)
    return store(name, out, run, lambda old: assign(old, result, out, where), (result, where))


def _method(translation: Callable[..., Tensor]) -> Handler:
    def handler(native: Callable[..., Any], ufunc: np.ufunc, /, *args: Any, **kwargs: Any) -> Any:
        if any(map(_overrides, args)):
            return native(ufunc, *args, **kwargs)
        if not _is_known(ufunc):
            return unfollowed(CompiledCode.named(ufunc.__name__), native, ufunc, *args, **kwargs)
        out = kwargs.pop("out", None)
        out = out[0] if isinstance(out, tuple) else out
        if isinstance(out, np.ndarray):
            kwargs["out"] = out
        result = compute(f"`{ufunc.__name__}.{native.__name__}`", native, translation, (ufunc, *args), kwargs)
        return np.asanyarray(result) if out is Ellipsis else result

    return handler


def _outer(native: Callable[..., Any], ufunc: np.ufunc, a: Any, b: Any, /, **kwargs: Any) -> Any:
    left, right = np.asanyarray(a), np.asanyarray(b)
    return ufunc(left[(..., *[None] * right.ndim)], right, **kwargs)


def _at(native: Callable[..., Any], ufunc: np.ufunc, a: Any, indices: Any, /, *b: Any) -> Any:
    if ufunc is not np.add or not isinstance(a, np.ndarray):
        return unfollowed(f"`{ufunc.__name__}.at`", native, ufunc, a, indices, *b)
    run = functools.partial(natively, native, (ufunc, a, indices, *b), {})
    return store("`add.at`", a, run, lambda old: indexing.scatter(old, a, indices, b[0], add=True), (indices, b))


HANDLERS: dict[str, Handler] = {
    "__call__": call,
    "accumulate": _method(reductions.accumulate),
    "at": _at,
    "outer": _outer,
    "reduce": _method(reductions.reduce),
    "reduceat": functools.partial(unfollowed, "`reduceat`"),
}
