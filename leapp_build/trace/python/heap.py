"""Snapshots of the Python objects that a tick can reach: what each holds, how that has changed, and the way back."""

from __future__ import annotations

import collections
import ctypes
import enum
import functools
import operator
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from types import (
    BuiltinFunctionType,
    CellType,
    CodeType,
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
from leapp_build.trace.frames import is_our_file, is_user_file
from leapp_build.trace.numpy import bridge, rotation
from leapp_build.trace.python.definitions import names_in
from leapp_build.trace.python.libraries import keeps_state_in_attributes, role_of_file
from leapp_build.trace.python.placement import Placement
from leapp_build.trace.python.reach import attached_to, cached_by, cached_codes, imported_by, methods_of, referent_of
from leapp_build.trace.warp import arrays as warp_arrays

MOST_OBJECTS = 200_000
MISSING: Any = type("Missing", (), {"__repr__": lambda _: "unset"})()
SEQUENCES = (list, collections.deque)
CAPTURED = "\0"
"""Stands before the name of a variable, as the key of a function's cell."""
WHICH = "_leapp_which"
"""The attribute in which a `choices.OneOf` holds its integer."""

Key = Any
"""An attribute's name, a position, or a 1-tuple of a dict's key or a set's member."""
Slot = tuple[int, Key]
"""The id of a holder, and a key in it."""

_COMPILED_METHODS = (BuiltinFunctionType, MethodWrapperType)
_FROZEN = (tuple, frozenset, MethodType, *_COMPILED_METHODS, functools.partial)
_NOT_LOOKED_INTO = (enum.Enum, ModuleType, np.ndarray, np.generic, *ctypes.Structure.__mro__[1:-1])
_DEFAULTS = ("__defaults__", "__kwdefaults__")
_BUILT_IN = {
    object: ("__class__",),
    FunctionType: _DEFAULTS,
    BaseException: ("args",),
    collections.defaultdict: ("default_factory",),
}
"""The fields that are in no `__dict__`."""
_LOOKUPS = frozenset(("globals", "eval", "getattr"))
_IN_PYTHON = 1 << 9
_TEXTS: dict[Any, Any] = {}
_ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes, range, slice, type(...), torch.dtype})
_CONTAINERS = (*SEQUENCES, dict, set)
_Result = TypeVar("_Result")


def _by_class(function: Callable[[Any], _Result]) -> Callable[[Any], _Result]:
    return functools.lru_cache(maxsize=4096)(function)


class TooLarge(Exception):
    pass


@dataclass(eq=False, slots=True)
class Content:
    holder: Any
    fields: dict[Key, Any]

    @property
    def is_frozen(self) -> bool:
        return isinstance(self.holder, _FROZEN)

    def has_the_keys_of(self, other: Content) -> bool:
        return (
            list(self.fields) == list(other.fields)
            if isinstance(self.holder, dict)
            else (self.fields.keys() == other.fields.keys())
        )

    def is_like(self, other: Content) -> bool:
        same = len(self.fields) == len(other.fields) and all(
            map(operator.is_, *(each.fields.values() for each in (self, other)))
        )
        return same and list(self.fields) == list(other.fields)


@dataclass(frozen=True, eq=False)
class Globals:
    """A module's variables, as one holder. Only those that running code names are looked into."""

    names: dict[str, Any]


