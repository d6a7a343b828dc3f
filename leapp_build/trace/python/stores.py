"""What some lines may store into, and the functions that they call. They are read, and none of them is run.

Each expression stands for the objects that it may give, starting from those that the variables hold now.
"""

from __future__ import annotations

import ast
import builtins
import collections
import functools
import inspect
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import FunctionType, MethodType, ModuleType
from typing import Any

import torch

from leapp_build.errors import Location
from leapp_build.trace.frames import location
from leapp_build.trace.python.around import called, last_name
from leapp_build.trace.python.definitions import definition_of
from leapp_build.trace.python.effects import changes_its_owner, writes_into_array
from leapp_build.trace.python.fields import MISSING, base_of, fields_of, holds_numbers
from leapp_build.trace.python.fragment import spans
from leapp_build.trace.python.sandbox import role_of
from leapp_build.trace.python.variables import bound, in_scope, parameters, read

VARIABLE, UNSEEN = object(), object()
"""Stand for the holder of a variable, and for one that reading does not show."""
THE_WORLD = ""
"""Among the names that a value is computed from: something that may give another result each time."""
_MOST_FUNCTIONS, _DEEPEST, _MOST_OBJECTS = 500, 12, 64
_VIEWS = ("view", "reshape", "detach", "numpy", "from_numpy", "asarray", "squeeze", "unsqueeze", "flatten", "data", "T")
_BRANCHING = (ast.If, ast.IfExp, ast.BoolOp, ast.While, ast.match_case, ast.ExceptHandler, ast.comprehension)
Objects = list[Any]


@dataclass(frozen=True)
class Store:
    holder: Any
    name: str | None
    """Of the variable, attribute or key. None is for all that the holder contains."""
    node: Any
    where: Location
    is_conditional: bool
    reads: frozenset[str]
    """The variables that decide what it stores and where, the attributes, each after a dot, and the `token` of each
    container."""
    depth: int
    """Of the calls that lead to it."""


class Stores:
    def __init__(self, follows: Callable[[FunctionType, Any], bool]) -> None:
        """`follows` says whether to read a function, given the object whose method it is."""
        self.found: list[Store] = []
        self._follows = follows
        self._results: dict[Any, tuple[Objects, frozenset[str]]] = {}

    def read(
        self, block: Sequence[ast.AST], path: str, names: Mapping[str, Any], skipped: Collection[Any], tick: range
    ) -> None:
        """Of a running function with these variables. A branch that holds the lines `tick` counts as taken."""
        _Scope(self, block, path, {}, names).visit(skipped, _conditional(block, tick))

    def call(
        self, function: FunctionType, given: dict[str, Objects], owner: Any, is_conditional: bool, depth: int
    ) -> tuple[Objects, frozenset[str]]:
        """What it may return, and what that is computed from besides its arguments."""
        code = function.__code__
        key = code, is_conditional, *(id(each) for objects in given.values() for each in objects if not _is_items(each))
        if key in self._results:
            return self._results[key]
        self._results[key] = [], frozenset([THE_WORLD])
        is_near = len(self._results) < _MOST_FUNCTIONS and depth <= _DEEPEST
        if is_near and self._follows(function, owner) and (found := definition_of(code)):
            node: Any = found.node
            block = node.body if isinstance(node.body, list) else [ast.Return(node.body, lineno=node.lineno)]
            cells = zip(code.co_freevars, map(fields_of, function.__closure__ or ()), strict=True)
            names = function.__globals__ | {name: cell["cell_contents"] for name, cell in cells if cell}
            shared = {
                name for each in in_scope(block) if isinstance(each, ast.Global | ast.Nonlocal) for name in each.names
            }
            own: dict[str, Objects] = {name: given.get(name, []) for name in (bound(block) | parameters(node)) - shared}
            scope = _Scope(self, block, code.co_filename, own, names, depth, owner)
            scope.visit((), set(scope.nodes) if is_conditional else _conditional(block, range(0)))
            returned = [each.value for each in scope.nodes if isinstance(each, ast.Return)]
            self._results[key] = scope.all_of(returned), scope.reads(*block) - own.keys()
        return self._results[key]


