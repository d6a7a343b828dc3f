"""Arguments that hold their arrays in lists, tuples, deques and dicts."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

SEQUENCES = (list, tuple, deque)


def leaves(value: Any) -> Iterator[Any]:
    if type(value) is dict or isinstance(value, SEQUENCES):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves(item)
    else:
        yield value


def map_nested(change: Callable[[Any], Any], value: Any) -> Any:
    """A container in which nothing changes comes back as it is."""
    if type(value) is dict:
        return {key: map_nested(change, item) for key, item in value.items()}
    if not isinstance(value, SEQUENCES):
        return change(value)
    items = [map_nested(change, item) for item in value]
    if all(new is old for new, old in zip(items, value, strict=True)):
        return value
    return tuple(items) if isinstance(value, tuple) else items