class Snapshot:
    def __init__(self) -> None:
        self.contents: dict[int, Content] = {}
        self.arrays: dict[int, Any] = {}
        self.placements: dict[int, Placement] = {}
        self.opaque: dict[int, Any] = {}
        """Objects that cannot be looked into."""
        self.found_in: dict[int, Slot | str] = {}
        """The slot in which each object was first found, or its name if it is a root."""
        self.globals: dict[int, Globals] = {}
        self.cached_codes: frozenset[CodeType] = frozenset()
        """Of the functions whose results a cache keeps."""
        self._codes: dict[CodeType, tuple[int, ...]] = {}
        """Those that have run, each with the ids of its globals."""
        self._methods: dict[CodeType, tuple[FunctionType, ...]] = {}
        self._modules: tuple[ModuleType, ...] = ()
        """Those that an object holds. They and the methods are looked into only as far as running code needs."""

    def again(self, roots: Iterable[tuple[str, Any]] = ()) -> Snapshot:
        """The same holders as they are now, with all that they have come to hold."""
        later = Snapshot()
        later.contents, later.arrays, later.opaque = dict(self.contents), dict(self.arrays), dict(self.opaque)
        later.found_in, later.globals, later._codes = dict(self.found_in), dict(self.globals), dict(self._codes)
        later._methods, later._modules, later.cached_codes = dict(self._methods), self._modules, self.cached_codes
        later.placements = self.placements | {number: Placement(self.arrays[number]) for number in self.moved()}
        pending: list[tuple[Slot | str, Any]] = []
        for number, old in self.contents.items():
            if not old.is_frozen and not (new := Content(old.holder, fields_of(old.holder) or {})).is_like(old):
                later.contents[number] = new
                changed = (key for key, item in new.fields.items() if item is not old.fields.get(key, MISSING))
                pending += [((number, key), new.fields[key]) for key in changed]
        later._scan([*pending, *roots])
        return later

    def add(self, roots: Iterable[tuple[str, Any]]) -> None:
        self._scan(roots)

    def add_globals(self, code: CodeType, names: dict[str, Any]) -> None:
        """What the code, which is about to run, can reach by its global names."""
        others = [vars(each) for each in imported_by(code, names)]
        if id(names) in self._codes.get(code, ()) and not others:
            return
        self._codes[code] = (*self._codes.get(code, ()), id(names))
        self._scan((each.__name__, each) for each in self._methods.get(code, ()))
        used, namespaces = sorted(names_in(code)), [names]
        looks_up_names = is_user_file(code.co_filename) and not _LOOKUPS.isdisjoint(code.co_names)
        namespaces += filter(_is_programs, (*others, *map(vars, self._modules)))
        for namespace in namespaces:
            holder = self.globals.setdefault(id(namespace), Globals(namespace))
            if id(holder) not in self.contents:
                self.contents[id(holder)], self.found_in[id(holder)] = Content(holder, fields_of(holder) or {}), ""
            fields = self.contents[id(holder)].fields
            is_searched = looks_up_names and is_user_file(str(namespace.get("__file__")))
            is_searched &= namespace is not names or "globals" in code.co_names or "eval" in code.co_names
            named = [name for name in (fields if is_searched else used) if name in fields]
            self._scan(((id(holder), name), fields[name]) for name in named)
            modules = [vars(each) for name in used if type(each := fields.get(name)) is ModuleType]
            namespaces += [each for each in modules if _is_programs(each) and not any(each is n for n in namespaces)]

    def changed_since(self, earlier: Snapshot) -> Iterator[tuple[Content, Content]]:
        for number, old in earlier.contents.items():
            if (new := self.contents.get(number, old)) is not old and not new.is_like(old):
                yield old, new

    def moved(self) -> list[int]:
        return [number for number, placement in self.placements.items() if placement.has_changed]

    def restore(self) -> None:
        for number in self.moved():
            self.placements[number].restore()
        for content in self.contents.values():
            now = content if content.is_frozen else Content(content.holder, fields_of(content.holder) or {})
            if not now.is_like(content):
                _write(content, now)

    def slots_holding(self, value: Any) -> list[Slot]:
        return [
            (number, key)
            for number, each in self.contents.items()
            for key, item in each.fields.items()
            if item is value
        ]

    def name_of(self, number: int, *keys: Key) -> str:
        """The path to a holder or into it, such as `rnn.hidden.0`. A module's path starts at the outermost module."""
        path, place = list(keys), self.found_in.get(number, "")
        while not isinstance(place, str):
            if self._is_module(number) and not self._is_module(place[0]):
                place = ""
                break
            number, key = place
            path.insert(0, key)
            place = self.found_in.get(number, "")
        steps = [_spelled(key[0] if isinstance(key, tuple) else key).removeprefix(CAPTURED) for key in (place, *path)]
        unsaid = ("", "self", "cell_contents", "__self__", "__class__")
        return ".".join(step for step in steps if step not in unsaid and not step.startswith("_leapp_"))

    def _is_module(self, number: int) -> bool:
        return number in self.contents and isinstance(self.contents[number].holder, torch.nn.Module)

    def _scan(self, roots: Iterable[tuple[Slot | str, Any]]) -> None:
        pending = collections.deque(roots)
        while pending:
            place, value = pending.popleft()
            if (kind := type(value)) is ModuleType and value not in self._modules and self._is_field(place):
                self._modules += (value,)
            if kind in _ATOMS or (number := id(value)) in self.found_in:
                continue
            self.found_in[number] = place
            if _holds_numbers(value):
                self.arrays[number], self.placements[number] = value, Placement(value)
                pending += [(place, each) for each in attached_to(value)]
            elif (fields := fields_of(value)) is None:
                self.opaque[number] = value
                pending += [(place, each) for each in (referent_of(value), *cached_by(value))]
                self.cached_codes |= {*cached_codes(value)}
            else:
                self.contents[number] = Content(value, fields)
                if len(self.contents) > MOST_OBJECTS:
                    raise TooLarge
                own = [((number, key), item) for key, item in fields.items() if type(item) not in _ATOMS]
                pending += [each for each in own if not _is_implied(each[0][1])]
                pending += _implied(number, value)
                pending += [each for each in own if _is_implied(each[0][1])]
                for method in methods_of(value) if issubclass(kind, type) else ():
                    self._methods[method.__code__] = (*self._methods.get(method.__code__, ()), method)
                    pending += [(method.__name__, method)] if method.__code__ in self._codes else []

    def _is_field(self, place: Slot | str) -> bool:
        return isinstance(place, str) or type(getattr(self.contents.get(place[0]), "holder", None)) is not Globals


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
        if not _is_programs_class(holder):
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
        fields = dict(enumerate(_base(kind).__iter__(holder)))
    elif issubclass(kind, dict):
        fields = {(key,): item for key, item in _base(kind).items(holder)}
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
    return not isinstance(value, _FROZEN) and fields_of(value) is not None


