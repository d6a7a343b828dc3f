"""What stands for a value that no graph can know: a clock's reading, a log, the result of a call that was not made.

Whatever is computed from it is unknown too. It does no harm unless it reaches an output, or decides one.
Nothing that is done to it really happens, so it is refused too where that could have changed another object.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np

from leapp_build.errors import Diagnostic
from leapp_build.trace.frames import user_location
from leapp_build.trace.python.effects import Reach, changing_code_in, reach_of, writes_into_array
from leapp_build.trace.python.readings import Field
from leapp_build.trace.python.stops import Refusal
from leapp_build.trace.recorder.core import Recorder
from leapp_build.trees import array_like_members, leaves

_OPERATORS = (
    *("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul"),
    *("and", "or", "xor", "lshift", "rshift"),
)
_ABSORBED = (
    *_OPERATORS,
    *(f"r{name}" for name in _OPERATORS),
    *("lt", "le", "gt", "ge", "eq", "ne", "neg", "pos", "abs", "invert", "round", "floor", "ceil", "trunc", "divmod"),
    *("copy", "deepcopy"),
)
_NEVER_RAISE = ("append", "appendleft", "extend", "insert", "add", "update", "setdefault", "clear", "get", "copy")
_TAKE_A_VIEW = ("__getitem__", "select", "narrow")
_STORE = Reach.OBJECTS | Reach.RECORDS


@dataclass(eq=False)
class Source:
    """What an Unknown shares with all that is taken from it."""

    is_container: bool = False
    """Whether it is one of Python's, whose own methods only move its items."""
    is_text: bool = False
    """Whether it is one that is not empty."""
    holds: Reach = Reach.NOTHING
    used: Reach = Reach.NOTHING
    """What the program does with its items would change this, if they reached it."""


@dataclass(frozen=True)
class TracedText(Diagnostic):
    """The problem with a text that is made of a traced value."""


class Unknown:
    __slots__ = ("_leapp_attribute", "_leapp_field", "_leapp_member", "_leapp_refusal", "_leapp_source")
    is_any_tensor = True
    """An annotation takes it as a port's value, which a further run of the tick does not look at."""

    def __init__(
        self,
        problem: Diagnostic,
        certain: bool = True,
        exists: bool = False,
        field: Field | None = None,
        source: Source | None = None,
        attribute: tuple[Unknown, str] | None = None,
    ) -> None:
        """If it `exists`, it is known not to be None, though what is taken from it may be."""
        own = {"refusal": (problem, certain, exists), "field": field, "source": source or Source(), "member": None}
        for name, value in {**own, "attribute": attribute}.items():
            object.__setattr__(self, f"_leapp_{name}", value)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and name != "__name__":
            raise AttributeError(name)
        if not self._leapp_refusal[2] and self._leapp_member is self:
            may_raise(self, AttributeError)
        (problem, certain, _), field = self._leapp_refusal, self._leapp_field and self._leapp_field.child(name)
        if field is not None:
            if field.path in field.taken:
                return copy.copy(field.taken[field.path].value)
            message = problem.message.replace(f"`{self._leapp_field.name}`", f"`{field.name}`", 1)
            problem = replace(problem, message=message, where=user_location() or problem.where)
            if (paths := running_paths()) is not None:
                paths.note_field(problem, field)
        return Unknown(problem, certain, False, field, self._leapp_source, (self, name))

    def __setattr__(self, name: str, value: Any) -> None:
        if self._leapp_field is not None:
            self._leapp_field.stored.add((*self._leapp_field.path, name))
        _use(self, ~Reach.NOTHING if name == "data" else _STORE, [value])

    def __delattr__(self, name: str) -> None:
        _use(self, Reach.OBJECTS)

    def __getitem__(self, key: Any) -> Any:
        return may_raise(self)

    def __setitem__(self, key: Any, value: Any) -> None:
        _use(self, _STORE if type(key) is str else ~Reach.NOTHING, [value])

    def __delitem__(self, key: Any) -> None:
        _use(self, Reach.OBJECTS)
        may_raise(self)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        owner, name = self._leapp_attribute or (None, "")
        keeps = name in _NEVER_RAISE and self._leapp_source.is_container
        if owner is None or (not keeps and _changes_objects((args, kwargs))):
            _refuse_use(self)
            return _member(self)
        if keeps and name in ("extend", "update"):
            args = tuple(map(_drained, args))
        writes = writes_into_array(name) and "key" not in kwargs
        used = _member(owner) if "key" in kwargs else owner
        _use(used, ~Reach.NOTHING if writes else Reach.OBJECTS, [*args, *kwargs.values()] if keeps else None)
        return _member(self) if keeps else may_raise(self)

    def __next__(self) -> Any:
        _use(self, Reach.OBJECTS)
        return may_raise(self)

    def __bool__(self) -> bool:
        if is_text(self):
            return True
        if (paths := running_paths()) is None:
            raise refusal_of(self)
        return bool(paths.guess(*self._leapp_refusal[:2]))

    def __contains__(self, item: object) -> bool:
        return bool(result_of(self))

    def __enter__(self) -> Any:
        _use(self, Reach.OBJECTS)
        return _member(self)

    def __exit__(self, *exception: object) -> None:
        return None

    def __repr__(self) -> str:
        return "<unknown>"

    def __format__(self, spec: str) -> str:
        return repr(self)

    def _leapp_reach(self) -> Reach:
        may_get_more = self._leapp_source.is_container and self._leapp_member is not self
        return ~Reach.NOTHING if may_get_more else Reach(self._leapp_source.holds)

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        found, name = first_unknown((args, kwargs)), getattr(function, "__name__", "")
        assert found is not None
        in_place = name.startswith(("__i", "__setitem")) or (name.endswith("_") and not name.endswith("__"))
        if in_place or "out" in (kwargs or ()):
            raise refusal_of(found)
        return one_of(found, args[:1]) if name in _TAKE_A_VIEW else found

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if "out" in kwargs or method == "at":
            raise refusal_of(self)
        return result_of(self)


