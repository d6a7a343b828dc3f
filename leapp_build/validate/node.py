"""Compares one saved model with what the node's Python computed. Torch is imported only to explain a failure."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from leapp_build.backends.base import Backend, ExportJob
from leapp_build.errors import Diagnostic
from leapp_build.ir.files import Part
from leapp_build.ir.pipeline import Node
from leapp_build.ir.samples import EDGE, Run, load_samples
from leapp_build.ir.tensors import load_tensors
from leapp_build.ir.verdict import Check, Tolerances, Verdict
from leapp_build.runtime.closed_loop import Ports, TickFunction
from leapp_build.runtime.sizes import misfit
from leapp_build.validate.compare import is_float
from leapp_build.validate.edges import as_prebuilt, hidden_nans, validate_edges
from leapp_build.validate.effort import affordable_growth, cost_of
from leapp_build.validate.replay import (
    CLOSED_LOOP,
    Comparison,
    Replay,
    chains_of,
    checks_of,
    is_complete,
    load_step,
    state_of,
)
from leapp_build.validate.rounding import Rounding
from leapp_build.validate.sizes import other_sizes, resized, shape_at, show_sizes, sizes_of


def validate_node(part: Part, backend: Backend, job: ExportJob, tolerances: Tolerances, threads: int = 1) -> Verdict:
    node, prebuilt = part.node, backend.name == "none"
    if part.model.runtime is None:
        return Verdict(notes=(Diagnostic(f"`{node.name}` has no model, so nothing was validated", level="note"),))
    try:
        step = load_step(backend, part.model, part.folder, threads)
    except Exception as error:
        return Verdict(failures=(Diagnostic(f"the model of `{node.name}` does not load: {error}"),))
    runs, initial = load_samples(part.trace.samples), load_tensors(part.trace.initial)
    if node.style == "prebuilt":
        inputs = [tick.inputs for run in runs for tick in run.ticks]
        hidden = [note for first in inputs[:1] for note in hidden_nans(node, step, first, state_of(node, initial))]
        return Verdict(failures=tuple(_misfits(node, step, inputs))[:1], notes=tuple(hidden))

    replay = Replay(step, tolerances, Rounding.of([job.graph]))
    results = replay_runs(node, runs, replay, initial)
    checks: list[Check] = [check for kind, found in results.items() for check in checks_of(kind, found, tolerances)]
    failures, notes = [], list(_notes(node, results))
    for kind, failed in _first_failures(results):
        failure = explained(kind, failed, results[kind], part, backend, job, tolerances)
        # Annotated code may be a mere stand-in that gives the ports their shapes.
        if prebuilt and node.style == "annotated" and _only_values_differ(failed):
            notes.append(replace(failure, level="warning"))
            continue
        failures.append(failure)

    def explain_edge(failed: Comparison) -> Diagnostic:
        found = _describe(node, EDGE, failed, ())
        if prebuilt:
            return as_prebuilt(found)
        from leapp_build.validate.diagnosis import explain

        return explain(found, [failed], part, backend, job, tolerances)

    # A model that differs on ordinary values needs no second report.
    if not _first_failures(results):
        edges = validate_edges(load_samples(part.trace.samples, edges=True), replay, explain_edge)
        checks, failures, notes = [*checks, *edges.checks], [*edges.failures], [*notes, *edges.notes]

    if not failures and all(run.kind != "size" for run in runs) and (inputs := _resized_inputs(node, runs, job)):
        failures += list(_misfits(node, step, inputs))[:1]
        problem = f"the dynamic axes of `{node.name}` were run at other sizes, but not compared with the Python there"
        notes.append(Diagnostic(problem, level="warning", hint="build it from leapp.yaml with probes on"))
    return Verdict(tuple(checks), tuple(failures), tuple(notes))


def replay_runs(node: Node, runs: Sequence[Run], replay: Replay, initial: Ports) -> dict[str, list[Comparison]]:
    """Each tick on its own, then each run on the model's own state. The results are by kind of check."""
    results: dict[str, list[Comparison]] = {}
    chains = chains_of(node, runs)
    for sample in (sample for samples, _ in chains for sample in samples):
        if is_complete(node, sample.tick):
            results.setdefault(sample.kind, []).extend(replay.judge([sample]))
    if feedback := state_of(node, initial):
        loop = replace(replay, feedback=feedback, initial=initial)
        # A rollout begins with the traced ticks, so those need no closed loop of their own.
        repeated = "trace" if any(run.kind == "rollout" for run in runs) else None
        for samples, from_start in chains:
            whole = all(is_complete(node, sample.tick) for sample in samples)
            if samples and from_start and not (whole and samples[0].kind == repeated):
                eased = [replace(each, strict=each.strict and not is_complete(node, each.tick)) for each in samples]
                results.setdefault(CLOSED_LOOP, []).extend(loop.judge(eased))
    return results


