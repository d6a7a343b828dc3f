"""Walks values that are nested in lists, tuples, dicts and the like. A leaf is whatever is no container."""

from __future__ import annotations

import copy
import dataclasses
import operator
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

SEQUENCES = (list, tuple, deque)

Members = Callable[[Any], Iterable[Any] | None]
"""Says what counts as a container: it gives the members of one, and None for a leaf."""


def argument_members(value: Any) -> Iterable[Any] | None:
    """The containers that torch's operators take."""
    if isinstance(value, (list, tuple)):
        return value
    return value.values() if isinstance(value, dict) else None


def array_like_members(value: Any) -> Iterable[Any] | None:
    """Those that NumPy takes, which also makes an array of a deque."""
    if isinstance(value, SEQUENCES):
        return value
    return value.values() if type(value) is dict else None


def record_members(value: Any) -> Iterable[Any] | None:
    """Those that a model takes and returns: any mapping, and dataclasses too."""
    if isinstance(value, (list, tuple)):
        return value
    if isinstance(value, Mapping):
        return value.values()
    return (
        [getattr(value, each.name) for each in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else None
    )


def leaves(tree: Any, members: Members = argument_members) -> Iterator[Any]:
    if (inside := members(tree)) is None:
        yield tree
        return
    for item in inside:
        if members(item) is None:  # Saves a generator for each leaf.
            yield item
        else:
            yield from leaves(item, members)


def map_leaves(kind: Any, change: Callable[[Any], Any], tree: Any, keep_unchanged: bool = False) -> Any:
    """`tree` in plain lists, tuples and dicts, with `change` applied to what is of `kind`.

    With `keep_unchanged`, a sequence in which nothing changes stays the same object, for a callee that writes to it.
    """
    if isinstance(tree, kind):
        return change(tree)
    if isinstance(tree, SEQUENCES):
        items = [map_leaves(kind, change, item, keep_unchanged) for item in tree]
        if keep_unchanged and all(map(operator.is_, items, tree)):
            return tree
        return tuple(items) if isinstance(tree, tuple) else items
    if type(tree) is dict:
        return {key: map_leaves(kind, change, item, keep_unchanged) for key, item in tree.items()}
    return tree


def map_named_leaves(tree: Any, name: str, change: Callable[[str, Any], Any]) -> Any:
    """`change` also gets each leaf's name, which is `name` and the keys on the way to it, joined with `_`.

    Unlike `map_leaves`, this is for values that go back to the user: a container keeps its type, and is copied only if
    a leaf in it changed. That and the names cost time which the recorder cannot spend on each operation.
    """
    if not isinstance(tree, (Mapping, list, tuple)):
        return change(name, tree)
    items = list(tree.items() if isinstance(tree, Mapping) else enumerate(tree))
    changed = {key: new for key, old in items if (new := map_named_leaves(old, f"{name}_{key}", change)) is not old}
    if not changed:
        return tree
    if isinstance(tree, tuple):
        parts = [changed.get(index, old) for index, old in items]
        return type(tree)(*parts) if hasattr(tree, "_fields") else type(tree)(parts)
    rebuilt = _shallow_copy(tree)
    for key, new in changed.items():
        rebuilt[key] = new
    return rebuilt


def named_leaves(tree: Any, name: str = "") -> list[tuple[str, Any]]:
    found: list[tuple[str, Any]] = []

    def collect(path: str, leaf: Any) -> Any:
        found.append((path, leaf))
        return leaf

    map_named_leaves(tree, name, collect)
    return found


def _shallow_copy(container: Any) -> Any:
    if isinstance(container, (dict, list)):
        return copy.copy(container)
    # copy.copy of a TensorDict would share its table with the caller's.
    return container.copy() if hasattr(container, "copy") else dict(container)
