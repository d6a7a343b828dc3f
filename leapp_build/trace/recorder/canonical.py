"""Writes an ATen call as the operations that every exporter takes, the same for any device and any strides."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch

from leapp_build.trace.recorder.operators import Operator, describe, takes_tensor, taking_tensors
from leapp_build.trace.recorder.tape import Tape, traced
from leapp_build.trace.recorder.values import Form, Symbol, Value
from leapp_build.trees import leaves, map_leaves

aten = torch.ops.aten

CASTS = {
    *("to", "_to_copy", "type_as", "_autocast_to_full_precision", "_autocast_to_reduced_precision"),
    *("alias", "detach", "clone", "contiguous", "resolve_conj", "resolve_neg", "lift_fresh_copy", "pin_memory"),
    *("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout", "positive"),
}
"""These give their first argument's elements, at most as another dtype. Dropout gets here only when it is off."""
_RESHAPES = {"aten.view.default", "aten._unsafe_view.default", "aten._reshape_alias.default"}
_ENCODABLE = (Value, bool, int, float, str, type(None), torch.dtype)
ARGUMENT_SIZES = {"repeat_interleave": "repeats", "one_hot": "self"}


def emit(tape: Tape, operator: Operator, named: Mapping[str, Any], forms: list[Form], unpacks: bool) -> list[Value]:
    """`named` has a Value for each tensor and a Symbol for each traced number."""
    name, this = operator.name, named.get("self", named.get("input"))
    if operator.namespace == "aten" and isinstance(this, Value):
        rank = len(this.form.shape)
        if name in CASTS:
            return [tape.cast(this, forms[0].dtype)]
        if operator.target in _RESHAPES:
            operator, named = describe(aten.reshape.default), {"self": this, "shape": named["size"]}
        elif name in ("numpy_T", "mT") or (name in ("matrix_H", "mH") and not this.form.dtype.is_complex):
            batch = max(rank - 2, 0) if name in ("mT", "mH") else 0
            dims = [*range(batch), *reversed(range(batch, rank))]
            operator, named = describe(aten.permute.default), {"self": this, "dims": dims}
        elif name == "select" and isinstance(index := named["index"], Symbol) and _is_data(index):
            return [_select(tape, this, named["dim"] % rank, value_of(tape, index), forms[0])]
    if "train" in named:
        named = {**named, "train": False}
    if "dtype" in operator.types and not any(kind == "Tensor" for kind in operator.types.values()):
        named = {**named, "dtype": forms[0].dtype}  # The default dtype is the process's, and may be another later.
    if any(isinstance(leaf, Symbol) for leaf in leaves(named)):
        operator, named = _with_numbers(tape, operator, dict(named), forms[0])
    args, kwargs = operator.unbind(named)
    given = list(leaves((args, kwargs)))
    values = [leaf for leaf in given if isinstance(leaf, Value)]
    if odd := [type(leaf).__name__ for leaf in given if not isinstance(leaf, _ENCODABLE)]:
        message = f"`{operator.target}` takes a {odd[0]}, which an exported graph cannot hold"
        return [tape.refused(form, message, "write this step with plain tensor operations", values) for form in forms]
    sized = _sized_by_data(operator, named)
    return tape.call(operator.target, args, kwargs, forms, unpacks=unpacks, sized_by_data=sized)


def value_of(tape: Tape, symbol: Symbol) -> Value:
    value = symbol.value
    if value is None or (value.source is not None and value.source.phase > tape.horizon):
        return tape.refused(
            Form(torch.tensor(symbol.plain).dtype, ()),
            "this uses a Python number that an earlier tick or another node computed",
            "keep it in a tensor, and declare that with `annotate.state_tensors` or `annotate.input_tensors`",
        )
    return value


def sizes_from(tape: Tape, sizes: Any) -> Any:
    return map_leaves(Symbol, lambda symbol: tape.number(value_of(tape, symbol), symbol.plain), sizes)


def _is_data(symbol: Symbol) -> bool:
    return symbol.value is None or symbol.value.form.number is None


def _select(tape: Tape, tensor: Value, axis: int, index: Value, form: Form) -> Value:
    size = tape.size(tensor, axis)
    index = tape.reshape(tape.cast(index, torch.int64), [1])
    length = tape.cast(size, torch.int64) if isinstance(size, Value) else tape.literal(torch.tensor(traced(size)))
    index = tape.op("remainder.Tensor", index, length, like=index)
    kept = (*form.shape[:axis], 1, *form.shape[axis:])
    row = tape.op("index_select.default", tensor, axis, index, like=tensor, shape=kept)
    return tape.op("squeeze.dim", row, axis, like=tensor, shape=form.shape)


def _with_numbers(tape: Tape, operator: Operator, named: dict[str, Any], form: Form) -> tuple[Operator, dict[str, Any]]:
    """Traced numbers go in as 0-d tensors wherever an overload takes those: exporters freeze or reject `item`."""
    for scale, scaled in (("alpha", "other"), ("value", "tensor1")):
        if isinstance(named.get(scale), Symbol) and isinstance(tensor := named.get(scaled), Value):
            factor, tensor = tape.cast(value_of(tape, named.pop(scale)), form.dtype), tape.cast(tensor, form.dtype)
            named[scaled] = tape.op("mul.Tensor", tensor, factor, like=tensor)
    numbers = frozenset(name for name, argument in named.items() if isinstance(argument, Symbol))
    if numbers and (other := taking_tensors(operator, numbers)) is not None:
        renamed = dict(zip(operator.types, other.types, strict=True))
        operator, named = other, {renamed[name]: argument for name, argument in named.items()}
        dtype = _number_dtype(named, form)
        for name, argument in named.items():
            if isinstance(argument, Symbol):
                named[name] = tape.cast(value_of(tape, argument), dtype)
            elif isinstance(argument, int | float) and takes_tensor(operator, name):
                named[name] = tape.full([], argument, dtype)
    return operator, sizes_from(tape, named)


def _number_dtype(named: Mapping[str, Any], result: Form) -> torch.dtype:
    """The dtype in which the operation would have used a Python number."""
    if result.dtype != torch.bool:
        return result.dtype
    tensor = next(each for each in named.values() if isinstance(each, Value))
    number = next(each for each in named.values() if isinstance(each, Symbol))
    if tensor.form.dtype.is_floating_point or isinstance(number.plain, float):
        return torch.result_type(torch.empty(1, dtype=tensor.form.dtype), number.plain)
    return torch.bool if isinstance(number.plain, bool) and tensor.form.dtype == torch.bool else torch.int64


def _sized_by_data(operator: Operator, named: Mapping[str, Any]) -> bool:
    if operator.name == "index":
        masks = [each for each in named["indices"] if each and each.form.dtype in (torch.bool, torch.uint8)]
        return any(mask.source is not None for mask in masks)
    if operator.name in ARGUMENT_SIZES:
        sizing = named.get(ARGUMENT_SIZES[operator.name])
        fixed = named.get("output_size") is not None or named.get("num_classes", -1) != -1
        return isinstance(sizing, Value) and sizing.source is not None and not fixed
    return operator.sized_by_data and any(isinstance(each, Value) and each.source for each in leaves(named))
