"""The functions of Python's `random`, where the user's own code calls them. Libraries use them for names and delays."""

from __future__ import annotations

import functools
import math
import random
from collections.abc import Callable
from typing import Any

import torch

from leapp_build.ir.noise import NORMAL, UNIFORM
from leapp_build.trace.frames import is_user_file, stack
from leapp_build.trace.noise.draws import in_tick, standard_noise
from leapp_build.trace.numpy.reentrancy import own_work
from leapp_build.trace.recorder import hooks

_Noise = Callable[[str], Any]
_WITHOUT_FORMULA = (
    *("betavariate", "choice", "choices", "expovariate", "gammavariate", "getrandbits", "lognormvariate"),
    *("paretovariate", "randbytes", "sample", "shuffle", "triangular", "vonmisesvariate", "weibullvariate"),
)


def _randrange(noise: _Noise, start: Any, stop: Any = None, step: Any = 1) -> Any:
    start, stop = (0, start) if stop is None else (start, stop)
    return start + step * math.floor(noise(UNIFORM) * -((start - stop) // step))


_FORMULAS: dict[str, Callable[..., Any]] = {
    "random": lambda noise: noise(UNIFORM),
    "uniform": lambda noise, a, b: a + (b - a) * noise(UNIFORM),
    **dict.fromkeys(("gauss", "normalvariate"), lambda noise, mu=0.0, sigma=1.0: mu + noise(NORMAL) * sigma),
    "randrange": _randrange,
    "randint": lambda noise, a, b: _randrange(noise, a, b + 1),
}
_NATIVE: dict[str, Callable[[random.Random], float]] = {
    UNIFORM: random.Random.random,
    NORMAL: functools.partial(random.Random.gauss, mu=0.0, sigma=1.0),
}


def _hooked(name: str, native: Callable[..., Any], bound: bool) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        if not (in_tick() and is_user_file(next(stack()).f_code.co_filename)):
            return native(*args, **kwargs)
        generator, rest = (native.__self__, args) if bound else (args[0], args[1:])  # type: ignore[attr-defined]

        def noise(kind: str) -> Any:
            def fresh() -> torch.Tensor:
                return torch.tensor(_NATIVE[kind](generator), dtype=torch.float64)

            with own_work():
                return standard_noise(kind, torch.zeros(()), torch.float64, fresh, f"random.{name}").item()

        if name in _FORMULAS:
            return _FORMULAS[name](noise, *rest, **kwargs)
        hooks.escaped(torch.as_tensor(noise(UNIFORM)), f"`random.{name}`, a draw that cannot become a noise input")
        return native(*args, **kwargs)

    return functools.update_wrapper(call, native, updated=())


def method_replacements() -> dict[str, Any]:
    return {name: _hooked(name, getattr(random.Random, name), False) for name in (*_FORMULAS, *_WITHOUT_FORMULA)}


def function_replacements() -> dict[Callable[..., Any], Callable[..., Any]]:
    """They are bound methods of one hidden `Random`."""
    return {(each := getattr(random, name)): _hooked(name, each, True) for name in (*_FORMULAS, *_WITHOUT_FORMULA)}
