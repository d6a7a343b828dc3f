"""Makes a function of the statements between an annotated node's inputs and its outputs, so that they can run again."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import CellType, CodeType, FunctionType
from typing import Any

from leapp_build.trace.python.definitions import Definition, definition_of
from leapp_build.trace.python.rewrite.functions import compiled
from leapp_build.trace.python.rewrite.templates import statements
from leapp_build.trace.python.variables import FUNCTIONS, Live, Liveness, Names, bound, captured, in_scope, read

ROUND = "_leapp_round"


@dataclass(frozen=True)
class Fragment:
    """`code` is that of the innermost function that was running both when the tick began and when it ended."""

    definition: Definition
    code: CodeType
    body: Sequence[ast.stmt]
    in_tick: Sequence[ast.stmt] = ()
    """The statements after the one with the first input, up to the one with the outputs."""

    @staticmethod
    def of_tick(code: CodeType, first_line: int, last_line: int) -> Fragment | None:
        """To the end of the block, since another path may reach other outputs further on."""
        if (definition := definition_of(code)) is None or last_line < first_line:
            return None
        *_, (_, block) = blocks_around(definition.node, first_line, last_line)
        first, last = (
            next((n for n, each in enumerate(block) if spans(each, line)), None) for line in (first_line, last_line)
        )
        if first is None or last is None:
            return None
        last = max(n for n, each in enumerate(block) if spans(each, last_line))
        rest = block[first : last + 1] if suspends(block[first:]) else block[first:]
        # A `break` before the outputs leaves the control loop, which is as much a check as `sys.exit` is.
        body = statements(f"for {ROUND} in (0,): BODY\nelse: return\nraise SystemExit", rest[0], BODY=list(rest))
        return None if suspends(rest) else Fragment(definition, code, body, block[first + 1 : last + 1])

    @functools.cached_property
    def shared(self) -> Names:
        """The variables that it shares with the code around it. The others begin and end with each run."""
        whole = self.definition.node.body  # type: ignore[attr-defined]
        declared = (
            name for node in in_scope(whole) if isinstance(node, ast.Global | ast.Nonlocal) for name in node.names
        )
        mentioned = read(*self.body) | bound(self.body)
        return (Liveness().before(self.body, Live()) | captured(whole) | Names(declared)) & mentioned - {ROUND}

    def function(self, runtime: object, names: dict[str, Any], cells: Mapping[str, CellType]) -> Callable[[], Any]:
        assigned = bound(self.body) & self.shared
        kinds = ((ast.Nonlocal, assigned & cells.keys()), (ast.Global, assigned - cells.keys()))
        body = [*(ast.copy_location(kind(sorted(each)), self.body[0]) for kind, each in kinds if each), *self.body]
        (node,) = statements("def _leapp_fragment(): BODY", self.body[0], BODY=body)
        code = compiled(Definition(node, self.definition.owner), self.code, sorted(self.shared & cells.keys()), runtime)
        closure = tuple(cells[name] for name in code.co_freevars)
        return FunctionType(code.replace(co_name=self.code.co_name), names, closure=closure)


def blocks_around(root: Any, first_line: int, last_line: int) -> Iterator[tuple[ast.AST, list[ast.stmt]]]:
    """Those that hold both lines, outermost first, each with the statement that it belongs to."""
    node, block = root, root.body
    while True:
        yield node, block
        inner = (
            (each, found)
            for each in block
            if not isinstance(each, (*FUNCTIONS, ast.ClassDef))
            for part in (each, *getattr(each, "handlers", ()), *getattr(each, "cases", ()))
            for name in ("body", "orelse", "finalbody")
            if (found := getattr(part, name, None))
            and found[0].lineno <= first_line
            and last_line <= found[-1].end_lineno
        )
        if (within := next(inner, None)) is None:
            return
        node, block = within


def spans(statement: ast.stmt, line: int) -> bool:
    return statement.lineno <= line <= (statement.end_lineno or statement.lineno)


def suspends(block: Sequence[ast.stmt]) -> bool:
    return any(isinstance(node, ast.Yield | ast.YieldFrom | ast.Await) for node in in_scope(block))
