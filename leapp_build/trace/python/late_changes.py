"""What the code around an annotated node may leave alone for all the traced ticks, and then change.

That code holds a simulator or a robot, so it is read and not run. What it names is only a suspect.
"""

from __future__ import annotations

import ast
import enum
import sys
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from types import FunctionType
from typing import Any

import numpy as np

from leapp_build.errors import Location
from leapp_build.trace.frames import is_user_file, location
from leapp_build.trace.python.around import called, counter_of, last_name, loops_around
from leapp_build.trace.python.definitions import definition_of
from leapp_build.trace.python.fragment import spans
from leapp_build.trace.python.heap import Snapshot
from leapp_build.trace.python.outline import Address
from leapp_build.trace.python.variables import bound, in_scope, read
from leapp_build.trace.python.watch import Running, Watch

_IN_STEPS = (ast.Compare, ast.IfExp, ast.BoolOp, ast.FloorDiv)
_STEP_FUNCTIONS = ("min", "max", "int", "round", "floor", "ceil", "clip")
_CHANGE_THEIR_OWNER = (
    *("add", "append", "appendleft", "clear", "discard", "extend", "fill"),
    *("insert", "pop", "popleft", "remove", "update"),
)
_ASSIGNMENTS = (ast.Assign, ast.AugAssign, ast.AnnAssign)


@dataclass(frozen=True)
class Suspect:
    where: Location
    is_evident: bool = False
    """Whether a running function sets a number, a text or an Enum in steps, in so many words."""
    is_in_outer_loop: bool = False


def may_change(watch: Watch, own: Running, tick: range, names: Collection[str]) -> dict[Address, Suspect]:
    """Of the slots with these names. `tick` are the node's lines in `own`."""
    found: dict[str, Suspect] = {}
    for number, running in enumerate(watch.running):
        running.update(())
        is_inside = number < watch.running.index(own)
        lines = tick if running is own else range(running.line, sys.maxsize if is_inside else running.line + 1)
        if is_user_file(running.frame.f_code.co_filename):
            for name, suspect in _Reader(watch, running).around(lines):
                if name in names and (name not in found or suspect.is_evident > found[name].is_evident):
                    found[name] = suspect
    return dict(_slots(watch.start, found))


class _Reader:
    def __init__(self, watch: Watch, running: Running) -> None:
        self._running, self._path = running, running.frame.f_code.co_filename
        classes = (each.holder for each in watch.start.contents.values() if isinstance(each.holder, type))
        members = (each for names in (running.frame.f_globals, *map(vars, classes)) for each in names.values())
        functions = (each for each in members if type(each) is FunctionType)
        self._unread = [each for each in functions if is_user_file(each.__code__.co_filename)]

    def around(self, tick: range) -> Iterator[tuple[str, Suspect]]:
        if not (loops := loops_around(self._running)):
            return
        inner = loops[-1]
        nodes = [node for node in in_scope(inner.body) if getattr(node, "lineno", tick.start) not in tick]
        branches = (node for node in nodes if isinstance(node, ast.If | ast.Match) and not spans(node, tick.start))
        conditional, moving = set(in_scope(branches)), bound([inner])
        for node in nodes:
            in_steps = node in conditional or (isinstance(node, _ASSIGNMENTS) and _moves_in_steps(node))
            if in_steps or (isinstance(node, _ASSIGNMENTS) and read(node.value) & moving):
                where = location(self._path, getattr(node, "lineno", inner.lineno))
                suspect = Suspect(where, is_evident=in_steps and isinstance(node, _ASSIGNMENTS))
                yield from ((name, suspect) for name in _set_by(node))
            yield from self._within_call(node, node in conditional)
        items = bound([inner.target]) - {counter_of(inner)} if isinstance(inner, ast.For) else ()
        yield from ((name, Suspect(location(self._path, inner.lineno))) for name in sorted(items))
        if outer := [each for each in loops[:-1] if not isinstance(each, ast.FunctionDef)]:
            within = set(in_scope(inner.body))
            for node in (node for node in in_scope(outer[:1]) if node not in within):
                found = [(name, Suspect(location(self._path, vars(node)["lineno"]))) for name in _set_by(node)]
                for name, suspect in (*found, *self._within_call(node, is_conditional=True)):
                    yield name, Suspect(suspect.where, is_in_outer_loop=True)

    def _within_call(self, call: ast.AST, is_conditional: bool) -> Iterator[tuple[str, Suspect]]:
        """In each of the user's functions that has the name called."""
        named = [each for each in self._unread if each.__name__ == called(call)]
        self._unread = [each for each in self._unread if each not in named]
        for code in (each.__code__ for each in named):
            nodes = list(in_scope(vars(definition.node)["body"])) if (definition := definition_of(code)) else []
            conditional = set(in_scope(node for node in nodes if isinstance(node, ast.If | ast.Match)))
            for node in nodes:
                if is_conditional or node in conditional or (isinstance(node, _ASSIGNMENTS) and _moves_in_steps(node)):
                    shared = (name for name in _set_by(node) if name not in code.co_varnames or name in code.co_names)
                    yield from ((name, Suspect(location(code.co_filename, vars(node)["lineno"]))) for name in shared)
                yield from self._within_call(node, is_conditional or node in conditional)


def _set_by(node: ast.AST) -> Iterable[str]:
    if isinstance(node, (*_ASSIGNMENTS, ast.For)):
        parts = ast.walk(node.target if isinstance(node, ast.For) else node)
        return [last_name(each) for each in parts if isinstance(getattr(each, "ctx", None), ast.Store)]
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        changes = node.func.attr in _CHANGE_THEIR_OWNER or node.func.attr.endswith("_")
        return [last_name(node.func.value)] if changes else []
    return []


def _moves_in_steps(node: Any) -> bool:
    return any(isinstance(each, _IN_STEPS) or called(each) in _STEP_FUNCTIONS for each in ast.walk(node.value or node))


def _slots(start: Snapshot, suspects: dict[str, Suspect]) -> Iterator[tuple[Address, Suspect]]:
    for number, content in start.contents.items() if suspects else ():
        for key, item in content.fields.items() if not content.is_frozen else ():
            name = key[0] if type(key) is tuple else key
            name = start.name_of(number).rpartition(".")[2] if key == "cell_contents" or type(key) is int else name
            if type(name) is str and (suspect := suspects.get(name)):
                if isinstance(item, int | float | str | enum.Enum | np.generic):
                    yield ((number,) if type(key) is int else (number, key)), suspect
                elif type(key) is not int:
                    yield (number, key), Suspect(suspect.where, is_in_outer_loop=suspect.is_in_outer_loop)
