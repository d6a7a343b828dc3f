"""Runs a kernel's statements for all threads at once. Both sides of a branch run, and loops are unrolled."""

from __future__ import annotations

import ast
import inspect
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from leapp_build.errors import Location
from leapp_build.trace.frames import location
from leapp_build.trace.recorder import hooks
from leapp_build.trace.warp import composites
from leapp_build.trace.warp.arithmetic import BUILTINS, bounds, compare
from leapp_build.trace.warp.expressions import OPERATORS, Expressions, name_of
from leapp_build.trace.warp.masks import Mask, Masks
from leapp_build.trace.warp.memory import Memory
from leapp_build.trace.warp.references import Reference
from leapp_build.trace.warp.values import Struct, Untranslatable, Var, constant, integer, select, settled

MOST_ROUNDS = 1024
MOST_UNDECIDED_ROUNDS = 128
"""Of a `while` loop whose test is known only when the model runs."""
_ATOMIC = {"add": "add", "sub": "sub", "bit_and": "and", "bit_or": "or", "bit_xor": "xor"}
_SETTERS = {"transform_set_translation": "p", "transform_set_rotation": "q"}
_RESULT = "<result>"

Exit = tuple[Mask, dict[str, Any]]
"""Some threads, and their variables."""


@dataclass
class Cursor:
    """The line that is running. In Warp's own functions, it stays on the user's call."""

    where: Location | None = None


@dataclass
class _Loop:
    left: list[Exit] = field(default_factory=list)
    continued: list[Exit] = field(default_factory=list)


