"""The private parts of TorchScript and `torch.export` that reading and writing their files needs."""

from __future__ import annotations

import math
import operator

import torch


def operator_name(target: object) -> str | None:
    """What `resolve_target` turns back into `target`; None for anything else, such as control flow."""
    if isinstance(target, torch._ops.OpOverload):
        return str(target)
    name = getattr(target, "__name__", "")
    return next((f"{home.__name__}.{name}" for home in (operator, math, torch) if vars(home).get(name) is target), None)


def writes_in_place(target: object) -> bool:
    return isinstance(target, torch._ops.OpOverload) and target._schema.is_mutable
