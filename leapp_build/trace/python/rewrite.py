"""Rewrites a function's source so that a statement can be run again, and so that each call is seen before it is made.

A statement becomes a closure that `region` runs once for each path through it:

    if speed > 1:          def closure():
        return limit   ->      if speed > 1:
                                   return ("return", limit)
                           jump = runtime.region(site, closure)
                           if jump: return jump[1]

Branches themselves are not rewritten: they ask a traced value for its truth, as they do in code that has no source.
"""

from __future__ import annotations
import __future__

import ast
import copy
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from types import CodeType
from typing import Any

from leapp_build.trace.python.definitions import Definition, definition_of
from leapp_build.trace.python.variables import (
    COMPREHENSIONS,
    FUNCTIONS,
    Live,
    Liveness,
    Names,
    bound,
    captured,
    in_scope,
    jumps_out_of,
    parameters,
    read,
)

_CLOSURE = "_leapp_closure"
_ANNOTATIONS = __future__.annotations.compiler_flag
_JUMP, _RUNTIME, _SITE = "_leapp_jump", "\0runtime", "\0site"
_STEP = "_leapp_step"
_IN_FUNCTION, _IN_CLOSURE = object(), object()
_READS_ITS_FRAME = {"locals", "vars", "globals", "dir", "super", "eval", "exec"}
_SUSPENDS = (ast.Yield, ast.YieldFrom, ast.Await)
_HAS_EFFECTS = (ast.Call, ast.NamedExpr, *_SUSPENDS)
_TESTS = {ast.Is: "is_", ast.IsNot: "is_not", ast.In: "in_", ast.NotIn: "not_in"}
_PAIRING = ("enumerate", "zip", "product", "permutations", "combinations")
_REPEATABLE = (ast.If, ast.While, ast.For, ast.Match, ast.Assign, ast.AugAssign, ast.Expr, ast.Return, ast.Assert)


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


def rewritten(code: CodeType, runtime: object) -> CodeType | None:
    if (definition := definition_of(code)) is None or not isinstance(definition.node, FUNCTIONS):
        return None
    new = compiled(definition, code, code.co_freevars, runtime)
    return new if new.co_freevars == code.co_freevars else None


def compiled(definition: Definition, like: CodeType, free: Sequence[str], runtime: object) -> CodeType:
    """The function's code, with `free` as the variables that it shares with its surroundings."""
    constants: dict[str, object] = {_RUNTIME: runtime}
    node, in_steps = copy.deepcopy(definition.node), getattr(runtime, "runs_in_steps", False)
    node = _Expressions(constants, in_steps).visit(_Filters().visit(node) if in_steps else node)
    node.decorator_list = node.type_params = []  # Since Python 3.12, type parameters add a scope around it.
    if getattr(runtime, "merges_choices", False):
        node = _Loads().generic_visit(ast.fix_missing_locations(node))
    inner = [ast.Expr(node) if isinstance(node, ast.Lambda) else node]
    if definition.owner:
        inner = statements(f"class {definition.owner}: BODY", BODY=inner)
    named = definition.owner or getattr(node, "name", None)
    declared = [ast.Global([named])] if named and named not in free else []
    outer = statements(f"def outer({', '.join(free)}): BODY", BODY=[*declared, *inner])
    module = ast.fix_missing_locations(ast.Module(outer, []))
    found = compile(module, like.co_filename, "exec", flags=like.co_flags & _ANNOTATIONS, dont_inherit=True)
    for _ in range(3 if definition.owner else 2):
        found = [each for each in found.co_consts if isinstance(each, CodeType)][-1]
    return _linked(found, constants, like.co_name)


def is_rewritten(code: CodeType) -> bool:
    return _ends_with(code, _IN_FUNCTION) or is_closure(code)


def is_closure(code: CodeType) -> bool:
    """Whether it is one statement of a rewritten function. It bears that function's name."""
    return _ends_with(code, _IN_CLOSURE)


def _ends_with(code: CodeType, label: object) -> bool:
    return bool(code.co_consts) and code.co_consts[-1] is label


