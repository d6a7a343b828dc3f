"""One launch: its translation runs under the recorder, then the real kernel runs, and the two must agree."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from leapp_build.aten.tensors import to_array
from leapp_build.errors import Diagnostic
from leapp_build.ir.verdict import Tolerance
from leapp_build.trace.frames import user_location
from leapp_build.trace.numpy import bridge
from leapp_build.trace.numpy.reentrancy import own_work
from leapp_build.trace.recorder import hooks
from leapp_build.trace.recorder.object_scan import span_of
from leapp_build.trace.warp import arrays, races
from leapp_build.trace.warp.masks import Masks
from leapp_build.trace.warp.memory import Memory, OutOfRange
from leapp_build.trace.warp.references import Reference
from leapp_build.trace.warp.statements import Cursor, Frame, line_of
from leapp_build.trace.warp.values import Struct, Untranslatable, Var, cast, constant, dtype_of, kind_of
from leapp_build.validate.compare import compare, is_float

_ROUNDING = 256
"""In units of the last place of an array's largest number, which leaves room for a sum that cancels."""


def launch(kernel: Any, dim: Any, given: Sequence[Any], reached: list[Tensor], run: Callable[[], Any]) -> None:
    """`reached` is the memory of all arrays among the arguments, and `run` is the real launch."""
    is_real, cursor = not hooks.is_hypothetical(), Cursor(line_of(kernel, kernel.adj.tree.body[0]))
    tensors: list[tuple[str, Tensor]] = []
    accesses: list[races.Access] = []
    problem = None
    with own_work():
        is_traced = any(map(bridge.is_traced, bridge.carriers([reached, _numbers(given)])))
        shape = tuple(map(int, dim if isinstance(dim, Sequence) else [dim]))
        before: list[Tensor] = []
        try:
            names = _arguments(kernel, given, tensors)
            before = _copies(tensors)
            with _on_device(tensors):
                _translate(kernel, shape, names, cursor, is_real, accesses)
        except Untranslatable as error:
            problem = error
        except Exception as error:  # Warp's compiler will say what is wrong, if it is the kernel.
            problem = Untranslatable(f"this cannot be exported from a Warp kernel ({error!r})", "write it another way")
        if is_real and not isinstance(problem, OutOfRange):
            difference = _run_and_compare(tensors, before, run)
            problem = problem or difference
        if problem is None:
            return
        # A simulator's kernel may run while a node is open. With no traced argument, only what it wrote is in doubt.
        if is_real and not (is_traced or isinstance(problem, OutOfRange)):
            changed = [each for (_, each), data in zip(tensors, before, strict=False) if not _is_same(each, data)]
            changed += {each.reference.tensor for each in accesses if each.effect != "read"}
            for each in reached:
                if _span(each) not in map(_span, changed):
                    hooks.escaped(each, "a Warp kernel that cannot be exported")
            reached = changed
        message, hint, *where = problem.args
        refusal = Diagnostic(message, (where[0] if where else cursor.where) or user_location(), hint)
        for each in reached:
            if each.numel() and 0 not in each.stride():
                hooks.spoil(each, refusal, from_inputs=is_traced)


def _span(tensor: Tensor) -> Any:
    with arrays.unseen():
        return span_of(tensor)


def _numbers(values: Sequence[Any]) -> list[Any]:
    """The arguments that are no Warp arrays, with the fields of structs."""
    inner = ([getattr(each, name) for name in each._cls.vars] for each in values if arrays.is_struct(each))
    return [*(each for each in values if not arrays.is_array(each)), *map(_numbers, inner)]


def _translate(
    kernel: Any,
    shape: tuple[int, ...],
    names: dict[str, Any],
    cursor: Cursor,
    is_real: bool,
    accesses: list[races.Access],
) -> None:
    if math.prod(shape) > 0:
        masks = Masks(shape)
        memory = Memory(masks, lambda: cursor.where, is_real, accesses)
        Frame(kernel, names, masks, memory, masks.all, cursor).run()
        races.check(accesses)


def _on_device(tensors: list[tuple[str, Tensor]]) -> contextlib.AbstractContextManager[Any]:
    device = next((each.device for _, each in tensors if each.device.type != "cpu"), None)
    return device or contextlib.nullcontext()


