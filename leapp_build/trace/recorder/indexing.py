"""`tensor[...]` where a size or an index varies. torch's own indexing takes short cuts that hold for one size alone."""

from __future__ import annotations

from typing import Any

import torch

from leapp_build.trace.recorder.numbers import TracedNumber
from leapp_build.trees import leaves

aten = torch.ops.aten


def index_parts(index: Any) -> list[Any]:
    parts = index if isinstance(index, tuple) else (index,)
    return [*leaves([(part.start, part.stop, part.step) if isinstance(part, slice) else part for part in parts])]


def get_item(tensor: torch.Tensor, index: Any) -> torch.Tensor:
    view, indices = _narrow(tensor, index)
    found: torch.Tensor = aten.index.Tensor(view, indices) if indices else view
    return found


def set_item(tensor: torch.Tensor, index: Any, value: Any) -> None:
    view, indices = _narrow(tensor, index)
    if type(value) is TracedNumber:
        value = value.tensor.to(tensor.dtype)
    elif not isinstance(value, torch.Tensor):
        value = torch.tensor(value, dtype=tensor.dtype)
    if indices:
        aten.index_put_.default(view, indices, value.to(tensor.device))
        return
    while value.dim() > view.dim():
        value = value.squeeze(0)
    view.copy_(value)


def _narrow(tensor: torch.Tensor, index: Any) -> tuple[torch.Tensor, list[torch.Tensor | None]]:
    parts = [_as_tensor(part) for part in (index if isinstance(index, tuple) else (index,))]
    skipped = tensor.dim() - sum(map(_axes_taken, parts))
    axis, indices = 0, list[torch.Tensor | None]()
    for part in parts:
        if isinstance(part, torch.Tensor) and (part.dim() or part.dtype == torch.bool):
            if part.dim() == 0:
                tensor, part = tensor.unsqueeze(axis), part.reshape(1)
            indices.append(part)
            axis += _axes_taken(part)
            continue
        kept = skipped if part is Ellipsis else int(part is None or isinstance(part, slice))
        if part is None:
            tensor = tensor.unsqueeze(axis)
        elif isinstance(part, slice):
            bounds = [_as_number(each) for each in (part.start, part.stop, part.step)]
            if any(each is not None for each in bounds):
                tensor = aten.slice.Tensor(tensor, axis, *bounds[:2], 1 if bounds[2] is None else bounds[2])
        elif part is not Ellipsis:
            tensor = tensor.select(axis, _as_number(part))
        axis += kept
        indices += [None] * kept
    while indices and indices[-1] is None:
        indices.pop()
    return tensor, indices


def _as_tensor(part: Any) -> Any:
    sequence = isinstance(part, list | tuple | range | bool) or getattr(part, "ndim", 0) > 0
    return torch.tensor(part) if sequence and not isinstance(part, torch.Tensor) else part


def _as_number(part: Any) -> Any:
    return part.item() if isinstance(part, torch.Tensor) else part


def _axes_taken(part: Any) -> int:
    if isinstance(part, torch.Tensor) and part.dtype in (torch.bool, torch.uint8):
        return part.dim()
    return int(part is not None and part is not Ellipsis)
