"""Runs each NumPy operation twice: in NumPy, for the program, and in torch, for the recorder.

NumPy is the oracle. It raises its own errors and settles each result's dtype, shape, layout and bits. Where torch has
no such operation, or gives another answer, the operands escape.
"""

from __future__ import annotations

import functools
import inspect
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor

from leapp_build.aten.private.dispatch import without_modes
from leapp_build.errors import LeappError
from leapp_build.trace.numpy import bridge, memory
from leapp_build.trace.numpy.bridge import carriers, cast, operand, plain
from leapp_build.trace.numpy.compiled_call_guard import calling_code
from leapp_build.trace.numpy.memory import Array
from leapp_build.trace.numpy.reentrancy import own_work, this_thread
from leapp_build.trace.numpy.scalar import TracedScalar
from leapp_build.trace.recorder import hooks

Translation = Callable[..., Any]
"""Takes NumPy's result and then NumPy's arguments, and gives a tensor or a tuple of them."""

picked: list[tuple[weakref.ref[Array], weakref.ref[Array]]] = []
"""Copies that stand where NumPy would give a view, as for a traced index, each with the array that it came from."""


class Unfollowed(Exception):
    """Says why, as the end of a sentence about the operation."""


def is_followed(*values: Any) -> bool:
    """Within a node even untraced arrays are followed: one that is written to later on turns out to be state."""
    with own_work():
        if this_thread.guard is not None and memory.in_node() and calling_code() != "import":
            this_thread.guard.notice()
            return True
        traced = any(map(bridge.is_traced, carriers(values)))
    if traced and this_thread.guard is None:
        hooks.refuse("a traced array is used in another thread", "do this work in the thread that calls `annotate`")
    return traced and this_thread.guard is not None