def put(holder: Any, key: Key, value: Any) -> None:
    """Set a field, or remove it with MISSING, without running any of the program's code."""
    kind: Any = type(holder)
    if kind is np.ndarray:
        holder[np.unravel_index(key, holder.shape)] = value
    elif type(key) is int:
        _base(kind).__setitem__(holder, key, value)
    elif type(key) is tuple:
        _base(kind).__setitem__(holder, key[0], value)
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


def _write(content: Content, now: Content) -> None:
    holder, base = content.holder, _base(type(content.holder))
    items = {key: item for key, item in content.fields.items() if type(key) is not str}
    if base is not None and list(items) != [key for key in now.fields if type(key) is not str]:
        base.clear(holder)
        if base is set:
            base.update(holder, items.values())
        elif issubclass(base, SEQUENCES):
            base.extend(holder, items.values())
        now = Content(holder, fields_of(holder) or {})
    for key in [*content.fields, *(key for key in now.fields if key not in content.fields)]:
        if (item := content.fields.get(key, MISSING)) is not now.fields.get(key, MISSING) and base is not set:
            put(holder, key, item)


def _implied(number: int, value: Any) -> Iterator[tuple[Slot | str, Any]]:
    """What an object gives access to without holding it in a field."""
    if type(value) is FunctionType:
        yield from zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
    elif type(value) is MethodType:
        yield "", value.__func__
    elif isinstance(value, type):
        yield from ((base.__name__, base) for base in value.__mro__[1:])
        yield from ((name, item) for name, item in vars(value).items() if _is_descriptor(item) or cached_codes(item))
        yield from getattr(value, "__members__", {}).items() if issubclass(value, enum.Enum) else ()
    if _is_programs_class(type(value)):
        yield type(value).__name__, type(value)


