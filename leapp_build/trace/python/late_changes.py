"""What the code around an annotated node may leave alone for all the traced ticks, and then change.

That code holds a simulator or a robot, so it is read and not run. What it names is only a suspect.
"""

from __future__ import annotations

import ast
import enum
import inspect
import sys
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from leapp_build.errors import Location
from leapp_build.trace.frames import is_user_file, location
from leapp_build.trace.python.around import called, counter_of, last_name, loops_around
from leapp_build.trace.python.definitions import definition_of
from leapp_build.trace.python.effects import changes_its_owner
from leapp_build.trace.python.fields import fields_of
from leapp_build.trace.python.fragment import spans
from leapp_build.trace.python.heap import Snapshot
from leapp_build.trace.python.outline import Address
from leapp_build.trace.python.variables import bound, in_scope, read
from leapp_build.trace.python.watch import Running, Watch

_IN_STEPS = (ast.Compare, ast.IfExp, ast.BoolOp, ast.FloorDiv)
_STEP_FUNCTIONS = ("min", "max", "int", "round", "floor", "ceil", "clip")
_ASSIGNMENTS = (ast.Assign, ast.AugAssign, ast.AnnAssign)


@dataclass(frozen=True)
class Suspect:
    where: Location
    is_evident: bool = False
    """Whether a running function sets a number, a text or an Enum in steps, in so many words."""
    is_in_outer_loop: bool = False
    is_same_each_time: bool = False


class _Target(NamedTuple):
    name: str
    owner: int | None = None
    """The id of the object whose attribute it is, if that is known."""


Found = Iterator[tuple[_Target, Suspect]]


def may_change(watch: Watch, own: Running, tick: range, names: Collection[str]) -> dict[Address, Suspect]:
    """Of the slots with these names. `tick` are the node's lines in `own`."""
    found: dict[_Target, Suspect] = {}
    for number, running in enumerate(watch.running):
        running.update(())
        is_inside = number < watch.running.index(own)
        lines = tick if running is own else range(running.line, sys.maxsize if is_inside else running.line + 1)
        if is_user_file(running.frame.f_code.co_filename):
            for target, suspect in _around(running, lines):
                if target.name in names and (target not in found or suspect.is_evident > found[target].is_evident):
                    found[target] = suspect
    return dict(_slots(watch.start, found))


def _around(running: Running, tick: range) -> Found:
    if not (loops := loops_around(running)):
        return
    frame, inner = running.frame, loops[-1]
    path, names, seen = frame.f_code.co_filename, frame.f_globals | dict(frame.f_locals), set[Any]()
    nodes: list[Any] = [node for node in in_scope(inner.body) if getattr(node, "lineno", tick.start) not in tick]
    branches = (node for node in nodes if isinstance(node, ast.If | ast.Match) and not spans(node, tick.start))
    conditional, moving = set(in_scope(branches)), bound([inner])
    for node in nodes:
        assigns = isinstance(node, _ASSIGNMENTS)
        in_steps = node in conditional or (assigns and _moves_in_steps(node))
        if in_steps or (assigns and read(node.value) & moving):
            suspect = Suspect(location(path, node.lineno), is_evident=in_steps and assigns)
            yield from ((target, suspect) for target in _set_by(node, names))
        yield from _within_call(node, names, node in conditional, seen)
    items = bound([inner.target]) - {counter_of(inner)} if isinstance(inner, ast.For) else ()
    yield from ((_Target(name), Suspect(location(path, inner.lineno))) for name in sorted(items))
    if outer := [each for each in loops[:-1] if not isinstance(each, ast.FunctionDef)]:
        within, moving = set(in_scope(inner.body)), bound(outer[:1])
        for node in (node for node in in_scope(outer[:1]) if node not in within and hasattr(node, "lineno")):
            is_same = isinstance(node, ast.Assign | ast.AnnAssign) and not read(node.value) & moving
            suspect = Suspect(location(path, node.lineno), is_in_outer_loop=True, is_same_each_time=is_same)
            yield from ((target, suspect) for target in _set_by(node, names))
            for target, suspect in _within_call(node, names, True, seen):
                yield target, replace(suspect, is_in_outer_loop=True)


