"""What stands in for Warp's functions during a trace. Each handler takes Warp's own function, then the arguments."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from leapp_build.trace.numpy import bridge, memory
from leapp_build.trace.numpy.reentrancy import own_work, this_thread
from leapp_build.trace.recorder import hooks
from leapp_build.trace.recorder.object_scan import span_of
from leapp_build.trace.warp import arrays
from leapp_build.trace.warp.launch import launch
from leapp_build.trees import leaves

Native = Callable[..., Any]


def is_warp(module: Any) -> bool:
    """A project may have a warp.py of its own."""
    return all(hasattr(module, name) for name in ("launch", "Launch", "array", "indexedarray"))


def functions(warp: Any) -> dict[Native, Native]:
    handlers: dict[Native, Native] = {
        warp.launch: _launch,
        warp.copy: _copy,
        warp.from_torch: _from_torch,
        warp.to_torch: _to_torch,
        warp.capture_launch: _capture_launch,
        sys.modules[warp.Launch.__module__].pack_arg: _pack_argument,
    }
    return {native: _hooked(native, handler) for native, handler in handlers.items()}


def array_methods(array: Any) -> dict[str, Any]:
    handlers: dict[str, Native] = {"__init__": _new_array, "zero_": _fill, "fill_": _fill, "numpy": _to_numpy}
    members = (getattr(each, "fget", each) for each in vars(array).values())
    own_code = {inspect.unwrap(each).__code__ for each in members if inspect.isfunction(each)}

    def pointer(self: Any) -> Any:
        """Warp's sorts, scans and meshes, and other libraries, read the memory in native code."""
        if _is_followed() and sys._getframe(1).f_code not in own_code and "ptr" in vars(self):
            _escape([self], "native code (a Warp array's `ptr`)")
        return vars(self).get("ptr")

    methods = {name: _hooked(vars(array)[name], handler) for name, handler in handlers.items()}
    return {**methods, "ptr": property(pointer, lambda self, value: vars(self).update(ptr=value))}


def launch_methods(recorded: Any) -> dict[str, Any]:
    """For a launch that was made with `record_cmd`."""
    handlers: dict[str, Native] = {"launch": _launch_recorded, "set_param_at_index": _set_parameter}
    return {name: _hooked(vars(recorded)[name], handler) for name, handler in handlers.items()}


def indexed_methods(indexed: Any) -> dict[str, Any]:
    """Native code reaches the elements of an indexed array through this."""

    def descriptor(native: Native, self: Any) -> Any:
        _escape(self, "a `wp.indexedarray`")
        return native(self)

    return {"__ctype__": _hooked(vars(indexed)["__ctype__"], descriptor)}


def _is_followed() -> bool:
    return not this_thread.busy and this_thread.guard is not None and hooks.recording()


def _hooked(native: Native, handler: Native) -> Native:
    @functools.wraps(native)
    def call(*args: Any, **kwargs: Any) -> Any:
        return handler(native, *args, **kwargs) if _is_followed() else native(*args, **kwargs)

    return call


def _natively(native: Native, *args: Any, **kwargs: Any) -> Any:
    with arrays.unseen():
        return native(*bridge.plain(args), **bridge.plain(kwargs))


def _tensors(value: Any) -> Iterator[Tensor]:
    """On the memory of the arrays within a value."""
    for each in leaves(value):
        if arrays.is_struct(each):
            yield from _tensors([getattr(each, name) for name in each._cls.vars])
        elif arrays.is_array(each):
            try:
                yield from leaves(arrays.fields_of(each))
            except TypeError as error:
                hooks.refuse(str(error), "use contiguous arrays of numbers in a node")
        elif type(each).__name__ == "indexedarray":
            yield from _tensors([each.data, each.indices])
        elif isinstance(tensor := getattr(each, "_ref", each), Tensor):
            yield tensor


def _escape(value: Any, how: str) -> None:
    with own_work():
        for tensor in _tensors(value):
            hooks.escaped(tensor, how)


def _untranslated(value: Any, how: str, run: Callable[[], Any]) -> None:
    """Traced values escape into it, and what it writes over them is no longer traced."""
    _escape(value, how)
    with arrays.unseen():
        traced = [(tensor, tensor.clone()) for tensor in _tensors(value) if hooks.is_traced(tensor)]
        run()
        changed = [(tensor, tensor.clone()) for tensor, before in traced if not torch.equal(tensor, before)]
    for tensor, after in changed:
        tensor.copy_(after)


def _launch(native: Native, *args: Any, **kwargs: Any) -> Any:
    given = inspect.signature(native).bind(*args, **kwargs).arguments
    kernel, values = given["kernel"], [*given.get("inputs", ()), *given.get("outputs", ())]
    if given.get("record_cmd") or not isinstance(kernel, arrays.warp().Kernel):
        bridge.escape([each for each in values if not isinstance(each, Tensor | np.ndarray)], "a recorded launch")
        return _natively(native, *args, **kwargs)
    _run(kernel, given["dim"], values, given.get("adjoint", False), lambda: _natively(native, *args, **kwargs))
    return None


def _launch_recorded(native: Native, self: Any, *args: Any, **kwargs: Any) -> None:
    run = functools.partial(_natively, native, self, *args, **kwargs)
    extents = [*self.bounds.shape][: self.kernel.adj.kernel_dim]
    if getattr(self, "fwd_args", None) is None or np.prod(extents) != self.bounds.size:
        hooks.refuse("this recorded launch cannot be followed", "call `wp.launch` without `record_cmd`")
        run()
    else:
        _run(self.kernel, extents, self.fwd_args, self.adjoint, run)


