"""Prepares the lists that a function fills under an `if`, for when it is run in steps."""

from __future__ import annotations

import ast
from typing import Any

from leapp_build.trace.python.rewrite.templates import (
    contains,
    runtime_call,
    statements,
)
from leapp_build.trace.python.variables import (
    in_scope,
)

_KEEP_VARIABLES = (ast.NamedExpr, ast.Lambda, ast.GeneratorExp)


class Filters(ast.NodeTransformer):
    """Makes a loop of a comprehension with an `if`, where that is the first thing that its statement computes."""

    def __init__(self) -> None:
        self._in_function = False

    def visit(self, node: ast.AST) -> Any:
        outer = self._in_function
        self._in_function = isinstance(node, ast.FunctionDef) or (outer and not isinstance(node, ast.ClassDef))
        self.generic_visit(node)
        self._in_function = outer
        if isinstance(node, ast.FunctionDef):
            _mark_filled_lists(node)
        if not outer or not isinstance(node, ast.Assign | ast.AnnAssign | ast.Return | ast.Expr | ast.If):
            return node
        parent, found = node, node.test if isinstance(node, ast.If) else node.value
        while (inner := _computed_first(found)) is not None:
            parent, found = found, inner  # type: ignore[assignment]
        if not (isinstance(found, ast.ListComp) and found.generators[0].ifs) or contains([found], _KEEP_VARIABLES):
            return node
        source = "_leapp_kept = []\nfor _leapp_item in ITEMS: _leapp_kept.extend(ONE)"
        items, found.generators[0].iter = found.generators[0].iter, statements("(_leapp_item,)", found)[0].value
        kept = statements("_leapp_kept", found)[0].value
        for name, held in ast.iter_fields(parent):
            if isinstance(held, list):
                held[:] = [kept if each is found else each for each in held]
            elif held is found:
                setattr(parent, name, kept)
        return [*statements(source, found, ITEMS=items, ONE=found), node]


def _mark_filled_lists(function: ast.FunctionDef) -> None:
    nodes = list(in_scope(function.body))
    calls = (
        each for each in in_scope(node for node in nodes if isinstance(node, ast.If)) if isinstance(each, ast.Call)
    )
    appended = {ast.unparse(call.func).removesuffix(".append") for call in calls} | {"_leapp_kept"}
    for node in nodes:
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value is not None:
            target = node.targets[0] if isinstance(node, ast.Assign) else node.target
            node.value = _marked(target, node.value, appended)


def _marked(target: ast.expr, value: ast.expr, names: set[str]) -> ast.expr:
    if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple) and len(target.elts) == len(value.elts):
        value.elts = [_marked(*pair, names) for pair in zip(target.elts, value.elts, strict=True)]
    elif isinstance(target, ast.Name) and target.id in names and isinstance(value, ast.List) and not value.elts:
        return runtime_call("new_list", value, ast.Constant(target.id))
    return value


def _computed_first(node: ast.expr | None) -> ast.expr | None:
    """The part of it that Python computes before any other, apart from looking up a function's name."""
    if isinstance(node, ast.Call):
        return node.args[0] if node.args and isinstance(getattr(node.func, "value", node.func), ast.Name) else None
    if isinstance(node, ast.Compare | ast.BinOp):
        return node.left
    return node.operand if isinstance(node, ast.UnaryOp) else None
