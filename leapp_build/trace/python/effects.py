"""What a call could do to the program's other objects, for where that call is not made."""

from __future__ import annotations

import dis
import enum
import functools
from collections.abc import Callable, Iterator
from types import CodeType, CoroutineType, FunctionType, GeneratorType, MethodType
from typing import Any

import numpy as np
import torch

from leapp_build.trace.python.definitions import names_in
from leapp_build.trace.python.fields import fields_of, has_fields
from leapp_build.trace.python.heap import Snapshot
from leapp_build.trace.python.libraries import role_of_file
from leapp_build.trees import leaves

_OF_CODE = ("__code__", "__globals__")
_WRITE_INTO_ARRAYS = ("copyto", "fill", "partition", "put", "resize", "sort")
_CHANGE_OTHER_OBJECTS = (
    *("add", "append", "appendleft", "clear", "discard", "extend", "insert", "pop", "popleft", "remove", "reverse"),
    *("rotate", "setattr", "setdefault", "update", "heappush", "heappop", "load_state_dict"),
)


class Reach(enum.Flag):
    """What can be changed through a value."""

    NOTHING = 0
    ARRAYS = enum.auto()
    RECORDS = enum.auto()
    """Containers and objects that were made in the tick, which a variable may hold too."""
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
            found |= Reach.RECORDS if fields and has_fields(value) and value is not values else Reach.NOTHING
            seen.add(id(value))
            pending += fields.values()
    return found


def program_code_in(arguments: Any) -> Iterator[Any]:
    """An object that can be called counts as its `__call__`."""
    return filter(
        is_program_code, (each if is_program_code(each) else type(each).__call__ for each in leaves(arguments))
    )


def changing_code_in(arguments: Any, start: Snapshot) -> Iterator[Any]:
    """Other than what only reads, formats or prints, as far as its own code shows."""
    for each in program_code_in(arguments):
        classes = (content.holder for content in start.contents.values() if isinstance(content.holder, type))
        function = getattr(each, "__func__", each)
        frame = getattr(each, "gi_frame", None)
        code, names = (frame.f_code, frame.f_globals) if frame else (getattr(function, key, None) for key in _OF_CODE)
        if code is None or names is None or _stores(code):
            yield each
            continue
        callees = {name for own in (names, *map(vars, classes)) for name, item in own.items() if is_program_code(item)}
        if any(name in callees or changes_its_owner(name) for name in names_in(code)):
            yield each


def changes_its_owner(method: str) -> bool:
    """Of Python's containers, of modules, of arrays and of tensors."""
    return method in _CHANGE_OTHER_OBJECTS or writes_into_array(method)


def writes_into_array(method: str) -> bool:
    return method in _WRITE_INTO_ARRAYS or method.endswith("_")


def _stores(code: CodeType) -> bool:
    inner = (each for each in code.co_consts if isinstance(each, CodeType))
    found = (each for each in dis.get_instructions(code) if each.opname.startswith(("STORE_", "DELETE_", "INPLACE_")))
    in_place = any(each.opname == "BINARY_OP" and each.argrepr.endswith("=") for each in dis.get_instructions(code))
    return in_place or any("FAST" not in each.opname for each in found) or any(map(_stores, inner))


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
