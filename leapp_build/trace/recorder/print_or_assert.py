"""Reads the source of a running line to tell whether a value that leaves the graph there can change the outputs.

It cannot if the line only checks it and raises, or only prints or logs it, directly or through local variables.
"""

from __future__ import annotations

import ast
import functools
import linecache
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from types import FrameType
from typing import Literal

Fate = Literal["harmless", "returned", "used"]
Followed = set[tuple[ast.AST, str]]
"""The variables that hold the value, each with its scope."""

_SINKS = {"print", "pprint", "warn", "write", "log", "debug", "info", "warning", "error", "exception", "critical"}
_SINKS |= {"warning_once", "set_description", "set_postfix", "add_scalar", "add_scalars", "add_histogram", "_assert"}
_SINKS |= {"loginfo", "logwarn", "logerr", "_check", "_check_with", "_check_value"}
_SINKS |= {"assert_close", "assert_allclose", "assert_array_equal", "assertTrue", "assertFalse", "assertEqual"}
_CONVERSIONS = {"float", "int", "bool", "item", "tolist", "math"}
_CHECKERS = ("torch.testing.", "numpy.testing.")
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef)
_EXPRESSION_FRAMES = ("<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>", "<lambda>")


@dataclass(eq=False)
class _Source:
    parents: dict[ast.AST, ast.AST] = field(default_factory=dict)
    statements: dict[int, list[ast.stmt]] = field(default_factory=dict)
    """By line. A compound statement has the lines of its header."""
    functions: dict[str, list[ast.FunctionDef]] = field(default_factory=dict)

    def scope(self, node: ast.AST) -> ast.AST:
        return [*self.enclosing(node)][-1]

    def enclosing(self, node: ast.AST) -> Iterable[ast.AST]:
        while (node := self.parents.get(node)) is not None:  # type: ignore[assignment]
            yield node
            if isinstance(node, _SCOPES):
                return


def is_harmless(frames: list[FrameType], opened_at: Mapping[int, int]) -> bool:
    """`frames` are innermost first; `opened_at` has the line of each one that was running when the tick began."""
    for frame in frames:
        if frame.f_code.co_name in _EXPRESSION_FRAMES or frame.f_globals.get("__name__", "").startswith(_CHECKERS):
            continue
        fate = _fate_of_line(*_place(frame))
        if fate != "returned":
            return fate == "harmless" and not (condition(frame) and _is_caught(frames, opened_at))
    return False


def condition(frame: FrameType) -> str:
    """The test of the `if`, `while` or `assert` that the frame is evaluating, if any."""
    return _condition(*_place(frame))


def is_in_loop(frame: FrameType) -> bool:
    source = _source(frame.f_code.co_filename)
    around = (node for each in source.statements.get(frame.f_lineno, ()) for node in source.enclosing(each))
    return any(isinstance(node, ast.For | ast.While) for node in around)


def _place(frame: FrameType) -> tuple[_Source, int]:
    return _source(frame.f_code.co_filename), frame.f_lineno


def _source(path: str) -> _Source:
    return _parse("".join(linecache.getlines(path)))


@functools.lru_cache(maxsize=32)
def _parse(text: str) -> _Source:
    source = _Source()
    try:
        tree = ast.parse(text)
    except (SyntaxError, ValueError):
        return source
    for node in ast.walk(tree):
        source.parents.update(dict.fromkeys(ast.iter_child_nodes(node), node))
        if isinstance(node, ast.FunctionDef):
            source.functions.setdefault(node.name, []).append(node)
        if isinstance(node, ast.stmt) and not (isinstance(node, _SCOPES) and node.body[0].lineno == node.lineno):
            last = node.end_lineno or node.lineno
            if body := getattr(node, "body", None):
                last = max(body[0].lineno - 1, (getattr(node, "test", None) and node.test.end_lineno) or node.lineno)  # type: ignore[attr-defined]
            for line in range(node.lineno, last + 1):
                source.statements.setdefault(line, []).append(node)
    return source


