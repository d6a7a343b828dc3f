"""Enums, texts and None that differ from path to path, kept as one traced integer until the program takes them.

A mode for each combination would be too many where each of twelve joints has a state of its own.
"""

from __future__ import annotations

import copy
import enum
import operator
from collections.abc import Callable, ItemsView, Iterable, Iterator, ValuesView
from types import CellType
from typing import Any

import numpy as np
import torch

from leapp_build.aten.private.dispatch import without_modes
from leapp_build.trace.numpy.reentrancy import own_work
from leapp_build.trace.python.facts import NUMERIC, Facts
from leapp_build.trace.python.heap import WHICH, Snapshot
from leapp_build.trace.python.leaves import Leaf, made
from leapp_build.trace.python.outline import Address, Outline, assign
from leapp_build.trace.python.unknown import running_paths
from leapp_build.trace.recorder.core import Recorder
from leapp_build.trace.recorder.numbers import TracedNumber

NUMBER = "_leapp_number"
"""The attribute that holds the number or tensor, where that is among the choices."""


class OneOf:
    """Rewritten code never holds one: it asks `known`. The methods are for compiled code that meets it in a list."""

    holds_state, has_identity = True, False
    __array_ufunc__ = None

    def __init__(self, which: Any, *number: Any) -> None:
        vars(self).update(zip((WHICH, NUMBER), (which, *number), strict=False))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(known(self), name)

    def __eq__(self, other: object) -> Any:
        if (places := _places_equal(self, other)) is None:
            return known(self) == known(other)
        return running_paths().is_among(vars(self)[WHICH], places)

    def __deepcopy__(self, memo: Any) -> Any:
        return copy.deepcopy(known(self), memo)


def known(value: Any) -> Any:
    """What it is on the running path."""
    if type(value) is not OneOf:
        return value
    if type(which := vars(value)[WHICH]) is TracedNumber:
        which = running_paths().case_of(which)
    return chosen(value, which, running_paths().facts)


def times_equal(item: Any, wanted: Any) -> Any:
    """`item == wanted` as a number, with no path for each choice."""
    if (places := _places_equal(item, wanted)) is None:
        return item == wanted
    return sum(vars(item)[WHICH] == place for place in places)


def _places_equal(item: Any, wanted: Any) -> list[int] | None:
    """Of the item's choices. None if a number could be among those compared."""
    if type(item) is not OneOf or NUMBER in vars(item) or type(which := vars(item)[WHICH]) is not TracedNumber:
        return None
    if not is_choice(wanted := known(wanted)):
        return None
    return [place for place in running_paths().cases_of(which) if running_paths().facts.choices[place] == wanted]


def all_known(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call what is not rewritten, and so would take a OneOf for an object of its own."""
    return function(*map(_known_within, args), **{name: _known_within(each) for name, each in kwargs.items()})


def _known_within(value: Any) -> Any:
    if type(value).__module__ in ("builtins", "itertools", "collections") and _is_lazy(value):
        return map(_known_within, value)
    if isinstance(value := known(value), torch.Tensor | np.ndarray | int | float | str) or callable(value):
        return value
    with own_work(), without_modes():
        (inside := Snapshot()).add([("", cell := CellType(value))])
        outline = Outline(inside, lambda _: False, Recorder.active).add([(id(cell),)])  # type: ignore[arg-type]
    for address, held in outline.held.items():
        if type(held) is OneOf:
            assign(inside, address, known(held))
    return cell.cell_contents


def _is_lazy(value: Any) -> bool:
    return hasattr(type(value), "__next__") or isinstance(value, ValuesView | ItemsView)


def chosen(value: OneOf, which: int, facts: Facts) -> Any:
    return vars(value)[NUMBER] if facts.choices[which] is NUMERIC else facts.choices[which]


def is_choice(value: Any) -> bool:
    return value is None or type(value) in (str, OneOf) or issubclass(type(value), enum.Enum)


def held_in(outline: Outline) -> Iterator[tuple[Address, Any, Leaf | None]]:
    """Each choice and each leaf that the program could replace, with the leaf that it is or holds."""
    for address, held in outline.held.items():
        if address[1:] and address[-1] not in (WHICH, NUMBER) and address not in outline.frozen:
            part = outline.parts.get((*address, NUMBER) if type(held) is OneOf else address)
            if is_choice(held) or isinstance(part, Leaf):
                yield address, held, part if isinstance(part, Leaf) else None


def wrapped(
    snapshot: Snapshot, held: Iterable[tuple[Address, Any, Leaf | None]], facts: Facts, recorder: Recorder
) -> Snapshot:
    """The snapshot with a new OneOf at each address. One that has an example also holds a number or tensor like it."""
    for address, value, example in held:
        if type(value) is OneOf:
            which, number = vars(value)[WHICH], [vars(value)[NUMBER]] if NUMBER in vars(value) else []
        elif is_choice(value):
            which, number = _place_of(value, facts), []
        else:
            which, number = 0, [value]
        if example is not None and not number:
            number = [made(example.kind, None, torch.zeros_like(example.data), recorder)]
        assign(snapshot, address, OneOf(which, *number))
    return snapshot.again()


def _place_of(value: Any, facts: Facts) -> int:
    alike = (n for n, each in enumerate(facts.choices) if type(each) is type(value) and each == value)
    if (place := next(alike, len(facts.choices))) == len(facts.choices):
        facts.choices.append(value)
    return place


def _delegated(function: Callable[..., Any], reflected: bool = False) -> Callable[..., Any]:
    return lambda *args: function(*map(known, reversed(args) if reflected else args))


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor"):
    setattr(OneOf, f"__{_name}__", _delegated(getattr(operator, f"__{_name}__")))
    setattr(OneOf, f"__r{_name}__", _delegated(getattr(operator, f"__{_name}__"), reflected=True))
    setattr(OneOf, f"__i{_name}__", _delegated(getattr(operator, f"__i{_name}__")))
for _name in ("ne", "lt", "le", "gt", "ge", "index"):
    setattr(OneOf, f"__{_name}__", _delegated(getattr(operator, _name)))
for _function in (bool, hash, int, float, str, repr, format):
    setattr(OneOf, f"__{_function.__name__}__", _delegated(_function))
