"""Between torch tensors and the NumPy arrays that the IR holds."""

from __future__ import annotations

import torch

from leapp_build.ir.tensors import Array, numpy_dtype


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def to_array(tensor: torch.Tensor) -> Array:
    """Shares memory with a CPU tensor."""
    if tensor.dtype == torch.bfloat16:
        return tensor.detach().view(torch.int16).numpy(force=True).view(numpy_dtype("bfloat16"))
    return tensor.numpy(force=True)


def to_tensor(array: Array) -> torch.Tensor:
    """Shares memory with the array."""
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view("int16")).view(torch.bfloat16)
    return torch.from_numpy(array)
