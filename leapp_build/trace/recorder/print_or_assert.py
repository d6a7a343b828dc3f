"""Reads the source of a running line to tell whether a value that leaves the graph there can change the outputs.

It cannot if the line only checks it and raises, or only prints or logs it, directly or through local variables. Inside
a node, exploring the paths has the last word. This decides between nodes, and with a warning where exploring fails.
"""

from __future__ import annotations

import ast
import functools
from collections.abc import Iterable
from types import FrameType, FunctionType
from typing import Literal

from leapp_build.trace.frames import is_user_file, user_namespaces
from leapp_build.trace.python.definitions import definition_of
from leapp_build.trace.recorder.handlers import Lines, handler_of
from leapp_build.trace.recorder.source import Source, always_raises, condition, source_of

Fate = Literal["harmless", "returned", "used"]
Followed = set[tuple[ast.AST, str]]
"""The variables that hold the value, each with its scope."""

_SINKS = {"print", "pprint", "warn", "write", "log", "debug", "info", "warning", "error", "exception", "critical"}
_SINKS |= {"warning_once", "set_description", "set_postfix", "add_scalar", "add_scalars", "add_histogram", "_assert"}
_SINKS |= {"loginfo", "logwarn", "logerr", "_check", "_check_with", "_check_value"}
_SINKS |= {"assert_close", "assert_allclose", "assert_array_equal", "assertTrue", "assertFalse", "assertEqual"}
_REPORTS = {"print", "debug", "info", "warning", "warn"}
_CONVERSIONS = {"float", "int", "bool", "item", "tolist", "math"}
_CHECKERS = ("torch.testing.", "numpy.testing.")
_EXPRESSION_FRAMES = ("<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>", "<lambda>")


def is_harmless(frames: list[FrameType], opened_at: Lines) -> bool:
    """`frames` are innermost first."""
    for frame in frames:
        if frame.f_code.co_name in _EXPRESSION_FRAMES or frame.f_globals.get("__name__", "").startswith(_CHECKERS):
            continue
        fate = _fate_of_line(source_of(frame), frame.f_lineno)
        if fate != "returned":
            return fate == "harmless" and not (condition(frame) and handler_of((Exception,), frames, opened_at))
    return False


@functools.lru_cache(maxsize=1024)
def _fate_of_line(source: Source, line: int) -> Fate:
    statements = source.statements.get(line)
    return _worst(_fate(source, each, set()) for each in statements) if statements else "used"


def _worst(fates: Iterable[Fate]) -> Fate:
    found = set(fates)
    return "used" if "used" in found else "returned" if "returned" in found else "harmless"


def _fate(source: Source, statement: ast.stmt, followed: Followed) -> Fate:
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
    if isinstance(statement, ast.Pass) or _is_sink(_called(statement)) or always_raises([statement]):
        return "harmless"
    if isinstance(statement, ast.If):
        if always_raises(statement.body) or always_raises(statement.orelse or _after_leaving(source, statement)):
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


def _fate_of_guarded(source: Source, statement: ast.stmt, followed: Followed) -> Fate:
    """Of a value that decides whether the statement runs. Then all that a function does counts."""
    if isinstance(statement, ast.Expr) and isinstance(call := statement.value, ast.Call) and _is_own(source, call):
        body = [each for function in source.functions[_name(call.func)] for each in function.body]
        only_prints = all(_is_sink(_called(each)) or _is_docstring(each) for each in body)
        return "harmless" if only_prints else "used"
    if not isinstance(statement, ast.Assert | ast.Raise) and any(map(_writes, ast.walk(statement))):
        return "used"
    return _fate(source, statement, followed)


def _is_sink(name: str) -> bool:
    """A library's function of such a name only reports. One of the user's may do anything, so its source decides."""
    if name not in _SINKS:
        return False
    held = [item for names in user_namespaces() for item in names.values()]
    held += [vars(each).get(name) for each in held if issubclass(type(each), type)]
    functions = (
        getattr(each, "__func__", each) if type(each) in (staticmethod, classmethod) else each for each in held
    )
    for code in {each.__code__ for each in functions if type(each) is FunctionType and each.__name__ == name}:
        if is_user_file(code.co_filename):
            body = getattr(getattr(definition_of(code), "node", None), "body", None)
            if not (isinstance(body, list) and all(_called(each) in _REPORTS or _is_docstring(each) for each in body)):
                return False
    return True


def _writes(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and _name(node.func).endswith("_")


def _is_docstring(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


def _fate_of_names(source: Source, statement: ast.stmt, targets: list[ast.expr], followed: Followed) -> Fate:
    parts = [node for target in targets for node in ast.walk(target) if isinstance(node, ast.expr)]
    if not all(isinstance(node, ast.Name | ast.Tuple | ast.List | ast.Starred) for node in parts):
        return "used"
    if isinstance(statement, ast.AugAssign):
        return "used"  # It may write into a tensor that has other names.
    names = {node.id for node in parts if isinstance(node, ast.Name)}
    return _fate_of_variables(source, source.scope(statement), names, followed)


def _fate_of_variables(source: Source, scope: ast.AST, names: set[str], followed: Followed) -> Fate:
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


def _hands_it_on(source: Source, statement: ast.stmt, followed: Followed) -> bool:
    """Whether a call in the statement keeps the value, or writes it into a tensor, whatever becomes of its result."""
    carriers = _CONVERSIONS | {name for scope, name in followed if scope is source.scope(statement)}
    for call in (node for node in ast.walk(statement) if isinstance(node, ast.Call)):
        given = [each for each in _arguments(call) if carriers.intersection(map(_name, ast.walk(each)))]
        if given and (_writes(call) or _uses(source, call, given, followed)):
            return True
    return False


def _is_own(source: Source, call: ast.Call) -> bool:
    """Whether it surely calls a function of this file."""
    owner = call.func.value if isinstance(call.func, ast.Attribute) else None
    return _name(call.func) in source.functions and (owner is None or _name(owner) == "self")


def _uses(source: Source, call: ast.Call, given: list[ast.expr], followed: Followed) -> bool:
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


def _after_leaving(source: Source, statement: ast.If) -> list[ast.stmt]:
    """What stands for the `else` of an `if` that ends with `return`."""
    siblings = getattr(source.parents[statement], "body", [])
    leaves = isinstance(statement.body[-1], ast.Return) and statement in siblings
    return siblings[siblings.index(statement) + 1 :] if leaves else []
