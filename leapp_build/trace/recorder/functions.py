"""What the dispatcher does not see: sizes, Python numbers, lists of elements and raw pointers."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import FunctionType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from leapp_build.aten.private.dispatch import below_autograd, without_modes
from leapp_build.trace.recorder import indexing
from leapp_build.trace.recorder.core import Recorder
from leapp_build.trace.recorder.escapes import Kind
from leapp_build.trace.recorder.layout import Layout, storage_of
from leapp_build.trace.recorder.number_sentinels import Sentinels
from leapp_build.trace.recorder.numbers import TracedNumber, TracedSize, number, plain_of
from leapp_build.trees import leaves, map_leaves

_POINTERS = ("data_ptr", "__dlpack__", "__cuda_array_interface__", "untyped_storage", "storage", "__reduce_ex__")
_EXITS: dict[str, tuple[Kind, str]] = {
    "__float__": ("escape", "`float()` or `math`"),
    "__int__": ("escape", "`int()`"),
    "__complex__": ("escape", "`complex()`"),
    "__index__": ("escape", "its use as a Python integer"),
    **{name: ("escape", f"raw memory (`{name}`)") for name in _POINTERS},
    **{name: ("escape", f"`{name}`") for name in ("apply_", "map_")},
}
_TEXTS = ("__repr__", "__format__")
_FACTS = {"dtype", "device", "dim", "ndim", "is_cuda", "requires_grad", "layout", "is_nested", "is_floating_point"}
_SIZES = ("shape", "size", "numel", "nelement", "nbytes", "__len__")
_CONSTRUCTORS = ("tensor", "as_tensor", "asarray", "new_tensor")


class FunctionMode(TorchFunctionMode):
    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self._recorder = recorder
        self._entered: list[Any] = []

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        recorder, kwargs, name = self._recorder, kwargs or {}, getattr(function, "__name__", "")
        if name in ("__get__", "__set__"):
            owner = function.__self__
            name = getattr(owner, "__name__", None) or owner.fget.__name__
        if recorder.paused:
            if any(type(leaf) is TracedNumber for leaf in leaves((args, kwargs))):
                args, kwargs = map_leaves(TracedNumber, plain_of, (args, kwargs))
            return function(*args, **kwargs)
        if recorder.tape.open and (name.startswith("requires_grad") or kwargs.get("requires_grad")):
            recorder.tape.open[-1].differentiates |= function.__name__ != "__get__" and False not in args[1:2]
        if name in ("dim", "ndim") and recorder.tape.open and recorder.memory.varies(args[0]):
            self._note_rank(args[0])
        if name in _FACTS:
            return function(*args, **kwargs)
        if name == "__contains__" and isinstance(args[1], torch.Tensor | int | float):
            with self:
                return bool((args[0] == args[1]).any())
        if name == "__bool__":
            with recorder.pausing():
                truth = function(*args, **kwargs)
            with without_modes():
                return recorder.branch(args[0], truth)
        if name in _EXITS or name in _TEXTS:
            return self._exit(function, name, args, kwargs)
        if name in ("item", "tolist") and isinstance(args[0], torch.Tensor):
            return self._numbers(name, args[0])
        if name == "__deepcopy__" and recorder.is_traced(args[0]):
            return args[0].detach().clone()
        if name in _CONSTRUCTORS and (built := self._from_elements(function, name, args, kwargs)) is not None:
            return built
        if getattr(function, "namespace", None) == "higher_order":
            return self._control_flow(function, name, args, kwargs)
        if not recorder.tape.open:
            return function(*args, **kwargs)
        if name in _SIZES and isinstance(args[0], torch.Tensor):
            return self._size(name, function(*args, **kwargs), *args, **kwargs)
        return self._call(function, name, args, kwargs)

    def _note_rank(self, tensor: torch.Tensor) -> None:
        """`squeeze` leaves a selection of one element with fewer axes than any other."""
        with without_modes():
            call = getattr(self._recorder.memory.read(tensor), "call", None)
            if call and call.target == "aten.squeeze.default" and call.args[0].form.by_data:
                self._recorder.leave(call.args[0], "size", "the number of axes that `squeeze` leaves")

    def _exit(self, function: Any, name: str, args: Any, kwargs: Any) -> Any:
        recorder = self._recorder
        if name == "__index__":
            with without_modes():
                return recorder.known(args[0], function(*args), *_EXITS[name])
        with without_modes():
            recorder.leave(args[0], *_EXITS[name]) if name in _EXITS else recorder.shown(args[0])
        with recorder.pausing():
            return function(*args, **kwargs)

    def _control_flow(self, function: Any, name: str, args: Any, kwargs: Any) -> Any:
        """An operator that takes functions, as `torch.cond` and `torch.while_loop` do."""
        if name != "cond":
            self._recorder.refuse(f"torch's `{name}` cannot be traced", "write it with plain tensor operations")
            with without_modes():
                return function(*args, **kwargs)
        test, if_true, if_false, operands = args
        with self:
            if not (self._recorder.tape.open and self._is_carrier(test)):
                return (if_true if test else if_false)(*operands)
            test = (test.tensor if type(test) is TracedNumber else test).reshape(()).bool()
            chosen, others = if_true(*operands), leaves(if_false(*operands))
            return map_leaves(torch.Tensor, lambda each: _either(test, each, next(others)), chosen)

    def _numbers(self, name: str, tensor: torch.Tensor) -> Any:
        recorder = self._recorder
        with without_modes():
            plain = getattr(tensor, name)()
            if not (recorder.tape.open and recorder.is_traced(tensor)) or tensor.is_complex():
                recorder.leave(tensor, "escape", f"`.{name}()`")
                return plain
            if recorder.is_harmless_here():
                return plain
            tape, whole = recorder.tape, recorder.memory.read(tensor)
            if whole.form.trials is not None:
                recorder.leave(whole, "size", f"`.{name}()`")
            if tensor.numel() == 1 and not isinstance(plain, list):
                return number(recorder, plain, tape.reshape(whole, []))
            flat, places = tape.flatten(whole), iter(range(tensor.numel()))

            def element(each: Any) -> Any:
                return number(recorder, each, tape.op("select.int", flat, 0, next(places), like=flat, shape=()))

            return map_leaves((int, float), element, plain)

    def _size(self, name: str, plain: Any, tensor: torch.Tensor, dim: int | None = None) -> Any:
        recorder = self._recorder
        if not recorder.memory.varies(tensor):
            return plain
        with without_modes():
            sizes = recorder.memory.sizes(tensor)
            if all(isinstance(size, int) for size in sizes):
                return plain
            if name == "__len__":
                if not isinstance(sizes[0], int):
                    recorder.leave(sizes[0], "size", "`len`")
                return plain
            if name in ("numel", "nelement"):
                return number(recorder, plain, recorder.tape.count(sizes))
            if name == "nbytes":
                return number(recorder, tensor.numel(), recorder.tape.count(sizes)) * tensor.element_size()
            if dim is not None:
                return number(recorder, plain, sizes[dim])
            return TracedSize(number(recorder, each, size) for each, size in zip(plain, sizes, strict=True))

    def _from_elements(self, function: Any, name: str, args: Any, kwargs: Any) -> torch.Tensor | None:
        """`torch.tensor([x[0], 1.0])`, as a stack."""
        place = int(name == "new_tensor")
        data = args[place] if len(args) > place else kwargs.get("data")
        if isinstance(data, torch.Tensor) or not any(map(self._is_carrier, leaves(data))):
            return None
        with self._recorder.pausing(), self:
            expected = function(*args, **kwargs)

        def stacked(item: Any) -> torch.Tensor:
            if isinstance(item, list | tuple):
                return torch.stack([stacked(each) for each in item])
            item = item.tensor if type(item) is TracedNumber else item
            if not isinstance(item, torch.Tensor):
                return torch.tensor(item, dtype=expected.dtype, device=expected.device)
            return item.detach().reshape(()).to(expected.device, expected.dtype)

        with below_autograd():
            return stacked(data).clone()

    def _is_carrier(self, item: Any) -> bool:
        if isinstance(item, torch.Tensor):
            return bool(self._recorder.tape.open) or self._recorder.is_traced(item)
        return type(item) is TracedNumber

    def _call(self, function: Any, name: str, args: Any, kwargs: Any) -> Any:
        recorder = self._recorder
        indexes = name in ("__getitem__", "__setitem__")
        if indexes:
            index = tuple(map(self._as_pointer, args[1])) if type(args[1]) is tuple else self._as_pointer(args[1])
            args = (args[0], index, *args[2:])
        given = [args[0], *indexing.index_parts(args[1]), *args[2:]] if indexes else [*leaves((args, kwargs))]
        tensors = [each for each in given if isinstance(each, torch.Tensor)]
        numbers = [each for each in given if type(each) is TracedNumber]
        varies = any(map(recorder.memory.varies, tensors))
        for each in numbers:
            each.reached_torch()
        if indexes and (numbers or varies or any(map(self._is_traced_index, indexing.index_parts(args[1])))):
            with self:
                return (indexing.get_item if name == "__getitem__" else indexing.set_item)(*args)
        in_python = isinstance(function, FunctionType) and function not in self._entered[-1:]
        if in_python and (numbers or varies or any(each.dim() == 0 for each in tensors)):
            self._entered.append(function)
            try:
                with self:
                    return _without_override_checks(function)(*args, **kwargs)
            finally:
                self._entered.pop()
        if recorder.tape.open[-1].differentiates:
            return self._frozen(function, name, args, kwargs)
        with below_autograd():
            recorder.calling = f"an argument of `{name}`"
            try:
                scalars = not (indexes or isinstance(function, FunctionType)) and (
                    numbers or any(each.numel() == 1 for each in tensors)
                )
                result = (self._with_sentinels if scalars else self._frozen)(function, name, args, kwargs)
            finally:
                recorder.calling = ""
        view, recorder.newest_view = recorder.newest_view, None
        unknown = isinstance(result, torch.Tensor) and result not in recorder.memory.views
        if view and unknown and storage_of(result) is not None and view.layout == Layout.of(result):
            recorder.memory.views[result] = view  # torch wrapped the view in a new object on its way out.
        return result

    def _as_pointer(self, part: Any) -> Any:
        """An index that may turn out to be state, as a traced number."""
        if type(part) is not torch.Tensor or part.dim():
            return part
        with without_modes():
            recorder = self._recorder
            return number(recorder, part.item(), recorder.memory.read(part)) if recorder.may_be_pointer(part) else part

    def _is_traced_index(self, part: Any) -> bool:
        return isinstance(part, torch.Tensor) and part.dim() == 0 and self._recorder.is_traced(part)

    def _with_sentinels(self, function: Any, name: str, args: Any, kwargs: Any) -> Any:
        recorder, sentinels = self._recorder, Sentinels()
        swapped = args, kwargs
        if any(type(leaf) is TracedNumber for leaf in leaves(swapped)):
            swapped = map_leaves(TracedNumber, lambda each: sentinels.add(each.symbol), swapped)
        recorder.sentinels = sentinels
        try:
            result = function(*swapped[0], **swapped[1])
            if sentinels.all_arrived():
                return result
        except (TypeError, RuntimeError, IndexError, ValueError):
            if not sentinels:
                raise
        finally:
            recorder.sentinels = None
        return self._frozen(function, name, args, kwargs)

    def _frozen(self, function: Any, name: str, args: Any, kwargs: Any) -> Any:
        if any(type(leaf) is TracedNumber for leaf in leaves((args, kwargs))):
            args, kwargs = map_leaves(TracedNumber, lambda each: each.leave(f"an argument of `{name}`"), (args, kwargs))
        return function(*args, **kwargs)


def _either(test: torch.Tensor, first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    if first.shape == second.shape:
        return torch.where(test, first, second)
    return first if test else second  # A branch like any other, and refused as one.


@functools.cache
def _without_override_checks(function: FunctionType) -> Callable[..., Any]:
    """A copy of one of torch's Python functions that runs its body under the mode, and does not call the mode again."""
    checks = ("has_torch_function", "has_torch_function_unary", "has_torch_function_variadic")
    scope = {**function.__globals__, **dict.fromkeys(checks, lambda *_: False)}
    copy = FunctionType(function.__code__, scope, function.__name__, function.__defaults__, function.__closure__)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy
