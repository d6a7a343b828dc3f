"""How every patch is applied and undone. A patch is a context manager: it holds from entering to leaving."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from leapp_build.trace.patches import c_types

Patch = AbstractContextManager[Any]

_ABSENT = object()


def applied(patches: Iterable[Patch]) -> ExitStack:
    """Apply them now. Leaving the result undoes them in reverse order, as does a failure halfway."""
    with ExitStack() as stack:
        for patch in patches:
            stack.enter_context(patch)
        return stack.pop_all()


@contextmanager
def replaced(owner: Any, attributes: Mapping[str, Any]) -> Iterator[None]:
    """Other attributes on a module, an object or a class, which may be written in C."""
    is_class = isinstance(owner, type)
    originals = {name: vars(owner).get(name, _ABSENT) if is_class else getattr(owner, name) for name in attributes}
    with c_types.slots_restored(owner, "__call__" in attributes) if c_types.is_immutable(owner) else nullcontext():
        try:
            _assign(owner, attributes)
            yield
        finally:
            _assign(owner, originals)


@contextmanager
def rebound(functions: Mapping[Callable[..., Any], Callable[..., Any]]) -> Iterator[None]:
    """Other functions in every module that has them under their own name, as after `from numpy import array`."""
    changes = [(old.__name__, old, _Replacement(old, new)) for old, new in functions.items()]
    try:
        _rebind(changes)
        yield
    finally:
        _rebind([(name, new, old) for name, old, new in changes])


@contextmanager
def shadowed(namespaces: Iterable[dict[str, Any]], name: str, value: Any) -> Iterator[None]:
    """A global that hides a builtin, in those of the namespaces that do not define the name themselves."""
    changed = [names for names in namespaces if names.setdefault(name, value) is value]
    try:
        yield
    finally:
        for names in changed:
            names.pop(name, None)


@contextmanager
def once_imported(name: str, patch: Callable[[ModuleType], Patch]) -> Iterator[None]:
    """A patch of a module that we must not import ourselves: it applies now, or as soon as the program imports it."""
    with ExitStack() as stack:
        if name in sys.modules:
            stack.enter_context(patch(sys.modules[name]))
        else:

            def load_and_patch(load: Callable[[ModuleType], None], module: ModuleType) -> None:
                load(module)
                stack.enter_context(patch(module))

            stack.enter_context(_Loading(name, load_and_patch))
        yield


def while_importing(name: str, patch: Patch) -> Patch:
    """A patch that holds while the program first imports a module, if it does."""

    def load_patched(load: Callable[[ModuleType], None], module: ModuleType) -> None:
        with patch:
            load(module)

    return _Loading(name, load_patched)


class _Loading:
    """While it is entered, a function of ours runs the module's code."""

    def __init__(self, name: str, around: Callable[[Callable[[ModuleType], None], ModuleType], None]) -> None:
        self._name, self._around = name, around

    def __enter__(self) -> None:
        sys.meta_path.insert(0, self)

    def __exit__(self, *exception: object) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        others = (each.find_spec(name, path, target) for each in sys.meta_path if not isinstance(each, _Loading))
        if name != self._name or (spec := next(filter(None, others), None)) is None:
            return None
        loader: Any = spec.loader
        load = loader.exec_module
        loader.exec_module = lambda module: self._around(load, module) if self in sys.meta_path else load(module)
        return spec


class _Replacement:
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


def _assign(owner: Any, attributes: Mapping[str, Any]) -> None:
    with c_types.unlocked(owner) if c_types.is_immutable(owner) else nullcontext():
        for name, value in attributes.items():
            if value is not _ABSENT:
                setattr(owner, name, value)
            elif name in vars(owner):
                delattr(owner, name)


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