class _Scope:
    def __init__(
        self,
        stores: Stores,
        block: Sequence[ast.AST],
        path: str,
        own: dict[str, Objects],
        names: Mapping[str, Any],
        depth: int = 0,
        owner: Any = None,
    ) -> None:
        """`own` are the variables that only this call sees."""
        self._stores, self._path, self._depth = stores, path, depth
        self._own, self._names, self._owner = own, names, owner
        self.nodes: list[Any] = sorted(in_scope(block), key=lambda node: getattr(node, "lineno", 0))
        self._conditional: Collection[ast.AST] = ()
        self._values: dict[Any, Objects] = {}
        self._call_reads: dict[ast.AST, frozenset[str]] = {}
        self._sources: dict[str, list[tuple[ast.expr, bool]]] = collections.defaultdict(list)
        """What each variable is set to, and whether to an item of that."""
        for node in self.nodes:
            value: Any = getattr(node, "iter", None) or getattr(node, "value", None)
            for target in _targets(node) if value is not None else ():
                for name in bound([target]):
                    self._sources[name].append((value, hasattr(node, "iter") or not isinstance(target, ast.Name)))

    def visit(self, skipped: Collection[ast.AST], conditional: Collection[ast.AST]) -> None:
        self._conditional = conditional
        self._values |= {node: [] for node in skipped if isinstance(node, ast.Call)}
        for node in self.nodes:
            if isinstance(node, ast.Call):
                self.of(node)
            elif node not in skipped and not isinstance(node, ast.comprehension):
                for part in in_scope(_targets(node)):
                    if isinstance(part, ast.Name | ast.Attribute | ast.Subscript) and type(part.ctx) is not ast.Load:
                        self._assign(part, node)

    def all_of(self, nodes: Iterable[ast.AST | None]) -> Objects:
        return _distinct(each for node in nodes for each in self.of(node))

    def of(self, node: Any) -> Objects:
        key = node.id if isinstance(node, ast.Name) else node
        if key not in self._values:
            self._values[key] = []  # For a variable that is set from itself.
            self._values[key] = _distinct(self._evaluate(node))
        return self._values[key]

    def reads(self, *nodes: ast.AST) -> frozenset[str]:
        parts = list(in_scope(nodes))
        self.all_of(each for each in parts if isinstance(each, ast.Call))
        attributes = (
            f".{each.attr}" for each in parts if isinstance(each, ast.Attribute) and type(each.ctx) is ast.Load
        )
        loads = (each for each in parts if type(getattr(each, "ctx", None)) is ast.Load)
        containers = (token(each) for node in loads for each in self.of(node) if _is_container(each))
        return read(*nodes).union(attributes, containers, *(self._call_reads.get(each, ()) for each in parts))

    def _evaluate(self, node: Any) -> Iterable[Any]:
        match node:
            case ast.Name(name):
                yield from self._own.get(name, [self._names.get(name, getattr(builtins, name, None))])
                for value, is_item in self._sources.get(name, ()):
                    yield from _items(self.of(value)) if is_item else self.of(value)
            case ast.Attribute(ast.Call(ast.Name("super")), name):
                members = (vars(base).get(name) for base in type(self._owner).__mro__[1:])
                yield from (MethodType(each, self._owner) for each in members if type(each) is FunctionType)
            case ast.Attribute(value, name):
                yield from (each for owner in self.of(value) for each in self._attribute(owner, name, node))
            case ast.Subscript(value, key):
                for owner in self.of(value):
                    fields = {} if holds_numbers(owner) else fields_of(owner) or {}
                    named = [fields[each] for each in _keys(key) if each in fields]
                    yield from ([owner] if _is_view(key) else []) if holds_numbers(owner) else named or _items([owner])
            case ast.Call():
                yield from self._call(node)
            case ast.Tuple(items) | ast.List(items):
                yield _Items(self.all_of(items))
            case ast.IfExp() | ast.BoolOp() | ast.NamedExpr() | ast.Starred():
                yield from self.all_of(ast.iter_child_nodes(node))

    def _attribute(self, owner: Any, name: str, node: ast.AST) -> Objects:
        if name == "__dict__" or (holds_numbers(owner) and name in _VIEWS):
            return [owner]
        if (found := (fields_of(owner) or {}).get(name, MISSING)) is not MISSING:
            return [found]
        found = inspect.getattr_static(owner, name, MISSING)
        if type(found) is property and found.fget is not None:
            return self._call_one(MethodType(found.fget, owner), [], {}, node)
        if type(found) in (staticmethod, classmethod):
            return [found.__func__ if type(found) is staticmethod else MethodType(found.__func__, type(owner))]
        is_method = type(found) is FunctionType and not issubclass(type(owner), type | ModuleType)
        return [MethodType(found, owner) if is_method else found]

    def _call(self, node: ast.Call) -> Objects:
        name, args = called(node), [self.of(each) for each in node.args]
        keywords = {each.arg or "": self.of(each.value) for each in node.keywords}
        callees, receiver = self.of(node.func), getattr(node.func, "value", None)
        found = [each for callee in callees for each in self._call_one(callee, args, keywords, node)]
        if name == "next" or (not callees and not isinstance(receiver, ast.Call | ast.BinOp | ast.Constant)):
            self._call_reads[node] = frozenset([THE_WORLD])
        if any(role_of(each) == "program" for each in callees if callable(each)):
            return found
        self._note_changes(node, name, receiver)
        return self._given_back(node, name, self.of(receiver))

    def _note_changes(self, node: ast.Call, name: str, receiver: ast.expr | None) -> None:
        """Of a call that is not read, as far as its name tells."""
        out = [each.value for each in node.keywords if each.arg == "out"]
        if name == "setattr":
            for owner in self.all_of(node.args[:1]):
                self._store(owner, next(_texts(node.args[1:2]), None), node)
        elif out or name.endswith("into"):
            for array in filter(holds_numbers, self.all_of(out or node.args)):
                self._store(array, None, node)
        elif changes_its_owner(name):
            is_function = receiver is None or ModuleType in map(type, self.of(receiver))
            for owner in self.all_of(node.args[:1] if is_function else [receiver]):
                is_tensor = issubclass(type(owner), torch.Tensor)
                if name.endswith("_") if is_tensor else writes_into_array(name) or not holds_numbers(owner):
                    self._store(owner, None, node)
            if receiver is not None and not self.of(receiver):
                self._store(UNSEEN, last_name(receiver), node)

    def _given_back(self, node: ast.Call, name: str, owners: Objects) -> Objects:
        """Those of its arguments, or of their items, that such a call may give."""
        first, given = self.all_of(node.args[:1]), [*owners, *self.all_of(node.args)]
        if name == "vars":
            return first
        if name == "getattr":
            named = [(owner, key) for owner in first for key in [*_texts(node.args[1:2])] or _methods(owner)]
            return [each for owner, key in named for each in self._attribute(owner, key, node)]
        if name in _VIEWS:
            return [*filter(holds_numbers, given)]
        if any(type(each) is ModuleType and each.__name__.partition(".")[0] in ("numpy", "torch") for each in owners):
            return []
        items = _items(each for each in given if not holds_numbers(each))
        return items if name in ("get", "next") else [_Items(items)]

    def _call_one(self, callee: Any, args: list[Objects], keywords: dict[str, Objects], node: ast.AST) -> Objects:
        if type(callee) is functools.partial:
            return self._call_one(callee.func, [*([each] for each in callee.args), *args], keywords, node)
        if issubclass(type(callee), type):
            first = inspect.getattr_static(callee, "__init__")
            callee = MethodType(first, object()) if type(first) is FunctionType else callee
        elif issubclass(type(callee), torch.nn.Module) or type(type(callee).__call__) is FunctionType:
            method = "forward" if issubclass(type(callee), torch.nn.Module) else "__call__"
            callee = next(iter(self._attribute(callee, method, node)), None)
        owner = callee.__self__ if type(callee) is MethodType else None
        function = callee.__func__ if type(callee) is MethodType else callee
        if type(function) is FunctionType:
            function = inspect.unwrap(function, stop=lambda each: type(each) is not FunctionType)
        found: Objects = []
        reads = frozenset([THE_WORLD] if callable(function) and role_of(function) == "acts" else [])
        if type(function) is FunctionType and role_of(function) == "program":
            given = dict(zip(function.__code__.co_varnames, args if owner is None else [[owner], *args], strict=False))
            found, reads = self._stores.call(
                function, given | keywords, owner, node in self._conditional, self._depth + 1
            )
        self._call_reads[node] = reads.union(self._call_reads.get(node, ()))
        return found

    def _assign(self, target: Any, node: ast.AST) -> None:
        if isinstance(node, ast.AugAssign):
            for each in self.of(target):
                if _is_container(each):
                    self._store(each, None, node)
        if isinstance(target, ast.Name):
            if target.id not in self._own:
                self._store(VARIABLE, target.id, node)
        elif not (owners := self.of(target.value)):
            self._store(UNSEEN, last_name(target), node)
        else:
            key = getattr(target, "attr", None) or next(_texts([target.slice]), None)
            for owner in owners:
                member = inspect.getattr_static(type(owner), getattr(target, "attr", ""), None)
                if type(member) is property and member.fset is not None:
                    self._conditional = {*self._conditional, node}
                    self._call_one(MethodType(member.fset, owner), [], {}, node)
                self._store(owner, None if holds_numbers(owner) else key, node)

    def _store(self, holder: Any, name: str | None, node: Any) -> None:
        reads = self.reads(*([node.iter] if isinstance(node, ast.For) else [node])) - {token(holder)}
        if not all(any(each is self._owner for each in self._own[name]) for name in reads & self._own.keys()):
            reads |= {THE_WORLD}  # A caller may pass anything.
        where = location(self._path, node.lineno)
        self._stores.found.append(
            Store(holder, name, node, where, node in self._conditional, reads - self._own.keys(), self._depth)
        )


