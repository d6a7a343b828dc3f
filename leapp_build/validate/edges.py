"""Holds a model to the Python on the edge probes, where a NaN in the right place is the right answer."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from leapp_build.errors import Diagnostic
from leapp_build.ir.pipeline import Node
from leapp_build.ir.samples import EDGE, Run
from leapp_build.ir.verdict import Verdict
from leapp_build.runtime.closed_loop import Ports, TickFunction
from leapp_build.validate.compare import is_float
from leapp_build.validate.replay import Comparison, Replay, Sample, checks_of

PREBUILT_HINT = "a prebuilt model is shipped as it is: check its inputs on the robot, or export it from its code"


def validate_edges(runs: Sequence[Run], replay: Replay, explain: Callable[[Comparison], Diagnostic]) -> Verdict:
    """`explain` tells a failure from a warning. The first failure ends the checks, and each line is warned of once."""
    samples = (Sample(EDGE, f"the probe with {run.title}", tick) for run in runs for tick in run.ticks)
    counted, failures, notes = [], [], dict[object, Diagnostic]()
    for result in (replay.judge([sample])[0] for sample in samples):
        found = explain(result) if result.problem else None
        if found is not None and found.level != "error":
            notes.setdefault(found.where, found)
            continue
        counted.append(result)
        if found is not None:
            failures.append(found)
            break
    return Verdict(tuple(checks_of(EDGE, counted, replay.tolerances)), tuple(failures), tuple(notes.values()))


def as_prebuilt(found: Diagnostic) -> Diagnostic:
    return replace(found, level="warning", hint=PREBUILT_HINT)


def hidden_nans(node: Node, step: TickFunction, inputs: Ports, state: Mapping[str, str]) -> Iterator[Diagnostic]:
    """With no Python to compare with, a model should at least not make plausible numbers of nothing but NaN."""
    spoilt = {name: np.full_like(x, np.nan) for name, x in inputs.items() if is_float(x) and name not in state}
    with suppress(Exception):
        # An output that reads only the state shows the NaN a tick later.
        first = step({**inputs, **spoilt})
        second = step({**inputs, **spoilt, **{name: first[source] for name, source in state.items()}})
        outputs = [x for name, x in (*first.items(), *second.items()) if is_float(x) and name not in state]
        if spoilt and outputs and all(np.isfinite(x).all() for x in outputs):
            yield as_prebuilt(Diagnostic(f"the model of `{node.name}` gives ordinary numbers when its inputs are NaN"))