@functools.lru_cache(maxsize=1024)
def _condition(source: _Source, line: int) -> str:
    for statement in source.statements.get(line, ()):
        for node in [statement] if hasattr(statement, "body") else ast.walk(statement):
            if isinstance(node, ast.If | ast.While | ast.IfExp | ast.Assert):
                return ast.unparse(node.test)
    return ""


@functools.lru_cache(maxsize=1024)
def _fate_of_line(source: _Source, line: int) -> Fate:
    statements = source.statements.get(line)
    return _worst(_fate(source, each, set()) for each in statements) if statements else "used"


def _worst(fates: Iterable[Fate]) -> Fate:
    found = set(fates)
    return "used" if "used" in found else "returned" if "returned" in found else "harmless"


def _fate(source: _Source, statement: ast.stmt, followed: Followed) -> Fate:
    """What becomes of a value that the statement evaluates."""
    if isinstance(statement, ast.Assert | ast.Raise):
        return "harmless"
    if any(isinstance(node, ast.NamedExpr) for node in ast.walk(getattr(statement, "test", statement))):
        return "used"
    if not hasattr(statement, "body") and _hands_it_on(source, statement, followed):
        return "used"
    if isinstance(statement, ast.Return):
        return "returned"
    if isinstance(statement, ast.Expr) and isinstance(call := statement.value, ast.Call) and _is_own(source, call):
        given = [each for each in _arguments(call) if not isinstance(each, ast.Constant)]
        return "used" if not given or _uses(source, call, given, followed) else "harmless"
    if isinstance(statement, ast.Pass) or _called(statement) in _SINKS or _stops([statement]):
        return "harmless"
    if isinstance(statement, ast.If):
        if _stops(statement.body) or _stops(statement.orelse or _after_leaving(source, statement)):
            return "harmless"
        arms = [_fate_of_guarded(source, each, followed) for each in (*statement.body, *statement.orelse)]
        return "harmless" if _worst(arms) == "harmless" else "used"
    if isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign):
        targets: list[ast.expr] = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
        return _fate_of_names(source, statement, targets, followed)
    if isinstance(statement, ast.For):
        inner = _worst(_fate_of_guarded(source, each, followed) for each in statement.body)
        return _worst([inner, _fate_of_names(source, statement, [statement.target], followed)])
    return "used"


def _fate_of_guarded(source: _Source, statement: ast.stmt, followed: Followed) -> Fate:
    """Of a value that decides whether the statement runs. Then all that a function does counts."""
    if isinstance(statement, ast.Expr) and isinstance(call := statement.value, ast.Call) and _is_own(source, call):
        body = [each for function in source.functions[_name(call.func)] for each in function.body]
        only_prints = all(_called(each) in _SINKS or _is_docstring(each) for each in body)
        return "harmless" if only_prints else "used"
    if not isinstance(statement, ast.Assert | ast.Raise) and any(map(_writes, ast.walk(statement))):
        return "used"
    return _fate(source, statement, followed)


