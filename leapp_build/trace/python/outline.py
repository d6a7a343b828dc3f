"""What some slots of a snapshot hold, taken apart into structure and leaves.

Two states with the same structure differ only in their leaves, so one state can stand for both.
"""

from __future__ import annotations

import enum
import functools
import math
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch

from leapp_build.trace.python.fields import MISSING, SEQUENCES, Key, fields_of, put
from leapp_build.trace.python.heap import Snapshot
from leapp_build.trace.python.leaves import Leaf, leaf_of
from leapp_build.trace.python.unknown import Unknown, is_text
from leapp_build.trace.recorder.core import Recorder
from leapp_build.trace.recorder.numbers import TracedNumber

Address = tuple[Any, ...]
"""The id of a holder that is older than the paths, and the keys that lead from it to a value."""

_BY_VALUE = (
    type(None),
    str,
    bytes,
    int,
    complex,
    range,
    type(...),
    enum.Enum,
    torch.dtype,
    torch.device,
    np.dtype,
    CodeType,
)
_REBUILT = (tuple, functools.partial, MethodType)
"""What cannot be changed, and is made anew around another value."""


class Position(int):
    """A key into a list or a deque, whose items may move."""


class Fixed(NamedTuple):
    """A value that is the same on every path with this structure."""

    kind: type
    value: Any


class Holder(NamedTuple):
    kind: type
    keys: Any
    extra: Any = None


class Same(NamedTuple):
    """An object that is older than the paths, or that the outline has met before."""

    place: int | Address


class Opaque(NamedTuple):
    """A new object that cannot be looked into."""

    number: int


@dataclass
class Outline:
    snapshot: Snapshot
    is_old: Callable[[int], bool]
    recorder: Recorder
    skipped: Callable[[Address], bool] = lambda _: False
    asks_for_identity: bool = False
    parts: dict[Address, Hashable | Leaf] = field(default_factory=dict)
    held: dict[Address, Any] = field(default_factory=dict)
    frozen: set[Address] = field(default_factory=set)
    met: dict[int, Address] = field(default_factory=dict)
    """Where each holder that it looked into was first found."""

    @property
    def leaves(self) -> dict[Address, Leaf]:
        return {address: part for address, part in self.parts.items() if isinstance(part, Leaf)}

    def add(self, addresses: Iterable[Address]) -> Outline:
        """An address with no key stands for all that the holder holds."""
        for number, *keys in addresses:
            content = self.snapshot.contents[number]
            if keys:
                self._add((number, *keys), content.fields.get(keys[0], MISSING))
            else:
                self._open((number,), content.holder, content.fields)
        return self

    def _add(self, address: Address, value: Any, can_be_replaced: bool = True) -> None:
        kind, number = type(value), id(value)
        self.held[address] = value
        self.frozen.update(() if can_be_replaced else [address])
        if kind is Unknown or self.skipped(address):
            has_text = kind is Unknown and is_text(value) and not self.skipped(address)
            self.parts[address] = Fixed(Unknown, "a text" if has_text else None)
        elif self.asks_for_identity and is_sentinel(value):
            self.parts[address] = Same(number)
        elif can_be_replaced and not issubclass(kind, enum.Enum) and (leaf := leaf_of(value, self.recorder)):
            self.parts[address] = leaf
        elif value is MISSING or issubclass(kind, _BY_VALUE):
            self.parts[address] = Fixed(kind, value)
        elif kind is slice and {*map(type, (value.start, value.stop, value.step))} - {int, type(None)}:
            self.parts[address] = Opaque(number)
        elif issubclass(kind, float | slice):
            self.parts[address] = Fixed(kind, repr(value if kind is slice else float(value)))
        elif self._keeps_identity(kind, number):
            self.parts[address] = Same(self.met.get(number, number))
        elif (content := self.snapshot.contents.get(number)) is None or isinstance(value, type):
            self.parts[address] = Same(number) if _is_code(value) else Opaque(number)
        else:
            self.met[number] = address
            self._open(
                address, value, content.fields, can_be_replaced if issubclass(kind, _REBUILT) else not content.is_frozen
            )

    def _keeps_identity(self, kind: type, number: int) -> bool:
        if issubclass(kind, _REBUILT):
            return self.is_old(number) and (self.asks_for_identity or not issubclass(kind, tuple))
        return vars(kind).get("has_identity", True) and (self.is_old(number) or number in self.met)

    def _open(self, address: Address, holder: Any, fields: dict[Key, Any], can_be_replaced: bool = True) -> None:
        kind, keys = type(holder), list(fields)
        extra = holder.maxlen if hasattr(kind, "maxlen") else getattr(holder, "__func__", None)
        if kind is FunctionType or kind is np.ndarray:
            extra = holder.__code__ if kind is FunctionType else (holder.shape, holder.dtype)
        ordered = issubclass(kind, (dict, tuple, *SEQUENCES))
        self.held[address] = holder
        self.parts[address] = Holder(kind, tuple(keys) if ordered else frozenset(keys), extra)
        if not issubclass(kind, set | frozenset):
            for key in keys if ordered else sorted(keys):
                step = Position(key) if type(key) is int and issubclass(kind, SEQUENCES) else key
                self._add((*address, step), fields[key], can_be_replaced)


