"""Makes a closure of each statement, so that it can be run once for each path through it."""

from __future__ import annotations

import ast
from dataclasses import dataclass, replace
from typing import Any

from leapp_build.trace.python.rewrite.templates import (
    CLOSURE,
    JUMP,
    STEP,
    SUSPENDS,
    Site,
    contains,
    runtime_call,
    site_constant,
    statements,
)
from leapp_build.trace.python.variables import (
    FUNCTIONS,
    Live,
    Liveness,
    Names,
    bound,
    in_scope,
    jumps_out_of,
    parameters,
)

_REPEATABLE = (ast.If, ast.While, ast.For, ast.Match, ast.Assign, ast.AugAssign, ast.Expr, ast.Return, ast.Assert)


@dataclass(frozen=True)
class _Place:
    in_closure: bool = False
    in_loop: bool = False
    """Whether the innermost loop lies inside the innermost closure, so that `break` can reach it."""
    is_direct: bool = False
    """Whether it lies right inside that closure, or in a branch or the body of the closure's own statement."""
    is_last: bool = False
    """Whether that closure, or a step of it, ends with it."""


_WITHIN = _Place(in_closure=True, is_direct=True)


class Regions:
    def __init__(self, function: ast.FunctionDef, seen_later: Names, constants: dict[str, object]) -> None:
        self._function, self._constants = function, constants
        declarations = [node for node in in_scope(function.body) if isinstance(node, ast.Global | ast.Nonlocal)]
        self._globals, self._nonlocals = (
            Names(name for node in declarations if isinstance(node, kind) for name in node.names)
            for kind in (ast.Global, ast.Nonlocal)
        )
        self._locals = (bound(function.body) | parameters(function)) - self._globals - self._nonlocals
        self._live = Live(always=seen_later)
        self._liveness = Liveness()

    def wrap_function(self) -> None:
        function = self._function
        body = [*function.body, *statements("return None", function.body[-1])]
        self._liveness.before(body, self._live)
        unbound = sorted(self._locals - parameters(function))
        function.body = [
            *self._declarations(self._globals, self._nonlocals),
            *(statements(f"if 0: {' = '.join(unbound)} = None", function) if unbound else []),
            *self._region(body, self._live, _Place()),
        ]

    def _declarations(self, global_names: Names, shared: Names) -> list[ast.stmt]:
        kinds = ((ast.Global, global_names), (ast.Nonlocal, shared))
        return [kind(sorted(names)) for kind, names in kinds if names]

    def _region(self, block: list[ast.stmt], live: Live, place: _Place, loop: ast.AST | None = None) -> list[ast.stmt]:
        if contains(block, SUSPENDS):
            return self._block(block, place)
        first, names, jumps = block[0], bound(block), jumps_out_of(block)
        is_round = isinstance(loop, ast.While) and place.is_direct
        site = Site(self._locals, live, loop is not None, place.is_direct, is_round, is_last=place.is_last)
        site, inside, items = self._contents(block, site)
        body = [*self._declarations(names & self._globals, names - self._globals), *inside]
        run = runtime_call("region", first, site_constant(self._constants, site), ast.Name(CLOSURE, ast.Load()), *items)
        takes = STEP if site.steps or site.is_loop else ""
        result = statements(f"def {CLOSURE}({takes}): BODY\n{JUMP} = RUN", first, BODY=body, RUN=run)
        for jump in sorted(jumps - ({"continue"} if site.is_loop_body else set())):
            value = statements(f"{JUMP}[1]", first)[0].value
            leave = self._jump(jump, value, first, place)
            result += statements(f"if {JUMP} and {JUMP}[0] == {jump!r}: LEAVE", first, LEAVE=leave)
        return result

    def _contents(self, block: list[ast.stmt], site: Site) -> tuple[Site, list[ast.stmt], list[ast.expr]]:
        """The site as it turns out, its closure's body, and what a loop goes through."""
        if len(block) == 1 and isinstance(block[0], _REPEATABLE):
            return site, self._inside(block[0], replace(_WITHIN, is_last=isinstance(block[0], ast.If | ast.Match))), []
        return site, self._block(block, _WITHIN), []

    def _block(self, block: list[ast.stmt], place: _Place) -> list[ast.stmt]:
        result = []
        for node in block:
            own = replace(place, is_last=place.is_last and node is block[-1])
            repeatable = isinstance(node, _REPEATABLE) and self._can_run_again([node])
            result += self._region([node], self._liveness.of[node], own) if repeatable else self._inside(node, own)
        return result

    def _can_run_again(self, block: list[ast.stmt]) -> bool:
        return all(node in self._liveness.of for node in block) and not contains(block, SUSPENDS)

    def _inside(self, node: ast.stmt, place: _Place) -> list[ast.stmt]:
        if isinstance(node, ast.Return | ast.Break | ast.Continue):
            return self._jump(type(node).__name__.lower(), getattr(node, "value", None), node, place)
        if isinstance(node, ast.Global | ast.Nonlocal):
            return [ast.copy_location(ast.Pass(), node)]
        if isinstance(node, ast.For | ast.While):
            live = self._liveness.of.get(node.body[-1], self._live)
            place = replace(place, is_last=False)
            node.body = self._region(node.body, live, replace(place, in_loop=True), node)
            node.orelse = self._block(node.orelse, place)
        elif not isinstance(node, (*FUNCTIONS, ast.ClassDef)):
            place = place if isinstance(node, ast.If | ast.Match) else replace(place, is_direct=False, is_last=False)
            parts: list[Any] = [node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())]
            for part in parts:
                for name in ("body", "orelse", "finalbody"):
                    if hasattr(part, name):
                        setattr(part, name, self._block(getattr(part, name), place))
        return [node]

    def _jump(self, jump: str, value: ast.expr | None, like: ast.AST, place: _Place) -> list[ast.stmt]:
        if jump == "return":
            source = "return ('return', VALUE)" if place.in_closure else "return VALUE"
        else:
            source = jump if place.in_loop else f"return ({jump!r}, None)"
        return statements(source, like, VALUE=value or ast.Constant(None))


class Steps(Regions):
    """Makes each block and each `for` loop a closure that runs one statement, or one round, at a time."""

    def _contents(self, block: list[ast.stmt], site: Site) -> tuple[Site, list[ast.stmt], list[ast.expr]]:
        first, place = block[0], replace(_WITHIN, is_last=True)
        if block[1:] and self._can_run_again(block):
            lives, body = tuple(self._liveness.of[node] for node in block), []
            for number, node in enumerate(block):
                body += statements(f"if {STEP} == {number}: BODY", node, BODY=self._block([node], place))
            return replace(site, steps=lives), body, []
        if isinstance(first, ast.For) and not (block[1:] or first.orelse or site.is_loop_body):
            live = self._liveness.of.get(first.body[-1], self._live)
            target = ast.copy_location(ast.Assign([first.target], ast.Name(STEP, ast.Load())), first)
            body = [target, *self._region(first.body, live, place, first)]
            return replace(site, is_loop=True, steps=(live,)), body, [first.iter]
        if site.is_loop_body and not block[1:]:
            return site, self._block(block, place), []
        return super()._contents(block, site)

    def _block(self, block: list[ast.stmt], place: _Place) -> list[ast.stmt]:
        if block[1:] and self._can_run_again(block):
            return self._region(block, self._liveness.of[block[-1]], place)
        return super()._block(block, place)
