"""Evaluates a kernel's expressions for all threads at once."""

from __future__ import annotations

import ast
import builtins
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from leapp_build.trace.warp import arrays, composites
from leapp_build.trace.warp.arithmetic import BUILTINS, compare
from leapp_build.trace.warp.masks import Mask, Masks
from leapp_build.trace.warp.memory import Memory
from leapp_build.trace.warp.references import Reference
from leapp_build.trace.warp.values import (
    Struct,
    Untranslatable,
    Var,
    constant,
    integer,
    select,
    settled,
    static,
    warp_type,
)

OPERATORS: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.MatMult: "mul",
    ast.Div: "div",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.Pow: "pow",
    ast.UAdd: "pos",
    ast.USub: "neg",
    ast.Invert: "invert",
    ast.BitAnd: "bit_and",
    ast.BitOr: "bit_or",
    ast.BitXor: "bit_xor",
    ast.LShift: "lshift",
    ast.RShift: "rshift",
}
_RELATIONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}
_ONLY_REPORT = ("print", "printf", "expect_eq", "expect_neq", "expect_near", "breakpoint")
_ATOMICS = {f"atomic_{name}": name for name in ("add", "sub", "min", "max", "exch", "and", "or", "xor")}
_QUERIES = ("mesh_", "volume_", "bvh_", "hash_grid_", "texture_")
_RANDOM = ("rand", "sample_", "poisson")