def is_sentinel(value: Any) -> bool:
    """The floats that programs know by identity."""
    return value is math.inf or value is math.nan or value is np.inf or value is np.nan


def _is_code(value: Any) -> bool:
    is_function = type(value) is BuiltinFunctionType and isinstance(value.__self__, ModuleType | None)
    return is_function or isinstance(value, type | ModuleType | np.ufunc)


def changed_slots(start: Snapshot, end: Snapshot) -> dict[Address, None]:
    """Each slot that holds another object, and each container that has other keys."""
    found: dict[Address, None] = {}
    for old, new in end.changed_since(start):
        if isinstance(old.holder, (*SEQUENCES, set)) or (isinstance(old.holder, dict) and not new.has_the_keys_of(old)):
            found[id(old.holder),] = None
            continue
        for key in {**old.fields, **new.fields}:
            if old.fields.get(key, MISSING) is not new.fields.get(key, MISSING):
                found[id(old.holder), key] = None
    return found


def without_repeats(addresses: Iterable[Address]) -> list[Address]:
    found = dict.fromkeys(addresses)
    return [address for address in found if len(address) == 1 or address[:1] not in found]


def assign(snapshot: Snapshot, address: Address, value: Any) -> None:
    """Put a value at an address, in the real objects."""

    def into(holder: Any, keys: Address) -> Any:
        key = int(keys[0]) if type(keys[0]) is Position else keys[0]
        item = value
        if keys[1:]:
            child = (fields_of(holder) or {})[key]
            if (item := into(child, keys[1:])) is child:
                return holder
        if isinstance(holder, tuple) and type(key) is int:
            items = (*holder[:key], item, *holder[key + 1 :])
            return type(holder)(*items) if hasattr(holder, "_make") else type(holder)(items)
        if type(holder) is functools.partial:
            parts = (fields_of(holder) or {}) | {key: item}
            return functools.partial(parts["func"], *parts["args"], **parts["keywords"])
        if type(holder) is MethodType:
            return MethodType(holder.__func__, item)
        put(holder, key, item)
        return holder

    into(snapshot.contents[address[0]].holder, address[1:])


def make_numbers_plain(snapshot: Snapshot) -> None:
    for number, content in snapshot.contents.items():
        for key, item in content.fields.items():
            address: Any = number, key
            while type(item) is TracedNumber and snapshot.contents[address[0]].is_frozen:
                place = snapshot.found_in[address[0]]
                item, address = (None, ()) if isinstance(place, str) else (item, (*place, *address[1:]))
            if type(item) is TracedNumber and not isinstance(content.holder, set | frozenset):
                assign(snapshot, address, item.symbol.plain)
