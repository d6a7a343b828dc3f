"""Which sizes vary.

An operation on something that varies is also run on dummy data a few times. In each *trial* the dynamic axes have
other sizes and masks select other counts. An axis that comes out the same in all of them is fixed. This needs no
shape rule for any operator.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from leapp_build.aten.interpreter import resolve_target
from leapp_build.ir.port import Dim
from leapp_build.trace.recorder.values import Form, Value, evaluate
from leapp_build.trees import leaves, map_leaves

TRIALS = 3
SMALLEST, NEARBY, _LARGE = range(TRIALS)
DATA_SIZES = (1, 2, 0)
"""In each trial, a size that was read out of a tensor."""


class FrozenSize(Exception):
    """The operation holds only at the traced sizes. Its arguments are the trial that showed it, and how."""


@dataclass(frozen=True)
class Axis:
    dim: Dim
    traced: int
    sizes: tuple[int, ...]
    """In each trial."""

    @staticmethod
    def of(dim: Dim, traced: int, index: int) -> Axis:
        """`index` tells the node's axes apart, also where they were traced at one size."""
        step = (index + 1) * dim.multiple_of
        nearby = traced - step if dim.broken_rule(traced + step) else traced + step
        return Axis(dim, traced, (dim.fit(0), dim.fit(nearby), dim.fit(2 * (traced + step) + 1)))


class Shapes:
    def __init__(self) -> None:
        self._known: dict[Any, Any] = {}

    def infer(
        self, target: str, args: tuple[Any, ...], kwargs: Mapping[str, Any], forms: list[Form], sized_by_data: bool
    ) -> list[Form]:
        given = [leaf for leaf in leaves((args, kwargs)) if isinstance(leaf, Value)]
        by_data = sized_by_data or any(value.form.by_data for value in given)
        trials = []
        for trial in range(TRIALS):
            found = self._run(target, args, kwargs, given, trial, sized_by_data)
            if isinstance(found, list) and len(found) != len(forms):
                raise FrozenSize(trial, f"it gives {len(found)} tensors in place of {len(forms)}")
            if isinstance(found, list) and any(map(_rank_differs, found, forms)):
                found = "the result has another number of axes"
            # Dummy data may fail where real data cannot, and a large size may pass a limit that real use never meets.
            if isinstance(found, str) and not by_data and trial != _LARGE:
                raise FrozenSize(trial, found)
            trials.append(found if isinstance(found, list) else [None] * len(forms))
        return [_varied(form, sizes, by_data) for form, sizes in zip(forms, zip(*trials, strict=True), strict=True)]

    def _run(
        self, target: str, args: Any, kwargs: Any, given: list[Value], trial: int, sized_by_data: bool
    ) -> list[Any] | str | None:
        """The results' shapes or numbers, or the error; None if an argument's are not known."""
        if any(_in_trial(value.form, trial) is None for value in given):
            return None
        shown = map_leaves(Value, lambda value: (value.form.dtype, _in_trial(value.form, trial)), (args, kwargs))
        key = (target, repr(shown), sized_by_data and trial + 1)
        if key not in self._known or sized_by_data:
            for patterned in (sized_by_data, not sized_by_data):
                self._known[key] = _try(target, args, kwargs, trial, patterned)
                if isinstance(self._known[key], list):
                    break
        found: list[Any] | str = self._known[key]
        return found


def _try(target: str, args: Any, kwargs: Any, trial: int, patterned: bool) -> list[Any] | str:
    def dummy(value: Value) -> Any:
        form, sizes = value.form, _in_trial(value.form, trial)
        if form.number is not None:
            return sizes
        if not patterned:
            return torch.zeros(sizes, dtype=form.dtype)
        if value.source is None and form.trials is None and (data := evaluate(value)) is not None:
            return data
        steps = torch.arange(math.prod(sizes)).reshape(sizes)
        return (steps == 0, steps >= 0, steps % 3)[trial].to(form.dtype)

    try:
        args, kwargs = map_leaves(Value, dummy, (args, kwargs))
        result = resolve_target(target)(*args, **kwargs)
    except torch.linalg.LinAlgError:  # type: ignore[attr-defined]
        return _try(target, map_leaves(torch.Tensor, _invertible, args), kwargs, trial, patterned)
    except (RuntimeError, IndexError, ValueError, ZeroDivisionError) as error:
        return str(error).partition("\n")[0]
    return [tuple(each.shape) if isinstance(each, torch.Tensor) else each for each in leaves(result)]


def _invertible(tensor: torch.Tensor) -> torch.Tensor:
    return torch.eye(*tensor.shape[-2:], dtype=tensor.dtype).expand_as(tensor) if tensor.dim() > 1 else tensor


def _in_trial(form: Form, trial: int) -> Any:
    if form.trials is not None:
        return form.trials[trial]
    return form.shape if form.number is None else form.number


def _rank_differs(found: Any, form: Form) -> bool:
    return isinstance(found, tuple) and len(found) != len(form.shape)


def _varied(form: Form, trials: tuple[Any, ...], by_data: bool) -> Form:
    varied = form._replace(trials=trials, by_data=by_data)
    if form.number is not None or any(varied.sizes_of(axis) for axis in range(len(form.shape))):
        return varied
    return form
