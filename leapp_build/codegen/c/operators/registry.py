"""The table of operators, and what their functions share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import onnx

from leapp_build.codegen.c.tensor import Tensor, Unsupported
from leapp_build.codegen.c.unit import check_fits
from leapp_build.ir.tensors import Array

Handler = Callable[..., Tensor | Sequence[Tensor]]
H = TypeVar("H", bound=Handler)

OPERATORS: dict[str, Handler] = {}


def operator(*names: str) -> Callable[[H], H]:
    def register(handler: H) -> H:
        OPERATORS.update(dict.fromkeys(names, handler))
        return handler

    return register


def fixed(value: Tensor | Sequence[float] | float, what: str) -> Array:
    """An input that decides a shape. Older opsets give many of these as attributes."""
    known = value.known if isinstance(value, Tensor) else np.array(value)
    if known is None:
        raise Unsupported(f"its `{what}` is computed at run time, and in C every size is fixed")
    return known


def fixed_list(value: Tensor | Sequence[float] | float, what: str) -> list[Any]:
    return list(fixed(value, what).reshape(-1).tolist())


def dtype_of(code: int) -> str:
    dtype = str(onnx.helper.tensor_dtype_to_np_dtype(code).name)
    check_fits(dtype, 0)
    return dtype


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise Unsupported(otherwise)
