"""Respells what torch accepts and an exporter does not: negative axes, `...`, no batch, an axis of a scalar."""

from __future__ import annotations

import dataclasses
import re
import string
from collections.abc import Sequence
from typing import Any

import torch

from leapp_build.aten.interpreter import resolve_target
from leapp_build.backends.onnx.translate.promotion import named_arguments, parameters
from leapp_build.ir.graph import Op, Ref, Value

_AXES = ("dim", "dims", "dimension")
_WHOLE_AT_MINUS_ONE = ("aten._weight_norm.default", "aten.norm_except_dim.default")
_POOL = re.compile(r"aten\.(?:avg|max)_pool(\d)d\.default")


def counted_from_front(op: Op, values: Sequence[Value]) -> Op:
    """The TorchScript exporter misreads a negative axis, or adds the rank to a constant that other nodes share."""
    ranks = [len(values[ref.index].shape or ()) for ref in op.refs()]
    if not (op.args and isinstance(op.args[0], Ref) and 0 < ranks[0] == max(ranks)) or op.target in _WHOLE_AT_MINUS_ONE:
        return op
    rank = ranks[0] + op.target.startswith("aten.unsqueeze")

    def counted(name: str, axis: Any) -> Any:
        if isinstance(axis, tuple):
            return tuple(counted(name, each) for each in axis)
        return axis + rank if name in _AXES and isinstance(axis, int) and axis < 0 else axis

    args = tuple(map(counted, parameters(op.target), op.args))
    return dataclasses.replace(op, args=args, kwargs={name: counted(name, each) for name, each in op.kwargs.items()})


def without_ellipses(op: Op, values: Sequence[Value]) -> Op:
    """In ONNX, each `...` of an equation must stand for as many axes as the others."""
    if op.target != "aten.einsum.default" or "..." not in op.args[0]:
        return op
    equation, operands, *rest = op.args
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms, free = left.split(","), "".join(letter for letter in string.ascii_letters if letter not in equation)
    spans = [
        len(values[ref.index].shape or ()) - len(term.replace("...", ""))
        for term, ref in zip(terms, operands, strict=True)
    ]
    shared = free[: max(spans)]
    if not arrow:
        right = "..." + "".join(sorted(letter for letter in left if letter.isalpha() and left.count(letter) == 1))
    terms = [term.replace("...", shared[len(shared) - span :]) for term, span in zip(terms, spans, strict=True)]
    return dataclasses.replace(op, args=(f"{','.join(terms)}->{right.replace('...', shared)}", operands, *rest))


def lacks_a_batch(op: Op, values: Sequence[Value]) -> bool:
    pool = _POOL.fullmatch(op.target)
    return pool is not None and len(values[op.args[0].index].shape or ()) == int(pool[1]) + 1


def without_kept_axes(op: Op) -> Op | None:
    """A reduction over all axes, as one that drops them. The exporters overlook `keepdim` where no axis is named."""
    given = named_arguments(op)
    if not given.get("keepdim") or given.get("dim") not in (None, ()) or not op.outputs[0].shape:
        return None
    given["keepdim"] = False
    args = tuple(given.pop(name) for name in list(given)[: len(op.args)])
    return Op(op.target, args, given, tuple(Value(each.dtype, ()) for each in op.outputs), op.unpacks)


def names_an_axis_of_a_scalar(op: Op, values: Sequence[Value]) -> bool:
    """torch accepts `dim=0` on a 0-d tensor, as if its shape were `[1]`. ONNX does not."""
    if any(each.shape != () for each in (*(values[ref.index] for ref in op.refs()), *op.outputs)):
        return False
    given = named_arguments(op)
    return any(given.get(name, 0) not in (None, ()) for name in _AXES if name in parameters(op.target))


def on_one_element(target: str, *args: Any, **kwargs: Any) -> Any:
    result = resolve_target(target)(*(x.reshape(1) if isinstance(x, torch.Tensor) else x for x in args), **kwargs)
    return result.reshape(()) if isinstance(result, torch.Tensor) else [each.reshape(()) for each in result]
