"""What the API takes for a tensor."""

from __future__ import annotations

import sys
from typing import Any


def is_tensor(value: Any) -> bool:
    """A torch tensor, or a NumPy array or scalar that holds numbers. Imports neither library."""
    torch, numpy = sys.modules.get("torch"), sys.modules.get("numpy")
    if (torch and isinstance(value, torch.Tensor)) or getattr(type(value), "is_any_tensor", False):
        return True
    return numpy is not None and isinstance(value, (numpy.ndarray, numpy.generic)) and value.dtype.kind not in "OSUMm"