class _Items(tuple[Any, ...]):
    """A container that the lines make."""


def token(container: Any) -> str:
    return f"#{id(container)}"


def _is_container(value: Any) -> bool:
    return holds_numbers(value) or (base_of(type(value)) is not None and not _is_items(value))


def _is_items(value: Any) -> bool:
    return type(value) is _Items


def _items(containers: Iterable[Any]) -> Objects:
    """At any depth, as a loop may unpack them. The rows of an array are the array."""
    found, seen = list[Any](), set[int]()
    pending = list(containers)
    for each in pending:
        if holds_numbers(each):
            found.append(each)
        elif id(each) not in seen and (base_of(type(each)) or _lists_modules(each)) and len(found) < _MOST_OBJECTS:
            seen.add(id(each))
            inside = [item for item in (fields_of(each) or {}).values() if holds_numbers(item) or fields_of(item)]
            found += inside
            pending += (item for item in inside if not holds_numbers(item))
    return found


def _methods(owner: Any) -> list[str]:
    members = (pair for base in type(owner).__mro__ for pair in vars(base).items())
    return [name for name, member in members if type(member) is FunctionType and not name.startswith("__")]


def _lists_modules(value: Any) -> bool:
    return issubclass(type(value), torch.nn.ModuleList | torch.nn.ModuleDict | torch.nn.Sequential)