def _linked(code: CodeType, constants: dict[str, object], name: str) -> CodeType:
    """Our objects take the place of their labels, so that no name is added to the user's module."""
    name = name if code.co_name == _CLOSURE else code.co_name
    linked = [_linked(each, constants, name) if isinstance(each, CodeType) else each for each in code.co_consts]
    linked = [constants.get(each, each) if isinstance(each, str) else each for each in linked]
    label = _IN_CLOSURE if code.co_name == _CLOSURE else _IN_FUNCTION
    return code.replace(co_consts=(*linked, label), co_name=name)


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
    call = ast.Call(ast.Attribute(ast.Constant(_RUNTIME), name, ast.Load()), list(args), [])
    for node in (call, call.func):
        ast.copy_location(node, like).end_lineno = like.lineno  # type: ignore[attr-defined]
        node.end_col_offset = node.col_offset
    return call


def _site(constants: dict[str, object], site: Site) -> ast.expr:
    constants[label := f"{_SITE}{len(constants)}"] = site
    return ast.Constant(label)


def _contains(nodes: Iterable[ast.AST], kinds: Any) -> bool:
    return any(isinstance(node, kinds) for node in in_scope(nodes))


class _Expressions(ast.NodeTransformer):
    """Routes through the runtime what a traced or unknown value could not intercept by itself."""

    def __init__(self, constants: dict[str, object], in_steps: bool) -> None:
        self._constants, self._in_steps = constants, in_steps
        self._self: str | None = None
        self._in_function = False

    def visit_FunctionDef(self, node: ast.FunctionDef) -> Any:
        outer, positional = (self._self, self._in_function), [*node.args.posonlyargs, *node.args.args]
        self._self, self._in_function = positional[0].arg if positional else None, True
        looks_at_frame = read(*node.body) & {"locals", "vars", "eval", "exec"}
        seen_later = captured(node.body)
        node.body = [self.visit(each) for each in node.body]
        self._self, self._in_function = outer
        if not looks_at_frame:
            (_Steps if self._in_steps else _Regions)(node, seen_later, self._constants).wrap_function()
        return node

    def visit_ClassDef(self, node: ast.ClassDef) -> Any:
        outer, self._in_function = self._in_function, False
        self.generic_visit(node)
        self._in_function = outer
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Any:
        if not self._in_function:
            return node
        return ast.copy_location(self.visit(ast.Assign([node.target], node.value)) if node.value else ast.Pass(), node)

    def visit_Call(self, node: ast.Call) -> Any:
        name = node.func.id if isinstance(node.func, ast.Name) else ""
        if name == "sum" and len(node.args) == 1 and isinstance(terms := node.args[0], ast.GeneratorExp | ast.ListComp):
            # A term that is left out adds zero. Then the paths can be merged after each.
            while tests := terms.generators[-1].ifs:
                terms.elt = ast.copy_location(ast.IfExp(tests.pop(), terms.elt, ast.Constant(0)), terms.elt)
        self.generic_visit(node)
        if name == "super" and not node.args and self._self:
            node.args = [ast.Name("__class__", ast.Load()), ast.Name(self._self, ast.Load())]
        elif (
            name not in _READS_ITS_FRAME
            and not _is_ours(node, "pairing", "new_list")
            and not _is_ours(node.func, "pairing")
        ):
            node.func = runtime_call("callee", node, node.func)
        return self._merged(node) if any(isinstance(each, COMPREHENSIONS) for each in node.args) else node

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        return self._merged(self.generic_visit(node))

    def visit_Compare(self, node: ast.Compare) -> Any:
        sides = [node.left, *node.comparators]
        if node.ops[1:] and any(type(op) in _TESTS for op in node.ops) and not _contains(sides[1:-1], _HAS_EFFECTS):
            pairs = zip(copy.deepcopy(sides), node.ops, sides[1:], strict=False)
            tests: list[ast.expr] = [ast.copy_location(ast.Compare(a, [op], [b]), node) for a, op, b in pairs]
            return self.visit(ast.copy_location(ast.BoolOp(ast.And(), tests), node))
        self.generic_visit(node)
        name = _TESTS.get(type(node.ops[0])) if len(node.ops) == 1 else None
        return runtime_call(name, node, node.left, *node.comparators) if name else node

    def visit_Subscript(self, node: ast.Subscript) -> Any:
        self.generic_visit(node)
        parts = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        if any(isinstance(part, ast.Slice) and read(part) for part in parts):
            node.value = runtime_call("sliced", node, node.value)
        elif not isinstance(node.slice, ast.Constant):
            node.value = runtime_call("indexed", node, node.value)
        return node

    def visit_JoinedStr(self, node: ast.JoinedStr) -> Any:
        for part in node.values:
            if isinstance(part, ast.FormattedValue):
                part.value = runtime_call("shown", node, self.visit(part.value))
        return runtime_call("text", node, node)

    def visit_BinOp(self, node: ast.BinOp) -> Any:
        self.generic_visit(node)
        if isinstance(node.op, ast.Mod) and not isinstance(node.right, ast.Constant):
            node.left = runtime_call("template", node, node.left)
        elif isinstance(node.op, ast.Pow) and not isinstance(node.right, ast.Constant):
            node.left = runtime_call("base", node, node.left)
        return node

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        self.generic_visit(node)
        if isinstance(node.op, ast.Invert):
            node.operand = runtime_call("typed", node, node.operand)
        return node

    def visit_AugAssign(self, node: ast.AugAssign) -> Any:
        self.generic_visit(node)
        if isinstance(node.target, ast.Name):
            held = ast.copy_location(ast.Name(node.target.id, ast.Load()), node)
            node.value = runtime_call("in_place", node, held, node.value)
        return node

    def visit_Match(self, node: ast.Match) -> Any:
        self.generic_visit(node)
        nested = (each for case in node.cases for each in ast.walk(case.pattern) if each is not case.pattern)
        looks_for_none = any(isinstance(each, ast.MatchSingleton) and each.value is None for each in nested)
        node.subject = runtime_call("subject", node.subject, node.subject, ast.Constant(looks_for_none))
        return node

    def visit_For(self, node: ast.For) -> Any:
        pending = [node.iter] if self._in_steps else []
        for call in pending:
            if isinstance(call, ast.Call) and ast.unparse(call.func).rpartition(".")[2] in _PAIRING:
                pending += call.args
                call.func, call.args = runtime_call("pairing", call), [call.func, *call.args]
        return self.generic_visit(node)

    def visit_While(self, node: ast.While) -> Any:
        """With the test in the body, the loop is not run again from its start for each round in which it may end."""
        self.generic_visit(node)
        if not node.orelse and not isinstance(node.test, ast.Constant):
            node.body[:0] = statements("if TEST: pass\nelse: break", node, TEST=node.test)
            node.test = ast.copy_location(ast.Constant(True), node.test)
        return node

    def generic_visit(self, node: ast.AST) -> Any:
        super().generic_visit(node)
        if isinstance(node, ast.ListComp):
            tests = node.generators[0].ifs
            tests[:1] = [runtime_call("kept", test, test) for test in tests[:1]]
        if isinstance(node, COMPREHENSIONS):
            part = "value" if isinstance(node, ast.DictComp) else "elt"
            is_item = isinstance(node, ast.ListComp | ast.DictComp)
            setattr(node, part, self._merged(getattr(node, part), is_item))
        return node

    def _merged(self, node: ast.expr, is_item: bool = False) -> ast.expr:
        """The paths through the expression join at its end, so that several in one statement do not multiply."""
        is_bound_to_frame = read(node) & _READS_ITS_FRAME - {"super"}
        if not self._in_function or is_bound_to_frame or _contains([node], (*_SUSPENDS, ast.NamedExpr)):
            return node
        (closure,) = statements("lambda: ('return', VALUE)", node, VALUE=node)
        run = runtime_call(
            "region", node, _site(self._constants, Site(Names(), Live(), is_item=is_item)), closure.value
        )
        return ast.copy_location(ast.Subscript(run, ast.Constant(1), ast.Load()), node)