def _run(kernel: Any, dim: Any, values: list[Any], is_adjoint: bool, run: Callable[[], Any]) -> None:
    if not memory.in_node():
        _untranslated(values, "a Warp kernel outside any node", (lambda: None) if hooks.is_hypothetical() else run)
    elif is_adjoint:
        hooks.refuse("the adjoint of a Warp kernel cannot be exported", "write the derivative as a kernel of its own")
    else:
        launch(kernel, dim, values, list(_tensors(values)), run)


def _set_parameter(native: Native, self: Any, index: int, value: Any, *args: Any, **kwargs: Any) -> None:
    _natively(native, self, index, value, *args, **kwargs)
    bridge.escape([] if isinstance(value, Tensor | np.ndarray) else value, "a recorded launch")


def _pack_argument(native: Native, *args: Any, **kwargs: Any) -> Any:
    """Only a launch that was not replaced gets here."""
    _escape(args, "`wp.launch` under another name")
    if hooks.is_hypothetical():
        raise RuntimeError("`wp.launch` is kept under another name, so its kernel cannot be followed")
    return native(*args, **kwargs)


def _capture_launch(native: Native, *args: Any, **kwargs: Any) -> None:
    hooks.refuse("a captured Warp graph cannot be exported", "launch its kernels directly while you export")
    if not hooks.is_hypothetical():
        _natively(native, *args, **kwargs)


def _from_torch(native: Native, t: Tensor, *args: Any, **kwargs: Any) -> Any:
    if hooks.varies(t):
        hint = "Warp needs a fixed size and place: `.clone()` a tensor that a traced index picked"
        hooks.refuse("the size or the place of this tensor varies, and a Warp array would freeze it", hint)
    return _natively(native, t, *args, **kwargs)


def _to_torch(native: Native, a: Any, *args: Any, **kwargs: Any) -> Any:
    found = _natively(native, a, *args, **kwargs)
    return arrays.tensor_of(a).requires_grad_(found.requires_grad) if arrays.holds_numbers(a) else found


def _to_numpy(native: Native, self: Any, **kwargs: Any) -> Any:
    if arrays.holds_numbers(self):
        return bridge.as_traced_array(arrays.tensor_of(self))
    _escape(self, "a NumPy array of structs")
    return _natively(native, self, **kwargs)


def _new_array(native: Native, self: Any, data: Any = None, *args: Any, **kwargs: Any) -> None:
    _natively(native, self, data, *args, **kwargs)
    if data is None:
        # New memory holds no earlier tick's values, which only a write can tell the recorder.
        if memory.in_node() and self.deleter is not None and kwargs.get("ptr") is None:
            for tensor in _tensors(self):
                tensor.zero_()
        return
    with own_work():
        data = arrays.tensor_of(data) if arrays.holds_numbers(data) else data
        is_traced = any(map(bridge.is_traced, bridge.carriers(data)))
        if not (arrays.holds_numbers(self) and (is_traced or memory.in_node())):
            bridge.escape(data, "a Warp array of structs")
            return
        tensor = arrays.tensor_of(self)
        if next(bridge.carriers(data), None) is None:
            with arrays.unseen():
                source = tensor.clone()
        else:
            source = data if isinstance(data, Tensor) else bridge.operand(data)
        with arrays.unseen():
            (start, end), (low, high) = span_of(tensor) or (0, 0), span_of(source) or (0, 0)
        if hooks.varies(source):
            hooks.refuse("the size of this data varies, and a Warp array would freeze it", "use torch for it")
        elif not (start < high and low < end):
            tensor.copy_(source.reshape(tensor.shape))


def _fill(native: Native, self: Any, *args: Any, **kwargs: Any) -> None:
    targets = list(_tensors(self))
    if not (memory.in_node() or any(map(hooks.is_traced, targets))):
        _natively(native, self, *args, **kwargs)
        return
    with arrays.unseen():
        one = arrays.warp().empty(1, dtype=self.dtype, device=self.device)
        _natively(native, one, *args, **kwargs)
        sources = [each[0].clone() for each in _tensors(one)]
    with own_work():
        if len(targets) == 1 and next(bridge.carriers(value := [*args, *kwargs.values()]), None) is not None:
            sources = [bridge.operand(value[0]).to(targets[0].device)]
        for target, source in zip(targets, sources, strict=True):
            target.copy_(source) if args or kwargs else target.zero_()


def _copy(
    native: Native, dest: Any, src: Any, dest_offset: int = 0, src_offset: int = 0, count: int = 0, stream: Any = None
) -> None:
    run = functools.partial(_natively, native, dest, src, dest_offset, src_offset, count, stream)
    targets, sources = list(_tensors(dest)), list(_tensors(src))
    if not (memory.in_node() or any(map(hooks.is_traced, (*targets, *sources)))):
        run()
        return
    is_alike = [each.dtype for each in targets] == [each.dtype for each in sources]
    if not (arrays.is_array(dest) and arrays.is_array(src) and is_alike):
        _untranslated([dest, src], "a copy between different kinds of Warp array", run)
        return
    with arrays.unseen():
        before = [each.clone() for each in targets]
        run()  # It raises what is wrong with the arguments.
        for target, data in zip(targets, before, strict=True):
            target.copy_(data)
    start, first, length = int(dest_offset), int(src_offset), int(count) or src.size
    for target, source in zip(targets, sources, strict=True):
        if length != src.size:
            source = source.flatten(0, src.ndim - 1)[first : first + length]
        if length != dest.size:
            target = target.view(-1, *target.shape[dest.ndim :])[start : start + length]
        target.copy_(source.reshape(target.shape).clone())
