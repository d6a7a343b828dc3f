"""The default tolerances of what is computed in half precision."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import replace

import numpy as np

from leapp_build.ir.files import Part
from leapp_build.ir.graph import Graph
from leapp_build.ir.samples import load_samples
from leapp_build.ir.tensors import Array
from leapp_build.ir.verdict import Tolerance, Tolerances

_SHARES = {"bfloat16": 0.05, "float16": 0.01}
"""Some six to ten times the spacing of each type, coarsest first."""


def for_dtypes(tolerance: Tolerance, dtypes: Collection[str], usual: Iterable[Array]) -> Tolerance:
    """`dtypes` are those that an output was computed in, and `usual` some of its values.

    An element near zero is a sum of terms of the usual size, and carries their rounding. So `atol` follows that size.
    """
    share = next((share for dtype, share in _SHARES.items() if dtype in dtypes), None)
    if share is None:
        return tolerance
    sizes = np.concatenate([np.zeros(0), *(np.abs(each.astype(np.float64)).ravel() for each in usual)])
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    typical = float(np.median(sizes)) if sizes.size else 0.0
    atol = max(tolerance.atol, float(f"{share * typical:.2g}")) if tolerance.default_atol else tolerance.atol
    return Tolerance(share if tolerance.default_rtol else tolerance.rtol, atol)


def for_node(tolerances: Tolerances, part: Part) -> Tolerances:
    """Only an output that an operation in half precision leads to gets another tolerance."""
    if not part.trace.graph.exists():
        return tolerances
    halves = {name: dtypes for name, dtypes in halves_behind(Graph.load(part.trace.graph)).items() if dtypes}
    runs = load_samples(part.trace.samples) if halves else []
    ticks = [tick.outputs for run in runs if run.kind in ("trace", "rollout") for tick in run.ticks]
    own = {
        name: for_dtypes(tolerances.of(name), dtypes, (tick[name] for tick in ticks if name in tick))
        for name, dtypes in halves.items()
    }
    return replace(tolerances, outputs={**tolerances.outputs, **own})


def halves_behind(graph: Graph) -> dict[str, set[str]]:
    """By output, the half-precision types of the operations that lead to it."""
    found: list[set[str]] = [set() for _ in graph.given()]
    for op in graph.ops:
        made = (value.dtype for each in (op, *(op.body.all_ops() if op.body else ())) for value in each.outputs)
        dtypes = (_SHARES.keys() & made).union(*(found[ref.index] for ref in op.refs()))
        found += [dtypes] * len(op.outputs)
    return {port.name: found[result.index] for port, result in zip(graph.outputs, graph.results, strict=True)}
