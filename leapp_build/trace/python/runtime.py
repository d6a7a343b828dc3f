"""What rewritten code calls. In any other thread, and once the runs are over, each method does what Python would."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from types import FunctionType
from typing import Any, NoReturn

import numpy as np
import torch

from leapp_build.errors import Diagnostic
from leapp_build.trace.frames import user_location
from leapp_build.trace.python.arithmetic import power
from leapp_build.trace.python.calls import (
    Calls,
)
from leapp_build.trace.python.choices import OneOf, known
from leapp_build.trace.python.effects import Reach, is_program_code
from leapp_build.trace.python.heap import Snapshot
from leapp_build.trace.python.identity import is_same
from leapp_build.trace.python.limits import MOST_ROUNDS
from leapp_build.trace.python.paths import Paths, unrecorded
from leapp_build.trace.python.raising import STANDS_FOR
from leapp_build.trace.python.regions import run_statement, run_through
from leapp_build.trace.python.rewrite.templates import Site
from leapp_build.trace.python.steps import paired, pairs_items
from leapp_build.trace.python.stops import Refusal
from leapp_build.trace.python.subscripts import (
    SEQUENCES,
    Indexed,
    Sliced,
    is_traced_key,
    keys_like,
)
from leapp_build.trace.python.unknown import (
    Source,
    TracedText,
    Unknown,
    exists,
    first_unknown,
    refusal_of,
    result_of,
)
from leapp_build.trace.recorder.numbers import TracedNumber

_MARK = "\U0010fffd"
"""Stands in a text for a traced value, while the text is put together."""


class Runtime(Calls):
    known = staticmethod(known)

    def __init__(self, merges_choices: bool, runs_in_steps: bool) -> None:
        super().__init__(merges_choices)
        self.runs_in_steps = runs_in_steps
        self._shown: list[Unknown] = []
        self._caught: dict[int, BaseException] = {}

    def region(self, site: Site, closure: FunctionType, items: Any = None) -> Any:
        if self.paths is None:
            return run_through(site, closure, items)
        return run_statement(self.paths, site, closure, items)

    def iterated(self, items: Any) -> Any:
        """A loop's iterator holds an array where no snapshot sees it."""
        if self.paths is not None and self.paths.statements and isinstance(items, torch.Tensor | np.ndarray):
            self.paths.statements[-1].iterates_over.append(items)
        return items

    def kept(self, test: Any) -> Any:
        """The `if` of a comprehension, which gives lists of different lengths."""
        if self.paths is not None:
            self.paths.note_filter()
        return test

    def new_list(self, name: str) -> Any:
        """One that is filled under an `if`. Its length would keep paths apart, so it is first taken for a log."""
        if self.paths is None:
            return []
        facts, problem = self.paths.facts, Diagnostic(f"`{name}` changes its length", user_location())
        if problem not in facts.local_logs:
            facts.local_logs.add(problem)
            facts.as_logs.add(problem)
        self.has_unknowns |= problem in facts.as_logs
        source = Source(is_container=True, holds=~Reach.NOTHING)  # Other variables may hold what goes into it.
        return Unknown(problem, source=source) if problem in facts.as_logs else []

    def pairing(self) -> Callable[..., Any]:
        """Makes a call in the head of a loop."""

        def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
            is_plain = self.paths is not None and pairs_items(function) and first_unknown(args) is None
            return paired(function, *args, **kwargs) if is_plain else self.callee(function)(*args, **kwargs)

        return call

    def is_(self, left: Any, right: Any) -> Any:
        if self.paths is None:
            return left is right
        if unknown := [each for each in (left, right) if type(each) is Unknown]:
            return (
                False if exists(unknown[0]) and any(each is None for each in (left, right)) else result_of(unknown[0])
            )
        if isinstance(left, bool) or isinstance(right, bool):
            self._note_type_of(left)
            self._note_type_of(right)
        return is_same(self.paths, left, right)

    def is_not(self, left: Any, right: Any) -> Any:
        return same if type(same := self.is_(left, right)) is Unknown else same ^ True

    def in_(self, item: Any, container: Any) -> Any:
        if self.paths is not None and Unknown in (type(item), type(container)):
            return result_of(item if type(item) is Unknown else container)
        is_hashed = self.paths is not None and _is_plain(container, "__contains__", dict | set | frozenset)
        if is_hashed and is_traced_key(item):
            return any(item == key for key in keys_like(item, container))
        return _contains(container, item)

    def not_in(self, item: Any, container: Any) -> Any:
        return found if type(found := self.in_(item, container)) is Unknown else not found

    def indexed(self, container: Any) -> Any:
        is_plain = type(container) in SEQUENCES or _is_plain(container, "__getitem__", dict | torch.nn.ModuleList)
        return Indexed(container, self.paths) if is_plain and self.paths is not None else container

    def sliced(self, array: Any) -> Any:
        is_array = self.paths is not None and isinstance(array, torch.Tensor | np.ndarray)
        return Sliced(array, self.paths) if is_array and self.paths else array

    def subject(self, value: Any, looks_for_none: bool = False) -> Any:
        """`match` compares True, False and None by identity, and finds its way by a value's real type."""
        if looks_for_none and self.merges_choices and self.paths is not None:
            with unrecorded():
                (inside := Snapshot()).add([("", value)])
            if any(type(each.holder) is OneOf for each in inside.contents.values()):
                self.paths.refuse("this pattern looks into a value for a None that is traced", "test it with `is None`")
        self._note_type_of(value)
        if type(value) is Unknown:
            raise refusal_of(value)
        if type(value) in (tuple, list):
            items = [*map(self.subject, value)]
            return value if all(map(operator.is_, items, value)) else type(value)(items)
        return bool(value) if type(value) is TracedNumber and isinstance(value, bool) else value

    def shown(self, value: Any) -> Any:
        if self.paths is None or (unknown := self._text_of(value)) is None:
            return value
        self._shown[:] = [unknown]
        return _Marked()

    def text(self, text: str) -> Any:
        if _MARK not in text or not self._shown:
            return text
        if isinstance(problem := refusal_of(self._shown[0]).problem, TracedText) and text.replace(_MARK, ""):
            return Unknown(problem, exists=True, source=Source(is_text=True))
        return self._shown[0]

    def template(self, left: Any) -> Any:
        """The left side of a `%`."""
        return _Template(left, self._text_of) if type(left) is str and self.paths is not None else left

    def base(self, left: Any) -> Any:
        """The left side of a `**` whose result is capped."""
        return _Base(left, self.paths) if self.paths is not None and isinstance(left, int) else left

    def typed(self, value: Any) -> Any:
        """What the program does to it next depends on its type."""
        self._note_type_of(value)
        return value

    def caught(self, error: BaseException) -> Any:
        """Nothing is known of one that a call which is not made may raise, such as its `errno`."""
        if (unknown := vars(error).get(STANDS_FOR)) is None:
            return error
        self.has_unknowns, self._caught[id(unknown)] = True, error
        return unknown

    def raised(self, error: Any) -> Any:
        return self._caught.get(id(error), Exception) if type(error) is Unknown else error

    def next_item(self, name: str) -> Unknown:
        message = f"an output depends on `{name}`, which the loop around the node sets, and which is not an input"
        return self.unknown(Diagnostic(message, user_location(), "pass it through `annotate.input_tensors`"))

    def never_returns(self) -> NoReturn:
        message = f"the node is not sure to run again within {MOST_ROUNDS} rounds of the loop around it"
        raise Refusal(Diagnostic(message, user_location()), certain=False)


@dataclass
class _Template:
    text: str
    unknown_in: Callable[[Any], Unknown | None]

    def __mod__(self, values: Any) -> Any:
        return self.text % values if (unknown := self.unknown_in(values)) is None else unknown


@dataclass
class _Base:
    number: Any
    paths: Paths

    def __pow__(self, exponent: Any) -> Any:
        found = power(self.paths, self.number, exponent)
        return self.number**exponent if found is NotImplemented else found


class _Marked:
    def __format__(self, spec: str) -> str:
        return _MARK

    def __repr__(self) -> str:
        return _MARK


def _is_plain(container: Any, method: str, kinds: Any) -> bool:
    """Whether it is of these kinds, with no method of that name from the program."""
    return isinstance(container, kinds) and not is_program_code(getattr(type(container), method, None))


def _contains(container: Any, item: Any) -> bool:
    return item in container