class Expressions:
    def __init__(self, function: Any, names: dict[str, Any], masks: Masks, memory: Memory, active: Mask) -> None:
        """`function` is Warp's kernel or function."""
        self.function, self.names, self.masks, self.memory, self.active = function, names, masks, memory, active
        self.bounds_a_loop = False

    def call_function(self, function: Any, args: list[Any], named: dict[str, Any]) -> Any:
        raise NotImplementedError

    @contextmanager
    def only(self, mask: Mask) -> Iterator[None]:
        outer, self.active = self.active, self.masks.both(self.active, mask)
        try:
            yield
        finally:
            self.active = outer

    def value(self, node: ast.expr) -> Any:
        return self.loaded(self.place(node))

    def loaded(self, value: Any) -> Any:
        if isinstance(value, Struct):
            return Struct({name: self.loaded(each) for name, each in value.fields.items()}, value.type)
        return self.memory.load(value, self.active) if isinstance(value, Reference) and not value.is_array else value

    def test(self, node: ast.expr) -> Mask:
        """As a mask, in which `k < 5 and error > 0` is still known to end."""
        masks = self.masks
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            return masks.others(self.test(node.operand))
        if not isinstance(node, ast.BoolOp):
            value = self.value(node)
            return masks.of(static(value.tensor.numel() > 0, torch.bool) if isinstance(value, Reference) else value)
        is_and, found = isinstance(node.op, ast.And), self.test(node.values[0])
        for each in node.values[1:]:
            with self.only(found if is_and else masks.others(found)):
                if self.active:
                    found = (masks.both if is_and else masks.either)(found, self.test(each))
        return found

    def place(self, node: ast.expr) -> Any:
        """The same as `value`, except that an array's element is not read yet."""
        match node:
            case ast.Constant(value=value):
                return constant(value)
            case ast.Name(id=name):
                return (
                    self._variable(name)
                    if name in self.names
                    else getattr(node, "warp_func", None) or self._outer(name)
                )
            case ast.Tuple(elts=items):
                return tuple(self.values(items))
            case ast.Attribute(value=owner, attr=name):
                return self.attribute(self.place(owner), name)
            case ast.Subscript(value=owner):
                return self.item(self.place(owner), self.keys(node))
            case ast.BoolOp() | ast.UnaryOp(op=ast.Not()):
                return self.masks.value(self.test(node))
            case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int(number) | float(number))):
                return constant(-number)
            case ast.UnaryOp(op=sign, operand=operand):
                return BUILTINS[OPERATORS[type(sign)]](self.value(operand))
            case ast.BinOp(left=left, op=sign, right=right):
                return self.operate(sign, self.value(left), self.value(right))
            case ast.Compare():
                return self._compare(node)
            case ast.IfExp():
                return self._either(node)
            case ast.Call():
                return self.call(node)
        raise Untranslatable(f"`{ast.unparse(node)}` cannot be exported from a Warp kernel", "write it another way")

    def values(self, nodes: list[ast.expr]) -> list[Any]:
        found: list[Any] = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                whole = self.value(node.value)
                count = len(whole) if isinstance(whole, tuple) else whole.inner[0]
                found += [composites.part(whole, [constant(index)]) for index in range(count)]
            else:
                found.append(self.value(node))
        return found

    def keys(self, node: ast.Subscript) -> list[Any]:
        def key(each: ast.expr) -> Any:
            if not isinstance(each, ast.Slice):
                return self.value(each)
            ends = (each.lower, each.upper, each.step)
            return slice(*(end and integer(self.value(end), "the end of a slice") for end in ends))

        keys = [key(each) for each in (node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice])]
        if any(isinstance(each, slice) for each in keys[:-1]):
            raise Untranslatable("a slice before another index cannot be exported", "index the elements one by one")
        return keys

    def operate(self, sign: ast.operator, left: Any, right: Any) -> Any:
        """A `wp.func` named after an operator overloads it."""
        own = self.function.adj.resolve_external_reference(name := OPERATORS[type(sign)])
        if _is_users(own) and _overload(own, [left, right], {}) is not None:
            return self._call_users(own, [left, right], {})
        return BUILTINS[name](left, right)

    def call(self, node: ast.Call, is_used: bool = True) -> Any:
        callee = getattr(node.func, "warp_func", None) or self.place(node.func)
        name = name_of(callee)
        if name == "static":
            return self._static(node)
        if name in _ONLY_REPORT:
            return None
        if name.startswith((*_QUERIES, *_RANDOM)):
            raise _unknown(name)
        args, named = self.values(node.args), {str(each.arg): self.value(each.value) for each in node.keywords}
        if _is_users(callee):
            return self._call_users(callee, args, named)
        if arrays.is_struct_type(callee) or (isinstance(callee, type) and arrays.torch_dtype(callee)):
            return composites.construct(callee, *args, **named)
        if name in composites.CONSTRUCTORS:
            return composites.CONSTRUCTORS[name](*args, **named)
        if name in _ATOMICS:
            array, *indices, value = _in_order(callee, args, named)
            return self.memory.atomic(_ATOMICS[name], array.at(*indices), value, self.active, is_used)
        if name in BUILTINS:
            return BUILTINS[name](*_in_order(callee, args, named))
        if name == "tid":
            return self.thread_numbers(1)[0]
        if name == "len":
            return constant(len(args[0]) if isinstance(args[0], tuple) else _sizes(args[0])[0])
        if name == "type":
            return _type_of(args[0])
        raise _unknown(name)

    def thread_numbers(self, count: int) -> tuple[Var, ...]:
        along = [*np.indices(self.masks.shape, sparse=True), *[0] * count]
        return tuple(static(each, torch.int32) for each in along[:count])

    def _variable(self, name: str) -> Any:
        if (value := self.names[name]) is None:
            raise Untranslatable(f"`{name}` is one of several arrays here", "use each on its own side of the branch")
        if isinstance(value, Untranslatable):
            raise value
        return value

    def _outer(self, name: str) -> Any:
        found = self.function.adj.resolve_external_reference(name)
        found = None if name == "len" and not _is_users(found) else found  # A trace puts its own into each module.
        return constant(getattr(builtins, name, name) if found is None else found)

    def _static(self, node: ast.Call) -> Any:
        """Warp has replaced all but those that use the variable of a loop."""
        variables = {name: each for name, each in self.names.items() if isinstance(each, Var)}
        plain = {name: each.numpy().item() for name, each in variables.items() if each.static and not each.data.dim()}
        source = ast.unparse([*node.args, *(each.value for each in node.keywords)][0])
        shaped = {name: range(each.inner[0]) for name, each in variables.items() if each.rank}
        return constant(eval(source, self.function.adj.get_static_evaluation_context() | shaped | plain))

    def attribute(self, owner: Any, name: str) -> Any:
        if isinstance(owner, Struct):
            if name not in owner.fields:  # Of an array of structs.
                return self.attribute(next(iter(owner.fields.values())), name)
            if isinstance(field := owner.fields[name], Untranslatable):
                raise field
            return field
        if not isinstance(owner, Var | Reference):
            # Some of Warp's functions exist only in kernels.
            return constant(getattr(owner, name, name) if owner is arrays.warp() else getattr(owner, name))
        if isinstance(owner, Reference) and owner.is_array:
            sizes = tuple(map(constant, owner.rest[: owner.ndim - len(owner.indices)]))
            return {"shape": sizes, "ndim": constant(len(sizes)), "dtype": _type_of(owner).dtype}[name]
        if name == "dtype":
            return warp_type("scalar", (owner.data if isinstance(owner, Var) else owner.tensor).dtype, ())
        if isinstance(owner, Var):
            return composites.part(owner, [name])
        part = composites.named_part(owner.kind, name)
        return owner.at(part) if isinstance(part, Var) else owner.part(*part)

    def item(self, owner: Any, keys: list[Any]) -> Any:
        if isinstance(owner, Struct):
            return Struct({name: self.item(each, keys) for name, each in owner.fields.items()}, owner.type)
        if isinstance(owner, Reference) and not isinstance(keys[-1], slice):
            return owner.at(*keys)
        if isinstance(owner, Reference) and owner.is_array:
            raise Untranslatable("a slice of an array cannot be exported from a kernel", "add its start to the index")
        return composites.part(self.loaded(owner), keys)

    def _compare(self, node: ast.Compare) -> Var:
        sides = self.values([node.left, *node.comparators])
        if self.bounds_a_loop:
            sides = [each if each.data.is_floating_point() else settled(each, "the bound of a loop") for each in sides]
        tests = [compare(_RELATIONS[type(each)], *sides[at : at + 2]) for at, each in enumerate(node.ops)]
        while tests[1:]:
            tests[:2] = [BUILTINS["bit_and"](*tests[:2])]
        return tests[0]

    def _either(self, node: ast.IfExp) -> Any:
        test, sides = self.test(node.test), []
        for mask, side in ((test, node.body), (self.masks.others(test), node.orelse)):
            with self.only(mask):
                sides += [self.value(side)] if self.active else []
        return select(self.masks.value(test), *sides) if sides[1:] else sides[0]

    def _call_users(self, function: Any, args: list[Any], named: dict[str, Any]) -> Any:
        chosen = _overload(function, args, named) or function
        if chosen.native_snippet is not None:
            raise Untranslatable(
                f"`{function.key}` is native code, which cannot be exported", "write it as a `wp.func`"
            )
        return self.call_function(chosen, args, named)


