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
from collections.abc import Sequence
from types import CodeType

from leapp_build.trace.python.definitions import Definition, definition_of
from leapp_build.trace.python.rewrite.expressions import Expressions, Loads
from leapp_build.trace.python.rewrite.filters import Filters
from leapp_build.trace.python.rewrite.templates import (
    CLOSURE,
    RUNTIME,
    statements,
)
from leapp_build.trace.python.variables import (
    FUNCTIONS,
)

_ANNOTATIONS = __future__.annotations.compiler_flag
_IN_FUNCTION, _IN_CLOSURE = object(), object()


def rewritten(code: CodeType, runtime: object) -> CodeType | None:
    if (definition := definition_of(code)) is None or not isinstance(definition.node, FUNCTIONS):
        return None
    new = compiled(definition, code, code.co_freevars, runtime)
    return new if new.co_freevars == code.co_freevars else None


def compiled(definition: Definition, like: CodeType, free: Sequence[str], runtime: object) -> CodeType:
    """The function's code, with `free` as the variables that it shares with its surroundings."""
    constants: dict[str, object] = {RUNTIME: runtime}
    node, in_steps = copy.deepcopy(definition.node), getattr(runtime, "runs_in_steps", False)
    node = Expressions(constants, in_steps).visit(Filters().visit(node) if in_steps else node)
    node.decorator_list = node.type_params = []  # Since Python 3.12, type parameters add a scope around it.
    if getattr(runtime, "merges_choices", False):
        node = Loads().generic_visit(ast.fix_missing_locations(node))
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
    name = name if code.co_name == CLOSURE else code.co_name
    linked = [_linked(each, constants, name) if isinstance(each, CodeType) else each for each in code.co_consts]
    linked = [constants.get(each, each) if isinstance(each, str) else each for each in linked]
    label = _IN_CLOSURE if code.co_name == CLOSURE else _IN_FUNCTION
    return code.replace(co_consts=(*linked, label), co_name=name)
