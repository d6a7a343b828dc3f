"""Which addresses a tensor's elements have."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
import torch

from leapp_build.ir.tensors import Array


class Layout(NamedTuple):
    start: int
    end: int
    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """In elements; zero on an axis of one element, where it means nothing."""

    @staticmethod
    def of(tensor: torch.Tensor) -> Layout:
        shape, start = tuple(tensor.shape), tensor.data_ptr()
        strides = tuple([stride if size > 1 else 0 for size, stride in zip(shape, tensor.stride(), strict=True)])
        last = sum([(size - 1) * stride for size, stride in zip(shape, strides, strict=True)])
        end = start if 0 in shape else start + (last + 1) * tensor.dtype.itemsize
        return Layout(start, end, tensor.dtype, shape, strides)

    @property
    def dense(self) -> bool:
        return self.end - self.start == math.prod(self.shape) * self.dtype.itemsize and not self.repeats

    @property
    def repeats(self) -> bool:
        """Whether it is expanded, so that several elements are one."""
        return any(size > 1 and stride == 0 for size, stride in zip(self.shape, self.strides, strict=True))

    def addresses(self) -> Array:
        """Of each element, flattened."""
        found = np.array([self.start], np.int64)
        for size, stride in zip(self.shape, self.strides, strict=True):
            found = np.add.outer(found, np.arange(size, dtype=np.int64) * (stride * self.dtype.itemsize)).ravel()
        return found


def storage_of(tensor: torch.Tensor) -> torch.UntypedStorage | None:
    """None for a tensor without plain memory: a sparse, nested or lazy one, or a wrapper."""
    if torch.nn.parameter.is_lazy(tensor):
        return None
    try:
        storage = tensor.untyped_storage()
        storage.data_ptr()
    except (RuntimeError, NotImplementedError):
        return None
    return None if tensor.is_nested else storage


def addresses_at(tensor: torch.Tensor, indices: list[torch.Tensor | None]) -> torch.Tensor:
    """Those of the elements of `tensor[indices]`."""
    addresses = torch.tensor(Layout.of(tensor).addresses()).reshape(tensor.shape)
    chosen: torch.Tensor = torch.ops.aten.index.Tensor(
        addresses, [each if each is None else each.cpu() for each in indices]
    )
    return chosen
