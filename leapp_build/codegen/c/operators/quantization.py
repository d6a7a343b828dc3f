"""The operators of quantized models. They keep the weights small, and are no quicker than float32."""

from __future__ import annotations

import numpy as np

from leapp_build.codegen.c.operators.elementwise import apply, clip, convert
from leapp_build.codegen.c.operators.indexing import take
from leapp_build.codegen.c.operators.products import matmul
from leapp_build.codegen.c.operators.reductions import reduce
from leapp_build.codegen.c.operators.registry import dtype_of, operator, require
from leapp_build.codegen.c.tensor import Tensor
from leapp_build.codegen.c.writer import Writer


def _spread(p: Writer, values: Tensor, x: Tensor, axis: int, block_size: int) -> Tensor:
    """Scales or zero points, which hold for all of `x`, for each place along an axis, or for each block of it."""
    if values.size == 1:
        return values.reshaped(())
    if block_size:
        return take(p, values, axis, np.arange(x.shape[axis]) // block_size)
    return values.reshaped([values.size, *[1] * (x.rank - 1 - x.axis(axis))])


def _centred(p: Writer, x: Tensor, zero: Tensor | None) -> Tensor:
    return convert(p, x, "int32") if zero is None else apply(p, "sub", *(convert(p, n, "int32") for n in (x, zero)))


@operator("QuantizeLinear")
def quantize(
    p: Writer,
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    saturate: int = 1,
) -> Tensor:
    dtype = zero.dtype if zero else dtype_of(output_dtype) if output_dtype else "uint8"
    steps = apply(p, "round", apply(p, "div", convert(p, x, scale.dtype), _spread(p, scale, x, axis, block_size)))
    if zero is not None:
        steps = apply(p, "add", steps, convert(p, _spread(p, zero, x, axis, block_size), scale.dtype))
    return convert(p, clip(p, steps, np.iinfo(dtype).min, np.iinfo(dtype).max), dtype)


@operator("DequantizeLinear")
def dequantize(
    p: Writer,
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    require(not output_dtype or dtype_of(output_dtype) == scale.dtype, "its scale and its output differ in dtype")
    steps = _centred(p, x, zero and _spread(p, zero, x, axis, block_size))
    return apply(p, "mul", convert(p, steps, scale.dtype), _spread(p, scale, x, axis, block_size))


@operator("DynamicQuantizeLinear")
def quantize_by_range(p: Writer, x: Tensor) -> list[Tensor]:
    x = p.store(x)
    low, high = (p.store(apply(p, end, reduce(p, end, x, range(x.rank)), 0).reshaped(())) for end in ("min", "max"))
    scale = p.store(
        apply(p, "where", apply(p, "equal", low, high), 1, apply(p, "div", apply(p, "sub", high, low), 255))
    )
    zero = p.store(quantize(p, apply(p, "neg", low), scale))
    return [quantize(p, x, scale, zero), scale, zero]


@operator("MatMulInteger")
def integer_matmul(
    p: Writer, a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    if a_zero is not None and a_zero.rank == 1 and a_zero.size > 1:
        a_zero = a_zero.reshaped([a_zero.size, 1])
    return matmul(p, _centred(p, a, a_zero), _centred(p, b, b_zero))
