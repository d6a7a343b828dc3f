"""Finds the tensors in nested values, names them as LEAPP does, and puts others in their place."""

from __future__ import annotations

import copy
import sys
from collections.abc import Callable, Mapping
from typing import Any


def is_tensor(value: Any) -> bool:
    """A torch tensor, or a NumPy array or scalar that holds numbers. Imports neither library."""
    torch, numpy = sys.modules.get("torch"), sys.modules.get("numpy")
    if torch and isinstance(value, torch.Tensor):
        return True
    return numpy is not None and isinstance(value, (numpy.ndarray, numpy.generic)) and value.dtype.kind not in "OSUMm"


def map_leaves(value: Any, name: str, convert: Callable[[str, Any], Any]) -> Any:
    """`value` with each leaf converted. A container is copied only if a leaf in it changed, and keeps its type."""
    if not isinstance(value, (Mapping, list, tuple)):
        return convert(name, value)
    items = list(value.items() if isinstance(value, Mapping) else enumerate(value))
    changed = {key: new for key, old in items if (new := map_leaves(old, f"{name}_{key}", convert)) is not old}
    if not changed:
        return value
    if isinstance(value, tuple):
        parts = [changed.get(index, old) for index, old in items]
        return type(value)(*parts) if hasattr(value, "_fields") else type(value)(parts)
    rebuilt = _shallow_copy(value)
    for key, new in changed.items():
        rebuilt[key] = new
    return rebuilt


def _shallow_copy(container: Any) -> Any:
    if isinstance(container, (dict, list)):
        return copy.copy(container)
    # copy.copy of a TensorDict would share its table with the caller's.
    return container.copy() if hasattr(container, "copy") else dict(container)


def leaves(value: Any, name: str = "") -> list[tuple[str, Any]]:
    found: list[tuple[str, Any]] = []

    def collect(path: str, leaf: Any) -> Any:
        found.append((path, leaf))
        return leaf

    map_leaves(value, name, collect)
    return found
