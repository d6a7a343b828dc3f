"""Decides what becomes of each call that rewritten code makes: it is made, followed in our own way, or left out."""

from __future__ import annotations

import collections
import enum
import functools
import os
import sys
import threading
import time
from collections.abc import Callable
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

import numpy as np
import torch

from leapp_build.errors import Diagnostic, Location
from leapp_build.trace.frames import user_location
from leapp_build.trace.noise.draws import SEEDED
from leapp_build.trace.numpy import bridge
from leapp_build.trace.python.arithmetic import AVERAGES, FUNCTIONS, any_traced, is_traced
from leapp_build.trace.python.choices import all_known
from leapp_build.trace.python.conditions import TRUE
from leapp_build.trace.python.effects import changing_code_in, program_code_in
from leapp_build.trace.python.fields import CONTAINERS, has_fields
from leapp_build.trace.python.identity import id_of
from leapp_build.trace.python.leaves import leaf_of
from leapp_build.trace.python.libraries import Role, changes_by_itself, is_clock
from leapp_build.trace.python.opaque import latched
from leapp_build.trace.python.paths import Paths, unrecorded
from leapp_build.trace.python.reach import cached_codes
from leapp_build.trace.python.sandbox import Sandbox, may_fill_arrays, name_of, role_of
from leapp_build.trace.python.sharing import overlap
from leapp_build.trace.python.stops import Refusal
from leapp_build.trace.python.subscripts import (
    by_keys,
    count_of,
    is_traced_key,
    keys_like,
    member_of,
    new_key,
)
from leapp_build.trace.python.tail import AtLeast, Tail
from leapp_build.trace.python.unknown import (
    TracedText,
    Unknown,
    first_unknown,
    is_compiled,
    is_iterator,
    may_raise,
    method_name,
    one_of,
    picked_from,
    result_of,
    stepped,
)
from leapp_build.trace.python.watch import tensor_on
from leapp_build.trace.recorder.escapes import CompiledCode, Escape, running_frames
from leapp_build.trace.recorder.numbers import TracedNumber
from leapp_build.trace.recorder.object_scan import span_of
from leapp_build.trace.recorder.values import Form

_TEXTS = (str, repr, format, ascii)
_ASK_FOR_A_TYPE = (type, isinstance, hasattr, torch.is_tensor, np.isscalar)
_SEEDS = ("seed", "manual_seed", "default_rng", "RandomState", "Random")
_STORE = ("setattr", "setitem", "init")
_AS_INPUT = "make it an input of the node, or count the ticks in place of reading a clock"


