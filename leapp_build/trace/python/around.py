"""The code around an annotated node, which runs between two of its ticks."""

from __future__ import annotations

import ast
import copy
from collections.abc import Iterator, Sequence
from typing import Any

from leapp_build.trace.python.definitions import definition_of
from leapp_build.trace.python.fragment import ROUND, Fragment, blocks_around, spans, suspends
from leapp_build.trace.python.limits import MOST_ROUNDS
from leapp_build.trace.python.rewrite.templates import runtime_call, statements
from leapp_build.trace.python.variables import bound, in_scope
from leapp_build.trace.python.watch import Running

_LOOP = f"""
for {ROUND} in range({MOST_ROUNDS + 1}):
    if {ROUND}:
        WHOLE
    else:
        REST
else:
    GIVE_UP
"""


def from_input_to_input(running: Running) -> Fragment | None:
    """From one tick's first input to the next one's, round the loop, or through the next call if there is none."""
    code, line = running.frame.f_code, running.line
    if (definition := definition_of(code)) is None or not (loops := loops_around(running)):
        return None
    if suspends((loop := loops[-1]).body):
        return None
    body = copy.deepcopy(loop.body)
    if isinstance(loop, ast.FunctionDef):
        if _has_return([node for node in in_scope(body) if isinstance(node, ast.For | ast.While)]):
            return None
        body = [_NextCall().visit(each) for each in body]
    rest = _from_line(copy.deepcopy(body), line)
    parts = {"WHOLE": [*_advance(loop), *body], "REST": rest, "GIVE_UP": runtime_call("never_returns", rest[0])}
    return Fragment(definition, code, statements(_LOOP, rest[0], **parts))


def loops_around(running: Running) -> list[Any]:
    """Outermost first. A function that is called again counts as one."""
    definition, line = definition_of(running.frame.f_code), running.line
    blocks = blocks_around(definition.node, line, line) if definition else ()
    kinds = (ast.For, ast.While, *([ast.FunctionDef] if running.is_called_again else []))
    return [node for node, block in blocks if isinstance(node, kinds) and block is vars(node)["body"]]


def _from_line(block: Sequence[ast.stmt], line: int) -> list[ast.stmt]:
    """What is left of the block once the line is reached."""
    first: Any
    first, *rest = block[next(number for number, each in enumerate(block) if spans(each, line)) :]
    sides = [getattr(first, name, ()) for name in ("body", "orelse")]
    sides += [case.body for case in getattr(first, "cases", ())]
    side = next((side for side in sides if any(spans(each, line) for each in side)), None)
    if side is not None and isinstance(first, ast.If | ast.Match):
        return [*_from_line(side, line), *rest]
    if side is not None and side is first.body and isinstance(first, ast.With | ast.Try):
        first.body = _from_line(side, line)
    return [first, *rest]


def _has_return(nodes: Sequence[ast.AST]) -> bool:
    return any(isinstance(node, ast.Return) for node in in_scope(nodes))


class _NextCall(ast.NodeTransformer):
    """Makes a function's body that of a loop."""

    def visit_Return(self, node: ast.Return) -> Any:
        value = [ast.Expr(node.value)] if node.value else []
        return [ast.copy_location(each, node) for each in (*value, ast.Continue())]

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.Return):
            return ast.copy_location(ast.If(ast.Constant(True), self.visit_Return(node), []), node)
        return self.generic_visit(node) if _has_return([node]) else node


def _advance(loop: ast.AST) -> Iterator[ast.stmt]:
    """A counter of the loop's own goes up by one. What its other variables will hold is unknown."""
    if not isinstance(loop, ast.For):
        return
    for name in sorted(bound([loop.target])):
        if name == counter_of(loop) and name not in bound(loop.body):
            yield from statements(f"{name} += 1", loop)
        else:
            yield from statements(f"{name} = ITEM", loop, ITEM=runtime_call("next_item", loop, ast.Constant(name)))


def counter_of(loop: Any) -> str | None:
    call, target = loop.iter, loop.target
    while called(call) == "tqdm" and call.args:
        call = call.args[0]
    name = called(call)
    if name == "enumerate" and isinstance(target, ast.Tuple):
        return getattr(target.elts[0], "id", None)
    counts = (name in ("range", "trange") and len(call.args) < 3) or (name == "count" and not call.args[1:])
    return getattr(target, "id", None) if counts and (name == "trange" or not call.keywords) else None


def called(node: ast.AST) -> str:
    return last_name(node.func) if isinstance(node, ast.Call) else ""


def last_name(node: ast.AST) -> str:
    if isinstance(node, ast.Subscript):
        return key if isinstance(key := getattr(node.slice, "value", None), str) else last_name(node.value)
    return getattr(node, "id", None) or getattr(node, "attr", "")
