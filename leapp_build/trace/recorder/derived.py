"""The formula of a size that follows from a node's dynamic axes, such as `2 * n`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch

from leapp_build.aten.interpreter import resolve_target
from leapp_build.aten.private.symbolic import formula_of, symbolic_sizes
from leapp_build.ir import formulas
from leapp_build.ir.port import Dim, Formula
from leapp_build.trace.recorder.shapes import NEARBY, TRIALS, Axis
from leapp_build.trace.recorder.values import Result, Value, ancestry, operands
from leapp_build.trees import map_leaves

_FAR = (2**12, 2**24)


def derive(value: Value, axis: int, inputs: Mapping[Value, Mapping[int, Dim]], axes: Mapping[str, Axis]) -> Formula:
    """Empty if there is none that holds at every size, as for `x[:100]`.

    Torch's rules settle a minimum or a maximum by the example, so their formula is tried at both ends of the range.
    """
    roots = {name: each for name, each in axes.items() if not each.dim.formula}
    trials = [{name: each.sizes[trial] for name, each in roots.items()} for trial in range(TRIALS)]
    found = list(zip(trials, value.form.sizes_of(axis) or (), strict=True))
    found.append(({name: each.traced for name, each in roots.items()}, value.form.shape[axis]))
    try:
        with symbolic_sizes(max(trials[NEARBY], found[-1][0], key=lambda sizes: min(sizes.values()))) as symbols:
            formula = formula_of(_shape(value, inputs, symbols)[axis], symbols)
    except Exception:  # Torch has no rule for some operation.
        return ()
    for far in _FAR:
        sizes = {name: each.dim.fit(far) for name, each in roots.items()}
        try:
            with symbolic_sizes({}):
                found.append((sizes, _shape(value, inputs, sizes)[axis]))
        except Exception:  # The node cannot run at this size, as when it passes the end of a table.
            break
    holds = all(size in (None, formulas.evaluate(formula, sizes)) for sizes, size in found)
    return formula if holds and formulas.names_in(formula) else ()


def _shape(root: Value, inputs: Mapping[Value, Mapping[int, Dim]], sizes: Mapping[str, Any]) -> torch.Size:
    known: dict[Value, Any] = {}
    for value in ancestry([root], lambda each: operands(each) if each.form.trials else []):
        form = value.form
        if isinstance(value, Result) and form.trials:
            args, kwargs = map_leaves(Value, known.__getitem__, (value.call.args, value.call.kwargs))
            result = resolve_target(value.call.target)(*args, **kwargs)
            known[value] = result[value.index] if value.call.unpacks else result
        else:
            dims = inputs[value] if form.trials else {}
            shape = [
                formulas.evaluate(dims[at].formula or (dims[at].name,), sizes) if at in dims else size
                for at, size in enumerate(form.shape)
            ]
            known[value] = torch.empty(shape, dtype=form.dtype) if form.number is None else form.number
    return torch.Size(known[root].shape)
