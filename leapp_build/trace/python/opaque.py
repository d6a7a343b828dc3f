"""Objects that keep state where a snapshot cannot see it, nor put it back: iterators, and those of compiled code."""

from __future__ import annotations

import array
import ast
import contextlib
import dis
import functools
import mmap
import operator
from collections.abc import Callable, Collection, Iterable
from contextvars import ContextVar
from dataclasses import dataclass
from types import CodeType, GeneratorType, ModuleType
from typing import Any

import numpy as np

from leapp_build.errors import Diagnostic, Location
from leapp_build.trace.python.definitions import names_in
from leapp_build.trace.python.effects import Reach, is_program_code
from leapp_build.trace.python.fields import has_unseen_items
from leapp_build.trace.python.heap import Snapshot
from leapp_build.trace.python.libraries import changes_by_itself, role_of_module
from leapp_build.trace.python.outline import Address
from leapp_build.trace.python.reach import referent_of
from leapp_build.trace.python.readings import Field, whose_attributes_are_read
from leapp_build.trace.python.sharing import Spans
from leapp_build.trace.python.unknown import Source, Unknown, refusal_of
from leapp_build.trace.recorder.object_scan import span_of

_STORES = {dis.opmap[name] for name in ("STORE_ATTR", "STORE_SUBSCR", "STORE_SLICE") if name in dis.opmap}
_BUFFERS = (bytearray, memoryview, array.array)
_SHARED_BUFFERS = (bytearray, memoryview, mmap.mmap)
"""An array that lies in one changes with it."""
_MOST_BYTES = 1 << 20


class OpaqueObjects:
    """Those of a snapshot, as far as it shows from outside whether a tick changes them."""

    def __init__(self, start: Snapshot) -> None:
        self._start, self._marks = start, dict[int, Any]()
        self.changed: set[int] = set()
        self.calls_next = False

    def notice_new(self) -> None:
        for number in self._start.opaque.keys() - self._marks.keys():
            self._marks[number] = _mark(self._start.opaque[number])

    def may_have_changed(self, codes: Collection[CodeType], statements: Iterable[ast.AST]) -> bool:
        """In the tick, or behind its back while it reads one. `statements` are those of it that are in no code."""
        held = self._start.opaque
        self.changed = {n for n, mark in self._marks.items() if mark is not None and _mark(held[n]) != mark}
        if self.changed or (self.calls_next and any(map(_is_iterator, held.values()))):
            return True
        statements = list(statements)
        silent = (number for number, each in held.items() if _is_iterator(each) and self._marks.get(number) == -1)
        if steps := {step for number in silent for step in self._start.name_of(number).split(".")}:
            nodes = (node for each in statements for node in ast.walk(each))
            mentioned = {getattr(node, "id", None) or getattr(node, "attr", "") for node in nodes}
            if steps & mentioned.union(*map(names_in, codes), *(code.co_freevars for code in codes)):
                return True
        names = {self._start.name_of(n).rpartition(".")[2] for n, each in held.items() if _is_foreign(each)}
        if names and names & whose_attributes_are_read(codes, statements):
            return True
        return any(names & names_in(code) and _STORES.intersection(code.co_code[::2]) for code in codes)


@dataclass(eq=False)
class _Itself:
    value: Any

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Itself) and self.value is other.value


def unknown_slots(
    start: Snapshot, line_of: Callable[[str], Location | None], changed: Collection[int]
) -> dict[Address, Unknown]:
    unknowns, found = {}, dict[Address, Unknown]()
    for number, held in start.opaque.items():
        if _is_iterator(held) or _is_foreign(held):
            name, certain = start.name_of(number), _is_iterator(held) or number in changed
            certain |= changes_by_itself(home := str(type(held).__module__)) and home != "datetime"
            message = f"an output depends on `{name}`, and the trace cannot look into this `{type(held).__name__}`"
            hint = "keep a counter in its place" if _is_iterator(held) else "take what is fixed before the first tick"
            problem = Diagnostic(message, line_of(name), f"{hint}, or make its values an input")
            source = Source(holds=Reach.OBJECTS if is_program_code(held) else Reach.NOTHING)
            unknowns[number] = Unknown(problem, certain, True, None if certain else Field(held, name), source)
    for number in [number for number in unknowns if isinstance(start.opaque[number], _SHARED_BUFFERS)]:
        with contextlib.suppress(ValueError, BufferError):
            views = Spans(start.arrays.values()).meeting(span_of(np.frombuffer(start.opaque[number], np.uint8)))
            unknowns |= {id(each): Unknown(refusal_of(unknowns[number]).problem, False, True) for each in views}
    stepped = {number for number in unknowns if _is_iterator(start.opaque.get(number))}
    for number, content in reversed(start.contents.items()) if stepped else ():
        if content.is_frozen and (inner := next((n for n in map(id, content.fields.values()) if n in stepped), None)):
            unknowns[number] = unknowns[inner]  # Such as its `__next__`, which no other object can be put into.
            stepped.add(number)
    for number, content in start.contents.items() if unknowns else ():
        if not content.is_frozen and not isinstance(content.holder, set):
            found |= {(number, key): unknowns[id(item)] for key, item in content.fields.items() if id(item) in unknowns}
    return found


def latched(function: str, where: Location | None) -> Diagnostic:
    message = f"the cache of `{function}` keeps a value that changes from tick to tick"
    return Diagnostic(message, where, "remove the cache, or keep the value in an attribute")


def marks_of(start: Snapshot) -> dict[int, Any]:
    """Of those that a further run of the tick uses as they are, and so must leave as they are."""
    used = {number: each for number, each in start.opaque.items() if type(each) is ContextVar or has_unseen_items(each)}
    return {number: _mark(each) for number, each in used.items()}


def new_buffers(snapshot: Snapshot, start: Snapshot) -> dict[int, Any]:
    """The marks of those that the tick has made, such as a `bytearray`."""
    new = {number: snapshot.opaque[number] for number in snapshot.opaque.keys() - start.opaque}
    return {number: _mark(each) for number, each in new.items() if type(each) in _BUFFERS or has_unseen_items(each)}


def changed_among(marks: dict[int, Any], start: Snapshot) -> list[int]:
    return [number for number, mark in marks.items() if _mark(start.opaque[number]) != mark]


def _is_iterator(value: Any) -> bool:
    return hasattr(type(value), "__next__") and not hasattr(type(value), "write") and referent_of(value) is None


def _is_foreign(value: Any) -> bool:
    kind: Any = type(value)
    return not (callable(value) or isinstance(value, ModuleType)) and _is_foreign_class(kind)


@functools.lru_cache(maxsize=1024)
def _is_foreign_class(kind: Any) -> bool:
    is_enum = hasattr(kind, "__members__")
    return kind in (bytearray, memoryview) or (role_of_module(str(kind.__module__)) == "acts" and not is_enum)


def _mark(value: Any) -> Any:
    if type(value) is GeneratorType and value.gi_frame is not None:
        return value.gi_frame.f_lasti, [*map(id, value.gi_frame.f_locals.values())]
    if type(value) is ContextVar:
        return _Itself(value.get(None))
    if has_unseen_items(value):
        return value.tobytes()
    if _is_iterator(value):
        return operator.length_hint(value, -1)
    with contextlib.suppress(TypeError, ValueError, BufferError):
        if _is_foreign(value):
            with memoryview(value) as view:
                return view.tobytes() if view.nbytes <= _MOST_BYTES else None
    return None
