"""Swaps in traceable versions of functions that leave torch, for the length of a trace."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from leapp_build.api.tensors import as_port, is_tensor
from leapp_build.trace.patches.apply import Patch, replaced
from leapp_build.trees import named_leaves


@dataclass(frozen=True)
class FunctionPatch:
    """Calls of `module.function_name` go to `replacement` while a node runs, if an argument is traced."""

    module: ModuleType
    function_name: str
    replacement: Callable[..., Any]


def switches(patches: Iterable[FunctionPatch]) -> Iterator[Patch]:
    seen = set()
    for patch in patches:
        if not isinstance(patch, FunctionPatch):
            raise TypeError(f"`patching` must hold FunctionPatch objects, not {type(patch).__name__}")
        owner, name = patch.module, patch.function_name
        target = f"{getattr(owner, '__name__', owner)}.{name}"
        if not callable(original := getattr(owner, name, None)):
            raise ValueError(f"`patching` names `{target}`, which is not a function")
        if not callable(patch.replacement):
            raise TypeError(f"the replacement for `{target}` is not a function")
        if (id(owner), name) in seen:
            raise ValueError(f"`patching` names `{target}` twice")
        seen.add((id(owner), name))
        yield _switched(owner, name, _switch(original, patch.replacement))


@contextmanager
def _switched(owner: Any, name: str, switch: Callable[..., Any]) -> Iterator[None]:
    """What the program itself assigns to the name meanwhile stays."""
    latest = switch
    try:
        with replaced(owner, {name: switch}):
            try:
                yield
            finally:
                latest = getattr(owner, name, switch)
    finally:
        if latest is not switch:
            setattr(owner, name, latest)


def _switch(original: Callable[..., Any], replacement: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def switch(*args: Any, **kwargs: Any) -> Any:
        traced = any(_is_traced(leaf) for _, leaf in named_leaves((args, kwargs)))
        return (replacement if traced else original)(*args, **kwargs)

    return switch


def _is_traced(value: Any) -> bool:
    from leapp_build.trace.numpy.bridge import as_tensor, is_numpy
    from leapp_build.trace.numpy.memory import in_node
    from leapp_build.trace.recorder import hooks

    if not in_node():
        return False
    if isinstance(value, hooks.TracedNumber):
        return True
    return is_tensor(value) and hooks.is_traced(as_tensor(value) if is_numpy(value) else as_port(value))
