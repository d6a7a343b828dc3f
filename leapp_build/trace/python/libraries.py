"""Which code a tick may run on a side that it has not really taken."""

from __future__ import annotations

import functools
import os
import re
from pathlib import PurePath
from types import CodeType, FrameType, ModuleType
from typing import Any, Literal

from leapp_build.code_owner import STANDARD_LIBRARY, owner_of, site_folder

Role = Literal["program", "computes", "prints", "acts"]
"""`program` code is rewritten, so that each call that it makes is seen. `acts` is whatever is not known to be safe."""

_COMPUTES = (
    *("abc", "bisect", "builtins", "cmath", "collections", "collections_abc", "contextlib", "contextvars", "copy"),
    *("copyreg", "dataclasses", "decimal", "enum", "fractions", "functools", "heapq", "importlib", "inspect"),
    *("itertools", "keyword", "math", "numbers", "operator", "random", "re", "sre", "statistics", "string", "textwrap"),
    *("types", "typing", "weakref", "weakrefset"),
    *("einops", "leapp_build", "ml_dtypes", "mpmath", "networkx", "numpy", "optree", "packaging", "scipy", "sympy"),
    *("torch", "typing_extensions", "warp"),
)
_STARTS_AND_STOPS = os.path.join("api", "script.py")
_PRINTS = ("logging", "pprint", "traceback", "warnings")
_CHANGING = ("time", "datetime", "queue", "socket", "select", "thread", "threading", "multiprocessing", "secrets")
_ASKS_OF_TRAINING = ("is_available", "is_initialized", "get_rank", "get_world_size")
_EXCEPT = re.compile(
    r"torch\.(serialization|hub|distributed|multiprocessing|onnx|utils\.(tensorboard|data)|jit\._serialization)\b"
    r"|numpy\.lib\._?npyio|scipy\.(io|datasets)\b"
)
_MACHINERY = re.compile(
    r"(leapp_build|builtins|typing(_extensions)?|_?abc|types|functools|importlib|_frozen_\w+|inspect|dataclasses)\b"
    r"|(random|re|fractions|decimal|sympy|mpmath|warp|einops|packaging)\b"
    r"|numpy\.(random|_?typing)\b|torch(\.(_|fx\b|export\b|jit\b|cuda\b|backends\b|library\b)|$)"
)
"""Their objects describe code, never change, or are random generators, which are followed in their own way."""


def changes_by_itself(module: str) -> bool:
    """Whether what the module gives is certain to be no constant."""
    return module.partition(".")[0].lstrip("_") in _CHANGING


def keeps_state_in_attributes(module: str) -> bool:
    """Whether the objects of a library that only computes are looked into, as an optimiser or a graph must be."""
    return role_of_module(module) == "computes" and not _MACHINERY.match(module)


def is_clock(function: Any) -> bool:
    """Reading one does nothing to the world, and never fails."""
    owner = getattr(function, "__self__", None)
    home = getattr(owner, "__name__", None) if isinstance(owner, ModuleType) else getattr(owner, "__module__", None)
    return home in ("time", "datetime") and function.__name__ != "sleep"


@functools.cache
def role_of_module(name: str) -> Role:
    """For compiled code, which has no source to rewrite."""
    package = name.partition(".")[0].lstrip("_")
    if package in _PRINTS:
        return "prints"
    return "computes" if package in _COMPUTES and not _EXCEPT.match(name) else "acts"


def role_of_code(code: CodeType, names: dict[str, Any]) -> Role:
    """`names` are its globals. They tell whose a generated method is, such as a dataclass's `__init__`."""
    if code.co_name in _ASKS_OF_TRAINING and str(names.get("__name__")).startswith("torch.distributed"):
        return "computes"
    if (path := code.co_filename) != "<string>":
        return role_of_file(path)
    return "computes" if "_tuple_new" in names else role_of_file(names.get("__file__") or path)


def role_of_frame(frame: FrameType) -> Role:
    return role_of_code(frame.f_code, frame.f_globals)


def computing_files(frame: FrameType) -> list[str]:
    """The frame's `__file__`, if all of that file only computes.

    A profile hook passes over such frames by their globals, as each look at a frame's code calls every audit hook.
    """
    path = frame.f_code.co_filename
    return [path] if path == frame.f_globals.get("__file__") and role_of_file(path) == "computes" else []


@functools.cache
def role_of_file(path: str) -> Role:
    owner = owner_of(path)
    if owner in ("ours", "generated"):
        return "acts" if path.endswith(_STARTS_AND_STOPS) else "computes"
    if owner == "user":
        return "program"
    if path.startswith("<frozen "):
        return role_of_module(path.removeprefix("<frozen ").removesuffix(">"))
    inside = PurePath(path.removeprefix(site_folder(path) or STANDARD_LIBRARY).lstrip("/\\"))
    role = role_of_module(name := ".".join(inside.with_suffix("").parts))
    return "program" if role == "acts" and owner == "installed" and not _EXCEPT.match(name) else role