def name_of(callee: Any) -> str:
    """Warp takes `math.sin`, `np.sin` and `wp.sin` for the same."""
    if _is_users(callee):
        return ""
    return callee if isinstance(callee, str) else getattr(callee, "key", None) or getattr(callee, "__name__", "")


def _is_users(callee: Any) -> bool:
    return isinstance(callee, arrays.warp().Function) and not callee.is_builtin()


def _sizes(value: Var | Reference) -> tuple[int, ...]:
    return value.rest if isinstance(value, Reference) else value.inner


def _type_of(value: Any) -> Any:
    if isinstance(value, Var):
        return warp_type(value.kind, value.data.dtype, value.inner)
    if isinstance(value, Reference):
        element = warp_type(value.element, value.tensor.dtype, tuple(value.tensor.shape[value.ndim :]))
        return arrays.warp().array(dtype=element, ndim=value.ndim - len(value.indices))
    return value.type if isinstance(value, Struct) else value


def _overload(function: Any, args: list[Any], named: dict[str, Any]) -> Any:
    return function.get_overload([*map(_type_of, args)], {name: _type_of(each) for name, each in named.items()})


def _in_order(builtin: Any, args: list[Any], named: dict[str, Any]) -> list[Any]:
    for overload in getattr(builtin, "overloads", ()) if named else ():
        if set(rest := list(overload.input_types)[len(args) :]) == set(named):
            return [*args, *(named[name] for name in rest)]
    if named:
        raise Untranslatable(f"the argument `{next(iter(named))}` cannot be exported by name", "give it by position")
    return args


def _unknown(name: str) -> Untranslatable:
    if name.startswith(_QUERIES):
        hint = "run the query before the node, and make its result an input"
        return Untranslatable(f"`wp.{name}` queries a structure that no model can hold", hint)
    if name.startswith(_RANDOM):
        hint = "draw the numbers with `torch.rand` or `torch.randn`, and pass them to the kernel"
        return Untranslatable(f"`wp.{name}` draws from Warp's own generator, which cannot be exported", hint)
    return Untranslatable(f"`wp.{name}` cannot be exported", "write it with other functions, or in torch")
