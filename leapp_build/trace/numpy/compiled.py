"""Tells which callables run compiled code that can read an array's memory without the front's knowledge."""

from __future__ import annotations

import builtins
import functools
import sys
import types
from typing import Any

from leapp_build.trace.frames import is_our_file

_BUFFER_READERS = {
    *("array", "audioop", "binascii", "blake2", "bz2", "codecs", "ctypes", "hashlib", "io", "lzma", "marshal", "md5"),
    *("mmap", "multiprocessing", "nt", "posix", "sha1", "sha2", "sha256", "sha3", "sha512", "socket", "sqlite3"),
    *("ssl", "struct", "zlib", "zstd"),
}
"""The rest of the standard library gets at values through methods such as `__float__`, which the front replaces."""
_TEXT_STREAMS = {"TextIOWrapper", "StringIO"}
_NUMPY_WITHOUT_VALUES = {"broadcast", "dtype", "normalize_axis_index", "promote_types", "_make_extobj"}
_NUMPY_REPLACED = {"ufunc", "_ArrayFunctionDispatcher"}
_WRAPPERS = ("method", "staticmethod", "classmethod", "instancemethod")
_DESCRIPTORS = (
    types.MethodDescriptorType,
    types.ClassMethodDescriptorType,
    types.WrapperDescriptorType,
    types.MethodWrapperType,
)


def compiled_name(callee: Any) -> str | None:
    """The name of a callable that could read an array unseen, else None."""
    kind = type(callee)
    if kind is types.FunctionType:
        return None
    if not callable(callee) and kind is not classmethod:  # As found on its class, such as `Rotation.from_quat`.
        return None
    if kind.__name__ in _WRAPPERS:
        return compiled_name(callee.__func__)
    if issubclass(kind, functools.partial):
        return compiled_name(callee.func)
    if issubclass(kind, type):
        if is_our_file(getattr(getattr(vars(callee).get("__init__"), "__code__", None), "co_filename", "")):
            return None  # The front has replaced it, and sees the arguments.
        homes = [_compiled_owner(callee, method) for method in ("__new__", "__init__")]
        return callee.__name__ if any(home and _reads_memory(home) for home in homes) else None
    if kind is types.BuiltinFunctionType and callee.__module__:
        unseen = _is_unseen(callee.__module__, callee.__name__)
    elif issubclass(kind, types.BuiltinFunctionType):
        owner = defining_class(callee)
        # OpenCV's functions name neither a module nor an owner. NumPy's own were bound before they were replaced.
        nameless = callee.__self__ is None and "." not in callee.__qualname__
        unseen = nameless or owner.__name__ in _NUMPY_REPLACED or _reads_memory(owner)
    elif kind in _DESCRIPTORS:
        unseen = _reads_memory(callee.__objclass__)
    else:
        home = _compiled_owner(kind, "__call__")
        unseen = home is not None and _reads_memory(home)
    return str(getattr(callee, "__name__", kind.__name__)) if unseen else None


def defining_class(method: Any) -> type:
    """Of a bound compiled method, which a class in Python may inherit, or override and call through `super()`."""
    kind = method.__self__ if isinstance(method.__self__, type) else type(method.__self__)
    return next((base for base in kind.__mro__ if type(vars(base).get(method.__name__)) in _DESCRIPTORS), kind)


def _compiled_owner(cls: type, method: str) -> type | None:
    owner = next(base for base in cls.__mro__ if method in vars(base) or base is object)
    found = vars(owner).get(method)
    in_python = type(getattr(found, "__func__", found)) is types.FunctionType
    return None if in_python else owner


def _reads_memory(cls: type) -> bool:
    module = cls.__module__ if isinstance(cls.__module__, str) else "cython"
    if module != "builtins":
        return _is_unseen(module, cls.__name__)
    # A C type that names no module, such as f2py's, claims to be a builtin.
    is_builtin = getattr(builtins, cls.__name__, None) is cls or cls in vars(types).values()
    return cls in (bytes, bytearray, memoryview) or not (is_builtin or cls.__name__.startswith("dict_"))


def _is_unseen(module: str, name: str) -> bool:
    package = module.partition(".")[0]
    if package in sys.stdlib_module_names:
        return package.lstrip("_") in _BUFFER_READERS and name not in _TEXT_STREAMS
    if package == "numpy":
        return name not in _NUMPY_WITHOUT_VALUES | _NUMPY_REPLACED
    return package != "torch"


def compiled_setter(descriptor: Any) -> str | None:
    """The same, for what an assignment to an attribute runs."""
    if type(descriptor) is types.GetSetDescriptorType:
        return descriptor.__name__ if _reads_memory(descriptor.__objclass__) else None
    return compiled_name(descriptor.fset) if issubclass(type(descriptor), property) else None
