"""The ways to an object that lead through no field: methods' closures, imports, caches and weak references."""

from __future__ import annotations

import dis
import functools
import gc
import sys
import weakref
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import torch

from leapp_build.trace.python.libraries import role_of_file

CACHE = type(functools.cache(len))
_IMPORT = dis.opmap["IMPORT_NAME"]


def methods_of(kind: type) -> Iterator[FunctionType]:
    """Those of its own that could keep something between calls, in a closure, a default or an attribute."""
    pending = list(vars(kind).values())
    for member in pending:
        if type(member) is property:
            pending += [member.fget, member.fset]
        elif type(member) in (staticmethod, classmethod):
            pending.append(member.__func__)
        elif type(member) is FunctionType:
            attributes, has_cells = vars(member), member.__code__.co_freevars not in ((), ("__class__",))
            if (inner := attributes.get("__wrapped__")) is not None and not any(inner is each for each in pending):
                pending.append(inner)
            if has_cells or attributes or member.__defaults__ or member.__kwdefaults__:
                yield member


def imported_by(code: CodeType, names: dict[str, Any]) -> list[ModuleType]:
    """The loaded modules that its own `import` statements may name. `names` are its globals."""
    if code.co_name == "<module>" or not _imports(code):
        return []
    steps = str(names.get("__package__") or "").split(".")
    packages = [".".join(steps[:count]) for count in range(len(steps) + 1)]
    wanted = (f"{package}.{name}".strip(".") for package in packages for name in ("", *code.co_names))
    return [module for name in wanted if type(module := sys.modules.get(name)) is ModuleType]


def referent_of(value: Any) -> Any:
    """What a weak reference stands for, else None."""
    if type(value) is weakref.ref:
        return value()
    try:
        return getattr(value.__repr__, "__self__", None) if type(value) in weakref.ProxyTypes else None
    except ReferenceError:
        return None


def attached_to(array: Any) -> list[Any]:
    """Its own attributes, and a tensor's gradient."""
    if not isinstance(array, torch.Tensor | np.ndarray):
        return []
    own = getattr(array, "__dict__", None)
    if not own and type(array) in (torch.Tensor, torch.nn.Parameter):
        own = None  # A network would add an empty dict for each of its weights to every snapshot.
    return [own, array.grad if isinstance(array, torch.Tensor) and array.is_leaf else None]


def cached_codes(value: Any) -> list[CodeType]:
    """That of the function, if the value is a cache around one."""
    code = getattr(getattr(value, "__wrapped__", None), "__code__", None) if type(value) is CACHE else None
    return [code] if code is not None and role_of_file(code.co_filename) == "program" else []


def cached_by(value: Any) -> list[Any]:
    """The results that such a cache keeps, among the keys and other objects that it refers to."""
    if not cached_codes(value):
        return []
    held = [each for each in gc.get_referents(value) if each is not vars(value) and not isinstance(each, type)]
    return [item for each in held for item in (each.values() if type(each) is dict else [each])]


@functools.lru_cache(maxsize=4096)
def _imports(code: CodeType) -> bool:
    return _IMPORT in code.co_code[::2]
