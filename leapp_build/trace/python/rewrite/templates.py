"""Builds the pieces of syntax that rewritten code is made of."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from leapp_build.trace.python.variables import (
    Live,
    Names,
    in_scope,
)

CLOSURE = "_leapp_closure"
JUMP, RUNTIME, _SITE = "_leapp_jump", "\0runtime", "\0site"
STEP = "_leapp_step"
SUSPENDS = (ast.Yield, ast.YieldFrom, ast.Await)
HAS_EFFECTS = (ast.Call, ast.NamedExpr, *SUSPENDS)


@dataclass(frozen=True, eq=False)
class Site:
    """A piece of source at whose end paths can be merged."""

    variables: Names
    """Those of its function that nothing outside the function can see."""
    live: Live
    is_loop_body: bool = False
    is_direct: bool = False
    """Whether a jump out of it reaches the end of the site around it with no `finally` or `with` on the way."""
    is_round: bool = False
    """Whether it is the test and body of a `while` loop, which has a site of its own."""
    is_item: bool = False
    """Whether its value goes straight into a list or a dict."""
    steps: tuple[Live, ...] = ()
    """Of a block whose closure runs one statement at a time: what is live after each."""
    is_loop: bool = False
    """Whether its closure runs the body of a `for` loop for one item."""
    is_last: bool = False
    """Whether the site around it ends with it, or a step of that site does."""


def statements(source: str, like: ast.AST | None = None, **parts: Any) -> list[Any]:
    """Parse a template, in which a name in capitals stands for an expression or a list of statements."""

    class Fill(ast.NodeTransformer):
        def visit_Expr(self, node: ast.Expr) -> Any:
            filled = self.visit(node.value)
            return filled if isinstance(filled, list) else ast.copy_location(ast.Expr(filled), node)

        def visit_Name(self, node: ast.Name) -> Any:
            return parts.get(node.id, node)

    tree = ast.parse(source)
    for node in ast.walk(tree) if like else ():
        if hasattr(node, "lineno"):
            node.lineno = node.end_lineno = like.lineno  # type: ignore[attr-defined, union-attr]
            node.col_offset = node.end_col_offset = 0  # type: ignore[attr-defined]
    return list(Fill().visit(tree).body)


def runtime_call(name: str, like: ast.AST, *args: ast.expr) -> ast.expr:
    call = ast.Call(ast.Attribute(ast.Constant(RUNTIME), name, ast.Load()), list(args), [])
    for node in (call, call.func):
        ast.copy_location(node, like).end_lineno = like.lineno  # type: ignore[attr-defined]
        node.end_col_offset = node.col_offset
    return call


def site_constant(constants: dict[str, object], site: Site) -> ast.expr:
    constants[label := f"{_SITE}{len(constants)}"] = site
    return ast.Constant(label)


def contains(nodes: Iterable[ast.AST], kinds: Any) -> bool:
    return any(isinstance(node, kinds) for node in in_scope(nodes))


def is_ours(node: Any, *names: str) -> bool:
    """Whether it calls one of these methods of the runtime."""
    called = getattr(node, "func", None)
    return getattr(called, "attr", None) in names and getattr(called.value, "value", None) == RUNTIME  # type: ignore[union-attr]