def natively(native: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    def call(given: Any) -> Any:
        with hooks.paused() if this_thread.guard else nullcontext():
            return native(*plain(given[0]), **plain(given[1]))

    with own_work():
        return hooks.attempt(call, (args, kwargs)) if this_thread.guard else call((args, kwargs))


def compute(
    name: str,
    native: Callable[..., Any],
    translation: Translation,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    *,
    fresh: bool = False,
    otherwise: Callable[[], Any] | None = None,
) -> Any:
    """An operation that writes to none of its arguments but `out`.

    A `fresh` one is recorded even if no argument is an array. `otherwise` is another way to follow it.
    """
    if not is_followed(args, kwargs):
        return natively(native, args, kwargs)
    position = _out_position(translation)
    out = args[position] if position < len(args) else kwargs.get("out")
    if out is not None:
        rest = [None if index == position else each for index, each in enumerate(args)]
        result = compute(name, native, translation, rest, {key: kwargs[key] for key in kwargs if key != "out"})
        store(name, out, lambda: natively(native, args, kwargs), lambda old: assign(old, result, out), [result])
        return out
    want, inputs = natively(native, args, kwargs), list(carriers((args, kwargs)))
    if not inputs and not fresh:
        return want
    with own_work():
        try:
            this_thread.used = set()
            return _translated(name, want, translation, args, kwargs, inputs)
        except LeappError:
            raise
        except Exception as error:
            if otherwise is None:
                return _left(want, inputs, _reason(name, error))
    return otherwise()


def _translated(
    name: str, want: Any, translation: Translation, args: Sequence[Any], kwargs: dict[str, Any], inputs: list[Any]
) -> Any:
    several, as_tensor = isinstance(want, tuple), isinstance(want, Tensor)
    with hooks.paused():
        wants = want if several else (want.numpy() if as_tensor else want,)
    if not all(
        isinstance(each, np.ndarray | np.generic | int) and memory.is_numeric(np.asarray(each)) for each in wants
    ):
        raise Unfollowed("whose result is not of a real number type")
    got = translation(want if several else wants[0], *args, **kwargs)
    bridge.escape([each for each in inputs if id(each) not in this_thread.used], f"a setting of {name}")
    results = [_adopted(*pair, inputs) for pair in zip(got if several else [got], wants, strict=True)]
    if several:
        return getattr(want, "_make", tuple)(results)
    return bridge.as_tensor(results[0]) if as_tensor else results[0]


def _adopted(got: Tensor, want: Any, inputs: list[Any]) -> Any:
    """NumPy's result, moved into memory that the recorder knows."""
    expected = np.asarray(want)
    got = cast(got, getattr(torch, expected.dtype.name))
    if hooks.fixes_sizes() and _peek(got).shape != expected.shape and got.ndim == expected.ndim:
        want = expected = _peek(got).copy()
    _check(_peek(got), expected, inputs)
    arrays = [each for each in inputs if isinstance(each, np.ndarray)]
    if isinstance(want, np.ndarray) and any(want is each or np.may_share_memory(want, each) for each in arrays):
        if _address(_peek(got)) != _address(want):
            raise Unfollowed("on an array whose size varies")
        memory.remember(want, got)
        return want
    if type(want) is not np.ndarray and isinstance(want, np.ndarray):
        bridge.as_tensor(want).copy_(got)
        return want
    if not isinstance(want, np.ndarray) and not hooks.is_traced(got) and calling_code() != "user":
        raise Unfollowed("in a library")  # Its compiled code may need the real scalar.
    array = bridge.as_traced_array(_laid_out(got, expected, inputs))
    memory.refine(array, expected)
    return array if isinstance(want, np.ndarray) else TracedScalar(array)


def _laid_out(got: Tensor, like: Array, inputs: list[Any]) -> Tensor:
    """In memory of its own and in NumPy's order, which decides whether a later `reshape` copies."""
    if not like.flags.c_contiguous:
        order = sorted(range(like.ndim), key=lambda axis: -like.strides[axis])
        return got.permute(order).clone(memory_format=torch.contiguous_format).permute(np.argsort(order).tolist())
    now = _peek(got)
    if now.flags.c_contiguous and not any(np.may_share_memory(now, _peek(each)) for each in inputs):
        return got
    return got.clone(memory_format=torch.contiguous_format)


def store(name: str, target: Array, native: Callable[[], Any], update: Callable[[Tensor], Any], sources: Any) -> Any:
    """An operation that writes to `target`. `update` does the same to a tensor, in place."""
    if not is_followed(target, sources):
        return native()
    with own_work():
        inputs, before = list(carriers(sources)), np.array(target)
        result = native()
        want = np.array(target)
        _check_picked(target)
        np.copyto(target, before)
        try:
            this_thread.used = {id(target)}
            _update(target, update, inputs)
            bridge.escape([each for each in inputs if id(each) not in this_thread.used], f"a setting of {name}")
            _check(np.asarray(target), want, [before, *inputs])
            memory.refine(target, want)
        except LeappError:
            raise
        except Exception as error:
            np.copyto(target, before)
            bridge.escape([target, inputs], _reason(name, error))
            np.copyto(target, want)
    if this_thread.guard is not None:
        this_thread.guard.values.written(target)
    return result


def _update(target: Array, update: Callable[[Tensor], Any], inputs: list[Any]) -> None:
    if not memory.is_numeric(target):
        raise Unfollowed(f"into an array of {target.dtype}")
    tensor, backwards = memory.shared(target)
    if backwards:
        forwards = tensor.flip(backwards)
        update(forwards)
        tensor.copy_(forwards.flip(backwards))
    else:
        update(tensor)


def source(value: Any, target: Array) -> Tensor:
    """A value to write to `target`. NumPy allows the two to overlap, and torch does not."""
    tensor = cast(operand(value, target.dtype), getattr(torch, target.dtype.name))
    return tensor.clone() if np.may_share_memory(_peek(tensor), target) else tensor


def assign(old: Tensor, value: Any, target: Array, where: Any = True) -> None:
    new = source(value, target)
    while new.ndim > old.ndim:
        new = new.squeeze(0)
    old.copy_(new if where is True else choose_by(operand(where, np.dtype(bool)), new, old))


def choose_by(mask: Tensor, yes: Tensor, no: Tensor) -> Tensor:
    """ONNX Runtime has `Where` for few types."""
    if yes.is_floating_point() or yes.dtype == torch.int64:
        return torch.where(mask, yes, no)
    return torch.where(mask, yes.long(), no.long()).to(yes.dtype)


def _check_picked(target: Array) -> None:
    picked[:] = [(copy, origin) for copy, origin in picked if copy() is not None]
    if any(np.may_share_memory(target, array) for pair in picked for ref in pair if (array := ref()) is not None):
        hooks.refuse(
            "this writes to an array while a view of it, taken at a traced index, is in use",
            "take `array[index].copy()` instead of the view, and write with `array[index] = ...`",
        )


def _check(got: Array, want: Array, inputs: list[Any]) -> None:
    if got.shape != want.shape:
        raise Unfollowed(f"which has the shape {got.shape} in torch and {want.shape} in NumPy")
    if np.array_equal(got, want) or hooks.has_other_data():
        return
    if want.dtype.kind == "f":
        arrays = [each for each in (want, *map(_peek, inputs)) if each.dtype.kind == "f"]
        # Rounding errors grow with the operands, even where those cancel.
        scale = max(float(np.abs(each[np.isfinite(each)]).max(initial=0)) for each in arrays)
        precision = max(float(np.finfo(each.dtype).eps) for each in arrays) ** 0.5
        with np.errstate(all="ignore"):
            if np.allclose(got, want, rtol=precision, atol=precision * scale, equal_nan=True):
                return
    raise Unfollowed("which gives other values in torch than in NumPy")


def _peek(carrier: Any) -> Array:
    if isinstance(carrier, np.ndarray):
        return carrier
    if type(carrier) is TracedScalar:
        return carrier.array
    with without_modes():
        array: Array = (carrier if isinstance(carrier, Tensor) else carrier.tensor).numpy(force=True)
    return array


def _address(array: Array) -> Any:
    return array.__array_interface__["data"][0] if array.size else None


def _reason(name: str, error: Exception) -> str:
    return f"{name}, {error}" if isinstance(error, Unfollowed) else f"{name}, which cannot be followed in this form"


@functools.cache
def _out_position(translation: Translation) -> int:
    parameters = list(inspect.signature(translation).parameters.values())[1:]
    names = [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]
    return names.index("out") if "out" in names else 2**31


def unfollowed(name: str, native: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """An operation with no translation."""
    result = natively(native, args, kwargs)
    if not is_followed(args, kwargs):
        return result
    with own_work():
        return _left(result, list(carriers((args, kwargs))), name)


def _left(result: Any, inputs: list[Any], how: str) -> Any:
    """The inputs escape. A new array among the results is a constant, and no buffer that outlives the tick."""
    bridge.escape(inputs, how)
    for each in result if isinstance(result, tuple) else [result]:
        is_new = type(each) is np.ndarray and each.flags.owndata and not any(each is given for given in inputs)
        if is_new and each.flags.writeable and memory.is_numeric(each):
            bridge.as_tensor(each).copy_(bridge.constant_like(each))
    return result