def explained(
    kind: str,
    failed: Comparison,
    results: Sequence[Comparison],
    part: Part,
    backend: Backend,
    job: ExportJob,
    tolerances: Tolerances,
) -> Diagnostic:
    """`failed` is one of the `results` of that kind of check."""
    failure = _describe(part.node, kind, failed, results)
    if backend.name == "none":
        return replace(failure, hint="check that `model_path` is the export of this code and these weights")
    from leapp_build.validate.diagnosis import explain

    earlier = results[: results.index(failed) + 1] if kind == CLOSED_LOOP else [failed]
    return explain(failure, earlier, part, backend, job, tolerances)


def _first_failures(results: dict[str, list[Comparison]]) -> list[tuple[str, Comparison]]:
    """The first failure, and the first crash or wrong dtype or shape. The rest mostly repeat these."""
    failed = [(kind, each) for kind, found in results.items() for each in found if each.problem]
    malformed = [(kind, each) for kind, each in failed if not _only_values_differ(each)]
    return [*failed[:1], *(pair for pair in malformed[:1] if pair[1] is not failed[0][1])]


def _only_values_differ(result: Comparison) -> bool:
    return not result.crash and not any(result.differences[name].malformed for name in result.failing)


def _describe(node: Node, kind: str, result: Comparison, results: Sequence[Comparison]) -> Diagnostic:
    when = result.sample.title + (" in closed loop" if kind == CLOSED_LOOP else "")
    if result.crash:
        return Diagnostic(f"the model of `{node.name}` fails on {when}", details=result.crash)
    first, *others = result.failing
    lines = [f"output `{name}` {result.differences[name].problem}" for name in others]
    if len(results) > 1:
        lines.append(f"{sum(bool(each.problem) for each in results)} of {len(results)} such samples fail")
    problem = f"on {when}, output `{first}` of `{node.name}` {result.differences[first].problem}"
    return Diagnostic(problem, details="\n".join(lines))


def _notes(node: Node, results: dict[str, list[Comparison]]) -> Iterator[Diagnostic]:
    every = [result for found in results.values() for result in found]
    if rounded := sum(result.rounded for result in every):
        fact = f"on {rounded} of {len(every)} samples, `{node.name}` exceeds its tolerance by no more than rounding"
        yield Diagnostic(fact, level="note")
    for port in node.outputs:
        values = [each.sample.tick.outputs.get(port.name) for each in results.get("trace", ())]
        if any(value is not None and is_float(value) and np.isinf(value).any() for value in values):
            yield Diagnostic(f"output `{port.name}` of `{node.name}` holds infinity, in Python too", level="warning")


def _resized_inputs(node: Node, runs: Sequence[Run], job: ExportJob) -> list[Ports]:
    tick = next((tick for run in runs for tick in run.ticks if is_complete(node, tick)), None)
    if tick is None or not any(port.dynamic for port in node.inputs):
        return []
    return [
        {port.name: resized(tick.inputs[port.name], shape_at(port, sizes)) for port in node.inputs}
        for sizes in other_sizes(node.inputs, affordable_growth(cost_of(job.graph)))
    ]


def _misfits(node: Node, step: TickFunction, samples: Sequence[Ports]) -> Iterator[Diagnostic]:
    """With no Python to compare with, the model must at least run and give what its ports say."""
    for inputs in samples:
        sizes = sizes_of(node.inputs, inputs)
        subject = f"the model of `{node.name}`" + (f" with {show_sizes(sizes)}" if sizes else "")
        try:
            outputs = step(inputs)
        except Exception as error:
            yield Diagnostic(f"{subject} fails on the inputs that its ports describe", details=str(error).strip())
            return
        for port in node.outputs:
            got, shape = outputs[port.name], shape_at(port, sizes)
            free = {axis: dim for axis, dim in port.dynamic.items() if dim.name not in sizes}
            if misfit(got, replace(port, shape=shape, dynamic=free)):
                found = f"{got.dtype.name} {list(got.shape)}, but its port is {port.dtype} {list(shape)}"
                yield Diagnostic(f"{subject} gives `{port.name}` as {found}")
