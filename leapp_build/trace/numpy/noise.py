"""NumPy's random numbers. Each draw is shown to the recorder as one of torch's, which it refuses to export."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from leapp_build.trace.numpy import bridge, memory
from leapp_build.trace.numpy.follow import is_followed, natively
from leapp_build.trace.numpy.reentrancy import hooked, own_work
from leapp_build.trace.recorder import hooks

_NOT_DRAWS = {"get_state", "seed", "set_state", "spawn"}


def _draw(native: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if not is_followed(args, kwargs):
        return natively(native, args, kwargs)
    name = f"`numpy.random.{native.__name__}`"
    with own_work():
        bridge.escape((args, kwargs), name)
        drawn = natively(native, args, kwargs)
        noise = torch.rand((), generator=torch.Generator())
        if isinstance(drawn, np.ndarray) and memory.is_numeric(drawn):
            values = drawn.copy()
            memory.shared(drawn)[0].copy_(noise)
            memory.refine(drawn, values)
        else:
            hooks.escaped(noise, name)
    return drawn


def method_replacements(generator: type) -> dict[str, Any]:
    methods = {name: each for name, each in vars(generator).items() if callable(each) and not name.startswith("_")}
    return {name: hooked(each, _draw) for name, each in methods.items() if name not in _NOT_DRAWS}


def function_replacements() -> dict[Callable[..., Any], Callable[..., Any]]:
    """For `np.random.normal` and the like, which are bound methods of one hidden `RandomState`."""
    names = (vars(np.random.RandomState).keys() & np.random.__all__) - _NOT_DRAWS
    return {(bound := getattr(np.random, name)): hooked(bound, _draw) for name in names}
