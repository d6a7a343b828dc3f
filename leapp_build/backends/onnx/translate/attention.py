"""Attention in which a query may have every key masked. torch gives it zeros, and the exporters do not."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from leapp_build.backends.onnx.translate.promotion import named_arguments
from leapp_build.ir.graph import Op, Ref, Value

ATTENTION = "aten.scaled_dot_product_attention.default"


def masked_attention(op: Op, values: Sequence[Value], expand: Callable[[Op], list[Ref]]) -> list[Ref]:
    """Such a query attends to all keys, and its result is multiplied by zero. That keeps a NaN, as torch does.

    This is no traced rewrite, because a trace would take the attention itself apart.
    """
    given, (output,) = named_arguments(op), op.outputs
    mask = given["attn_mask"]
    shape = values[mask.index].shape or ()
    rows = Value("bool", (*shape[:-1], 1))

    def call(target: str, result: Value, *args: Any) -> Ref:
        return expand(Op(f"aten.{target}", args, {}, (result,)))[0]

    bias = Value(output.dtype, shape)
    if values[mask.index].dtype == "bool":
        kept, mask = mask, call("where.self", bias, mask, 0.0, -math.inf)
    else:
        kept = call("ne.Scalar", Value("bool", shape), mask, -math.inf)
    attends = call("any.dim", rows, kept, -1, True)
    given["attn_mask"] = call("where.self", bias, attends, mask, 0.0)
    args = tuple(given.pop(name) for name in list(given)[: len(op.args)])
    (result,) = expand(Op(op.target, args, given, op.outputs))
    return [call("mul.Tensor", output, result, attends)]
