"""What each kind of Python object holds, and how to set that without running any of the program's code."""

from __future__ import annotations

import collections
import ctypes
import enum
import functools
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from types import (
    BuiltinFunctionType,
    CellType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, TypeVar

import numpy as np
import torch

from leapp_build.aten.private.modules import module_fields, set_module_field
from leapp_build.trace.frames import is_our_file
from leapp_build.trace.numpy import bridge, rotation
from leapp_build.trace.python.libraries import keeps_state_in_attributes, role_of_file
from leapp_build.trace.warp import arrays as warp_arrays

MISSING: Any = type("Missing", (), {"__repr__": lambda _: "unset"})()
SEQUENCES = (list, collections.deque)
CAPTURED = "\0"
"""Stands before the name of a variable, as the key of a function's cell."""
Key = Any
"""An attribute's name, a position, or a 1-tuple of a dict's key or a set's member."""
_COMPILED_METHODS = (BuiltinFunctionType, MethodWrapperType)
FROZEN = (tuple, frozenset, MethodType, *_COMPILED_METHODS, functools.partial)
_NOT_LOOKED_INTO = (enum.Enum, ModuleType, np.ndarray, np.generic, *ctypes.Structure.__mro__[1:-1])
_DEFAULTS = ("__defaults__", "__kwdefaults__")
_BUILT_IN = {
    object: ("__class__",),
    FunctionType: _DEFAULTS,
    BaseException: ("args",),
    collections.defaultdict: ("default_factory",),
}
"""The fields that are in no `__dict__`."""
_MOST_TEXTS = 1024
_IN_PYTHON = 1 << 9
_TEXTS: dict[Any, Any] = {}
CONTAINERS = (*SEQUENCES, dict, set)
_Result = TypeVar("_Result")


def _by_class(function: Callable[[Any], _Result]) -> Callable[[Any], _Result]:
    return functools.lru_cache(maxsize=4096)(function)


@dataclass(frozen=True, eq=False)
class Globals:
    """A module's variables, as one holder. Only those that running code names are looked into."""

    names: dict[str, Any]


def fields_of(holder: Any) -> dict[Key, Any] | None:
    """None for what cannot be looked into, or has nothing inside."""
    kind: Any = type(holder)
    if kind is CellType:
        try:
            return {"cell_contents": holder.cell_contents}
        except ValueError:
            return {}
    if kind is Globals:
        # While a node runs, the recorder's `len` is among them.
        return {name: value for name, value in holder.names.items() if not _is_special(name) and name != "len"}
    if _holds_objects(holder):
        return dict(enumerate(holder.flat if holder.dtype.kind == "O" else map(_one_text, holder.flat)))
    if issubclass(kind, torch.nn.Module):
        return module_fields(holder)
    if issubclass(kind, type):
        if not is_programs_class(holder):
            return None
        if issubclass(holder, enum.Enum):
            return {}
        return {name: item for name, item in vars(holder).items() if _is_data(name, item)}
    if warp_arrays.is_struct(holder):
        return {name: vars(holder)[name] for name in holder._cls.vars}
    if rotation.is_compiled(kind):
        return rotation.compiled_fields(holder)
    if kind is MethodType or (kind in _COMPILED_METHODS and _has_methods_that_change(holder.__self__)):
        return {"__self__": holder.__self__}
    if issubclass(kind, enum.Enum):
        return {name: item for name, item in vars(holder).items() if name[:1] != "_" or name[-1:] != "_"}
    if kind is functools.partial:
        return {"func": holder.func, "args": holder.args, "keywords": holder.keywords}
    if kind is FunctionType:
        if is_our_file((code := holder.__code__).co_filename):
            return None
        cells = zip((f"{CAPTURED}{name}" for name in code.co_freevars), holder.__closure__ or (), strict=True)
        return {**vars(holder), **dict(cells), **_those_set(holder, _DEFAULTS)}
    fields: dict[Key, Any] | None = None
    if issubclass(kind, (*SEQUENCES, tuple)):
        fields = dict(enumerate(base_of(kind).__iter__(holder)))
    elif issubclass(kind, dict):
        fields = {(key,): item for key, item in base_of(kind).items(holder)}
        fields |= _those_set(holder, ("default_factory",) if issubclass(kind, collections.defaultdict) else ())
    elif issubclass(kind, set | frozenset):
        fields = {(member,): member for member in holder}
    if (slots := _slots_of(kind)) is not None:
        if fields is None:
            fields = {"__class__": kind} | ({"args": holder.args} if issubclass(kind, BaseException) else {})
        fields |= _own_dict(holder)
        fields |= {name: item for name, slot in slots.items() if (item := _slot_value(slot, holder)) is not MISSING}
    return fields


def has_fields(value: Any) -> bool:
    """Whether it is an object whose fields can be set."""
    return not isinstance(value, FROZEN) and fields_of(value) is not None


def put(holder: Any, key: Key, value: Any) -> None:
    """Set a field, or remove it with MISSING, without running any of the program's code."""
    kind: Any = type(holder)
    if kind is np.ndarray:
        holder[np.unravel_index(key, holder.shape)] = value
    elif type(key) is int:
        base_of(kind).__setitem__(holder, key, value)
    elif type(key) is tuple:
        base_of(kind).__setitem__(holder, key[0], value)
    elif issubclass(kind, torch.nn.Module):
        set_module_field(holder, key, *([] if value is MISSING else [value]))
    elif warp_arrays.is_struct(holder):
        warp_arrays.set_field(holder, key, value, bridge.plain(value))
    elif rotation.is_compiled(kind):
        rotation.set_compiled_field(holder, key, value)
    elif issubclass(kind, type):
        type.__delattr__(holder, key) if value is MISSING else type.__setattr__(holder, key, value)
    elif kind is CellType or key in (_slots_of(kind) or ()) or _is_built_in(kind, key):
        object.__delattr__(holder, key) if value is MISSING else object.__setattr__(holder, key, value)
    else:
        names = holder.names if kind is Globals else _own_dict(holder)
        names.pop(key) if value is MISSING else names.update({key: value})


def _is_built_in(kind: type, key: Key) -> bool:
    return any(key in names and issubclass(kind, base) for base, names in _BUILT_IN.items())


def _those_set(holder: Any, names: Iterable[str]) -> dict[str, Any]:
    return {name: item for name in names if (item := getattr(holder, name)) is not None}


def _is_special(name: str) -> bool:
    return name[:2] == "__" == name[-2:]


def _has_methods_that_change(owner: Any) -> bool:
    return isinstance(owner, CONTAINERS) or (hasattr(type(owner), "__next__") and not hasattr(owner, "write"))


def _one_text(item: Any) -> Any:
    """An array makes a new object on each read, which would pass for a change."""
    return _TEXTS.setdefault(item, item)


@_by_class
def base_of(kind: Any) -> Any:
    bases = (collections.OrderedDict, *CONTAINERS, tuple)
    return next((base for base in bases if issubclass(kind, base)), None)


@_by_class
def _slots_of(kind: type) -> dict[str, Any] | None:
    """None unless the instances keep their state in attributes."""
    module = str(kind.__module__)
    plain = kind is SimpleNamespace or module in ("argparse", "collections") or vars(kind).get("holds_state", False)
    in_python = [each for each in kind.__mro__[:-1] if each.__flags__ & _IN_PYTHON]
    has_attributes = kind.__dictoffset__ or all("__slots__" in vars(each) for each in kind.__mro__[:-1])
    plain |= kind in in_python and bool(has_attributes) and keeps_state_in_attributes(module)
    if issubclass(kind, _NOT_LOOKED_INTO) or not (plain or is_programs_class(kind)):
        return None
    members = (pair for each in in_python if "__slots__" in vars(each) for pair in vars(each).items())
    return {name: item for name, item in members if type(item) is MemberDescriptorType and not name.startswith("__")}


@_by_class
def is_programs_class(kind: type) -> bool:
    module = sys.modules.get(kind.__module__) if isinstance(kind.__module__, str) else None
    if module is not None and hasattr(module, "__file__"):
        return is_programs(vars(module))
    return kind.__module__ == "__main__" or (module is None and bool(kind.__flags__ & _IN_PYTHON))


def is_programs(names: dict[str, Any]) -> bool:
    path = names.get("__file__")
    return isinstance(path, str) and path.endswith((".py", ".pyc")) and role_of_file(path) == "program"


def _is_data(name: str, item: Any) -> bool:
    return not (name.startswith(("__", "_abc_")) or hasattr(type(item), "__get__"))


def has_unseen_items(value: Any) -> bool:
    """A matrix, one record of a structured array, or a long array of texts. Their items are not followed one by one."""
    is_long_text = type(value) is np.ndarray and value.dtype.kind in "US" and value.size > _MOST_TEXTS
    return is_long_text or issubclass(type(value), np.matrix | np.void)


def holds_numbers(value: Any) -> bool:
    is_array = issubclass(type(value), torch.Tensor | np.ndarray)
    return not (_holds_objects(value) or has_unseen_items(value)) if is_array else warp_arrays.holds_numbers(value)


def _holds_objects(value: Any) -> bool:
    return type(value) is np.ndarray and value.dtype.kind in "OUS" and not has_unseen_items(value)


def _own_dict(holder: Any) -> dict[str, Any]:
    try:
        found = object.__getattribute__(holder, "__dict__")
    except AttributeError:
        return {}
    return found if type(found) is dict else {}


def _slot_value(slot: Any, holder: Any) -> Any:
    try:
        return slot.__get__(holder)
    except AttributeError:
        return MISSING