class _Loads(ast.NodeTransformer):
    """Gives the program the real value wherever it takes one from a variable, an object or a call."""

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.pattern):
            return node
        value = getattr(node, "value", None)
        is_ours = (
            isinstance(value, ast.Constant) or getattr(node, "id", "").startswith("_leapp") or _is_ours(value, "region")
        )
        self.generic_visit(node)
        is_load = isinstance(node, ast.Name | ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Load)
        return runtime_call("known", node, node) if isinstance(node, ast.Call) or (is_load and not is_ours) else node  # type: ignore[arg-type]


def _is_ours(node: Any, *names: str) -> bool:
    """Whether it calls one of these methods of the runtime."""
    called = getattr(node, "func", None)
    return getattr(called, "attr", None) in names and getattr(called.value, "value", None) == _RUNTIME  # type: ignore[union-attr]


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


class _Regions:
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
        if _contains(block, _SUSPENDS):
            return self._block(block, place)
        first, names, jumps = block[0], bound(block), jumps_out_of(block)
        is_round = isinstance(loop, ast.While) and place.is_direct
        site = Site(self._locals, live, loop is not None, place.is_direct, is_round, is_last=place.is_last)
        site, inside, items = self._contents(block, site)
        body = [*self._declarations(names & self._globals, names - self._globals), *inside]
        run = runtime_call("region", first, _site(self._constants, site), ast.Name(_CLOSURE, ast.Load()), *items)
        takes = _STEP if site.steps or site.is_loop else ""
        result = statements(f"def {_CLOSURE}({takes}): BODY\n{_JUMP} = RUN", first, BODY=body, RUN=run)
        for jump in sorted(jumps - ({"continue"} if site.is_loop_body else set())):
            value = statements(f"{_JUMP}[1]", first)[0].value
            leave = self._jump(jump, value, first, place)
            result += statements(f"if {_JUMP} and {_JUMP}[0] == {jump!r}: LEAVE", first, LEAVE=leave)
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
        return all(node in self._liveness.of for node in block) and not _contains(block, _SUSPENDS)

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