class Calls(threading.local):
    paths: Paths | None = None
    sandbox: Sandbox | None = None

    def __init__(self, merges_choices: bool) -> None:
        self.merges_choices, self.has_unknowns = merges_choices, False
        self.not_made: dict[tuple[Location | None, str], None] = {}
        """The calls that act on the world and that only some paths make."""
        self.has_skipped = False
        """Whether a path would do more to the world than print."""
        self.is_in_node: Callable[[], bool] = lambda: False

    def callee(self, function: Any) -> Any:
        """What to call in its place. The call is made from the program's own frame, where that can be."""
        found = self._callee(function)
        if self.merges_choices and self.paths is not None and _looks_at_items(function):
            return functools.partial(all_known, found)
        return found

    def _callee(self, function: Any) -> Any:
        if type(function) is Unknown and (is_compiled(function) or "into" in method_name(function)):
            return functools.partial(self._call_unknown, function)
        if self.sandbox is None or type(function) is Unknown:
            return function
        if function is os._exit or function is os.abort:
            return sys.exit
        role = role_of(function)
        if (own := self._stand_in(function, role)) is not None:
            return own
        if role == "program":
            if type(plain := function.__func__ if type(function) is MethodType else function) is FunctionType:
                self.sandbox.prepare(plain)
            return function
        if role != "computes":
            return functools.partial(self._skip, function, role == "acts", self._escapes())
        if self.paths is None:
            return function
        if self.paths.facts.tails and _is_len(function):
            return lambda sized: AtLeast(sized) if type(sized) is Tail else self._absorbing(function, sized)
        if any(function is each for each in _ASK_FOR_A_TYPE):
            return functools.partial(self._type_of, function)
        if isinstance(function, enum.EnumMeta):
            return functools.partial(member_of, function)
        if type(function) is FunctionType and function in FUNCTIONS:
            return functools.partial(self._builtin, function)
        is_builtin = type(function) in (BuiltinFunctionType, type)
        owner = function.__self__ if type(function) is BuiltinFunctionType else None
        if is_builtin and (function in FUNCTIONS or function in _TEXTS or type(owner) is str):
            return functools.partial(self._builtin, function)
        if isinstance(owner, dict) and function.__name__ == "get":
            return functools.partial(self._get, owner)
        if type(owner) is set and function.__name__ == "add" and id(owner) in self.paths.start.contents:
            return functools.partial(self._add, owner)
        if type(owner) in (list, tuple, collections.deque) and function.__name__ == "count":
            return lambda wanted: count_of(owner, wanted)
        kind = type(owner) if owner is not None else getattr(function, "__objclass__", object)
        keeps = issubclass(kind, CONTAINERS) or getattr(function, "__name__", "").strip("_") in _STORE
        return functools.partial(self._absorbing, function) if self.has_unknowns and not keeps else function

    def _stand_in(self, function: Any, role: Role) -> Any:
        """For the few calls that need more than their role says."""
        if self.paths is None:
            return None
        if function is id:
            return functools.partial(id_of, self.paths)
        if function is map or function is filter:
            return functools.partial(self._mapped, function)
        plain = function.__func__ if type(function) is MethodType else function
        if cached_codes(plain):
            return functools.partial(self._cached, function)
        if type(function) is BuiltinFunctionType and cached_codes(function.__self__) and "clear" in function.__name__:
            self.paths.refuse("this empties a cache, which the trace cannot look into", "keep it in an attribute")
        if type(plain) in (FunctionType, BuiltinFunctionType, type) and plain.__name__ in _SEEDS:
            return functools.partial(self._seed, function) if role == "computes" else None
        return None

    def _mapped(self, function: Any, each: Any, *items: Any) -> Any:
        if any(type(item) is Unknown for item in items):
            return self._absorbing(function, each, *items)
        return function(None if each is None else self.callee(each), *items)

    def _cached(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        assert self.paths is not None
        assert self.sandbox is not None
        self.sandbox.prepare(function.__wrapped__)
        result = function(*args, **kwargs)
        if any_traced(result) and not any_traced((args, kwargs)):
            self.paths.end(Refusal(latched(function.__name__, user_location())))
        if has_fields(result):
            self.sandbox.on_new_object(function.__name__, result)
        return result

    def _seed(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        is_given = any(each is not None for each in (*args, *kwargs.values()))
        if is_given and self.paths is not None and self.paths.is_open:
            self.paths.tick.draws.counts[SEEDED] = 1
        return function(*args, **kwargs)

    def unknown(self, problem: Diagnostic, certain: bool = True) -> Unknown:
        self.has_unknowns = True
        return Unknown(problem, certain)

    def _get(self, table: dict[Any, Any], key: Any, default: Any = None) -> Any:
        """`dict.get`, which passes by the `__getitem__` and `__contains__` of a subclass."""
        if type(key) is Unknown:
            return picked_from(key, [*dict.values(table), default])
        if is_traced_key(key):
            return next((dict.get(table, each) for each in keys_like(key, dict.keys(table)) if key == each), default)
        return dict.get(table, key, default)

    def _add(self, members: set[Any], member: Any) -> None:
        assert self.paths is not None
        if (unknown := first_unknown(member)) is not None:
            self.paths.forget(members, unknown)
        members.add(new_key(self.paths, members, member) if is_traced_key(member) else member)

    def _escapes(self) -> int:
        return len(self.paths.tick.escapes) if self.paths else 0

    def _skip(self, function: Any, acts: bool, escapes: int, /, *args: Any, **kwargs: Any) -> Any:
        name, where, paths = name_of(function), user_location(), self.paths
        self.has_skipped |= function is not print or "file" in kwargs
        if paths is not None:
            # What left the graph only to be this call's argument goes nowhere.
            here = [(file, function) for file, _, function in Escape.here("escape", "", running_frames()).places]
            later = paths.tick.escapes[escapes:]
            paths.tick.escapes[escapes:] = [
                e for e in later if [(f, name) for f, _, name in e.places][-1:] != here[-1:]
            ]
            if acts and not is_clock(function) and self.is_in_node() and (paths.condition != TRUE or paths.mode):
                self.not_made[where, name] = None
        if acts and may_fill_arrays(function):
            self._fill(f"`{name}`", [*args, *kwargs.values()])
        result = self._result_of(function, where, paths is not None and any_traced((args, kwargs)))
        if not acts or is_clock(function) or function is time.sleep:
            return result
        owner = getattr(function, "__self__", None)
        given = (
            args,
            kwargs,
            owner.run if isinstance(owner, threading.Thread) and function.__name__ == "start" else None,
        )
        if paths and self.is_in_node() and (handed := next(changing_code_in(given, paths.start), None)):
            self._refuse_unless_assumed(
                f"this hands `{name_of(handed)}` to `{name}`, and what that changes when it runs cannot be followed",
                f"call it directly; or, if no output depends on what it changes, add `{where}` to the node's `assume`",
            )
        return may_raise(result)

    def _refuse_unless_assumed(self, message: str, hint: str) -> None:
        if self.paths is not None and self.paths.assumed(Escape.here("escape", "", running_frames())) is None:
            self.paths.end(Refusal(Diagnostic(message, user_location(), hint), certain=False))

    def _result_of(self, function: Any, where: Location | None, takes_traced: bool) -> Unknown:
        name = name_of(function)
        if takes_traced:
            return self.unknown(Escape.here("escape", CompiledCode.named(name), running_frames()).problem)
        owner = getattr(function, "__self__", None)
        homes = (getattr(each, "__module__", None) for each in (function, owner, type(owner)))
        varies = any(changes_by_itself(str(home)) for home in homes)
        message = f"an output depends on what `{name}` gives, which the trace cannot look into"
        hint = _AS_INPUT if varies else "do this before the first tick"
        hint += f"; or, if it is the same on every tick, add `{where}` to the node's `assume`" if where else ""
        return self.unknown(Diagnostic(message, where, hint), varies)

    def _call_unknown(self, method: Any, /, *args: Any, **kwargs: Any) -> Any:
        """An array that this tick has computed is on its way to the robot. Any other may be there to take a result."""
        given = (*args, *kwargs.values())
        is_filled = "into" in method_name(method)
        self._fill("a compiled method", [each for each in given if is_filled or not self._is_computed(each)])
        return method(*program_code_in((args, kwargs)))

    def _is_computed(self, value: Any) -> bool:
        if self.paths is None or not is_traced(value):
            return False
        with unrecorded():
            span, entries = span_of(value), self.paths.journal.entries
            return not self.paths.old.meeting(span) or any(overlap(span, span_of(each.place)) for each in entries)

    def _fill(self, name: str, arguments: list[Any]) -> None:
        """The call is not made, so what it would have left in these arrays is unknown."""
        if (paths := self.paths) is None or not self.is_in_node():
            return
        message = f"an output depends on an array that {name} may write into, which the trace cannot look into"
        problem = Diagnostic(message, user_location(), "compute it with NumPy or torch, or give the call a copy")
        with unrecorded():
            for tensor in (tensor_on(each) for each in arguments if type(each) is np.ndarray):
                if tensor is not None:
                    paths.before_write(tensor)
                    paths.doubts[problem] = False
                    paths.recorder.memory.write(tensor, paths.tape.unknown(Form.of(tensor), problem))

    def _type_of(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if args and type(args[0]) is Unknown:
            return result_of(args[0])
        self._note_type_of(args[0] if args else None)
        if function is type and len(args) == 1 and issubclass(type(args[0]), bridge.CARRIERS):
            return args[0].__class__
        return function(*args, **kwargs)

    def _note_type_of(self, value: Any) -> None:
        if self.paths is not None and is_traced(value):
            with unrecorded():
                if (type(value) is TracedNumber or not value.ndim) and (leaf := leaf_of(value, self.paths.recorder)):
                    self.paths.asked_for_type.add(leaf.value)

    def _builtin(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        assert self.paths is not None
        if function in (min, max, sorted) and kwargs.get("key") is not None and first_unknown(args) is None:
            items = list(args[0] if len(args) == 1 else args)
            keys = [self.callee(kwargs["key"])(item) for item in items]
            unknown = first_unknown(keys)
            return by_keys(self.paths, function, items, keys, kwargs) if unknown is None else one_of(unknown, items)
        joins = getattr(function, "__name__", "") == "join"
        if (joins or function in (min, max, sorted, *AVERAGES)) and len(args) == 1 and is_iterator(args[0]):
            args = (list(args[0]),)
        if function not in FUNCTIONS:
            unknown = self._text_of((args, kwargs))
            return function(*args, **kwargs) if unknown is None else unknown
        if (unknown := first_unknown((args, kwargs))) is not None:
            if function in (min, max, sorted):
                return one_of(stepped(unknown), args[0] if type(args[0]) in (list, tuple) else args)
            return stepped(unknown) if function in (any, all, int, float) else may_raise(unknown, ValueError, TypeError)
        takes = not kwargs or function not in (min, max, int, *AVERAGES)
        if takes and any_traced((args, kwargs)) and not (function is int and args[1:]):
            if self.paths.assumed(Escape.here("escape", "", running_frames())) is not None:
                return function(*bridge.plain(args), **kwargs)
            if (result := FUNCTIONS[function](self.paths, *args, **kwargs)) is not NotImplemented:
                return result
        return function(*args, **kwargs)

    def _absorbing(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        home = str(getattr(function, "__module__", None) or "")
        function = len if _is_len(function) and type(args[0]) is Unknown else function
        home = "" if function is len else home
        if (unknown := first_unknown((args, kwargs))) is None or home.startswith(("leapp_build", "collections")):
            return function(*args, **kwargs)
        direct = any(type(each) is Unknown for each in args)
        if function in (list, tuple, dict, zip, enumerate, len, isinstance, getattr, hasattr) and not direct:
            return function(*args, **kwargs)
        others = (each for each in (getattr(function, "__self__", None), *args, *kwargs.values()))
        if any(
            isinstance(each, torch.Tensor | np.ndarray)
            or (callable(each) and type(each) is not Unknown and not isinstance(each, type))
            for each in others
        ):
            return function(*args, **kwargs)  # It may write to them, or call them.
        if _changes_containers(home) and any(isinstance(each, list | dict | set) for each in args):
            return function(*args, **kwargs)
        if function is getattr:
            return picked_from(unknown, args[::2])
        if function in (len, abs, round, bool, id, callable):
            return unknown
        return stepped(unknown, writes=getattr(function, "__name__", "").endswith("_"))

    def _text_of(self, values: Any) -> Unknown | None:
        if (unknown := first_unknown(values)) is not None or not any_traced(values):
            return unknown
        message = "an output depends on this text, which is made of a value that changes from tick to tick"
        return self.unknown(TracedText(message, user_location(), "decide by the number itself"))


def _looks_at_items(function: Any) -> bool:
    """Python's containers and most built-in functions only move items, or use their operators."""
    if type(function) is Unknown or role_of(function) != "computes" or _is_len(function):
        return False
    owner = getattr(function, "__self__", None)
    home = getattr(function, "__module__", None) or type(owner).__module__
    return home not in ("builtins", "collections", "copy") or type(owner) is str or function in (map, filter)


def _changes_containers(module: str) -> bool:
    """The standard library's functions may, as `heapq.heappush` does."""
    return module.lstrip("_") in sys.stdlib_module_names - {"builtins", "math", "statistics", "itertools", "copy"}


def _is_len(function: Any) -> bool:
    """The recorder has its own."""
    return function is len or (type(function) is FunctionType and function.__qualname__ == "length.<locals>.length")
