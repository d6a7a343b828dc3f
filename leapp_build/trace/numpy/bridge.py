"""Between NumPy values and tensors on the same memory."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch


def is_numpy(value: Any) -> bool:
    return isinstance(value, np.ndarray | np.generic)


def as_tensor(value: Any) -> torch.Tensor:
    return torch.from_numpy(np.asarray(value))


def as_traced_array(tensor: torch.Tensor) -> Any:
    return tensor.numpy(force=True)
