"""Checks, before the first trace of a process, that Python, NumPy and torch still let the patches see each call.

A new release can add a fast path around a replaced method, and a trace would then miss the operation in silence. So
each check puts a spy where the table puts a patch, and runs code that has to reach it.
"""

from __future__ import annotations

import builtins
import functools
import platform
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from types import FunctionType, SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from leapp_build.aten.private.dispatch import SCRIPT_CALLABLES, DispatchMode
from leapp_build.errors import TraceError
from leapp_build.trace.numpy.compiled_call_guard import CompiledCallGuard
from leapp_build.trace.numpy.reentrancy import own_work
from leapp_build.trace.patches.apply import replaced
from leapp_build.trace.patches.c_types import constructor_of
from leapp_build.trace.patches.profiling import profiled

_WARM_UP_CALLS = 16
"""Python specialises code that has run a few times, and the specialised code may take other paths."""


@functools.cache
def check_patches() -> None:
    if type(np.concatenate) is FunctionType:
        raise TraceError(f"NumPy {np.__version__} is too old to trace", hint="install NumPy 1.25 or later")
    if missed := [*_missed_attributes(), *_missed_by_modes(), *_missed_by_guard(), *_missed_by_profile()]:
        versions = f"Python {platform.python_version()}, NumPy {np.__version__} and torch {torch.__version__}"
        raise TraceError(
            f"with {versions}, a trace would not see {', '.join(missed)}, so its export could be wrong",
            hint="upgrade leapp-build, or go back to earlier versions of these",
        )


def _uses() -> dict[tuple[Any, str], dict[str, Callable[[], Any]]]:
    """For each attribute, code that must go through it."""
    a, one, x = np.ones(2), np.ones((), np.int64), torch.ones(1, dtype=torch.float32, device="cpu")
    generator = np.random.default_rng(0)

    def assign() -> None:
        a[0] = 1

    def multiply_in_place(b: Any = a) -> None:
        b *= 1

    return {
        (np.ufunc, "__call__"): {
            "`np.tanh(a)`": lambda: np.tanh(a),
            "`a + a`": lambda: a + a,
            "`a *= 1`": multiply_in_place,
            "`a ** 2`": lambda: a**2,
            "`a @ a`": lambda: a @ a,
            "`a < 0`": lambda: a < 0,
            "`-a`": lambda: -a,
        },
        (np.ufunc, "reduce"): {"`np.add.reduce(a)`": lambda: np.add.reduce(a)},
        (type(np.concatenate), "__call__"): {"`np.concatenate`": lambda: np.concatenate([a, a])},
        (np.ndarray, "__getitem__"): {"`a[0]`": lambda: a[0], "`a[:1]`": lambda: a[:1], "`[*a]`": lambda: [*a]},
        (np.ndarray, "__setitem__"): {"`a[0] = 1`": assign},
        (np.ndarray, "__bool__"): {"`if a`": lambda: 1 if one else 0},
        (np.ndarray, "__float__"): {"`float(a)`": lambda: float(one)},
        (np.ndarray, "__index__"): {"`range(a)`": lambda: range(one)},
        (np.ndarray, "__len__"): {"`len(a)`": lambda: len(a)},
        (np.ndarray, "sum"): {"`a.sum()`": lambda: a.sum()},
        (np.float32, "__new__"): {"`np.float32(a)`": lambda: np.float32(one)},
        (np.random.Generator, "normal"): {"NumPy's random numbers": lambda: generator.normal()},
        (builtins, "len"): {"`len`": lambda: len(())},
        (torch.Tensor, "view"): {"`x.view()`": lambda: x.view(1)},
    }


def _missed_attributes() -> Iterator[str]:
    for (owner, name), uses in _uses().items():
        for what, use in uses.items():
            if not _reaches(use, owner, name):
                yield what
    if not all("__call__" in vars(cls) for cls in SCRIPT_CALLABLES):
        yield "calls of TorchScript code"


def _reaches(use: Callable[[], Any], owner: Any, name: str) -> bool:
    original, calls = constructor_of(owner) if name == "__new__" else getattr(owner, name), []

    def spy(*args: Any, **kwargs: Any) -> Any:
        calls.append(args)
        return original(*args, **kwargs)

    for _ in range(_WARM_UP_CALLS):
        use()
    with replaced(owner, {name: staticmethod(spy) if name == "__new__" else spy}):
        calls.clear()  # Replacing may itself have called it.
        use()
        return bool(calls)


def _missed_by_modes() -> list[str]:
    x, seen = torch.ones(1, dtype=torch.float32, device="cpu"), []

    def spy(function: Any, args: Any, kwargs: Any) -> Any:
        seen.append(function)
        return function(*args, **kwargs)

    class FunctionSpy(TorchFunctionMode):
        def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            return spy(func, args, kwargs or {})

    with FunctionSpy(), DispatchMode(spy):
        (x + x).numpy(), x.tolist(), x.item()
    wanted = {
        "`x + x`": torch.ops.aten.add.Tensor,
        "`x.numpy()`": torch.Tensor.numpy,
        "`x.tolist()`": torch.Tensor.tolist,
        "`x.item()`": torch.Tensor.item,
    }
    return [what for what, function in wanted.items() if function not in seen]


def _missed_by_guard() -> list[str]:
    if sys.gettrace() is not None:
        return []  # A debugger would lose its place, also in a trace that never needs the guard.
    array, reached = np.ones(1), list[Any]()

    def entered(values: Iterable[Any], callee: str) -> None:
        reached.extend(each for each in values if each is array)

    values: Any = SimpleNamespace(types=(np.ndarray,), active=lambda: True, in_node=lambda: True, entered=entered)
    use = eval("lambda array: zlib.crc32(array)", {"zlib": zlib})  # The guard does not look at code in our own files.
    with CompiledCallGuard(values) as guard:
        guard.notice()
        use(array)
    return [] if reached else ["an array that is passed to compiled code"]


def _missed_by_profile() -> list[str]:
    if sys.getprofile() is not None:
        return []  # A profiler would lose its place.
    seen: list[Any] = []
    with profiled(lambda frame, event, argument: seen.append(argument if event == "c_call" else frame.f_code)):
        with own_work():
            pass
        zlib.crc32(b"")
        platform.python_version()
    calls = {"a call of compiled code": zlib.crc32, "a call of a function": platform.python_version.__code__}
    return [what for what, callee in calls.items() if not any(each is callee for each in seen)]