class _Steps(_Regions):
    """Makes each block and each `for` loop a closure that runs one statement, or one round, at a time."""

    def _contents(self, block: list[ast.stmt], site: Site) -> tuple[Site, list[ast.stmt], list[ast.expr]]:
        first, place = block[0], replace(_WITHIN, is_last=True)
        if block[1:] and self._can_run_again(block):
            lives, body = tuple(self._liveness.of[node] for node in block), []
            for number, node in enumerate(block):
                body += statements(f"if {_STEP} == {number}: BODY", node, BODY=self._block([node], place))
            return replace(site, steps=lives), body, []
        if isinstance(first, ast.For) and not (block[1:] or first.orelse or site.is_loop_body):
            live = self._liveness.of.get(first.body[-1], self._live)
            target = ast.copy_location(ast.Assign([first.target], ast.Name(_STEP, ast.Load())), first)
            body = [target, *self._region(first.body, live, place, first)]
            return replace(site, is_loop=True, steps=(live,)), body, [first.iter]
        if site.is_loop_body and not block[1:]:
            return site, self._block(block, place), []
        return super()._contents(block, site)

    def _block(self, block: list[ast.stmt], place: _Place) -> list[ast.stmt]:
        if block[1:] and self._can_run_again(block):
            return self._region(block, self._liveness.of[block[-1]], place)
        return super()._block(block, place)


class _Filters(ast.NodeTransformer):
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
        if not (isinstance(found, ast.ListComp) and found.generators[0].ifs) or _contains([found], ast.NamedExpr):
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
        if isinstance(node, ast.Assign | ast.AnnAssign) and isinstance(node.value, ast.List) and not node.value.elts:
            name = ast.unparse(node.targets[0] if isinstance(node, ast.Assign) else node.target)
            if name in appended and name.isidentifier():
                node.value = runtime_call("new_list", node.value, ast.Constant(name))


def _computed_first(node: ast.expr | None) -> ast.expr | None:
    """The part of it that Python computes before any other, apart from looking up a function's name."""
    if isinstance(node, ast.Call):
        return node.args[0] if node.args and not _contains([node.func], _HAS_EFFECTS) else None
    if isinstance(node, ast.Compare | ast.BinOp):
        return node.left
    return node.operand if isinstance(node, ast.UnaryOp) else None
