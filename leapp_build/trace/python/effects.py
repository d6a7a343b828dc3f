"""What a call could do to the program's other objects, for where that call is not made."""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable, Iterator
from types import CoroutineType, FunctionType, GeneratorType, MethodType
from typing import Any

import numpy as np
import torch

from leapp_build.trace.python.fields import fields_of
from leapp_build.trace.python.libraries import role_of_file
from leapp_build.trees import leaves


class Reach(enum.Flag):
    """What can be changed through a value."""

    NOTHING = 0
    ARRAYS = enum.auto()
    OBJECTS = enum.auto()


def reach_of(values: Any, is_old: Callable[[int], bool]) -> Reach:
    """`is_old` tells the objects that something else holds too."""
    found, pending, seen = Reach.NOTHING, [values], set[int]()
    for value in pending:
        kind: Any = type(value)
        if issubclass(kind, torch.Tensor | np.ndarray):
            found |= Reach.ARRAYS
        elif (own := getattr(kind, "_leapp_reach", None)) is not None:
            found |= own(value)
        elif is_program_code(value) or _has_methods(kind):
            return ~Reach.NOTHING
        elif id(value) not in seen and (fields := fields_of(value)) is not None and not isinstance(value, type):
            if is_old(id(value)) and not isinstance(value, tuple | frozenset | enum.Enum):
                return ~Reach.NOTHING
            seen.add(id(value))
            pending += fields.values()
    return found


def program_code_in(arguments: Any) -> Iterator[Any]:
    return filter(is_program_code, leaves(arguments))


def is_program_code(value: Any) -> bool:
    """A function or a suspended one, other than an expression that only gives a value."""
    kind = type(value)
    if kind is functools.partial:
        return any(program_code_in((value.func, value.args, value.keywords)))
    if kind is MethodType:
        return is_program_code(value.__func__)
    if kind not in (FunctionType, GeneratorType, CoroutineType):
        return False
    code = value.__code__ if kind is FunctionType else value.gi_code if kind is GeneratorType else value.cr_code
    is_expression = code.co_name == "<genexpr>" or (code.co_name == "<lambda>" and not code.co_freevars)
    return not is_expression and role_of_file(code.co_filename) == "program"


@functools.lru_cache(maxsize=1024)
def _has_methods(kind: Any) -> bool:
    members = (pair for base in kind.__mro__ for pair in vars(base).items())
    return any(is_program_code(member) for name, member in members if name == "__call__" or name[:2] != "__")
