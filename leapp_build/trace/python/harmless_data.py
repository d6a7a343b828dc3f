"""Arguments on which an operation does not fail, in place of traced ones on which it did."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from leapp_build.trace.numpy.bridge import is_traced
from leapp_build.trace.numpy.scalar import TracedScalar
from leapp_build.trace.recorder.numbers import TracedNumber
from leapp_build.trace.recorder.values import Symbol
from leapp_build.trees import map_leaves

FAULTS = (ArithmeticError, IndexError, RuntimeError, ValueError)
LEVELS = (0, 1)
_KINDS = (torch.Tensor, np.ndarray, TracedScalar, TracedNumber, Symbol)


def harmless_data(arguments: Any, level: int) -> Any:
    """At level 0, indices become zero. At level 1, all numbers become one, and square matrices the identity.

    An empty selection gets one element.
    """

    def replace(value: Any) -> Any:
        kind = type(value)
        if kind in (Symbol, TracedNumber):
            return type((value if kind is Symbol else value.symbol).plain)(level)
        if not is_traced(value):
            return value
        if kind is TracedScalar:
            return value.array.dtype.type(level)
        is_float, library = "float" in str(value.dtype), torch if isinstance(value, torch.Tensor) else np
        if 0 in value.shape:
            shape = [size or 1 for size in value.shape]
            value = value.new_zeros(shape) if library is torch else np.zeros(shape, value.dtype)
        if is_float and not level:
            return value
        filled = library.full_like(value, level)
        if is_float and value.ndim > 1 and value.shape[-1] == value.shape[-2]:
            return library.triu(library.tril(filled))
        return filled

    return map_leaves(_KINDS, replace, arguments, keep_unchanged=True)
