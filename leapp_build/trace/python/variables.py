"""Which variables a piece of source binds, and which of them it may still read."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

Names = frozenset[str]
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_NOTHING = Names()


def in_scope(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """The nodes and all within them, except the insides of functions and classes."""
    pending = list(nodes)
    while pending:
        yield (node := pending.pop())
        if not isinstance(node, (*FUNCTIONS, ast.ClassDef)):
            pending += ast.iter_child_nodes(node)


def bound(nodes: Iterable[ast.AST]) -> Names:
    found, private = set[str](), set[ast.AST]()
    for node in in_scope(nodes):
        if isinstance(node, ast.comprehension):
            private.update(ast.walk(node.target))
        elif isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load) and node not in private:
            found.add(node.id)
        elif isinstance(node, ast.alias):
            found.add((node.asname or node.name).partition(".")[0])
        elif isinstance(name := getattr(node, "name", None) or getattr(node, "rest", None), str):
            found.add(name)
    return Names(found)


def read(*nodes: ast.AST | None) -> Names:
    found = set[str]()
    for node in (each for root in nodes if root for each in ast.walk(root)):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Store):
            found.add(node.id)
        elif isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            found.add(node.target.id)
    return Names(found)


def captured(nodes: Iterable[ast.AST]) -> Names:
    """What functions and generators defined here may read or set, at any later time."""
    found = set[str]()
    for node in in_scope(nodes):
        if isinstance(node, (*FUNCTIONS, ast.ClassDef, ast.GeneratorExp)):
            shared = {name for each in ast.walk(node) for name in getattr(each, "names", ()) if isinstance(name, str)}
            own = parameters(node) | bound(_as_list(node.body)) if isinstance(node, FUNCTIONS) else _NOTHING
            found |= (read(node) - own) | shared
    return Names(found)


def jumps_out_of(block: Sequence[ast.stmt]) -> set[str]:
    nodes = list(in_scope(block))
    loops = [node for node in nodes if isinstance(node, ast.For | ast.While)]
    caught = {node for loop in loops for node in in_scope(loop.body) if isinstance(node, ast.Break | ast.Continue)}
    jumps = (node for node in nodes if isinstance(node, ast.Return | ast.Break | ast.Continue) and node not in caught)
    return {type(node).__name__.lower() for node in jumps}


def parameters(function: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda) -> Names:
    return Names(each.arg for each in ast.iter_child_nodes(function.args) if isinstance(each, ast.arg))


@dataclass(frozen=True)
class Live:
    """The variables that may be read after each way of leaving a statement."""

    after: Names = _NOTHING
    on_break: Names = _NOTHING
    on_continue: Names = _NOTHING
    always: Names = _NOTHING
    """By a closure, a handler or a `finally`."""

    def leaving_by(self, jump: str | None) -> Names:
        by_jump = {None: self.after, "break": self.on_break, "continue": self.on_continue}
        return self.always | by_jump.get(jump, _NOTHING)


@dataclass
class Liveness:
    of: dict[ast.stmt, Live] = field(default_factory=dict)

    def before(self, block: Sequence[ast.stmt], live: Live) -> Names:
        for statement in reversed(block):
            self.of[statement] = live
            live = replace(live, after=self._before(statement, live))
        return live.after

    def _before(self, node: ast.stmt, live: Live) -> Names:
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value is not None:
            return (live.after - _assigned(node.targets if isinstance(node, ast.Assign) else [node.target])) | read(
                node
            )
        if isinstance(node, ast.Return | ast.Raise):
            return read(node)
        if isinstance(node, ast.Break | ast.Continue):
            return live.on_break if isinstance(node, ast.Break) else live.on_continue
        if isinstance(node, ast.If):
            return read(node.test) | self.before(node.body, live) | self.before(node.orelse, live)
        if isinstance(node, ast.For | ast.While):
            targets = [node.target] if isinstance(node, ast.For) else []
            head = self.before(node.orelse, live) | read(
                node.iter if isinstance(node, ast.For) else node.test, *targets
            )
            for _ in range(2):  # The second round sees what the first found at the loop's head.
                head |= self.before(node.body, Live(head, live.after, head, live.always)) - _assigned(targets)
            return head
        if isinstance(node, ast.With):
            # Its manager may swallow an exception, so the body can end anywhere.
            return (
                read(*node.items) | self.before(node.body, replace(live, always=live.always | live.after)) | live.after
            )
        if isinstance(node, ast.Match):
            sides = [self.before(case.body, live) | read(case.pattern, case.guard) for case in node.cases]
            return live.after.union(read(node.subject), *sides)
        if isinstance(node, ast.Try):
            final = read(*node.finalbody)
            self.before(node.finalbody, replace(live, after=live.after | live.on_break | live.on_continue))
            live = replace(live, always=live.always | final)
            handlers = _NOTHING.union(*(self.before(each.body, live) | read(each.type) for each in node.handlers))
            inside = replace(live, after=self.before(node.orelse, live), always=live.always | handlers)
            return self.before(node.body, inside) | handlers | final
        return (
            live.after | live.on_break | live.on_continue | read(node)
            if hasattr(node, "body")
            else (live.after | read(node))
        )


def _assigned(targets: Sequence[ast.expr]) -> Names:
    names = (node for target in targets for node in ast.walk(target) if isinstance(node, ast.Name))
    return Names(node.id for node in names if isinstance(node.ctx, ast.Store))


def _as_list(body: ast.expr | list[ast.stmt]) -> Sequence[ast.AST]:
    return body if isinstance(body, list) else [body]
