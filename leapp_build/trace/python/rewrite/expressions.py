"""Routes through the runtime what a traced or unknown value could not intercept by itself."""

from __future__ import annotations

import ast
import copy
from typing import Any

from leapp_build.trace.python.rewrite.closures import Regions, Steps
from leapp_build.trace.python.rewrite.templates import (
    HAS_EFFECTS,
    SUSPENDS,
    Site,
    contains,
    is_ours,
    runtime_call,
    site_constant,
    statements,
)
from leapp_build.trace.python.variables import (
    COMPREHENSIONS,
    Live,
    Names,
    captured,
    read,
)

_READS_ITS_FRAME = {"locals", "vars", "globals", "dir", "super", "eval", "exec"}
_TESTS = {ast.Is: "is_", ast.IsNot: "is_not", ast.In: "in_", ast.NotIn: "not_in"}
_CAPS = ("min", "minimum", "clip")
_PAIRING = ("enumerate", "zip", "product", "permutations", "combinations")


class Expressions(ast.NodeTransformer):
    def __init__(self, constants: dict[str, object], in_steps: bool) -> None:
        self._constants, self._in_steps = constants, in_steps
        self._self: str | None = None
        self._in_function, self._capped = False, set[ast.expr]()

    def visit_FunctionDef(self, node: ast.FunctionDef) -> Any:
        outer, positional = (self._self, self._in_function), [*node.args.posonlyargs, *node.args.args]
        self._self, self._in_function = positional[0].arg if positional else None, True
        looks_at_frame = read(*node.body) & {"locals", "vars", "eval", "exec"}
        seen_later = captured(node.body)
        node.body = [self.visit(each) for each in node.body]
        self._self, self._in_function = outer
        if not looks_at_frame:
            (Steps if self._in_steps else Regions)(node, seen_later, self._constants).wrap_function()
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
        if (name or getattr(node.func, "attr", "")) in _CAPS:
            self._capped.update(each for argument in node.args for each in _factors(argument))
        if name == "sum" and len(node.args) == 1 and isinstance(terms := node.args[0], ast.GeneratorExp | ast.ListComp):
            # A term that is left out adds zero. Then the paths can be merged after each.
            while tests := terms.generators[-1].ifs:
                terms.elt = ast.copy_location(ast.IfExp(tests.pop(), terms.elt, ast.Constant(0)), terms.elt)
        self.generic_visit(node)
        if name == "super" and not node.args and self._self:
            node.args = [ast.Name("__class__", ast.Load()), ast.Name(self._self, ast.Load())]
        elif (
            name not in _READS_ITS_FRAME
            and not is_ours(node, "pairing", "new_list")
            and not is_ours(node.func, "pairing")
        ):
            node.func = runtime_call("callee", node, node.func)
        return self._merged(node) if any(isinstance(each, COMPREHENSIONS) for each in node.args) else node

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        return self._merged(self.generic_visit(node))

    def visit_Compare(self, node: ast.Compare) -> Any:
        sides = [node.left, *node.comparators]
        if node.ops[1:] and any(type(op) in _TESTS for op in node.ops) and not contains(sides[1:-1], HAS_EFFECTS):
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
        elif isinstance(node.op, ast.Pow) and node in self._capped and not isinstance(node.right, ast.Constant):
            node.left = runtime_call("base", node, node.left)
        return node

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        self.generic_visit(node)
        if isinstance(node.op, ast.Invert):
            node.operand = runtime_call("typed", node, node.operand)
        return node

    def visit_ExceptHandler(self, node: ast.ExceptHandler) -> Any:
        self.generic_visit(node)
        if node.name:
            caught = runtime_call("caught", node, ast.Name(node.name, ast.Load()))
            node.body.insert(0, ast.copy_location(ast.Assign([ast.Name(node.name, ast.Store())], caught), node))
        return node

    def visit_Raise(self, node: ast.Raise) -> Any:
        self.generic_visit(node)
        node.exc, node.cause = (
            runtime_call("raised", node, each) if isinstance(each, ast.Name | ast.Attribute) else each
            for each in (node.exc, node.cause)
        )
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
        self.generic_visit(node)
        if isinstance(node.iter, ast.Call):
            node.iter.args[:] = map(_iterated, node.iter.args)
        node.iter = _iterated(node.iter)
        return node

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
        if not self._in_function or is_bound_to_frame or contains([node], (*SUSPENDS, ast.NamedExpr)):
            return node
        (closure,) = statements("lambda: ('return', VALUE)", node, VALUE=node)
        run = runtime_call(
            "region", node, site_constant(self._constants, Site(Names(), Live(), is_item=is_item)), closure.value
        )
        return ast.copy_location(ast.Subscript(run, ast.Constant(1), ast.Load()), node)


def _factors(node: ast.expr) -> list[ast.expr]:
    is_product = isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult)
    return [*_factors(vars(node)["left"]), *_factors(vars(node)["right"])] if is_product else [node]


def _iterated(node: ast.expr) -> ast.expr:
    return runtime_call("iterated", node, node) if isinstance(node, ast.Name | ast.Attribute) else node


class Loads(ast.NodeTransformer):
    """Gives the program the real value wherever it takes one from a variable, an object or a call."""

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.pattern):
            return node
        value = getattr(node, "value", None)
        is_plain = (
            isinstance(value, ast.Constant) or getattr(node, "id", "").startswith("_leapp") or is_ours(value, "region")
        )
        self.generic_visit(node)
        is_load = isinstance(node, ast.Name | ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Load)
        return runtime_call("known", node, node) if isinstance(node, ast.Call) or (is_load and not is_plain) else node  # type: ignore[arg-type]
