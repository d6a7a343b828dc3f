"""Spells out torch's type promotion, since the operands of an ONNX operator must share one type."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from leapp_build.aten.interpreter import resolve_target
from leapp_build.aten.private.export import parameter_types
from leapp_build.aten.tensors import dtype_name
from leapp_build.ir.graph import Op, Ref, Value

_COMPARISONS = {
    *("eq", "ne", "lt", "le", "gt", "ge", "isclose"),
    *("not_equal", "less", "less_equal", "greater", "greater_equal"),
}
_IN_OUTPUT_TYPE = {
    *("sum", "nansum", "prod", "cumsum", "cumprod", "mean", "logsumexp", "linalg_vector_norm", "softmax"),
    *("log_softmax", "cat", "concat", "concatenate", "stack", "floor_divide", "rsub", "where", "masked_fill"),
    *("__lshift__", "__rshift__", "any", "all", "fill", "copy", "select_scatter", "slice_scatter", "diagonal_scatter"),
}
_TESTS = {"isnan", "isinf", "isfinite", "isposinf", "isneginf", "signbit"}
_NOT_OPERANDS = {"condition", "mask"}
_SCALAR_OPERANDS = {"self", "other", "exponent", "min", "max", "weight", "value"}
_ROOTS = {0.5: "aten.sqrt.default", -0.5: "aten.rsqrt.default"}
"""What torch runs for these powers. A root of minus infinity is NaN, and its power is not."""
_ON_BOOLEANS = {
    **dict.fromkeys(("add", "maximum", "bitwise_or"), "aten.logical_or.default"),
    **dict.fromkeys(("mul", "minimum", "bitwise_and"), "aten.logical_and.default"),
    "isclose": "aten.eq.Tensor",
    "bitwise_xor": "aten.logical_xor.default",
    "bitwise_not": "aten.logical_not.default",
}


@functools.cache
def _types(target: str) -> dict[str, str]:
    return parameter_types(resolve_target(target))


def parameters(target: str) -> list[str]:
    return list(_types(target))


def named_arguments(op: Op) -> dict[str, Any]:
    return {**dict(zip(_types(op.target), op.args, strict=False)), **op.kwargs}


def number_arguments(op: Op) -> set[Ref]:
    """The values that the operator takes as Python numbers."""
    given = [each for name, each in named_arguments(op).items() if "Tensor" not in _types(op.target)[name]]
    return set(Op(op.target, tuple(given), {}, ()).refs())


def promote(op: Op, values: Sequence[Value], cast: Callable[[Any, str], Ref]) -> Op:
    """The same operation on tensors of the type that torch computes it in."""
    if op.target == "aten.pow.Tensor_Scalar" and op.args[1] in _ROOTS:
        op = Op(_ROOTS[op.args[1]], op.args[:1], {}, op.outputs)
    family = op.target.split(".")[1]
    pointwise = torch.Tag.pointwise in resolve_target(op.target).tags  # type: ignore[attr-defined]
    if op.unpacks or family in _TESTS or not (pointwise or family in _IN_OUTPUT_TYPE or family in _COMPARISONS):
        return op
    if any(value.dtype.startswith("complex") for value in (*op.outputs, *(values[ref.index] for ref in op.refs()))):
        return op
    dtype = op.outputs[0].dtype
    if family in _COMPARISONS:
        dtype = dtype_name(torch.result_type(*(_stand_in(operand, values) for operand in op.args[:2])))
    target = _tensor_overload(op.target)

    def convert(name: str, argument: Any) -> Any:
        if argument is None or name in _NOT_OPERANDS or "Tensor" not in _types(target)[name]:
            return argument
        return tuple(cast(each, dtype) for each in argument) if isinstance(argument, tuple) else cast(argument, dtype)

    args = tuple(convert(name, argument) for name, argument in zip(_types(target), op.args, strict=False))
    kwargs = {name: convert(name, argument) for name, argument in op.kwargs.items()}
    if dtype == "bool" and family in _ON_BOOLEANS:
        return Op(_ON_BOOLEANS[family], args[:2], {}, op.outputs)
    return Op(target, args, kwargs, op.outputs)


def _stand_in(operand: Any, values: Sequence[Value]) -> Any:
    if not isinstance(operand, Ref):
        return operand
    value = values[operand.index]
    tensor = torch.zeros([1] if value.shape else [], dtype=getattr(torch, value.dtype))
    return tensor.item() if value.shape is None else tensor


@functools.cache
def _tensor_overload(target: str) -> str:
    """The overload that takes tensors where `target` takes numbers: `aten.eq.Tensor` for `aten.eq.Scalar`."""
    wanted = [
        (name, kind.replace("number", "Tensor") if name in _SCALAR_OPERANDS else kind)
        for name, kind in _types(target).items()
    ]
    if wanted == list(_types(target).items()):
        return target
    packet = target.rpartition(".")[0]
    overloads = (f"{packet}.{name}" for name in resolve_target(packet).overloads())  # type: ignore[attr-defined]
    return next((each for each in overloads if list(_types(each).items()) == wanted), target)
