"""The items of a loop by position, so that each of several states can take the next one in turn."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

END = object()
_SEQUENCES = (list, tuple, range, str, collections.deque, np.ndarray, torch.Tensor, torch.nn.ModuleList)
_IN_ORDER: tuple[type, ...] = (dict, collections.OrderedDict, type({}.keys()), type({}.values()), type({}.items()))
_FINITE = (itertools.product, itertools.permutations, itertools.combinations)


@dataclass
class Paired:
    """Stands for `enumerate` or `zip` of sequences in the head of a loop. Unlike them, it can start anywhere."""

    holds_state = True
    parts: tuple[Any, ...]

    def __iter__(self) -> Iterator[Any]:
        return zip(*self.parts, strict=False)


def pairs_items(function: Any) -> bool:
    return any(function is each for each in (enumerate, zip, *_FINITE))


def paired(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """What the call gives, or something that gives the same items."""
    first = (*args[1:], *kwargs.values(), 0)[0]
    if function is enumerate and args and has_positions(args[0]) and type(first) is int:
        return Paired((range(first, 2**62), args[0]))
    if function is zip and args and all(map(has_positions, args)):
        return Paired(args)
    return tuple(function(*args, **kwargs)) if function in _FINITE else function(*args, **kwargs)


def has_positions(items: Any) -> bool:
    if type(items) in (np.ndarray, torch.Tensor):
        return items.ndim > 0 and type(items.shape[0]) is int
    return type(items) in (*_SEQUENCES, *_IN_ORDER, Paired)


def item_at(items: Any, position: int) -> Any:
    """END past the last."""
    if type(items) is Paired:
        found = tuple(item_at(part, position) for part in items.parts)
        return END if any(each is END for each in found) else found
    if type(items) in _IN_ORDER:
        return next(itertools.islice(items, position, None), END)
    return items[position] if position < len(items) else END
