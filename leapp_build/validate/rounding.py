"""How much of a difference floating-point rounding explains.

Large inputs magnify rounding past any fixed `atol`, in a correct export too. Widening the tolerance for them would hide
real faults, so the model is asked instead: how far does each element move when the inputs change in their last bits?
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from leapp_build.ir.graph import Graph
from leapp_build.ir.tensors import Array
from leapp_build.ir.verdict import Tolerance
from leapp_build.validate.compare import is_float

ATTEMPTS = 6
_EPSILON = {"float64": 2.0**-52, "float32": 2.0**-23, "float16": 2.0**-10, "bfloat16": 2.0**-7}


@dataclass(frozen=True)
class Rounding:
    epsilon: float
    """Of the coarsest float that the Python computes in."""
    operations: int

    @staticmethod
    def of(graphs: Iterable[Graph]) -> Rounding:
        dtypes, operations = set(), 0
        for graph in graphs:
            dtypes |= {port.dtype for port in (*graph.inputs, *graph.outputs)}
            dtypes |= {value.dtype for op in graph.all_ops() for value in op.outputs}
            operations += len(graph.all_ops())
        return Rounding(max(_EPSILON.get(dtype, 0.0) for dtype in (*dtypes, "float64")), max(operations, 1))

    def nudge(self, inputs: Mapping[str, Array], rng: np.random.Generator) -> dict[str, Array]:
        step = self.epsilon * (8 if self.epsilon <= _EPSILON["float32"] else 1)

        def nudged(array: Array) -> Array:
            return np.asarray(array.astype(np.float64) * (1 + rng.uniform(-step, step, array.shape)), array.dtype)

        return {name: nudged(array) if is_float(array) else array for name, array in inputs.items()}

    def floor(self, want: Array, tolerance: Tolerance) -> float:
        """The least slack, for elements that nudging the inputs does not move, as behind a clip or integer inputs.

        It follows the output's median size, as an element near zero is often a sum of terms of that size.
        """
        magnitudes = np.abs(want.astype(np.float64))
        magnitudes = magnitudes[np.isfinite(magnitudes) & (magnitudes > 0)]
        share = min(16 * self.epsilon * math.sqrt(self.operations), tolerance.rtol)
        return share * float(np.quantile(magnitudes, 0.5, method="lower")) if magnitudes.size else 0.0

    @staticmethod
    def spread(got: Array, nudged: Array) -> Array | float:
        if got.shape != nudged.shape:
            return 0.0
        with np.errstate(all="ignore"):
            moved = np.abs(got.astype(np.float64) - nudged.astype(np.float64))
        return np.where(np.isfinite(moved), 4 * moved, 0.0)
