"""Picks a declared node's outputs from what its function returned, and reaches state that a module keeps."""

from __future__ import annotations

import dataclasses
import re
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from leapp_build import trees
from leapp_build.errors import TraceError, did_you_mean
from leapp_build.ir.recipe import DeclaredRecipe, Output, State
from leapp_build.trace.loading import member
from leapp_build.trace.recorder.hooks import TracedNumber
from leapp_build.trace.warp import arrays as warp_arrays

_ARRAYS = (torch.Tensor, np.ndarray, np.generic)


def pick_outputs(result: Any, recipe: DeclaredRecipe) -> dict[str, Any]:
    """By `select`, else by name where the result has names, else in order with nesting flattened."""
    kept = {spec.name for spec in recipe.state if spec.attribute}
    fields = _fields(result)
    leaves = _returned(result)
    outputs = [each for each in recipe.outputs if each.name not in kept or len(leaves) == len(recipe.outputs)]
    unselected = [each.name for each in outputs if each.select is None]
    by_name = bool(fields) and all(name in fields for name in unselected)
    if unselected and not by_name:
        # Taking some by name and the rest in order could swap two outputs.
        moved = any(name in fields and fields[name] is not leaf for name, leaf in zip(unselected, leaves, strict=False))
        if len(leaves) < len(outputs) or (len(leaves) > len(outputs) == len(unselected)) or moved:
            names = ", ".join(f"`{each.name}`" for each in outputs)
            problem = f"the node `{recipe.name}` declares the outputs {names}, but returns {_summary(result)}"
            hint = "name each value in order, or give each output a `select`: a key, attribute or index"
            if result is None:
                hint = "return a value on every path; an attribute that starts as None may need a first value"
            raise TraceError(problem, where=recipe.where, hint=hint)
    picked = {}
    for index, output in enumerate(outputs):
        if output.select is not None:
            value = _select(result, output, recipe)
        else:
            value = fields[output.name] if by_name else leaves[index]
        picked[output.name] = as_value(value, f"the output `{output.name}` of the node `{recipe.name}`", output)
    return picked


def as_value(value: Any, subject: str, spec: Output | State) -> Any:
    if isinstance(value := warp_arrays.viewed(value), _ARRAYS):
        return value
    if isinstance(value, TracedNumber | bool | int | float):
        is_double = isinstance(spec, State) and isinstance(value, float) and spec.dtype != "float32"
        return torch.tensor(value, dtype=torch.float64 if is_double else None)
    hint = "`select` a tensor inside it" if isinstance(spec, Output) else "name a tensor, such as `hidden_state.0`"
    raise TraceError(f"{subject} is {_summary(value)}, not a tensor", where=spec.where, hint=hint)


