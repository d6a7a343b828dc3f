"""The attributes, items and variables that hold tensors when a node first runs.

They give weights their names, and show state that the code keeps by putting a new tensor in the old one's place.
"""

from __future__ import annotations

import collections
import contextlib
import dis
import functools
import operator
import random
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from types import CodeType, FrameType, FunctionType, MemberDescriptorType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch

from leapp_build.aten.private.modules import module_attributes
from leapp_build.trace.frames import is_user_file, stack
from leapp_build.trace.recorder.layout import Layout, storage_of
from leapp_build.trace.recorder.source import is_in_loop
from leapp_build.trace.warp import arrays as warp_arrays

_DEEPEST, _WIDEST, _MOST_OBJECTS = 6, 512, 20_000
_NOT_SEARCHED = ("leapp_build", "logging", "torch.", "numpy", "typing")
Fetch = Callable[[], Any]


@dataclass(frozen=True, eq=False)
class Slot:
    name: str
    fetch: Fetch
    held: Any
    span: tuple[int, int] | None
    """The addresses of what it held; None if that was no array."""
    lasting: bool
    """Whether it is sure to outlive the tick, as an attribute does and a local variable may not."""
    owner: type | None = None

    def now(self) -> Any:
        try:
            return self.fetch()
        except (AttributeError, LookupError, TypeError):
            return None

    def is_read(self) -> bool:
        """False for an attribute that its class only ever assigns, such as a record of the last output."""
        return self.owner is None or self.name.rpartition(".")[2] not in _attributes_only_assigned(self.owner)


def span_of(value: Any) -> tuple[int, int] | None:
    value = warp_arrays.viewed(value)
    if isinstance(value, torch.Tensor):
        return None if storage_of(value) is None else Layout.of(value)[:2]
    if type(value) is not np.ndarray:
        return None
    start = value.ctypes.data
    reach = [(size - 1) * stride for size, stride in zip(value.shape, value.strides, strict=True)]
    return start + sum(min(each, 0) for each in reach), start + sum(max(each, 0) for each in reach) + value.itemsize


class ObjectScan:
    def __init__(self) -> None:
        self.slots: list[Slot] = []
        self.starts: set[int] = set()
        self.modules: list[torch.nn.Module] = []
        self.generators: list[Any] = []
        self._seen: dict[int, Any] = {}
        self._pending: collections.deque[tuple[str, Fetch, Any, bool, int, type | None]] = collections.deque()

    def search_frames(self, at_start: bool) -> None:
        for frame in stack():
            if is_user_file(frame.f_code.co_filename) and id(frame) not in self._seen:
                self._seen[id(frame)] = frame
                self._add_frame(frame, looping=at_start and is_in_loop(frame))
        self._search()

    def search_module(self, module: torch.nn.Module) -> None:
        self._pending.append(("", lambda: module, module, True, 0, None))
        self._search()

    def sharing(self, tensor: torch.Tensor) -> list[torch.Tensor]:
        """The tensors found so far whose addresses reach into this one's."""
        start, end = span_of(tensor) or (0, 0)
        near = (slot.held for slot in self.slots if slot.span and slot.span[0] < end and start < slot.span[1])
        return [each for each in near if isinstance(each, torch.Tensor)]

    def _add_frame(self, frame: FrameType, looping: bool) -> None:
        def local(name: str) -> Any:
            return frame.f_locals[name]

        if frame.f_locals is not frame.f_globals:
            for name, value in list(frame.f_locals.items()):
                shared = name in frame.f_code.co_freevars
                fetch = functools.partial(local, name) if shared or looping else functools.partial(_itself, value)
                self._pending.append(("" if name == "self" else name, fetch, value, shared, 0, None))
        if id(frame.f_globals) not in self._seen:
            self._add_globals(frame.f_globals, 0)

    def _add_globals(self, names: dict[str, Any], depth: int) -> None:
        self._seen[id(names)] = names
        for name, value in list(names.items()):
            if not name.startswith("__"):
                self._pending.append((name, functools.partial(names.get, name), value, True, depth, None))

    def _search(self) -> None:
        while self._pending:
            name, fetch, value, lasting, depth, owner = self._pending.popleft()
            kind: Any = type(value)
            is_array = issubclass(kind, torch.Tensor | np.ndarray) or warp_arrays.holds_numbers(value)
            if (span := span_of(value) if is_array else None) is not None:
                self.slots.append(Slot(name, fetch, value, span, lasting))
                self.starts.add(span[0])
            elif value is None or kind in (int, float) or (kind is collections.deque and not value):
                if lasting:
                    self.slots.append(Slot(name, fetch, value, None, lasting, owner))
            elif kind in (random.Random, np.random.Generator, np.random.RandomState):
                self.generators.append(value)
            elif owner is not None and _is_foreign(owner) and _is_foreign(kind):
                continue  # One step into a library's objects is enough; further on lies the whole process.
            elif id(value) not in self._seen and depth < _DEEPEST and len(self._seen) < _MOST_OBJECTS:
                self._seen[id(value)] = value
                self._open(name, fetch, value, lasting, depth + 1)

    def _open(self, name: str, fetch: Fetch, value: Any, lasting: bool, depth: int) -> None:
        def add(get: Any, pairs: Iterable[tuple[Any, Any]], lasting: bool, owner: type | None = None) -> None:
            for key, item in pairs:
                inner = functools.partial(_inside, fetch, get, key)
                self._pending.append((f"{name}.{key}" if name else str(key), inner, item, lasting, depth, owner))

        kind = type(value)
        if issubclass(kind, torch.nn.Module):
            self.modules.append(value)
            name, depth = name if isinstance(value, torch.nn.Module) and not _is_root(self, value) else "", 0
            add(
                getattr,
                module_attributes(value).items(),
                True,
                None if isinstance(value, torch.jit.ScriptModule) else kind,
            )
            add(getattr, [*value.named_children(), *_asked_for(value)], True)
        elif issubclass(kind, dict) and len(value) <= _WIDEST:
            add(operator.getitem, [pair for pair in value.items() if type(pair[0]) in (str, int)], lasting)
        elif issubclass(kind, list | tuple | collections.deque) and len(value) <= _WIDEST:
            add(operator.getitem, enumerate(value), lasting)
        elif kind is MethodType:
            self._pending.append(("", functools.partial(_itself, value.__self__), value.__self__, True, depth, None))
        elif kind is ModuleType:
            if is_user_file(vars(value).get("__file__") or "<built-in>") and id(vars(value)) not in self._seen:
                self._add_globals(vars(value), depth)
        elif kind is FunctionType and is_user_file(value.__code__.co_filename):
            for variable, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
                slot = Slot(variable, functools.partial(_contents, cell), None, None, True)
                self._pending.append((variable, slot.fetch, slot.now(), True, depth, None))
            add(getattr, list(vars(value).items()), True)
        elif issubclass(kind, type):
            add(getattr, _own_attributes(value).items(), True)
        elif not (kind is FunctionType or str(kind.__module__).startswith(_NOT_SEARCHED)):
            add(getattr, _own_attributes(value).items(), True, kind)
            add(getattr, _asked_for(value), True)


