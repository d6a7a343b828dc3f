"""What the recorder needs of torch's dispatcher and of TorchScript."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

SCRIPT_CALLABLES: tuple[type, ...] = (torch._C.ScriptMethod, torch._C.ScriptFunction)

below_autograd: Callable[[], AbstractContextManager[Any]] = torch._C._AutoDispatchBelowAutograd
"""Here `linear`, `lstm` and attention reach a dispatch mode whole, and not as the kernels of one device."""

without_function_modes: Callable[[], AbstractContextManager[Any]] = torch._C.DisableTorchFunction


class DispatchMode(TorchDispatchMode):
    """Hands each ATen call to `handler(op, args, kwargs)`."""

    def __init__(self, handler: Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.handler = handler

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # True would import torch._dynamo, which takes seconds.

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if any(kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__ for kind in types):
            return NotImplemented  # A wrapper subclass goes first, and we see the calls on what it wraps.
        with without_function_modes():
            return self.handler(op, args, kwargs or {})


@contextmanager
def without_modes() -> Iterator[None]:
    with without_function_modes(), torch._C._DisableTorchDispatch(), torch.no_grad(), torch._C._DisableAutocast():
        yield


def mode_depths() -> tuple[int, int]:
    """How many function modes and dispatch modes are on."""
    return torch._C._len_torch_function_stack(), torch._C._len_torch_dispatch_stack()


def schema(op: Any) -> Any:
    """None for what is not an operator overload."""
    return op._schema if isinstance(op, torch._ops.OpOverload) else None
