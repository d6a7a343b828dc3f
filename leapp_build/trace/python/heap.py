"""Snapshots of the Python objects that a tick can reach: what each holds, how that has changed, and the way back."""

from __future__ import annotations

import collections
import enum
import operator
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from types import (
    CodeType,
    FunctionType,
    MethodType,
    ModuleType,
)
from typing import Any

import torch

from leapp_build.trace.frames import is_user_file
from leapp_build.trace.python.definitions import names_in
from leapp_build.trace.python.fields import (
    CAPTURED,
    FROZEN,
    MISSING,
    SEQUENCES,
    Globals,
    Key,
    base_of,
    fields_of,
    holds_numbers,
    is_programs,
    is_programs_class,
    put,
)
from leapp_build.trace.python.placement import Placement
from leapp_build.trace.python.reach import attached_to, cached_by, cached_codes, imported_by, methods_of, referent_of

MOST_OBJECTS = 200_000
WHICH = "_leapp_which"
"""The attribute in which a `choices.OneOf` holds its integer."""
Slot = tuple[int, Key]
"""The id of a holder, and a key in it."""
_LOOKUPS = frozenset(("globals", "eval", "getattr"))
_ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes, range, slice, type(...), torch.dtype})


class TooLarge(Exception):
    pass


@dataclass(eq=False, slots=True)
class Content:
    holder: Any
    fields: dict[Key, Any]

    @property
    def is_frozen(self) -> bool:
        return isinstance(self.holder, FROZEN)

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
        namespaces += filter(is_programs, (*others, *map(vars, self._modules)))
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
            namespaces += [each for each in modules if is_programs(each) and not any(each is n for n in namespaces)]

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
            if holds_numbers(value):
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


def _write(content: Content, now: Content) -> None:
    holder, base = content.holder, base_of(type(content.holder))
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
    if is_programs_class(type(value)):
        yield type(value).__name__, type(value)


def _is_implied(key: Key) -> bool:
    """These objects go by their own names, and not by the field that leads to them."""
    return type(key) is str and (key == "__class__" or key.startswith(CAPTURED))


def _spelled(key: Any) -> str:
    """With no address in it, which would differ from build to build."""
    text = key.__name__ if isinstance(key, type) else str(key)
    return type(key).__name__ if re.search("0x[0-9a-fA-F]{6}", text) and type(key) is not str else text


def _is_descriptor(item: Any) -> bool:
    return hasattr(kind := type(item), "__get__") and is_programs_class(kind)