def _within_call(call: ast.AST, names: dict[str, Any], is_conditional: bool, seen: set[Any]) -> Found:
    """If it is a call of one of the user's functions. `names` are the variables where it stands."""
    function = _looked_up(call.func, names) if isinstance(call, ast.Call) else None
    if type(function) is not FunctionType or not is_user_file((code := function.__code__).co_filename):
        return
    assert isinstance(call, ast.Call)
    owner = _looked_up(getattr(call.func, "value", None), names)
    given = [*([] if isinstance(owner, ModuleType | None) else [owner]), *(_looked_up(arg, names) for arg in call.args)]
    if (key := (code, id(owner), is_conditional)) in seen or (definition := definition_of(code)) is None:
        return
    seen.add(key)
    own = function.__globals__ | dict.fromkeys(code.co_varnames) | dict(zip(code.co_varnames, given, strict=False))
    nodes: list[Any] = list(in_scope(ast.iter_child_nodes(definition.node)))
    conditional = set(in_scope(node for node in nodes if isinstance(node, ast.If | ast.Match)))
    for node in nodes:
        if is_conditional or node in conditional or (isinstance(node, _ASSIGNMENTS) and _moves_in_steps(node)):
            shared = (each for each in _set_by(node, own) if each.name not in code.co_varnames or each.owner)
            yield from ((target, Suspect(location(code.co_filename, node.lineno))) for target in shared)
        yield from _within_call(node, own, is_conditional or node in conditional, seen)


def _looked_up(node: ast.AST | None, names: dict[str, Any]) -> Any:
    """What a name or a chain of attributes holds now, with none of the program's code run. Else None."""
    if isinstance(node, ast.Attribute) and (owner := _looked_up(node.value, names)) is not None:
        return (fields_of(owner) or {}).get(node.attr, inspect.getattr_static(owner, node.attr, None))
    return names.get(node.id) if isinstance(node, ast.Name) else None


def _set_by(node: ast.AST, names: dict[str, Any]) -> Iterator[_Target]:
    changed: list[Any] = []
    if isinstance(node, (*_ASSIGNMENTS, ast.For)):
        parts = ast.walk(node.target if isinstance(node, ast.For) else node)
        changed = [each for each in parts if isinstance(getattr(each, "ctx", None), ast.Store)]
    elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and changes_its_owner(node.func.attr):
        changed = [] if type(_looked_up(node.func, names)) is FunctionType else [node.func.value]
    for each in changed:
        owner = _looked_up(each.value, names) if isinstance(each, ast.Attribute) else None
        yield _Target(last_name(each), None if isinstance(owner, ModuleType | None) else id(owner))


def _moves_in_steps(node: Any) -> bool:
    return any(isinstance(each, _IN_STEPS) or called(each) in _STEP_FUNCTIONS for each in ast.walk(node.value or node))


def _slots(start: Snapshot, suspects: dict[_Target, Suspect]) -> Iterator[tuple[Address, Suspect]]:
    for number, content in start.contents.items() if suspects else ():
        for key, item in content.fields.items() if not content.is_frozen else ():
            name = key[0] if type(key) is tuple else key
            name = start.name_of(number).rpartition(".")[2] if key == "cell_contents" or type(key) is int else name
            if suspect := type(name) is str and (suspects.get(_Target(name, number)) or suspects.get(_Target(name))):
                if isinstance(item, int | float | str | enum.Enum | np.generic):
                    yield ((number,) if type(key) is int else (number, key)), suspect
                elif type(key) is not int:
                    yield (number, key), replace(suspect, is_evident=False)