def _is_implied(key: Key) -> bool:
    """These objects go by their own names, and not by the field that leads to them."""
    return type(key) is str and (key == "__class__" or key.startswith(CAPTURED))


def _is_built_in(kind: type, key: Key) -> bool:
    return any(key in names and issubclass(kind, base) for base, names in _BUILT_IN.items())


def _spelled(key: Any) -> str:
    """With no address in it, which would differ from build to build."""
    text = key.__name__ if isinstance(key, type) else str(key)
    return type(key).__name__ if re.search("0x[0-9a-fA-F]{6}", text) and type(key) is not str else text


def _those_set(holder: Any, names: Iterable[str]) -> dict[str, Any]:
    return {name: item for name in names if (item := getattr(holder, name)) is not None}


def _is_special(name: str) -> bool:
    return name[:2] == "__" == name[-2:]


def _has_methods_that_change(owner: Any) -> bool:
    return isinstance(owner, _CONTAINERS) or (hasattr(type(owner), "__next__") and not hasattr(owner, "write"))


def _one_text(item: Any) -> Any:
    """An array makes a new object on each read, which would pass for a change."""
    return _TEXTS.setdefault(item, item)


@_by_class
def _base(kind: Any) -> Any:
    bases = (collections.OrderedDict, *_CONTAINERS, tuple)
    return next((base for base in bases if issubclass(kind, base)), None)


@_by_class
def _slots_of(kind: type) -> dict[str, Any] | None:
    """None unless the instances keep their state in attributes."""
    module = str(kind.__module__)
    plain = kind is SimpleNamespace or module in ("argparse", "collections") or vars(kind).get("holds_state", False)
    in_python = [each for each in kind.__mro__[:-1] if each.__flags__ & _IN_PYTHON]
    has_attributes = kind.__dictoffset__ or all("__slots__" in vars(each) for each in kind.__mro__[:-1])
    plain |= kind in in_python and bool(has_attributes) and keeps_state_in_attributes(module)
    if issubclass(kind, _NOT_LOOKED_INTO) or not (plain or _is_programs_class(kind)):
        return None
    members = (pair for each in in_python if "__slots__" in vars(each) for pair in vars(each).items())
    return {name: item for name, item in members if type(item) is MemberDescriptorType and not name.startswith("__")}


@_by_class
def _is_programs_class(kind: type) -> bool:
    module = sys.modules.get(kind.__module__) if isinstance(kind.__module__, str) else None
    if module is not None and hasattr(module, "__file__"):
        return _is_programs(vars(module))
    return kind.__module__ == "__main__" or (module is None and bool(kind.__flags__ & _IN_PYTHON))


def _is_programs(names: dict[str, Any]) -> bool:
    path = names.get("__file__")
    return isinstance(path, str) and path.endswith((".py", ".pyc")) and role_of_file(path) == "program"


def _is_data(name: str, item: Any) -> bool:
    return not (name.startswith(("__", "_abc_")) or hasattr(type(item), "__get__"))


def _is_descriptor(item: Any) -> bool:
    return hasattr(kind := type(item), "__get__") and _is_programs_class(kind)


def has_unseen_items(value: Any) -> bool:
    """A matrix, or one record of a structured array. The trace does not see each read of an item."""
    return issubclass(type(value), np.matrix | np.void)


def _holds_numbers(value: Any) -> bool:
    is_array = issubclass(type(value), torch.Tensor | np.ndarray)
    return not (_holds_objects(value) or has_unseen_items(value)) if is_array else warp_arrays.holds_numbers(value)


def _holds_objects(value: Any) -> bool:
    return type(value) is np.ndarray and value.dtype.kind in "OUS"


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
