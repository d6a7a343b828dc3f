"""The ticks that generated code replays to prove itself on the robot."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from leapp_build.bundle.reference import inputs_for_ticks, read_reference
from leapp_build.ir.samples import Tick
from leapp_build.ir.verdict import Tolerance
from leapp_build.runtime.plan import Plan
from leapp_build.runtime.spec import Spec


@dataclass(frozen=True)
class SelfTest:
    ticks: Sequence[Tick]
    tolerances: Mapping[str, Tolerance]
    """Both are by `node/port`."""

    @staticmethod
    def of(spec: Spec, tolerances: Mapping[str, Tolerance]) -> SelfTest:
        """A bundle without reference ticks, as NVIDIA's are, is run on seeded random inputs."""
        if not (ticks := read_reference(spec)):
            inputs = inputs_for_ticks(spec)
            ticks = [Tick(*pair) for pair in zip(inputs, Plan(spec).replay(inputs), strict=True)]
        limits = {}
        for key in ticks[0].outputs:
            sizes = np.abs(np.array([tick.outputs[key] for tick in ticks], np.float64))
            sizes = sizes[np.isfinite(sizes)]
            # An element near zero is often a sum of terms of the usual size, and has their rounding errors.
            usual = float(np.quantile(sizes, 0.5, method="lower")) if sizes.size else 0.0
            given = tolerances.get(key, Tolerance())
            limits[key] = Tolerance(given.rtol, float(f"{given.atol + given.rtol * usual / 10:.2g}"))
        return SelfTest(ticks, limits)
