"""Reads from bytecode which names each call mentions, and finds what they stand for without running any code."""

from __future__ import annotations

import dis
import functools
import inspect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from types import CodeType, FrameType, MemberDescriptorType, ModuleType
from typing import Any

Path = tuple[tuple[str, Any], ...]
"""A variable and the attributes and items taken from it, as in `self.filters[leg].update`."""

_CALLS = {"CALL", "CALL_KW", "CALL_FUNCTION", "CALL_FUNCTION_KW", "CALL_FUNCTION_EX", "CALL_METHOD"}
_VARIABLES = ("LOAD_FAST", "LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT")
_ATTRIBUTES = {"LOAD_ATTR", "LOAD_METHOD"}
_CONSTANTS = {"LOAD_CONST", "LOAD_SMALL_INT"}
_ENDS = ("JUMP_FORWARD", "JUMP_ABSOLUTE", "JUMP_BACKWARD", "RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE")
_JUMPS = {*dis.hasjrel, *dis.hasjabs}
_MISSING = object()


@dataclass(frozen=True)
class CallSite:
    start: int
    """The offset at which the call's expression begins."""
    paths: tuple[Path, ...]
    """The first leads to what is called."""
    stores: bool
    """Whether this is an assignment to an attribute, which calls a setter if there is one."""


@functools.lru_cache(maxsize=4096)
def call_sites(code: CodeType) -> dict[int, CallSite]:
    """By the offset of the instruction that calls."""
    instructions = [part for each in dis.get_instructions(code) for part in _parts(each)]
    depths = _depths(instructions)
    sites = {}
    for end, last in enumerate(instructions):
        is_call = last.opname in _CALLS
        if is_call or last.opname == "STORE_ATTR":
            # The expression begins where the stack was last as low as it is about to be, less a call's result.
            floor, start = depths[end] + _effect(last, jump=False) - is_call, end
            while start and depths[start] > floor:
                start -= 1
            paths = list(_paths(instructions[start:end]))
            if paths and not is_call:
                paths.insert(0, (*paths.pop(), ("attribute", last.argval)))
            sites[last.offset] = CallSite(instructions[start].offset, tuple(paths), stores=not is_call)
    return sites


def _parts(instruction: dis.Instruction) -> list[dis.Instruction]:
    """Python 3.13 fuses two loads or stores into one instruction, even across statements."""
    if instruction.opname.count("_FAST") != 2:
        return [] if instruction.opname == "EXTENDED_ARG" else [instruction]
    names = [f"{word}_FAST" for word in instruction.opname.split("_") if word in ("LOAD", "STORE")]
    parts = zip(names, instruction.argval, strict=True)
    return [instruction._replace(opname=name, opcode=dis.opmap[name], argval=variable) for name, variable in parts]


def _effect(instruction: dis.Instruction, *, jump: bool) -> int:
    return dis.stack_effect(instruction.opcode, instruction.arg, jump=jump)


def _depths(instructions: Sequence[dis.Instruction]) -> list[int]:
    """The stack's depth before each instruction. In an exception handler only the differences are right."""
    at_target: dict[int, int] = {}
    depths, depth, falls_through = [], 0, True
    for instruction in instructions:
        if not falls_through:
            depth = at_target.get(instruction.offset, depth)
        depths.append(depth)
        if instruction.opcode in _JUMPS:
            at_target[instruction.argval] = depth + _effect(instruction, jump=True)
        depth += _effect(instruction, jump=False)
        falls_through = not instruction.opname.startswith(_ENDS)
    return depths


def _step(instruction: dis.Instruction) -> tuple[str, Any]:
    name, value = instruction.opname, instruction.argval
    if name.startswith(_VARIABLES):
        return "variable", value
    if name == "BINARY_SUBSCR" or (name == "BINARY_OP" and instruction.argrepr == "[]"):
        return "item", None
    return "attribute" if name in _ATTRIBUTES else "constant" if name in _CONSTANTS else "other", value


def _paths(instructions: Sequence[dis.Instruction]) -> Iterator[Path]:
    steps = [_step(instruction) for instruction in instructions]
    for start, first in enumerate(steps):
        if first[0] != "variable":
            continue
        path, at = [first], start + 1
        while at < len(steps):
            is_key = steps[at][0] in ("variable", "constant") and steps[at + 1 : at + 2] == [("item", None)]
            if not is_key and steps[at][0] != "attribute":
                break
            path.append(steps[at])
            at += 1 + is_key
        yield tuple(path)


def resolve(path: Path, frame: FrameType, leaves: tuple[type, ...]) -> tuple[Any, str | None]:
    """Follow a path as far as stored values go, or to one of `leaves`. Gives that value and its next attribute."""
    value = _variable(path[0][1], frame)
    for kind, key in path[1:]:
        if issubclass(type(value), leaves):
            found = _MISSING
        elif kind == "attribute":
            found = _stored(value, key)
        else:
            found = _item(value, _variable(key, frame) if kind == "variable" else key)
        if found is _MISSING:
            return value, key if kind == "attribute" else None
        value = found
    return value, None


def _variable(name: str, frame: FrameType) -> Any:
    return next((scope[name] for scope in (frame.f_locals, frame.f_globals, frame.f_builtins) if name in scope), None)


def _item(container: Any, key: Any) -> Any:
    if issubclass(type(container), dict) and type(key) in (int, str):
        return dict.get(container, key, _MISSING)
    fits = type(container) in (list, tuple) and type(key) is int and -len(container) <= key < len(container)
    return container[key] if fits else _MISSING


def _stored(owner: Any, name: str) -> Any:
    if type(owner) is ModuleType:
        return vars(owner).get(name, _MISSING)
    found = inspect.getattr_static(owner, name, _MISSING)
    if type(found) is MemberDescriptorType:
        try:
            return found.__get__(owner)
        except (AttributeError, TypeError):
            return _MISSING
    return found
