"""Where torch meets NumPy. `from_numpy` and `as_tensor` need nothing here, since they share memory."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from leapp_build.trace.numpy import bridge, memory
from leapp_build.trace.numpy.follow import natively
from leapp_build.trace.numpy.reentrancy import own_work, this_thread
from leapp_build.trace.numpy.scalar import TracedScalar
from leapp_build.trees import SEQUENCES, array_like_members, leaves, map_leaves

_FROM_DATA = {torch.tensor: 0, torch.as_tensor: 0, torch.asarray: 0, Tensor.new_tensor: 1}
"""The position of the argument that each reads element by element."""


class Crossings(TorchFunctionMode):
    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if this_thread.busy:
            return func(*args, **kwargs)
        if func is Tensor.numpy or func is Tensor.__array__:
            return _to_numpy(func, args, kwargs)
        if TracedScalar in types or func in _FROM_DATA:
            return _with_scalars(func, args, kwargs)
        return func(*args, **kwargs)


def _to_numpy(func: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    want = natively(func, args, kwargs)
    array = bridge.as_traced_array(args[0])
    return array if array.dtype == want.dtype else array.astype(want.dtype)


def _with_scalars(func: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    position = _FROM_DATA.get(func, len(args))
    data = args[position] if position < len(args) else None
    if type(data) is TracedScalar or (isinstance(data, SEQUENCES) and _holds_arrays(data)):
        want = natively(func, args, kwargs)
        with own_work():
            exact = np.dtype(np.float64 if want.is_floating_point() else np.int64)
            return bridge.operand(data, exact).to(want, copy=True)
    with own_work():
        args, kwargs = map_leaves(TracedScalar, _as_number, (args, kwargs), keep_unchanged=True)
    return func(*args, **kwargs)


def _holds_arrays(data: Any) -> bool:
    return any(isinstance(each, (TracedScalar, np.ndarray)) for each in leaves(data, array_like_members))


def _as_number(value: TracedScalar) -> Any:
    """torch takes a NumPy scalar for a Python number."""
    return memory.shared(value.array)[0].item()
