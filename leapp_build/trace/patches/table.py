"""Everything that a trace replaces in torch, NumPy or Python, grouped by how long it lasts.

Each function yields the patches of one group, for `apply.applied`. A patch that relies on how Python or a library is
built inside also needs a check in `self_test.py`.
"""

from __future__ import annotations

import builtins
import json
import operator
import random
import statistics
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import safetensors.numpy
import safetensors.torch
import torch
import torch.utils.dlpack
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook

from leapp_build.aten.private.dispatch import SCRIPT_CALLABLES, DispatchMode
from leapp_build.aten.private.scalars import functions_taking
from leapp_build.aten.private.tf32 import without_tf32
from leapp_build.trace.frames import user_namespaces
from leapp_build.trace.noise import in_python
from leapp_build.trace.noise.in_torch import with_noise
from leapp_build.trace.numpy import front, methods, noise, rotation, routines, ufuncs
from leapp_build.trace.numpy.crossings import Crossings
from leapp_build.trace.numpy.reentrancy import hooked, own_work, this_thread
from leapp_build.trace.patches.apply import Patch, applied, once_imported, rebound, replaced, shadowed, while_importing
from leapp_build.trace.patches.c_types import constructor_of
from leapp_build.trace.recorder import replacements
from leapp_build.trace.recorder.core import Recorder
from leapp_build.trace.recorder.functions import FunctionMode
from leapp_build.trace.recorder.numbers import TracedNumber
from leapp_build.trace.recorder.selections import with_fixed_sizes
from leapp_build.trace.warp import front as warp_front

_SIZED_FUNCTIONS = ("zeros", "ones", "empty", "rand", "randn")
_SIZED_METHODS = ("view", "reshape", "expand", "repeat", "tile", "broadcast_to", "new_zeros", "new_ones", "new_empty")
_SCALAR_TYPES = dict.fromkeys(np.dtype(code).type for code in "?bBhHiIlLqQefd")


def user_code() -> Iterator[Patch]:
    """While a build runs any of the user's code, whose argparse must not see our command line."""
    yield replaced(sys, {"argv": sys.argv[:1]})
    yield without_tf32()


def checkpoint_loads(loading: Callable[[Any], Any], reading: Callable[[Any], Any]) -> Iterator[Patch]:
    """While a build sets up and traces a pipeline, to warn of weights that are read or loaded and never used."""
    yield replaced(torch.nn.Module, {"load_state_dict": loading(torch.nn.Module.load_state_dict)})
    yield rebound({load: reading(load) for load in (torch.load, np.load)})
    safe_open = reading(safetensors.safe_open)
    for module in (safetensors, safetensors.numpy, safetensors.torch):
        yield replaced(module, {"safe_open": safe_open})


def declared_node() -> Iterator[Patch]:
    """While a node from leapp.yaml is traced and probed."""
    yield _without_fused_attention()
    yield _plain_types_in_statistics()


def session(recorder: Recorder) -> Iterator[Patch]:
    """From `start` to `stop`."""

    record = with_noise(with_fixed_sizes(recorder, recorder.dispatch))

    def dispatch(*call: Any) -> Any:
        with own_work():  # The recorder's own use of NumPy is not the program's.
            return record(*call)

    yield without_tf32()
    yield replaced(Recorder, {"active": recorder})
    yield replaced(torch.compiler, {"is_compiling": replacements.is_compiling(recorder, torch.compiler.is_compiling)})
    for module in (torch, torch.utils.dlpack):
        yield replaced(module, {"to_dlpack": replacements.to_dlpack(vars(module)["to_dlpack"])})
    yield replaced(torch, {"cond": replacements.cond})
    for cls in SCRIPT_CALLABLES:
        yield replaced(cls, {"__call__": replacements.script_call(recorder, vars(cls)["__call__"])})
    yield FunctionMode(recorder)
    yield DispatchMode(dispatch)
    if this_thread.guard is None:  # An outer session's NumPy patches serve this one too.
        yield from _numpy()
        yield once_imported("warp", lambda module: applied(_warp(module) if warp_front.is_warp(module) else ()))


