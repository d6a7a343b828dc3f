"""Torch's own shape rules, run on symbols in place of sizes."""

from __future__ import annotations

import contextlib
import importlib
import sys
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch

from leapp_build.ir.port import Formula

_SIGNS = {"Add": "+", "Mul": "*", "FloorDiv": "//", "CleanDiv": "//", "Mod": "%", "PythonMod": "%"}


@contextlib.contextmanager
def symbolic_sizes(examples: Mapping[str, int]) -> Iterator[dict[str, torch.SymInt]]:
    """A symbol for each size. Tensors that are made meanwhile have shapes and no data."""
    if "torch._dynamo" not in sys.modules:
        # In torch 2.6 this import fails where function modes are switched off. A new thread has no such setting.
        with ThreadPoolExecutor() as elsewhere:
            elsewhere.submit(importlib.import_module, "torch._dynamo").result()
    from torch._dynamo.source import ConstantSource
    from torch._subclasses.fake_tensor import FakeTensorMode
    from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv
    from torch.utils._python_dispatch import _disable_current_modes

    rules, symbols = ShapeEnv(), {}
    for index, (name, size) in enumerate(examples.items()):
        symbol = rules.create_symbol(size, ConstantSource(f"size_{index}"), DimDynamic.DYNAMIC)
        symbols[name] = rules.create_symintnode(symbol, hint=size)
    with contextlib.ExitStack() as stack:
        # The caller may have switched all dispatch modes off, and the fake mode must be the only one that is on.
        stack.enter_context(_disable_current_modes())
        for key in (torch._C.DispatchKey.Python, torch._C.DispatchKey.PythonTLSSnapshot):
            stack.enter_context(torch._C._SetExcludeDispatchKeyGuard(key, False))
        stack.enter_context(FakeTensorMode(shape_env=rules, allow_non_fake_inputs=True))
        yield symbols  # type: ignore[misc]


def formula_of(size: int | torch.SymInt, symbols: Mapping[str, int | torch.SymInt]) -> Formula:
    """Raises LookupError for what a Formula cannot say, such as a minimum."""
    names = {each.node._expr: name for name, each in symbols.items() if isinstance(each, torch.SymInt)}

    def convert(term: Any) -> Formula:
        if term.is_Integer or term.is_Symbol:
            return (int(term) if term.is_Integer else names[term],)
        sign, (first, *rest) = _SIGNS[type(term).__name__], term.args
        if sign in ("//", "%") and not (rest[0].is_Integer and rest[0] > 0):
            raise LookupError(term)
        return (*convert(first), *(token for each in rest for token in (*convert(each), sign)))

    return convert(size.node._expr) if isinstance(size, torch.SymInt) else (size,)