def _distinct(objects: Iterable[Any]) -> Objects:
    return list({id(each): each for each in objects if each is not MISSING and each is not None}.values())[
        :_MOST_OBJECTS
    ]


def _keys(node: ast.AST) -> list[Any]:
    """Those of a field that a constant index may name."""
    return [(node.value,), node.value] if isinstance(node, ast.Constant) else []


def _texts(nodes: Iterable[ast.AST]) -> Iterator[str]:
    return (each.value for each in nodes if isinstance(each, ast.Constant) and type(each.value) is str)


def _is_view(index: ast.AST) -> bool:
    """Other indices may be arrays, which give a copy."""
    parts = index.elts if isinstance(index, ast.Tuple) else [index]
    return all(isinstance(each, ast.Slice | ast.Constant | ast.UnaryOp) for each in parts)


def _targets(node: Any) -> list[ast.expr]:
    is_declaration = isinstance(node, ast.AnnAssign) and node.value is None
    return (
        [] if is_declaration else getattr(node, "targets", None) or ([node.target] if hasattr(node, "target") else [])
    )


def _conditional(block: Sequence[ast.AST], tick: range) -> set[ast.AST]:
    """The nodes that may be passed over for a long time, and then run."""
    nodes: list[Any] = list(in_scope(block))
    jumps = [node.lineno for node in nodes if isinstance(node, ast.Return | ast.Continue) and node.lineno >= tick.start]
    found = {node for node in nodes if getattr(node, "lineno", 0) > min(jumps, default=float("inf"))}
    return found.union(in_scope(_sides_not_taken(nodes, tick.start)))


def _sides_not_taken(nodes: Iterable[Any], line: int) -> Iterator[ast.AST]:
    for node in nodes:
        loops = getattr(node, "generators", [node] if isinstance(node, ast.For) else [])
        if isinstance(node, _BRANCHING) or any(called(each.iter) != "range" for each in loops):
            sides = [getattr(node, name, []) for name in ("body", "orelse", "values", "ifs", "elt")]
            for side in (each if isinstance(each, list) else [each] for each in sides):
                yield from () if any(spans(each, line) for each in side) else side
