"""Finds the source of running code."""

from __future__ import annotations

import ast
import functools
import linecache
import os
import warnings
from dataclasses import dataclass
from types import CodeType

from leapp_build.trace.python.variables import FUNCTIONS, read


@dataclass(frozen=True)
class Definition:
    node: ast.AST
    owner: str | None
    """The innermost class around it, which mangles its private names."""


@functools.lru_cache(maxsize=256)
def _parsed(text: str) -> ast.Module | None:
    try:
        return ast.parse(text)
    except (SyntaxError, ValueError):
        return None


@functools.lru_cache(maxsize=4096)
def _definitions(text: str, name: str, line: int) -> list[Definition]:
    """Those that begin on the line. A library's file is long, so only what spans that line is looked through."""
    if (tree := _parsed(text)) is None:
        return []
    if name == "<module>":
        return [Definition(tree, None)]
    found = []
    pending: list[tuple[ast.AST, str | None]] = [(tree, None)]
    for node, owner in pending:
        first = min(getattr(each, "lineno", line) for each in (node, *getattr(node, "decorator_list", ())))
        if isinstance(node, FUNCTIONS) and (getattr(node, "name", "<lambda>"), first) == (name, line):
            found.append(Definition(node, owner))
        if first <= line <= getattr(node, "end_lineno", line):
            inner = node.name if isinstance(node, ast.ClassDef) else owner
            pending += [(child, inner) for child in ast.iter_child_nodes(node)]
    return found


@functools.lru_cache(maxsize=256)
def _codes(text: str) -> frozenset[CodeType]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            found = [compile(text, "<source>", "exec", dont_inherit=True)]
    except (SyntaxError, ValueError):
        return frozenset()
    for code in found:
        found += [each for each in code.co_consts if isinstance(each, CodeType)]
    return frozenset(found)


def _is_compiled_from(code: CodeType, text: str) -> bool:
    """The file may have changed since its import. pytest changes only asserts, and notebooks run a cell in parts."""
    is_cell = code.co_name == "<module>" and not os.path.exists(code.co_filename)
    return is_cell or "@pytest_ar" in names_in(code) or code in _codes(text)


def definition_of(code: CodeType) -> Definition | None:
    """None if the source is gone or is not that of the code, or does not tell which of a line's lambdas this is."""
    if not _is_compiled_from(code, text := "".join(linecache.getlines(code.co_filename))):
        linecache.checkcache(code.co_filename)
        if not _is_compiled_from(code, text := "".join(linecache.getlines(code.co_filename))):
            return None
    found = _definitions(text, code.co_name, code.co_firstlineno)
    names = {*code.co_names, *code.co_varnames, *code.co_freevars, *code.co_cellvars}
    if found[1:]:
        found = [each for each in found if read(each.node.body) <= names]  # type: ignore[attr-defined]
    return found[0] if len(found) == 1 else None


@functools.lru_cache(maxsize=4096)
def names_in(code: CodeType) -> frozenset[str]:
    """The globals, attributes and texts that the code mentions, or the functions within it."""
    inner = [names_in(each) for each in code.co_consts if isinstance(each, CodeType)]
    return frozenset(code.co_names).union(*inner, (each for each in code.co_consts if type(each) is str))
