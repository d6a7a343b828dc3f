"""Objects that keep state where a snapshot cannot see it, nor put it back: iterators, and those of compiled code."""

from __future__ import annotations

import ast
import contextlib
import dis
import functools
import operator
from collections.abc import Callable, Collection, Iterable
from types import CodeType, GeneratorType, ModuleType
from typing import Any

from leapp_build.errors import Diagnostic, Location
from leapp_build.trace.python.definitions import names_in
from leapp_build.trace.python.heap import Snapshot
from leapp_build.trace.python.libraries import changes_by_itself, role_of_module
from leapp_build.trace.python.outline import Address
from leapp_build.trace.python.reach import referent_of
from leapp_build.trace.python.readings import Field, whose_attributes_are_read
from leapp_build.trace.python.unknown import Unknown

_STORES = {dis.opmap[name] for name in ("STORE_ATTR", "STORE_SUBSCR", "STORE_SLICE") if name in dis.opmap}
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
        names = {self._start.name_of(n).rpartition(".")[2] for n, each in held.items() if _is_foreign(each)}
        if names and names & whose_attributes_are_read(codes, statements):
            return True
        return any(names & names_in(code) and _STORES.intersection(code.co_code[::2]) for code in codes)


def unknown_slots(
    start: Snapshot, line_of: Callable[[str], Location | None], changed: Collection[int]
) -> dict[Address, Unknown]:
    unknowns, found = {}, dict[Address, Unknown]()
    for number, held in start.opaque.items():
        if _is_iterator(held) or _is_foreign(held):
            name, certain = start.name_of(number), _is_iterator(held) or number in changed
            certain |= changes_by_itself(home := str(type(held).__module__)) and home != "datetime"
            message = f"an output depends on `{name}`, and the trace cannot look into a `{type(held).__name__}`"
            hint = "keep a counter in its place" if _is_iterator(held) else "take what is fixed before the first tick"
            problem = Diagnostic(message, line_of(name), f"{hint}, or make its values an input")
            unknowns[number] = Unknown(problem, certain, True, None if certain else Field(held, name))
    for number, content in start.contents.items() if unknowns else ():
        if not content.is_frozen and not isinstance(content.holder, set):
            found |= {(number, key): unknowns[id(item)] for key, item in content.fields.items() if id(item) in unknowns}
    return found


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
    if _is_iterator(value):
        return operator.length_hint(value, -1)
    with contextlib.suppress(TypeError, ValueError, BufferError):
        if _is_foreign(value):
            with memoryview(value) as view:
                return view.tobytes() if view.nbytes <= _MOST_BYTES else None
    return None