def refusal_of(unknown: Unknown) -> Refusal:
    return Refusal(*unknown._leapp_refusal[:2])


def exists(unknown: Unknown) -> bool:
    return bool(unknown._leapp_refusal[2])


def may_raise(unknown: Unknown, *only: type) -> Any:
    """The result of an operation on it. Where the program would catch an exception, one is raised on another path."""
    if (paths := running_paths()) is not None:
        paths.may_raise(*unknown._leapp_refusal[:2], only)
    return _member(unknown)


def one_of(unknown: Unknown, items: Any) -> Any:
    """What is chosen or ordered by it. To change that would change one of the items."""
    paths = running_paths()
    holds = (
        reach_of([each for each in items if type(each) is not Unknown], paths.start.found_in.__contains__)
        if paths
        else Reach.NOTHING
    )
    (problem, certain, _), source = unknown._leapp_refusal, Source(holds=holds | unknown._leapp_source.holds)
    return _member(Unknown(problem, certain, source=source)) if holds else unknown


def method_name(unknown: Unknown) -> str:
    return str(unknown._leapp_attribute[1]) if unknown._leapp_attribute else ""


def picked_from(unknown: Unknown, items: Any) -> Any:
    """What an unknown key gives, which may be any of the items."""
    _use(unknown, Reach.NOTHING, items)
    return may_raise(unknown)


def stepped(unknown: Unknown, writes: bool = False) -> Any:
    """What a library's function gives for it, which may have iterated over it."""
    if writes:
        _use(unknown, ~Reach.NOTHING)
    elif not unknown._leapp_source.is_container:
        _use(unknown, Reach.OBJECTS)
    return may_raise(unknown)


def is_text(unknown: Unknown) -> bool:
    return unknown._leapp_source.is_text and exists(unknown)


def is_compiled(unknown: Unknown) -> bool:
    return unknown._leapp_field is not None


def first_unknown(values: Any) -> Unknown | None:
    """As the result of an operation on the values."""
    return next((result_of(each) for each in leaves(values, members_unless_unknown) if type(each) is Unknown), None)


def result_of(unknown: Unknown) -> Unknown:
    """That a text is not empty says nothing of what is computed from it."""
    found: Unknown = _member(unknown) if is_text(unknown) else unknown
    return found


def running_paths() -> Any:
    return None if Recorder.active is None else Recorder.active.paths


def _member(unknown: Unknown) -> Any:
    """Whatever is computed from it. It is its own member."""
    if unknown._leapp_member is None:
        problem, certain, _ = unknown._leapp_refusal
        member = Unknown(problem, certain, source=unknown._leapp_source)
        for each in (unknown, member):
            object.__setattr__(each, "_leapp_member", member)
    return unknown._leapp_member


def _use(unknown: Unknown, changes: Reach, kept: Any = None) -> None:
    """Note an operation that is not carried out: what it would change if that were in reach, and what it stores."""
    if (paths := running_paths()) is None or not paths.is_open:
        return
    source = unknown._leapp_source
    is_item = unknown._leapp_member is unknown or unknown._leapp_attribute is not None
    source.used |= changes if is_item or not source.is_container else Reach.NOTHING
    if kept is not None and (source.is_container or not changes):
        source.holds |= reach_of(kept, paths.start.found_in.__contains__)
    if source.used & source.holds:
        _refuse_use(unknown)


def _changes_objects(arguments: Any) -> bool:
    return (paths := running_paths()) is not None and any(changing_code_in(arguments, paths.start))


def is_iterator(value: Any) -> bool:
    return hasattr(type(value), "__next__") and type(value) is not Unknown


def _drained(items: Any) -> Any:
    """An iterator may do more than give items."""
    return list(items) if is_iterator(items) else items


def _refuse_use(unknown: Unknown) -> None:
    if (paths := running_paths()) is not None and paths.is_open:
        paths.end(refusal_of(unknown))


def members_unless_unknown(value: Any) -> Any:
    return None if type(value) is Unknown else array_like_members(value)


def _refuse(self: Unknown, *args: Any, **kwargs: Any) -> NoReturn:
    raise refusal_of(self)


def _absorb(self: Unknown, *args: Any, **kwargs: Any) -> Any:
    if args and type(args[0]) in (list, tuple):
        _use(self, Reach.NOTHING, args[0])
    return may_raise(self, TypeError)


def _divide(self: Unknown, other: Any) -> Any:
    return may_raise(self, TypeError, ZeroDivisionError)


def _in_place(self: Unknown, other: Any) -> Any:
    is_container = self._leapp_source.is_container and self._leapp_member is not self
    _use(self, ~Reach.NOTHING, _drained(other) if is_container else None)
    return self if is_container else _member(self)


_METHODS: dict[str, Callable[..., Any]] = dict.fromkeys(_ABSORBED, _absorb)
_METHODS |= {side + name: _divide for name in ("truediv", "floordiv", "mod") for side in ("", "r")}
_METHODS |= dict.fromkeys(("iter", "len", "index", "int", "float", "complex", "hash", "array", "fspath"), _refuse)
_METHODS |= {f"i{name}": _in_place for name in _OPERATORS}
for _name, _method in _METHODS.items():
    setattr(Unknown, f"__{_name}__", _method)
