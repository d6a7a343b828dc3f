"""Whether the running code would carry on after an exception, which makes that exception a branch."""

from __future__ import annotations

import ast
import builtins
import os
from collections.abc import Iterable, Iterator, Mapping
from types import FrameType
from typing import Any

import torch

from leapp_build.errors import Location
from leapp_build.trace.frames import is_our_file, location
from leapp_build.trace.python.variables import jumps_out_of
from leapp_build.trace.recorder.source import always_raises, source_of

Lines = Mapping[int, tuple[str, int]]
"""The file and line that each running frame was on when the tick began, by the frame's id."""
_TAKEN_BY_PYTHON = (StopIteration, AttributeError)
"""A `for` loop, `next`, `hasattr` and `getattr` carry on after these with no handler in any source."""
_TORCH = os.path.dirname(torch.__file__) + os.sep


def may_be_caught(error: BaseException, frames: Iterable[FrameType], opened_at: Lines) -> bool:
    """Any `with` counts, as its manager may swallow an exception, and so does code that has no source."""
    if isinstance(error, _TAKEN_BY_PYTHON):
        return True
    for frame in frames:
        if is_our_file(path := frame.f_code.co_filename) or path.startswith(_TORCH):
            continue
        if isinstance(error, LookupError) and frame.f_code.co_name == "__getitem__":
            return True
        if not source_of(frame).statements:
            return True
        if any(isinstance(node, ast.With) or _handlers(node) or _swallows(node) for node in _around(frame, opened_at)):
            return True
    return False


def handler_of(kinds: tuple[type, ...], frames: Iterable[FrameType], opened_at: Lines) -> Location | None:
    """The `except` or `suppress` inside the tick that would take one of these exceptions and carry on."""
    found = handlers_around(frames, opened_at)
    return next((where for where, caught, _ in found if may_match(caught, kinds)), None)


def handlers_around(frames: Iterable[FrameType], opened_at: Lines) -> Iterator[tuple[Location, type | None, bool]]:
    """Innermost first, once for each class of exception that it takes. None is a class that we could not look up.

    The last says whether the running line is the first of at most two statements that it guards, also in each
    function on the way.
    """
    is_direct, inner = True, None
    for frame in frames:
        function = _function_of(frame)
        is_direct &= inner is None or function is inner[0] or _is_first_of_two(*inner)
        inner = inner if inner and function is inner[0] else (function, frame.f_lineno)
        for node in _around(frame, opened_at):
            is_first = is_direct and _is_first_of_two(node, inner[1])
            calls = [
                item.context_expr for item in getattr(node, "items", ()) if isinstance(item.context_expr, ast.Call)
            ]
            takers: list[tuple[Any, Any]] = [
                *((each, [each.type] if each.type else [ast.Name("Exception")]) for each in _handlers(node)),
                *([(node.finalbody[0], [ast.Name("Exception")])] if _swallows(node) else []),
                *((call, call.args) for call in calls if ast.unparse(call.func).endswith("suppress")),
            ]
            for taker, caught in takers:
                for kind in (kind for each in caught for kind in _classes_of(each, frame)):
                    yield location(frame.f_code.co_filename, taker.lineno), kind, is_first
        if id(frame) in opened_at:
            break


def _around(frame: FrameType, opened_at: Lines) -> Iterator[Any]:
    """Those that guard the running line, and that began after the tick did."""
    source, path = source_of(frame), frame.f_code.co_filename
    for statement in source.statements.get(frame.f_lineno, []):
        node: Any
        for node in source.enclosing(statement):
            if isinstance(node, ast.With) or hasattr(node, "handlers"):
                lines = range(node.body[0].lineno, (node.body[-1].end_lineno or 0) + 1)
                if frame.f_lineno in lines and not any(
                    file == path and line in lines for file, line in opened_at.values()
                ):
                    yield node


def _handlers(node: ast.AST) -> list[ast.ExceptHandler]:
    return [handler for handler in getattr(node, "handlers", ()) if not always_raises(handler.body)]


def _swallows(node: ast.AST) -> bool:
    """A jump out of a `finally` ends the exception."""
    return bool(jumps_out_of(getattr(node, "finalbody", ())))


def _function_of(frame: FrameType) -> Any:
    source = source_of(frame)
    return next(map(source.scope, source.statements.get(frame.f_lineno, ())), None)


def _is_first_of_two(node: Any, line: int) -> bool:
    body = [
        each
        for each in getattr(node, "body", ())
        if not isinstance(getattr(each, "value", None), ast.Constant) or not isinstance(each, ast.Expr)
    ]
    return 0 < len(body) <= 2 and line <= body[0].end_lineno


def _classes_of(caught: ast.expr, frame: FrameType) -> list[type | None]:
    if isinstance(caught, ast.Tuple):
        return [kind for each in caught.elts for kind in _classes_of(each, frame)]
    first, *rest = ast.unparse(caught).split(".")
    found = frame.f_globals.get(first, getattr(builtins, first, None))
    if found is None and first in (*frame.f_code.co_varnames, *frame.f_code.co_freevars, *frame.f_code.co_cellvars):
        found = frame.f_locals.get(first)
    for name in rest:
        found = getattr(found, name, None)
    return [each if isinstance(each, type) else None for each in (found if type(found) is tuple else [found])]


def may_match(caught: type | None, kinds: tuple[type, ...]) -> bool:
    return caught is None or any(issubclass(kind, caught) or issubclass(caught, kind) for kind in kinds)
