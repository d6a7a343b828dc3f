"""What is changed in the process while a session records, and while a node runs."""

from __future__ import annotations

import builtins
import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.utils.dlpack

from leapp_build.aten.private.dispatch import SCRIPT_CALLABLES, DispatchMode, below_autograd, without_function_modes
from leapp_build.trace.recorder import hooks
from leapp_build.trace.recorder.core import Recorder
from leapp_build.trace.recorder.functions import FunctionMode
from leapp_build.trace.recorder.numbers import TracedNumber
from leapp_build.trace.recorder.values import leaves, map_leaves

_ASK_IF_COMPILING = ("transformers.", "diffusers.")
"""These skip work by looking at a mask's values, unless they are told that they are being compiled."""


@contextlib.contextmanager
def recording(recorder: Recorder) -> Iterator[None]:
    with contextlib.ExitStack() as stack:

        def replace(owner: Any, name: str, wrap: Callable[[Recorder, Any], Any]) -> None:
            original = vars(owner)[name]
            stack.callback(setattr, owner, name, original)
            setattr(owner, name, wrap(recorder, original))

        replace(Recorder, "active", lambda *_: recorder)
        replace(torch.compiler, "is_compiling", _is_compiling)
        replace(torch.utils.dlpack, "to_dlpack", _to_dlpack)
        replace(torch, "to_dlpack", _to_dlpack)
        for kind in SCRIPT_CALLABLES:
            replace(kind, "__call__", _script_call)
        stack.enter_context(FunctionMode(recorder))
        stack.enter_context(DispatchMode(recorder.dispatch))
        yield


@contextlib.contextmanager
def running_node(recorder: Recorder) -> Iterator[None]:
    def length(sized: Any) -> Any:
        """`len` must give a plain integer, which would freeze a size that varies."""
        if type(sized) is torch.Tensor and not recorder.paused and sized.dim():
            return sized.size(0)
        return original(sized)

    def follow_len() -> None:
        builtins.len = length

    original, compiled = builtins.len, "torch._dynamo" in sys.modules
    recorder.tape.on_variation = follow_len
    try:
        with torch.compiler.set_stance("force_eager") if compiled else contextlib.nullcontext():
            yield
    finally:
        builtins.len = original


def _is_compiling(recorder: Recorder, original: Callable[[], bool]) -> Callable[[], bool]:
    def is_compiling() -> bool:
        asked_by = sys._getframe(1).f_globals.get("__name__", "")
        return bool(recorder.tape.open and not recorder.paused and asked_by.startswith(_ASK_IF_COMPILING)) or original()

    return is_compiling


def _to_dlpack(recorder: Recorder, original: Callable[..., Any]) -> Callable[..., Any]:
    def to_dlpack(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        hooks.escaped(tensor, "raw memory (`to_dlpack`)")
        return original(tensor, *args, **kwargs)

    return to_dlpack


def _script_call(recorder: Recorder, original: Callable[..., Any]) -> Callable[..., Any]:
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
        guard = contextlib.nullcontext() if recorder.tape.open[-1].differentiates else below_autograd()
        try:
            # The optimiser would fuse operations into kernels that never reach the dispatcher.
            with torch.jit.optimized_execution(False), without_function_modes(), guard:
                return original(script, *args, **kwargs)
        finally:
            recorder.script_checks_only = False

    return call


def _only_raises(value: Any) -> bool:
    def checks(node: Any) -> bool:
        if node.kind() in ("aten::__not__", "aten::Bool"):
            return _only_raises(node.output())
        kinds = [inner.kind() for block in node.blocks() for inner in block.nodes()]
        return node.kind() == "prim::If" and "prim::RaiseException" in kinds

    return all(checks(use.user) for use in value.uses())