@functools.lru_cache(maxsize=1024)
def _is_foreign(kind: type) -> bool:
    """Whether it is a library's class, and neither a module nor a container."""
    if issubclass(kind, torch.nn.Module | dict | list | tuple | collections.deque | SimpleNamespace):
        return False
    return not is_user_file(getattr(sys.modules.get(kind.__module__), "__file__", None) or "<string>") or (
        kind.__module__ == "builtins"
    )


def _is_root(scan: ObjectScan, module: torch.nn.Module) -> bool:
    key = -id(module)
    scan._seen.update({-id(child): child for child in module.children()})
    return key not in scan._seen


def _itself(value: Any) -> Any:
    return value


def _inside(fetch: Fetch, get: Callable[[Any, Any], Any], key: Any) -> Any:
    return get(fetch(), key)


def _contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return None


def _methods(kind: type) -> list[CodeType]:
    classes = [each for each in kind.__mro__ if each is not torch.nn.Module]
    return [item.__code__ for each in classes for item in vars(each).values() if type(item) is FunctionType]


@functools.lru_cache(maxsize=256)
def _attributes_only_assigned(kind: type) -> frozenset[str]:
    codes = _methods(kind)
    steps = [(code.co_name, each.opname, each.argval) for code in codes for each in dis.get_instructions(code)]
    stores = {name for method, step, name in steps if step == "STORE_ATTR" and method != "__init__"}
    loads = {name for _, step, name in steps if step == "LOAD_ATTR"}
    return frozenset(stores - loads - {each for code in codes for each in code.co_consts if type(each) is str})


def _own_attributes(value: Any) -> dict[str, Any]:
    """What is in its `__dict__` and its slots, and the arrays that its classes hold for it."""
    found: dict[str, Any] = {}
    for kind in reversed(value.__mro__ if isinstance(value, type) else type(value).__mro__):
        for name, item in () if _is_foreign(kind) else vars(kind).items():
            if issubclass(type(item), torch.Tensor | np.ndarray):
                found[name] = item
            elif type(item) is MemberDescriptorType and not isinstance(value, type):
                found[name] = getattr(value, name, None)
    with contextlib.suppress(AttributeError):
        found |= {} if isinstance(value, type) else object.__getattribute__(value, "__dict__")
    return found


def _asked_for(value: Any) -> list[tuple[str, None]]:
    """The attributes that it lacks and that its methods look for with `hasattr` or `getattr`."""
    kind: type = type(value)
    return [(name, None) for name in _names_looked_up(kind) if not hasattr(value, name)]


@functools.lru_cache(maxsize=1024)
def _names_looked_up(kind: type) -> list[str]:
    codes = [code for code in _methods(kind) if {"hasattr", "getattr"} & set(code.co_names)]
    names = [name for code in codes if is_user_file(code.co_filename) for name in code.co_consts]
    return [name for name in names if type(name) is str and name.isidentifier()]