def _numpy() -> Iterator[Patch]:
    """A buffer from `np.zeros` may be older than the trace, so a subclass would not do: NumPy's own types change."""
    dispatcher: Any = type(np.concatenate)
    guard = front.new_guard()
    yield front.following(guard)
    yield replaced(np.ndarray, methods.replacements())
    yield replaced(np.ufunc, {name: hooked(vars(np.ufunc)[name], each) for name, each in ufuncs.HANDLERS.items()})
    yield replaced(dispatcher, {"__call__": hooked(vars(dispatcher)["__call__"], routines.dispatch)})
    for cls in _SCALAR_TYPES:
        yield replaced(cls, {"__new__": staticmethod(hooked(constructor_of(cls), routines.scalar_type))})
    yield rebound({native: hooked(native, handler) for native, handler in routines.UNDISPATCHED.items()})
    yield from _generators()
    yield once_imported(rotation.MODULE, lambda scipy: replaced(scipy.Rotation, rotation.replacements(scipy.Rotation)))
    yield Crossings()
    yield guard  # It calls `sys.settrace` at a node's first NumPy operation.


def _warp(module: Any) -> Iterator[Patch]:
    """Warp computes in native code, on memory that may be older than the trace."""
    yield rebound(warp_front.functions(module))
    yield replaced(module.array, warp_front.array_methods(module.array))
    yield replaced(module.indexedarray, warp_front.indexed_methods(module.indexedarray))
    yield replaced(module.Launch, warp_front.launch_methods(module.Launch))


def _generators() -> Iterator[Patch]:
    for generator in (np.random.Generator, np.random.RandomState):
        yield replaced(generator, noise.method_replacements(generator))
    yield replaced(random.Random, in_python.method_replacements())
    yield rebound(noise.function_replacements() | in_python.function_replacements())


def supplied_noise(needed: bool) -> Iterator[Patch]:
    """While code with noise inputs runs unrecorded, so that it draws what those ports hold."""
    if needed:
        yield from _generators()
        yield torch.jit.optimized_execution(False)  # type: ignore[attr-defined]  # A fused kernel would draw unseen.
        yield replaced(torch, {"cond": replacements.eager_cond})
        yield DispatchMode(with_noise())


def node(recorder: Recorder) -> Iterator[Patch]:
    """While any node runs."""
    length = replacements.length(recorder, builtins.len)
    later = applied(())

    def on_variation() -> None:
        if builtins.len is not length:
            later.enter_context(applied(_varying_sizes(length)))

    yield later
    yield replaced(recorder.tape, {"on_variation": on_variation})
    # In `len(x[mask])`, the name is looked up before any size varies. Libraries keep the real one until then.
    yield shadowed(user_namespaces(), "len", length)
    for owner, functions in functions_taking(TracedNumber).items():
        yield replaced(owner, functions)
    yield _plain_types_in_statistics()
    yield replaced(json.JSONEncoder, {"default": replacements.json_default(json.JSONEncoder.default)})
    if "torch._dynamo" in sys.modules:
        yield torch.compiler.set_stance("force_eager")


def _plain_types_in_statistics() -> Patch:
    """It makes each result with the type of the data, which must be `float` for a traced number too."""
    return shadowed([vars(statistics)], "type", operator.attrgetter("__class__"))


def _varying_sizes(length: Callable[[Any], Any]) -> Iterator[Patch]:
    """From the first size that can vary to the end of the node."""
    # As it loads, it makes a table of the builtins that lasts as long as the process.
    yield while_importing("torch._dynamo", replaced(builtins, {"len": builtins.len}))
    yield replaced(builtins, {"len": length})
    for owner, names, first in ((torch, _SIZED_FUNCTIONS, 0), (torch.Tensor, _SIZED_METHODS, 1)):
        yield replaced(owner, {name: replacements.PackingSizes(getattr(owner, name), first) for name in names})


def first_tick(enter_module: Callable[..., None], leave_module: Callable[..., None]) -> Iterator[Patch]:
    """During a node's first tick, to name its weights and operations after their modules."""
    yield register_module_forward_pre_hook(enter_module)
    yield register_module_forward_hook(leave_module, always_call=True)


@contextmanager
def _without_fused_attention() -> Iterator[None]:
    """Our own `no_grad` would switch on a fused path that zeroes padded positions, as the user's call may not."""
    enabled = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(enabled)
