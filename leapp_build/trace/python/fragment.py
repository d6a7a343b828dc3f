"""Makes a function of the statements between an annotated node's inputs and its outputs, so that they can run again."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import CellType, CodeType, FunctionType
from typing import Any

from leapp_build.trace.python.definitions import Definition, definition_of
from leapp_build.trace.python.rewrite import compiled, runtime_call, statements
from leapp_build.trace.python.variables import FUNCTIONS, Live, Liveness, Names, bound, captured, in_scope, read

_ROUND = "_leapp_round"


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
        *_, (_, block) = _blocks_around(definition.node, first_line, last_line)
        first, last = (
            next((n for n, each in enumerate(block) if _spans(each, line)), None) for line in (first_line, last_line)
        )
        if first is None or last is None:
            return None
        last = max(n for n, each in enumerate(block) if _spans(each, last_line))
        rest = block[first : last + 1] if _suspends(block[first:]) else block[first:]
        body = statements(f"for {_ROUND} in (0,): BODY", rest[0], BODY=list(rest))
        return None if _suspends(rest) else Fragment(definition, code, body, block[first + 1 : last + 1])

    @staticmethod
    def of_loop(code: CodeType, line: int) -> Fragment | None:
        """Once round the loop, from one tick's first input to the next one's."""
        if (definition := definition_of(code)) is None:
            return None
        blocks = _blocks_around(definition.node, line, line)
        loops = [node for node, block in blocks if isinstance(node, ast.For | ast.While) and block is node.body]
        if not loops or _suspends((loop := loops[-1]).body):
            return None
        first = next(number for number, each in enumerate(loop.body) if _spans(each, line))
        source = f"for {_ROUND} in (0, 1):\n if {_ROUND}:\n  HEAD\n REST"
        head = [*_advance(loop), *loop.body[:first]] or statements("pass", loop)
        return Fragment(definition, code, statements(source, loop.body[first], HEAD=head, REST=loop.body[first:]))

    @property
    def shared(self) -> Names:
        """The variables that it shares with the code around it. The others begin and end with each run."""
        whole = self.definition.node.body  # type: ignore[attr-defined]
        declared = (
            name for node in in_scope(whole) if isinstance(node, ast.Global | ast.Nonlocal) for name in node.names
        )
        mentioned = read(*self.body) | bound(self.body)
        return (Liveness().before(self.body, Live()) | captured(whole) | Names(declared)) & mentioned - {_ROUND}

    def function(self, runtime: object, names: dict[str, Any], cells: Mapping[str, CellType]) -> Callable[[], Any]:
        assigned = bound(self.body) & self.shared
        kinds = ((ast.Nonlocal, assigned & cells.keys()), (ast.Global, assigned - cells.keys()))
        body = [*(ast.copy_location(kind(sorted(each)), self.body[0]) for kind, each in kinds if each), *self.body]
        (node,) = statements("def _leapp_fragment(): BODY", self.body[0], BODY=body)
        code = compiled(Definition(node, self.definition.owner), self.code, sorted(self.shared & cells.keys()), runtime)
        closure = tuple(cells[name] for name in code.co_freevars)
        return FunctionType(code.replace(co_name=self.code.co_name), names, closure=closure)


def _blocks_around(root: Any, first_line: int, last_line: int) -> Iterator[tuple[ast.AST, list[ast.stmt]]]:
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


def _spans(statement: ast.stmt, line: int) -> bool:
    return statement.lineno <= line <= (statement.end_lineno or statement.lineno)


def _suspends(block: Sequence[ast.stmt]) -> bool:
    return any(isinstance(node, ast.Yield | ast.YieldFrom | ast.Await) for node in in_scope(block))


def _advance(loop: ast.For | ast.While) -> Iterator[ast.stmt]:
    """A counter of the loop's own goes up by one. What its other variables will hold is unknown."""
    for name in sorted(bound([loop.target])) if isinstance(loop, ast.For) else ():
        if name == _counter(loop) and name not in bound(loop.body):
            yield from statements(f"{name} += 1", loop)
        else:
            yield from statements(f"{name} = ITEM", loop, ITEM=runtime_call("next_item", loop, ast.Constant(name)))


def _counter(loop: Any) -> str | None:
    call, target = loop.iter, loop.target
    name = ast.unparse(call.func) if isinstance(call, ast.Call) else ""
    if name == "enumerate" and isinstance(target, ast.Tuple):
        return getattr(target.elts[0], "id", None)
    counts = (name == "range" and len(call.args) < 3) or (name in ("count", "itertools.count") and not call.args[1:])
    return getattr(target, "id", None) if counts and not call.keywords else None