class Frame(Expressions):
    def __init__(
        self, function: Any, names: dict[str, Any], masks: Masks, memory: Memory, active: Mask, cursor: Cursor
    ) -> None:
        super().__init__(function, names, masks, memory, active)
        self._cursor = cursor
        self._loops: list[_Loop] = []
        self._returned: list[Exit] = []

    def run(self) -> Any:
        self._block(self.function.adj.tree.body[0].body)
        self._join(self._returned)
        return self.names.get(_RESULT)

    def call_function(self, function: Any, args: list[Any], named: dict[str, Any]) -> Any:
        signature = inspect.signature(function.func)
        if any(type(each).__name__ in ("Reference", "ref") for each in function.adj.arg_types.values()):
            raise Untranslatable("a `wp.ref` parameter cannot be exported", "return the new value")
        given = signature.bind(*args, **named).arguments
        names = {
            name: given[name] if name in given else constant(each.default)
            for name, each in signature.parameters.items()
        }
        return Frame(function, names, self.masks, self.memory, self.active, self._cursor).run()

    def _block(self, statements: Sequence[ast.stmt]) -> None:
        outer = self._cursor.where
        for statement in statements:
            if not self.active:
                break
            self._cursor.where = line_of(self.function, statement) or outer
            with hooks.placed_at(self._cursor.where):
                self._statement(statement)
        self._cursor.where = outer

    def _statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Assign(targets=[ast.Tuple() as target], value=ast.Call(func=callee)) if self._is_tid(callee):
                self._assign(target, self.thread_numbers(len(target.elts)))
            case ast.Assign(targets=[target], value=value) | ast.AnnAssign(target=target, value=ast.expr() as value):
                self._assign(target, self.value(value))
            case ast.AugAssign():
                self._update(node)
            case ast.Expr(value=ast.Call() as call):
                self._call_for_effect(call)
            case ast.If():
                self._branch(node)
            case ast.For(target=ast.Name(id=name), iter=ast.Call() as numbers):
                self._loop(node.body, self._counting(name, numbers))
            case ast.While(test=test):
                self._loop(node.body, self._while(test))
            case ast.Return(value=value):
                self.names = {} if value is None else {_RESULT: self.value(value)}
                self._leave(self._returned)
            case ast.Break():
                self._leave(self._loops[-1].left)
            case ast.Continue():
                self._leave(self._loops[-1].continued)
            case ast.Pass() | ast.Assert() | ast.Expr():
                pass
            case _:
                raise Untranslatable("this statement cannot be exported from a Warp kernel", "write it another way")

    def _is_tid(self, callee: ast.expr) -> bool:
        return name_of(self.place(callee)) == "tid"

    def _call_for_effect(self, node: ast.Call) -> None:
        name = name_of(self.place(node.func))
        if name in _SETTERS:
            self._assign(ast.Attribute(node.args[0], _SETTERS[name]), self.value(node.args[1]))
        elif name == "quat_to_axis_angle" and node.args[1:]:
            self._assign(ast.Tuple(node.args[1:]), BUILTINS[name](self.value(node.args[0])))
        else:
            self.call(node, is_used=False)

    def _assign(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Tuple):
            for each, item in zip(target.elts, value, strict=True):
                self._assign(each, item)
        else:
            self._target(target)[1](value)

    def _target(self, node: ast.expr) -> tuple[Any, Callable[[Any], None]]:
        """What stands there, unread, and how to replace it."""
        if isinstance(node, ast.Name):
            name = node.id
            return self.names.get(name), lambda value: self.names.update({name: value})
        assert isinstance(node, ast.Attribute | ast.Subscript)
        owner, replace_owner = self._target(node.value)
        keys = [node.attr] if isinstance(node, ast.Attribute) else self.keys(node)
        if isinstance(keys[-1], slice):
            return None, lambda value: replace_owner(composites.with_part(self.loaded(owner), keys, value))
        old = self.attribute(owner, node.attr) if isinstance(node, ast.Attribute) else self.item(owner, keys)
        if _is_in_memory(old):
            return old, lambda value: self._store(old, value)
        return old, lambda value: replace_owner(composites.with_part(owner, keys, value))

    def _store(self, place: Any, value: Any) -> None:
        if isinstance(place, Struct):
            for name, each in place.fields.items():
                self._store(each, value.fields[name])
        else:
            self.memory.store(place, value, self.active)

    def _update(self, node: ast.AugAssign) -> None:
        """On an array's element, `+=` is atomic."""
        (old, replace), change = self._target(node.target), self.value(node.value)
        name = _ATOMIC.get(OPERATORS[type(node.op)])
        if isinstance(old, Reference) and name:
            self.memory.atomic(name, old, change, self.active, wants_old=False)
        else:
            replace(self.operate(node.op, self.value(node.target) if old is None else self.loaded(old), change))

    def _branch(self, node: ast.If) -> None:
        masks, test, before, names = self.masks, self.test(node.test), self.active, self.names
        sides: list[Exit] = []
        for mask, body in ((test, node.body), (masks.others(test), node.orelse)):
            self.active, self.names = masks.both(before, mask), dict(names)
            self._block(body)
            self._leave(sides)
        self._join(sides, test)

    def _leave(self, exits: list[Exit]) -> None:
        exits += [(self.active, self.names)] if self.active else []
        self.active = 0

    def _join(self, exits: list[Exit], first: Mask | None = None) -> None:
        """Go on with all of these threads. `first` is a simpler way to tell the first group from the second."""
        self.active, self.names = (exits[-1][0], dict(exits[-1][1])) if exits else (0, {})
        for mask, names in reversed(exits[:-1]):
            self.active = self.masks.either(self.active, mask)
            for name, value in names.items():
                if (other := self.names.setdefault(name, value)) is not value:
                    self.names[name] = select(self.masks.value(mask if first is None else first), value, other)

    def _loop(self, body: Sequence[ast.stmt], rounds: Iterator[Mask]) -> None:
        self._loops.append(loop := _Loop())
        for test in rounds:
            if stopping := self.masks.both(self.active, self.masks.others(test)):
                loop.left.append((stopping, dict(self.names)))
            self.active, loop.continued = self.masks.both(self.active, test), []
            self._block(body)
            self._leave(loop.continued)
            self._join(loop.continued)
            if not self.active:
                break
        self._leave(loop.left)
        self._join(self._loops.pop().left)

    def _counting(self, name: str, node: ast.Call) -> Iterator[Mask]:
        backwards = name_of(self.place(node.func)) == "reversed" and isinstance(node.args[0], ast.Call)
        call: Any = node.args[0] if backwards else node
        if name_of(self.place(call.func)) != "range":
            self.value(call)  # A query says more in its own refusal.
            raise Untranslatable("only a loop over a `range` can be exported", "count with `range`")
        ends = self.values(call.args)
        start, stop = ends[:2] if ends[1:] else (constant(0), ends[0])
        step = integer(ends[2], "the step of a loop") if ends[2:] else 1
        if _rounds(start, stop, step) > MOST_ROUNDS:
            start, stop = (settled(each, "the bound of a loop") for each in (start, stop))
        if (count := _rounds(start, stop, step)) > MOST_ROUNDS:
            hint = f"limit its end with `wp.min`, to at most {MOST_ROUNDS} rounds, or give each round a thread"
            raise Untranslatable("this loop has no bound that is small enough to unroll", hint)
        for done in reversed(range(int(count))) if backwards else range(int(count)):
            self.names[name] = number = BUILTINS["add"](start, constant(done * step)) if done else start
            yield self.masks.of(compare((lambda a, b: a < b) if step > 0 else (lambda a, b: a > b), number, stop))

    def _while(self, node: ast.expr) -> Iterator[Mask]:
        undecided = 0
        for done in itertools.count():
            self.bounds_a_loop = True
            test, self.bounds_a_loop = self.test(node), False
            undecided += not isinstance(self.masks.both(self.active, test), int)
            if done > MOST_ROUNDS or undecided > MOST_UNDECIDED_ROUNDS:
                hint = f"count its rounds, and stop after at most {MOST_UNDECIDED_ROUNDS}"
                raise Untranslatable("this loop has no bound that is small enough to unroll", hint)
            yield test


def line_of(function: Any, node: ast.stmt) -> Location | None:
    """None in Warp's own code, and in what `wp.map` generates."""
    code = inspect.unwrap(function.func).__code__
    if str(function.func.__module__).startswith("warp._src") or code.co_filename == "<string>":
        return None
    return location(code.co_filename, code.co_firstlineno + node.lineno - 1)


def _rounds(start: Var, stop: Var, step: int) -> float:
    if start.static and stop.static:
        low, high = bounds(BUILTINS["sub"](stop, start))
    else:
        low, high = bounds(stop)[0] - bounds(start)[1], bounds(stop)[1] - bounds(start)[0]
    span = (high if step > 0 else low) / step
    return max(math.ceil(span), 0) if math.isfinite(span) else math.inf


def _is_in_memory(value: Any) -> bool:
    if isinstance(value, Struct):
        return any(map(_is_in_memory, value.fields.values()))
    return isinstance(value, Reference) and not value.is_array