def _arguments(kernel: Any, given: Sequence[Any], tensors: list[tuple[str, Tensor]]) -> dict[str, Any]:
    """What cannot be translated is refused at the line that uses it."""

    def reference(name: str, part: Any, element: Any, ndim: int) -> Any:
        if isinstance(part, dict):
            fields = {key: reference(f"{name}.{key}", each, element.vars[key].type, ndim) for key, each in part.items()}
            return Struct(fields, element)
        tensors.append((name, part))
        dtype_of(element)
        if hooks.varies(part):
            raise Untranslatable(f"the size of `{name}` varies, and a launch has a fixed size", "use torch for it")
        return Reference(name, part, ndim, kind_of(element))

    def argument(name: str, value: Any, declared: Any) -> Any:
        if arrays.is_struct(value):
            fields = value._cls.vars.items()
            return Struct(
                {key: checked(f"{name}.{key}", getattr(value, key), each.type) for key, each in fields}, value._cls
            )
        if arrays.is_array(value):
            return reference(name, arrays.fields_of(value), value.dtype, value.ndim)
        if hasattr(declared, "ndim") and hasattr(declared, "dtype"):
            inner = getattr(declared.dtype, "_shape_", ())
            if value is None:
                with arrays.unseen():
                    empty = torch.empty(*[0] * declared.ndim, *inner, dtype=dtype_of(declared.dtype))
                return reference(name, empty, declared.dtype, declared.ndim)
            tensor = getattr(value, "_ref", value)
            if isinstance(tensor, Tensor | np.ndarray) or bridge.exposes_memory(tensor):
                tensor = tensor if isinstance(tensor, Tensor) else bridge.as_tensor(tensor)
                return reference(name, tensor, declared.dtype, declared.ndim)
            raise Untranslatable(
                f"`{name}` is a `{type(value).__name__}`, which cannot be exported", "pass a `wp.array`"
            )
        if issubclass(type(value), bridge.CARRIERS):
            dtype = dtype_of(declared) if declared is not Any else dtype_of(type(bridge.plain(value)))
            shape = getattr(declared, "_shape_", ())
            return cast(Var(bridge.operand(value).reshape(shape).clone(), kind_of(declared)), dtype)
        if isinstance(value, list | tuple) and next(bridge.carriers(value), None) is not None:
            return argument(name, bridge.operand(value), declared)
        return constant(value, declared if arrays.torch_dtype(declared) else None)

    def checked(name: str, value: Any, declared: Any) -> Any:
        try:
            return argument(name, value, declared)
        except Untranslatable as problem:
            return problem

    return {
        each.label: checked(each.label, value, each.type) for each, value in zip(kernel.adj.args, given, strict=True)
    }


def _copies(tensors: list[tuple[str, Tensor]]) -> list[Tensor]:
    with arrays.unseen():
        return [tensor.detach().clone() for _, tensor in tensors]


def _run_and_compare(tensors: list[tuple[str, Tensor]], before: list[Tensor], run: Callable[[], Any]) -> Any:
    """Memory ends with Warp's own rounding. The recorder hears of that, or it would take it for a new constant."""
    ours = _copies(tensors)
    _put(tensors, before)
    with arrays.unseen():
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        run()
        arrays.warp().synchronize()
    theirs = _copies(tensors)
    _put(tensors, ours)
    problem = None
    for (name, tensor), got, want in zip(tensors, ours, theirs, strict=True):
        if not _is_same(got, want):
            problem = problem or _difference(name, got, want)
            with hooks.paused():
                tensor.detach().copy_(want)
    return problem


def _is_same(first: Tensor, second: Tensor) -> bool:
    with arrays.unseen():
        return to_array(first).tobytes() == to_array(second).tobytes()


def _put(tensors: list[tuple[str, Tensor]], contents: list[Tensor]) -> None:
    for (_, tensor), data in zip(tensors, contents, strict=False):
        if not _is_same(tensor, data):
            with arrays.unseen():
                tensor.data.copy_(data)


def _difference(name: str, ours: Tensor, theirs: Tensor) -> Untranslatable | None:
    with arrays.unseen():
        got, want, tolerance = to_array(ours), to_array(theirs), Tolerance()
        if is_float(want):
            agreed = np.isnan(got) & np.isnan(want)
            got, want = (np.where(agreed, np.zeros_like(each), each) for each in (got, want))
            largest = float(np.abs(want[np.isfinite(want)]).max(initial=0))
            tolerance = Tolerance(
                atol=max(tolerance.atol, min(_ROUNDING * torch.finfo(ours.dtype).eps, 0.01) * largest)
            )
        if not (problem := compare(got, want, tolerance).problem):
            return None
    hint = "check for an undefined value, or a constant that changed after Warp compiled it; else write it in torch"
    return Untranslatable(f"this kernel's translation differs from Warp's own run: `{name}` {problem}", hint)
