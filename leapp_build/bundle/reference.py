"""Reference ticks: what a bundle itself gave, in closed loop from its initial state, when it was built."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from leapp_build.errors import BundleError, Diagnostic, LeappError
from leapp_build.ir.samples import Tick
from leapp_build.ir.tensors import Array, save_tensors
from leapp_build.runtime.plan import Plan, read_tensors
from leapp_build.runtime.sizes import mock_array, zeros
from leapp_build.runtime.spec import Spec

_TICKS = 4
_FEWEST_TICKS = 2
"""Enough for the state to be fed back once."""
_BUDGET_BYTES = 4 * 2**20


def write_reference(plan: Plan, samples: Mapping[str, Sequence[Array]], path: Path) -> list[Diagnostic]:
    """`samples` holds some values for each of the pipeline's inputs, which are used in turn. Returns warnings."""
    sources = plan.spec.ports("output")
    size = sum(values[0].nbytes for values in samples.values())
    size += sum(zeros(sources[each]).nbytes for each in plan.spec.pipeline.outputs)
    count = max(_FEWEST_TICKS, min(_TICKS, _BUDGET_BYTES // max(size, 1)))
    inputs = [{key: values[index % len(values)] for key, values in samples.items()} for index in range(count)]
    tensors: dict[str, Array] = {}
    kept, problem = 0, ""
    try:
        for given, outputs in zip(inputs, plan.replay(inputs), strict=True):
            if problem := next((f"`{key}` is NaN" for key, array in outputs.items() if (array != array).any()), ""):
                break
            tensors |= {f"{kept}/in/{key}": array for key, array in given.items()}
            tensors |= {f"{kept}/out/{key}": array for key, array in outputs.items()}
            kept += 1
    except LeappError as error:
        problem = error.diagnostics[0].message
    if tensors:
        save_tensors(tensors, path)
    if not problem:
        return []
    # Not an error: nodes are sampled apart and the samples repeat, so these inputs may never come together.
    problem = f"`{plan.spec.pipeline.name}` keeps only {kept} of {count} reference ticks; on the next, {problem}"
    hint = "if the robot can give such inputs, fix the code; else narrow their `range` or give `samples`"
    return [Diagnostic(problem, hint=hint, level="warning")]


def read_reference(spec: Spec) -> list[Tick]:
    """By `node/port`. Empty for a bundle without any."""
    if spec.reference_ticks is None:
        return []
    spec.reference_ticks.check()
    sides: dict[str, dict[str, Array]] = {}
    for name, array in read_tensors(spec.reference_ticks).items():
        index, _, rest = name.partition("/")
        side, _, key = rest.partition("/")
        sides.setdefault(f"{index}/{side}", {})[key] = array
    ticks = (Tick(sides.get(f"{index}/in", {}), sides.get(f"{index}/out", {})) for index in itertools.count())
    found = list(itertools.takewhile(lambda tick: tick.inputs or tick.outputs, ticks))
    ports = set(map(str, spec.inputs)), set(map(str, spec.pipeline.outputs))
    if any((set(tick.inputs), set(tick.outputs)) != ports for tick in found):
        problem = f"{spec.reference_ticks.path} does not have the inputs and outputs of {spec.path}"
        raise BundleError(problem, hint="the spec's ports were edited after the build; rebuild the bundle")
    return found


def inputs_for_ticks(spec: Spec) -> list[Mapping[str, Array]]:
    """Those of the reference ticks, or else seeded random ones."""
    if ticks := read_reference(spec):
        return [tick.inputs for tick in ticks]
    ports, random = spec.ports("input"), np.random.default_rng(0)
    return [{str(each): mock_array(ports[each], random) for each in spec.inputs} for _ in range(_TICKS)]