class Attribute:
    """Where a module keeps one state: `rnn.hidden`, a member as in `rnn.hidden.0`, or a whole deque, row by row."""

    def __init__(self, owner: Any, spec: State, recipe: DeclaredRecipe) -> None:
        self._owner, self._spec = owner, spec
        self._need = f"the state `{spec.name}` of the node `{recipe.name}` needs `{spec.attribute}`"
        self.path: list[str] = []
        self.is_in_empty_queue = False
        steps, held = steps_of(spec.attribute or ""), owner
        while steps:
            # A dict's key may hold dots, as `observation.state` does.
            keys = (n for n in range(len(steps), 0, -1) if isinstance(held, Mapping) and ".".join(steps[:n]) in held)
            count = next(keys, 1)
            self.path.append(".".join(steps[:count]))
            steps, held = steps[count:], None if held is None else self._child(held, self.path[-1])
            self.is_in_empty_queue |= isinstance(held, deque) and not held
        sharing = [each.name for each in recipe.state if each.attribute == spec.attribute]
        if len(sharing) > 1:
            self.path.append(str(sharing.index(spec.name)))

    def get(self) -> Any:
        """None also for a member of a tuple that is not there yet."""
        value = self._owner
        for step in self.path:
            value = None if value is None else self._child(value, step)
        if isinstance(value, deque):
            stack: Any = torch.stack if value and isinstance(value[0], torch.Tensor) else np.stack
            return stack(list(value)) if value else None
        return value

    def set(self, value: Any) -> None:
        self._put(self._owner, self.path, value)

    def _child(self, owner: Any, step: str) -> Any:
        if isinstance(owner, tuple | list | deque) and step.isdigit():
            return owner[int(step)] if int(step) < len(owner) else None
        if isinstance(owner, Mapping):
            return owner.get(step)
        return member(owner, step, self._need, self._spec.where)

    def _put(self, owner: Any, path: Sequence[str], value: Any) -> Any:
        """The owner with the value in place: itself, or a new tuple."""
        step = path[0]
        if owner is None and not step.isdigit():
            raise TraceError(f"{self._need}, but what should hold `{step}` is None", where=self._spec.where)
        owner = () if owner is None else owner
        current = self._child(owner, step)
        if path[1:]:
            value = self._put(current, path[1:], value)
        if value is current:
            return owner
        if isinstance(current, deque):
            current.clear()
            current.extend(value)
        elif isinstance(owner, deque):
            owner.extend([value] * (int(step) + 1 - len(owner)))
            owner[int(step)] = value
        elif isinstance(owner, tuple | list):
            fields = getattr(owner, "_fields", None)
            index = int(step) if step.isdigit() else list(fields or ()).index(step)
            members = [*owner, *[None] * (index + 1 - len(owner))]
            members[index] = value
            kind: Any = type(owner)
            return kind(*members) if fields else kind(members)
        elif isinstance(owner, dict):
            owner[step] = value
        elif isinstance(current, torch.nn.Parameter):
            current.copy_(value)
        else:
            setattr(owner, step, value)
        return owner


def steps_of(path: str) -> list[str]:
    """`a.0`, `a[0]` and `a['0']` are the same. A name in quotes may hold dots."""
    return ["".join(found) for found in re.findall(r"""'([^']+)'|"([^"]+)"|([^.\[\]'"]+)""", path)]


def _select(result: Any, output: Output, recipe: DeclaredRecipe) -> Any:
    whole = str(output.select)
    value = result
    for step in [whole] if whole in _fields(result) else steps_of(whole):
        fields = _fields(value)
        is_index = re.fullmatch(r"-?\d+", step) is not None
        items = list(value) if isinstance(value, tuple | list) else list(fields.values())
        if step in fields:
            value = fields[step]
        elif is_index and -len(items) <= int(step) < len(items):
            value = items[int(step)]
        elif is_index and isinstance(value, _ARRAYS) and any(-rows <= int(step) < rows for rows in value.shape[:1]):
            value = value[int(step)]  # type: ignore[index]
        elif not isinstance(value, Mapping) and hasattr(value, step):
            value = getattr(value, step)
        else:
            problem = f"the output `{output.name}` of the node `{recipe.name}` selects `{step}` of {_summary(value)}"
            raise TraceError(problem, where=output.where or recipe.where, hint=did_you_mean(step, fields))
    return value


def _fields(value: Any) -> dict[str, Any]:
    if isinstance(value, _ARRAYS):
        return {}
    if hasattr(value, "items"):
        return {str(key): item for key, item in value.items()}
    if dataclasses.is_dataclass(value):
        return {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
    names = getattr(value, "_fields", None) or getattr(value, "__match_args__", ())
    return {name: getattr(value, name) for name in names}


def _returned(value: Any) -> list[Any]:
    def members(each: Any) -> Iterable[Any] | None:
        return each if isinstance(each, tuple | list) else _fields(each).values() or None

    return [leaf for leaf in trees.leaves(value, members) if leaf is not None]


def _summary(value: Any) -> str:
    if fields := _fields(value):
        return f"a {type(value).__name__} of " + ", ".join(f"`{name}`" for name in fields)
    if isinstance(value, tuple | list):
        return f"a {type(value).__name__} of {len(_returned(value))} values"
    return "None" if value is None else f"one {type(value).__name__}"
