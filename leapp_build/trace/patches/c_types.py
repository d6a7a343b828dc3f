"""Lets the attributes of C types such as `ndarray` be replaced.

CPython refuses `setattr` on a C type because of one flag. With that flag lifted it rewires the type's slots itself, as
it does for any class. Putting the old attributes back does not always put the old slots back, so those are saved and
restored as bytes. The fields used here have had the same places in `PyTypeObject` since Python 3.8.
"""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from leapp_build.errors import TraceError

_WORD = ctypes.sizeof(ctypes.c_void_p)
_TP_CALL, _TP_FLAGS, _TP_ITER, _TP_ITERNEXT, _TP_NEW = 13, 18, 24, 25, 36
_TABLE_SIZES = {9: 36, 10: 10, 11: 3}
"""The field that points to each of the number, sequence and mapping tables, and the words in that table."""
_IMMUTABLE, _VECTORCALL = 1 << 8, 1 << 11


def is_immutable(owner: object) -> bool:
    return isinstance(owner, type) and bool(owner.__flags__ & _IMMUTABLE)


def constructor_of(cls: type) -> Callable[..., Any]:
    """A C type's present `__new__`, which stays the same when that attribute is replaced."""
    signature = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object, ctypes.py_object, ctypes.py_object)
    new = signature(ctypes.c_size_t.from_address(_field(cls, _TP_NEW)).value)
    return lambda subclass, /, *args, **kwargs: new(subclass, args, kwargs)


def _field(cls: type, index: int) -> int:
    return id(cls) + object.__basicsize__ + (1 + index) * _WORD


def _flags(cls: type) -> ctypes.c_ulong:
    if sys.implementation.name == "cpython":
        flags = ctypes.c_ulong.from_address(_field(cls, _TP_FLAGS))
        if flags.value == cls.__flags__:
            return flags
    raise TraceError("this Python lays out its types in a way that the tracer does not know", hint="use CPython")


def _slots(cls: type) -> Iterator[tuple[int, int]]:
    _flags(cls)
    for index in (_TP_CALL, _TP_ITER, _TP_ITERNEXT, _TP_NEW):
        yield _field(cls, index), _WORD
    for index, words in _TABLE_SIZES.items():
        if table := ctypes.c_size_t.from_address(_field(cls, index)).value:
            yield table, words * _WORD


@contextmanager
def unlocked(cls: type) -> Iterator[None]:
    flags = _flags(cls)
    locked = flags.value & _IMMUTABLE
    flags.value &= ~_IMMUTABLE
    try:
        yield
    finally:
        flags.value |= locked


@contextmanager
def slots_restored(cls: type, replaces_call: bool) -> Iterator[None]:
    slots = [(address, ctypes.string_at(address, size)) for address, size in _slots(cls)]
    flags = _flags(cls)
    vectorcall = flags.value & _VECTORCALL
    if replaces_call:
        flags.value &= ~_VECTORCALL  # Before Python 3.12, a call would go around `__call__`.
    try:
        yield
    finally:
        for address, content in slots:
            ctypes.memmove(address, content, len(content))
        flags.value |= vectorcall