def _writes(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and _name(node.func).endswith("_")


def _is_docstring(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


def _fate_of_names(source: _Source, statement: ast.stmt, targets: list[ast.expr], followed: Followed) -> Fate:
    parts = [node for target in targets for node in ast.walk(target) if isinstance(node, ast.expr)]
    if not all(isinstance(node, ast.Name | ast.Tuple | ast.List | ast.Starred) for node in parts):
        return "used"
    if isinstance(statement, ast.AugAssign):
        return "used"  # It may write into a tensor that has other names.
    names = {node.id for node in parts if isinstance(node, ast.Name)}
    return _fate_of_variables(source, source.scope(statement), names, followed)


def _fate_of_variables(source: _Source, scope: ast.AST, names: set[str], followed: Followed) -> Fate:
    names = {name for name in names if (scope, name) not in followed}
    followed |= {(scope, name) for name in names}
    fates: list[Fate] = []
    for node in ast.walk(scope) if names else ():
        if isinstance(node, ast.Global | ast.Nonlocal) and names.intersection(node.names):
            return "used"
        if isinstance(node, ast.Name) and node.id in names and isinstance(node.ctx, ast.Load):
            user = next(each for each in source.enclosing(node) if isinstance(each, ast.stmt))
            fate = _fate(source, user, followed)
            if fate == "used" or (fate == "returned" and source.scope(user) is not scope):
                return "used"
            fates.append(fate)
    return _worst(fates)


def _hands_it_on(source: _Source, statement: ast.stmt, followed: Followed) -> bool:
    """Whether a call in the statement keeps the value, or writes it into a tensor, whatever becomes of its result."""
    carriers = _CONVERSIONS | {name for scope, name in followed if scope is source.scope(statement)}
    for call in (node for node in ast.walk(statement) if isinstance(node, ast.Call)):
        given = [each for each in _arguments(call) if carriers.intersection(map(_name, ast.walk(each)))]
        if given and (_writes(call) or _uses(source, call, given, followed)):
            return True
    return False


def _is_own(source: _Source, call: ast.Call) -> bool:
    """Whether it surely calls a function of this file."""
    owner = call.func.value if isinstance(call.func, ast.Attribute) else None
    return _name(call.func) in source.functions and (owner is None or _name(owner) == "self")


def _uses(source: _Source, call: ast.Call, given: list[ast.expr], followed: Followed) -> bool:
    """Whether a function of the call's name in this file does more with these arguments than print or return them."""
    for function in source.functions.get(_name(call.func), ()):
        names = [node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)]
        places = [each.arg for each in (*function.args.posonlyargs, *function.args.args)]
        places = places[1:] if places[:1] in (["self"], ["cls"]) else places
        by_place = not call.keywords and len(call.args) == len(places)
        reached = {name for name, each in zip(places, call.args, strict=True) if each in given} if by_place else names
        if _fate_of_variables(source, function, set(reached) - {"self"}, followed) == "used":
            return True
    return False


def _arguments(call: ast.Call) -> list[ast.expr]:
    return [*call.args, *(each.value for each in call.keywords)]


def _name(node: ast.AST) -> str:
    return node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else ""


def _called(statement: ast.AST) -> str:
    is_call = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call)
    return _name(statement.value.func) if is_call else ""  # type: ignore[attr-defined]


def _stops(body: list[ast.stmt]) -> bool:
    """Whether the block always ends the run."""
    if not body or not (isinstance(body[-1], ast.Raise) or _called(body[-1]) in ("exit", "abort")):
        return False
    return not any(isinstance(node, ast.Return | ast.Break | ast.Continue) for each in body for node in ast.walk(each))


def _after_leaving(source: _Source, statement: ast.If) -> list[ast.stmt]:
    """What stands for the `else` of an `if` that ends with `return`."""
    siblings = getattr(source.parents[statement], "body", [])
    leaves = isinstance(statement.body[-1], ast.Return) and statement in siblings
    return siblings[siblings.index(statement) + 1 :] if leaves else []


def _is_caught(frames: list[FrameType], opened_at: Mapping[int, int]) -> bool:
    """Whether a `try` inside the tick would carry on after a failed check, which makes the check a branch."""
    for frame in frames:
        source, began = _source(frame.f_code.co_filename), opened_at.get(id(frame))
        for statement in source.statements.get(frame.f_lineno, [])[:1]:
            for node in source.enclosing(statement):
                if isinstance(node, ast.Try) and not all(_stops(handler.body) for handler in node.handlers):
                    lines = range(node.lineno, (node.body[-1].end_lineno or 0) + 1)
                    if frame.f_lineno in lines and began not in lines:
                        return True
        if began is not None:
            break
    return False
