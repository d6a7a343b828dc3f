"""The results that torch leaves open. Its own kernels differ on them, so no model can be held to one."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import torch

from leapp_build.aten.interpreter import resolve_arguments
from leapp_build.ir.graph import Graph, Op, Ref

_RANKS = {"topk", "kthvalue", "median", "nanmedian", "mode"}
_CASTS = {"to", "_to_copy", "type_as", "copy"}
_WEIGHTED = re.compile(r"upsample_(bi|tri|linear)|grid_sampler|scaled_dot_product")
_LAPACK = re.compile(r"svd|eig|qr$|solve|inv|det$|cholesky|lstsq|matrix_(exp|rank)|cond$")


def first_left_open(graph: Graph, values: Sequence[Any], result: Ref, hides_nan: bool) -> tuple[int, str] | None:
    """The first operation behind `result` that torch leaves open on these values, and what it leaves open."""
    needed, end, found = {result.index}, len(values), None
    for index, op in reversed(list(enumerate(graph.ops))):
        end -= len(op.outputs)
        if used := [place for place in range(len(op.outputs)) if end + place in needed]:
            needed.update(ref.index for ref in op.refs())
            if reason := _left_open(op, values, values[end : end + len(op.outputs)], used, hides_nan):
                found = index, reason
    return found


def _left_open(op: Op, values: Sequence[Any], results: Sequence[Any], used: Sequence[int], hides_nan: bool) -> str:
    name, (args, _) = op.target.split(".")[1], resolve_arguments(op, values)
    operands = [each for each in args if isinstance(each, torch.Tensor)]
    if name in _RANKS and 1 in used and _has_ties(operands[0], results[0]):
        return "which of several equal values it picks"
    if name in _CASTS and not results[0].is_floating_point() and results[0].dtype != torch.bool:
        source = operands[-1 if name == "copy" else 0]
        if source.is_floating_point() and (source.trunc() != results[0]).any():
            return "what integer a NaN, an infinity or a number out of range becomes"
    if _LAPACK.search(name) and not hides_nan:
        return "its result for a matrix that is singular, has equal eigenvalues or is not finite"
    return ""


def spreads_as_it_likes(op: Op, operands: Sequence[torch.Tensor]) -> bool:
    """Whether it has a NaN or an infinity that torch's kernels may or may not multiply by a weight of zero, or drop."""
    return bool(_WEIGHTED.search(op.target)) and not all(each.isfinite().all() for each in operands)


def _has_ties(x: torch.Tensor, picked: torch.Tensor) -> bool:
    """Whether a value that was picked occurs more than once."""
    distinct, counts = x.double().nan_to_num(torch.inf).unique(return_counts=True)
    return bool(torch.isin(picked.double().nan_to_num(torch.inf), distinct[counts > 1]).any())
