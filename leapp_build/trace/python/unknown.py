"""What stands for a value that no graph can know: a clock's reading, a log, the result of a call that was not made.

Whatever is computed from it is unknown too. It does no harm unless it reaches an output, or decides one.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from leapp_build.errors import Diagnostic
from leapp_build.trace.python.stops import Refusal
from leapp_build.trace.recorder.core import Recorder
from leapp_build.trees import array_like_members, leaves

_OPERATORS = (
    "add",
    "sub",
    "mul",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "matmul",
    "and",
    "or",
    "xor",
    "lshift",
    "rshift",
)
_ABSORBED = (
    *_OPERATORS,
    *(f"r{name}" for name in _OPERATORS),
    *("lt", "le", "gt", "ge", "eq", "ne", "neg", "pos", "abs", "invert", "round", "floor", "ceil", "trunc", "divmod"),
    *("getitem", "setitem", "delitem", "setattr", "delattr", "call", "enter", "next", "copy", "deepcopy"),
)


class Unknown:
    __slots__ = ("_leapp_member", "_leapp_refusal")
    is_any_tensor = True
    """An annotation takes it as a port's value, which a further run of the tick does not look at."""

    def __init__(self, problem: Diagnostic, certain: bool = True, exists: bool = False) -> None:
        """If it `exists`, it is known not to be None, though what is taken from it may be."""
        object.__setattr__(self, "_leapp_refusal", (problem, certain))
        object.__setattr__(self, "_leapp_member", Unknown(problem, certain) if exists else self)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return self._leapp_member

    def __bool__(self) -> bool:
        if Recorder.active is None or Recorder.active.paths is None:
            raise refusal_of(self)
        return Recorder.active.paths.guess(*self._leapp_refusal)

    def __contains__(self, item: object) -> bool:
        return bool(self)

    def __exit__(self, *exception: object) -> None:
        return None

    def __repr__(self) -> str:
        return "<unknown>"

    def __format__(self, spec: str) -> str:
        return repr(self)

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        found, name = first_unknown((args, kwargs)), getattr(function, "__name__", "")
        assert found is not None
        in_place = name.startswith(("__i", "__setitem")) or (name.endswith("_") and not name.endswith("__"))
        if in_place or "out" in (kwargs or ()):
            raise refusal_of(found)
        return found

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if "out" in kwargs or method == "at":
            raise refusal_of(self)
        return self


def refusal_of(unknown: Unknown) -> Refusal:
    problem, certain = unknown._leapp_refusal
    return Refusal(problem, certain)


def exists(unknown: Unknown) -> bool:
    return unknown._leapp_member is not unknown


def first_unknown(values: Any) -> Unknown | None:
    return next((each for each in leaves(values, _members) if type(each) is Unknown), None)


def _members(value: Any) -> Any:
    return None if type(value) is Unknown else array_like_members(value)


def _refuse(self: Unknown, *args: Any, **kwargs: Any) -> NoReturn:
    raise refusal_of(self)


def _absorb(self: Unknown, *args: Any, **kwargs: Any) -> Any:
    return self._leapp_member


_METHODS: dict[str, Callable[..., Any]] = dict.fromkeys(_ABSORBED, _absorb)
_METHODS |= dict.fromkeys(("iter", "len", "index", "int", "float", "complex", "hash", "array", "fspath"), _refuse)
for _name, _method in _METHODS.items():
    setattr(Unknown, f"__{_name}__", _method)
