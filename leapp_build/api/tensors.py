"""What the API takes for a tensor."""

from __future__ import annotations

import sys
from typing import Any


def is_warps(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("warp"), "array", ()))


def as_port(value: Any) -> Any:
    """A listener sees a Warp array as a tensor on the same memory."""
    if not is_warps(value):
        return value
    from leapp_build.trace.warp import arrays

    return arrays.viewed(value)


def from_port(value: Any, original: Any) -> Any:
    """What a listener gave back, as the kind of array that the program gave."""
    if not is_warps(original):
        return value
    from leapp_build.trace.warp import arrays

    return original if arrays.is_on(original, value) else arrays.like(original.dtype, value)


def is_tensor(value: Any) -> bool:
    """A torch tensor, a Warp array, or a NumPy array or scalar that holds numbers. Imports none of them."""
    torch, numpy = sys.modules.get("torch"), sys.modules.get("numpy")
    if (torch and isinstance(value, torch.Tensor)) or getattr(type(value), "is_any_tensor", False) or is_warps(value):
        return True
    return numpy is not None and isinstance(value, (numpy.ndarray, numpy.generic)) and value.dtype.kind not in "OSUMm"
