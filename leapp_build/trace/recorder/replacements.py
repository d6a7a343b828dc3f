"""The recorder's versions of functions that torch's modes cannot see. `patches/table.py` puts them in place."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from leapp_build.aten.private.dispatch import below_autograd, without_function_modes
from leapp_build.trace.recorder import hooks
from leapp_build.trace.recorder.core import Recorder
from leapp_build.trace.recorder.number_sentinels import Sentinels
from leapp_build.trace.recorder.numbers import TracedNumber
from leapp_build.trees import leaves, map_leaves

_ON_THE_WAY_TO_A_CHECK = {f"aten::{name}" for name in ("__not__", "Bool", "Float", "lt", "le", "gt", "ge", "eq", "ne")}
_ASK_IF_COMPILING = ("transformers.", "diffusers.")
"""These skip work by looking at a mask's values, unless they are told that they are being compiled."""


def length(recorder: Recorder, original: Callable[[Any], int]) -> Callable[[Any], Any]:
    """The real `len` must give a plain integer, which would freeze a size that varies."""

    def length(sized: Any) -> Any:
        if type(sized) is torch.Tensor and not recorder.paused and sized.dim():
            return sized.size(0)
        if type(sized) is np.ndarray and not recorder.paused and sized.ndim:
            return sized.shape[0]
        return original(sized)

    return length


class PackingSizes:
    """Calls `view(n, 3)` as `view((n, 3))`: torch's parser would take a traced `n` for the whole list."""

    def __init__(self, original: Callable[..., Any], first: int) -> None:
        self._original, self._first, self.__name__ = original, first, original.__name__

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else functools.partial(self, instance)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        sizes = args[self._first :]
        if sizes and type(sizes[0]) is TracedNumber:
            args = (*args[: self._first], sizes)
        return self._original(*args, **kwargs)


def is_compiling(recorder: Recorder, original: Callable[[], bool]) -> Callable[[], bool]:
    def is_compiling() -> bool:
        asked_by = sys._getframe(1).f_globals.get("__name__", "")
        return bool(recorder.tape.open and not recorder.paused and asked_by.startswith(_ASK_IF_COMPILING)) or original()

    return is_compiling


def cond(pred: Any, true_fn: Any, false_fn: Any, operands: Any = ()) -> Any:
    """`torch.cond` would compile both sides, and our modes with them."""
    return torch.ops.higher_order.cond(pred, true_fn, false_fn, tuple(operands))


def eager_cond(pred: Any, true_fn: Any, false_fn: Any, operands: Any = ()) -> Any:
    return (true_fn if pred else false_fn)(*operands)


def to_dlpack(original: Callable[..., Any]) -> Callable[..., Any]:
    def to_dlpack(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        hooks.escaped(tensor, "raw memory (`to_dlpack`)")
        return original(tensor, *args, **kwargs)

    return to_dlpack


def script_call(recorder: Recorder, original: Callable[..., Any]) -> Callable[..., Any]:
    def call(script: Any, /, *args: Any, **kwargs: Any) -> Any:
        if recorder.paused or not recorder.tape.open:
            return original(script, *args, **kwargs)
        if any(type(leaf) is TracedNumber for leaf in leaves((args, kwargs))):
            args, kwargs = map_leaves(TracedNumber, lambda each: each.leave("a TorchScript argument"), (args, kwargs))
        graph = script.inlined_graph
        if graph.findAllNodes("prim::tolist", True):
            recorder.refuse(
                "TorchScript code calls `.tolist()`, which cannot be followed", "keep the values in tensors"
            )
        readers = ("aten::Bool", "aten::item", "aten::Float", "aten::Int", "aten::FloatImplicit", "aten::IntImplicit")
        found = [node for kind in (*readers, "aten::ScalarImplicit") for node in graph.findAllNodes(kind, True)]
        found = [node for node in found if next(node.inputs()).type().kind() == "TensorType"]
        recorder.script_checks_only = bool(found) and all(_only_raises(node.output()) for node in found)
        differentiates = recorder.tape.open[-1].differentiates
        guard = contextlib.nullcontext() if differentiates else below_autograd()
        numbers = [node for node in found if node.kind() != "aten::Bool"]
        followed = not (differentiates or graph.findAllNodes("prim::PythonOp", True))
        if numbers and followed and all(map(_only_feeds_tensors, numbers)):
            recorder.sentinels = Sentinels()
        try:
            # The optimiser would fuse operations into kernels that never reach the dispatcher.
            with torch.jit.optimized_execution(False), without_function_modes(), guard:  # type: ignore[attr-defined]
                return original(script, *args, **kwargs)
        finally:
            recorder.script_checks_only, recorder.sentinels = False, None

    return call


def _only_feeds_tensors(reader: Any) -> bool:
    """Whether it is an `.item()` that goes straight to the dispatcher. The interpreter's own arithmetic is unseen."""

    def is_dispatched(node: Any) -> bool:
        ends = (next(node.inputs()), next(node.outputs(), None))
        return node.kind().startswith("aten::") and all(end and end.type().kind() == "TensorType" for end in ends)

    return reader.kind() == "aten::item" and all(is_dispatched(use.user) for use in reader.output().uses())


def _only_raises(value: Any) -> bool:
    def checks(node: Any) -> bool:
        if node.kind() == "prim::Print":
            return True
        if node.kind() in _ON_THE_WAY_TO_A_CHECK and node.output().type().kind() != "TensorType":
            return _only_raises(node.output())
        kinds = [inner.kind() for block in node.blocks() for inner in block.nodes()]
        return node.kind() == "prim::If" and "prim::RaiseException" in kinds

    return all(checks(use.user) for use in value.uses())


def json_default(native: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """The encoder goes by a value's real type."""
    return lambda self, value: value.leave("`json`") if type(value) is TracedNumber else native(self, value)
