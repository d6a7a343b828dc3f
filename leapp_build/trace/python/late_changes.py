"""What the code around an annotated node may leave alone for all the traced ticks, and then change.

That code holds a simulator or a robot, so it is read and not run. What it names is only a suspect.
"""

from __future__ import annotations

import ast
import enum
import functools
import inspect
import sys
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from types import CellType, FunctionType, ModuleType
from typing import Any

import numpy as np

from leapp_build.errors import Location
from leapp_build.trace.frames import is_user_file, location
from leapp_build.trace.python.around import called, counter_of, loops_around
from leapp_build.trace.python.definitions import definition_of
from leapp_build.trace.python.fields import Globals, fields_of
from leapp_build.trace.python.heap import Snapshot
from leapp_build.trace.python.outline import Address
from leapp_build.trace.python.sharing import overlap
from leapp_build.trace.python.stores import THE_WORLD, UNSEEN, VARIABLE, Store, Stores, token
from leapp_build.trace.python.variables import bound, in_scope
from leapp_build.trace.python.watch import Running, Watch
from leapp_build.trace.recorder.object_scan import span_of

_IN_STEPS = (ast.Compare, ast.IfExp, ast.BoolOp, ast.FloorDiv)
_STEP_FUNCTIONS = ("min", "max", "int", "round", "floor", "ceil", "clip")
_ASSIGNMENTS = (ast.Assign, ast.AugAssign, ast.AnnAssign)


@dataclass(frozen=True)
class Suspect:
    where: Location
    is_evident: bool = False
    """Whether a running function sets a number, a text or an Enum in steps, in so many words."""
    is_conditional: bool = False
    is_in_outer_loop: bool = False
    is_same_each_time: bool = False
    is_in_own_loop: bool = False
    """Whether a run of the loop around the node would run it."""


Found = Iterator[tuple[Store, Suspect]]


def may_change(watch: Watch, own: Running, tick: range, names: Collection[str]) -> dict[Address, Suspect]:
    """Of the slots with these names. `tick` are the node's lines in `own`."""
    found: dict[Address, Suspect] = {}
    slots, place = _Slots(watch.start, names), watch.running.index(own)
    for number, running in enumerate(watch.running):
        running.update(())
        if not is_user_file(running.frame.f_code.co_filename):
            continue
        lines = tick if running is own else range(running.line, sys.maxsize if number < place else running.line + 1)
        is_called_in_a_loop = any(map(loops_around, watch.running[number + 1 :]))
        for store, suspect in _around(running, lines, is_called_in_a_loop, functools.partial(_follows, watch)):
            for address, item in slots.of(store):
                is_evident = suspect.is_evident and isinstance(item, int | float | str | enum.Enum | np.generic)
                if address not in found or is_evident > found[address].is_evident:
                    is_own = number <= place and not suspect.is_in_outer_loop
                    found[address] = replace(suspect, is_evident=is_evident, is_in_own_loop=is_own)
    return found


def _follows(watch: Watch, function: FunctionType, owner: Any) -> bool:
    """The user's functions, and a library's methods of what the tick uses, such as a policy's `reset`."""
    members = (
        inspect.unwrap(each)
        for base in type(owner).__mro__
        for each in vars(base).values()
        if type(each) is FunctionType
    )
    return is_user_file(function.__code__.co_filename) or any(
        getattr(each, "__code__", None) in watch.codes for each in members
    )


def _around(
    running: Running, tick: range, is_called_in_a_loop: bool, follows: Callable[[FunctionType, Any], bool]
) -> Found:
    if not (loops := loops_around(running)):
        return
    frame, inner = running.frame, loops[-1]
    path, names = frame.f_code.co_filename, frame.f_globals | dict(frame.f_locals)

    def stores_in(block: list[Any], skipped: set[ast.AST]) -> list[Store]:
        (stores := Stores(follows)).read(block, path, names, skipped, tick)
        return stores.found

    within = set(in_scope(inner.body))
    stores = stores_in(inner.body, {node for node in within if getattr(node, "lineno", 0) in tick})
    moving = {THE_WORLD, *bound([inner]), *(f".{each.name}" for each in stores if each.holder is not VARIABLE)}
    moving |= {token(each.holder) for each in stores}
    for store in stores:
        assigns = isinstance(store.node, _ASSIGNMENTS)
        in_steps = store.is_conditional or (assigns and _moves_in_steps(store.node))
        if in_steps or store.reads & moving:
            yield store, Suspect(store.where, in_steps and assigns and not store.depth, store.is_conditional)
    for name in sorted(bound([inner.target]) - {counter_of(inner)}) if isinstance(inner, ast.For) else ():
        where = location(path, inner.lineno)
        yield Store(VARIABLE, name, inner, where, False, frozenset(), 0), Suspect(where)
    outer = [each for each in loops[:-1] if not isinstance(each, ast.FunctionDef)][:1]
    for store in stores_in(outer, within):
        is_same = isinstance(store.node, ast.Assign | ast.AnnAssign) and not (store.depth or store.reads & bound(outer))
        yield store, Suspect(store.where, False, store.is_conditional, True, is_same)
    if is_called_in_a_loop and not isinstance(inner, ast.FunctionDef) and (function := definition_of(frame.f_code)):
        for store in stores_in(vars(function.node)["body"], within.union(in_scope(outer))):
            yield store, Suspect(store.where, is_in_outer_loop=True, is_same_each_time=True)


def _moves_in_steps(node: Any) -> bool:
    return any(isinstance(each, _IN_STEPS) or called(each) in _STEP_FUNCTIONS for each in ast.walk(node.value or node))


class _Slots:
    """Those of a snapshot that have one of these names."""

    def __init__(self, start: Snapshot, names: Collection[str]) -> None:
        self._start, self._names = start, names

    @functools.cached_property
    def _all(self) -> list[tuple[Address, str, Any, Any, Any]]:
        """Each with its name, its holder, what it held and what it holds now.

        An item of a list goes by the name of the list.
        """
        found = []
        for number, content in self._start.contents.items():
            own, now = self._start.name_of(number).rpartition(".")[2], None
            for key, item in content.fields.items() if not content.is_frozen else ():
                name = own if key == "cell_contents" or type(key) is int else key[0] if type(key) is tuple else key
                if name in self._names or (type(key) is tuple and own in self._names):
                    now = now or fields_of(content.holder) or {}
                    address, later = ((number,), None) if type(key) is int else ((number, key), now.get(key))
                    found.append((address, name, content.holder, item, later))
        return found

    def of(self, store: Store) -> Iterator[tuple[Address, Any]]:
        span = span_of(store.holder)
        for address, name, holder, item, later in self._all:
            if store.name is None:
                held = item, later
                is_hit = any(each is store.holder or (span and overlap(span, span_of(each))) for each in held)
            elif store.holder is VARIABLE or type(store.holder) is ModuleType:
                is_hit = name == store.name and type(holder) in (CellType, Globals)
            else:
                is_hit = name == store.name and (store.holder is UNSEEN or store.holder is holder)
            if is_hit:
                yield address, item
