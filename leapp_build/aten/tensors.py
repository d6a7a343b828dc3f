"""Between torch tensors and the NumPy arrays that the IR holds."""

from __future__ import annotations

import torch

from leapp_build.ir.tensors import Array, numpy_dtype


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def to_array(tensor: torch.Tensor) -> Array:
    """Shares memory with a CPU tensor."""
    if tensor.dtype is torch.bfloat16:
        return tensor.detach().view(torch.int16).numpy(force=True).view(numpy_dtype("bfloat16"))
    return tensor.numpy(force=True)


def to_tensor(array: Array, device: torch.device | str | None = None) -> torch.Tensor:
    """Shares memory with the array, unless it goes to another device."""
    try:
        tensor = torch.from_numpy(array)
    except TypeError:  # bfloat16, or the second spelling of uint64 that ONNX Runtime uses.
        tensor = torch.from_numpy(array.view(f"int{8 * array.itemsize}")).view(getattr(torch, array.dtype.name))
    return tensor if device is None else tensor.to(device)
