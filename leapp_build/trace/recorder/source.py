"""The statements that a running frame is in."""

from __future__ import annotations

import ast
import functools
import linecache
from collections.abc import Iterable
from dataclasses import dataclass, field
from types import FrameType

from leapp_build.trace.python.variables import jumps_out_of

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef)


@dataclass(eq=False)
class Source:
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


def source_of(frame: FrameType) -> Source:
    return _parse("".join(linecache.getlines(frame.f_code.co_filename)))


def condition(frame: FrameType) -> str:
    """The test of the `if`, `while` or `assert` that the frame is evaluating, if any."""
    return _condition(source_of(frame), frame.f_lineno)


def is_in_loop(frame: FrameType) -> bool:
    source = source_of(frame)
    around = (node for each in source.statements.get(frame.f_lineno, ()) for node in source.enclosing(each))
    return any(isinstance(node, ast.For | ast.While) for node in around)


def always_raises(body: list[ast.stmt]) -> bool:
    """Whether the block always ends the run."""
    last = body[-1] if body else None
    call = last.value if isinstance(last, ast.Expr) and isinstance(last.value, ast.Call) else None
    if not (isinstance(last, ast.Raise) or (call and ast.unparse(call.func) in ("exit", "sys.exit", "os.abort"))):
        return False
    return not jumps_out_of(body)


@functools.lru_cache(maxsize=32)
def _parse(text: str) -> Source:
    source = Source()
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
def _condition(source: Source, line: int) -> str:
    for statement in source.statements.get(line, ()):
        for node in [statement] if hasattr(statement, "body") else ast.walk(statement):
            if isinstance(node, ast.If | ast.While | ast.IfExp | ast.Assert):
                return ast.unparse(node.test)
    return ""
