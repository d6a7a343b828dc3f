"""What stands for a value that no graph can know: a clock's reading, a log, the result of a call that was not made.

Whatever is computed from it is unknown too. It does no harm unless it reaches an output, or decides one.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from leapp_build.errors import Diagnostic
from leapp_build.trace.frames import user_location
from leapp_build.trace.python.readings import Field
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
    *("getitem", "setitem", "delitem", "delattr", "call", "enter", "next", "copy", "deepcopy"),
)


class Unknown:
    __slots__ = ("_leapp_field", "_leapp_member", "_leapp_refusal")
    is_any_tensor = True
    """An annotation takes it as a port's value, which a further run of the tick does not look at."""

    def __init__(
        self, problem: Diagnostic, certain: bool = True, exists: bool = False, field: Field | None = None
    ) -> None:
        """If it `exists`, it is known not to be None, though what is taken from it may be."""
        object.__setattr__(self, "_leapp_refusal", (problem, certain))
        object.__setattr__(self, "_leapp_field", field)
        object.__setattr__(self, "_leapp_member", Unknown(problem, certain) if exists or field else self)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if self._leapp_field is None:
            return self._leapp_member
        (problem, certain), field = self._leapp_refusal, self._leapp_field.child(name)
        if field.path in field.taken:
            return copy.copy(field.taken[field.path].value)
        message = problem.message.replace(f"`{self._leapp_field.name}`", f"`{field.name}`", 1)
        problem = replace(problem, message=message, where=user_location() or problem.where)
        if Recorder.active is not None and Recorder.active.paths is not None:
            Recorder.active.paths.note_field(problem, field)
        return Unknown(problem, certain, field=field)

    def __setattr__(self, name: str, value: Any) -> None:
        if self._leapp_field is not None:
            self._leapp_field.stored.add((*self._leapp_field.path, name))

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
    field = unknown._leapp_field
    return unknown._leapp_member is not unknown and not (field and field.path)


def is_compiled(unknown: Unknown) -> bool:
    return unknown._leapp_field is not None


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
