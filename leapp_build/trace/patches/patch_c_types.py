"""Replaces attributes for a while, those of C types such as `ndarray` included.

CPython refuses `setattr` on a C type because of one flag. With that flag lifted it rewires the type's slots itself, as
it does for any class. Putting the old attributes back does not always put the old slots back, so those are saved and
restored as bytes. The fields used here have had the same places in `PyTypeObject` since Python 3.8.
"""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

from leapp_build.errors import TraceError

_WORD = ctypes.sizeof(ctypes.c_void_p)
_TP_CALL, _TP_FLAGS, _TP_ITER, _TP_ITERNEXT, _TP_NEW = 13, 18, 24, 25, 36
_TABLE_SIZES = {9: 36, 10: 10, 11: 3}
"""The field that points to each of the number, sequence and mapping tables, and the words in that table."""
_IMMUTABLE, _VECTORCALL = 1 << 8, 1 << 11
_ABSENT = object()


class Patches(ExitStack):
    """Closing it undoes each replacement."""

    def replace(self, cls: type, attributes: Mapping[str, Any]) -> None:
        slots = [(address, ctypes.string_at(address, size)) for address, size in _slots(cls)]
        flags = _flags(cls)
        originals = {name: vars(cls).get(name, _ABSENT) for name in attributes}
        self.callback(_restore, cls, originals, slots, flags.value & _VECTORCALL)
        _assign(cls, attributes)
        if "__call__" in attributes:
            flags.value &= ~_VECTORCALL  # Before Python 3.12, a call would go around `__call__`.

    def rebind(self, functions: Mapping[Callable[..., Any], Callable[..., Any]]) -> None:
        """Replace functions in every module that has them under their own name, as after `from numpy import array`."""
        pairs = [(old.__name__, old, StandIn(old, new)) for old, new in functions.items()]
        self.callback(_rebind, [(name, new, old) for name, old, new in pairs])
        _rebind(pairs)


class StandIn:
    """Equal to the function that it replaces, for the libraries that keep tables of NumPy's functions."""

    def __init__(self, original: Callable[..., Any], replacement: Callable[..., Any]) -> None:
        self.__wrapped__, self._replacement = original, replacement
        self.__module__, self.__doc__ = original.__module__, original.__doc__

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._replacement(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __eq__(self, other: object) -> bool:
        return other is self or other is self.__wrapped__

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __reduce__(self) -> str:
        return self.__wrapped__.__name__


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
def _unlocked(cls: type) -> Iterator[None]:
    flags = _flags(cls)
    locked = flags.value & _IMMUTABLE
    flags.value &= ~_IMMUTABLE
    try:
        yield
    finally:
        flags.value |= locked


def _assign(cls: type, attributes: Mapping[str, Any]) -> None:
    with _unlocked(cls):
        for name, value in attributes.items():
            if value is not _ABSENT:
                setattr(cls, name, value)
            elif name in vars(cls):
                delattr(cls, name)


def _restore(cls: type, originals: Mapping[str, Any], slots: list[tuple[int, bytes]], vectorcall: int) -> None:
    _assign(cls, originals)
    for address, content in slots:
        ctypes.memmove(address, content, len(content))
    _flags(cls).value |= vectorcall


def _rebind(changes: list[tuple[str, Any, Any]]) -> None:
    read = object.__getattribute__  # A lazy module would load on an ordinary read.
    namespaces = [
        read(module, "__dict__") for module in list(sys.modules.values()) if issubclass(type(module), type(sys))
    ]
    frame = sys._getframe().f_back
    while frame is not None:
        namespaces.append(frame.f_globals)
        frame = frame.f_back
    wanted: dict[str, dict[int, Any]] = {}
    for name, old, new in changes:
        wanted.setdefault(name, {})[id(old)] = new
    for namespace in namespaces:
        for name in namespace.keys() & wanted.keys():
            namespace[name] = wanted[name].get(id(namespace[name]), namespace[name])
