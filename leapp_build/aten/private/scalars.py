"""Lets a traced number reach a function mode where an older torch's parser insists on a Python number."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

_CLAMPS = ("clamp", "clamp_", "clamp_min", "clamp_min_", "clamp_max", "clamp_max_", "clip", "clip_")
_FUNCTIONS = ("arange", "full", "full_like", "linspace", *_CLAMPS)
_METHODS = ("new_full", "fill_", "masked_fill", "masked_fill_", *_CLAMPS)


class _Probe:
    @classmethod
    def __torch_function__(cls, *_: Any, **__: Any) -> None:
        return None


def _parser_hands_over() -> bool:
    try:
        torch.arange(_Probe())  # type: ignore[call-overload]
    except TypeError:
        return False
    return True


_HANDS_OVER = _parser_hands_over()


def functions_taking(kind: type) -> dict[Any, dict[str, Any]]:
    """By owner, versions of the common functions that take a `kind`, which has `__torch_function__`, for a number."""
    owners = {} if _HANDS_OVER else {torch: _FUNCTIONS, torch.Tensor: _METHODS}
    return {
        owner: {name: _handing_over(getattr(owner, name), kind) for name in names} for owner, names in owners.items()
    }


class _HandingOver:
    """Equal to the original, as modes look the function that they are given up in tables."""

    def __init__(self, original: Callable[..., Any], kind: type) -> None:
        self._original, self._kind, self.__name__ = original, kind, original.__name__
        torch.jit._builtins._register_builtin(self, f"aten::{self.__name__}")  # So that TorchScript still compiles it.

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else functools.partial(self, instance)

    def __eq__(self, other: object) -> bool:
        return other is self or other is self._original

    def __hash__(self) -> int:
        return hash(self._original)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if numbers := [each for each in (*args, *kwargs.values()) if type(each) is self._kind]:
            return torch.overrides.handle_torch_function(self, numbers, *args, **kwargs)
        return self._original(*args, **kwargs)


_handing_over = functools.cache(_HandingOver)  # TorchScript knows each by its id, so none may die.
