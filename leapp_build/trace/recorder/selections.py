"""A selection by a traced mask, with one size on each path, for code that loops over it or needs that size."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from leapp_build.aten.private.dispatch import DispatchMode
from leapp_build.trace.recorder.core import Recorder
from leapp_build.trace.recorder.operators import Dispatch, describe

MOST_ELEMENTS = 64
"""Of such a mask. Each count is a path."""
_UNBOUND = ("aten.nonzero_numpy.default", "aten.where.default")
_FIND = ("aten.nonzero.default", "aten.argwhere.default", *_UNBOUND)


def with_fixed_sizes(recorder: Recorder, dispatch: Dispatch) -> Dispatch:
    """Once the explorer asks for it, `dispatch` gets operations of fixed sizes in place of a selection."""

    def is_small(mask: Tensor) -> bool:
        is_plain = mask.dim() and 0 < mask.numel() <= MOST_ELEMENTS and not recorder.memory.varies(mask)
        return bool(is_plain and recorder.is_traced(mask))

    def places(mask: Tensor) -> list[Tensor]:
        """Along each axis. The place of the true element numbered `n` is how many counts so far are at most `n`."""
        assert recorder.paths is not None
        with DispatchMode(dispatch):
            truths, size = (mask != 0).flatten().long(), mask.numel()
            total = truths.sum()
            ranks = torch.arange(size, device=mask.device).unsqueeze(1)
            flat = (truths.cumsum(0) <= ranks).sum(1).clamp(max=size - 1)
        count = recorder.paths.choose(recorder.memory.read(total), range(size))
        with DispatchMode(dispatch):
            found, flat = [], flat[: size if count is None else count].clone()
            for length in reversed(mask.shape[1:]):
                found.append(flat % length)
                flat = flat // length
        return [flat, *reversed(found)]

    def handler(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if recorder.paths is None or not recorder.paths.fixes_sizes or recorder.paused:
            return dispatch(op, args, kwargs)
        operator = describe(op)
        if operator.target in _FIND and is_small(args[0]):
            found = places(args[0])
            with DispatchMode(dispatch):
                return found if operator.target in _UNBOUND else torch.stack(found, 1)
        if operator.name == "masked_select" and args[0].shape == args[1].shape:
            return handler(torch.ops.aten.index.Tensor, (args[0], [args[1]]), {})
        if operator.name == "index" or (operator.name.startswith("index_put") and args[2].dim()):
            is_mask = (each is not None and each.dtype == torch.bool and is_small(each) for each in args[1])
            parts = [places(each) if mask else [each] for each, mask in zip(args[1], is_mask, strict=True)]
            args = args[0], [each for part in parts for each in part], *args[2:]
        return dispatch(op, args, kwargs)

    return handler
