"""Holds compiled C to the Python's samples, node by node, and to the bundle over whole ticks."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import replace

from leapp_build.codegen.engine import CompiledPlan
from leapp_build.codegen.selftest import SelfTest
from leapp_build.errors import Diagnostic
from leapp_build.ir.files import Part
from leapp_build.ir.graph import Graph
from leapp_build.ir.samples import load_samples
from leapp_build.ir.tensors import load_tensors
from leapp_build.ir.verdict import Tolerance, Tolerances
from leapp_build.runtime.closed_loop import ClosedLoop, Ports, TickFunction
from leapp_build.runtime.plan import Plan
from leapp_build.runtime.values import Function
from leapp_build.validate.linked import while_defined
from leapp_build.validate.node import replay_runs
from leapp_build.validate.replay import Comparison, Replay, Sample
from leapp_build.validate.rounding import Rounding

_TICKS = 32
_FLOAT32 = Rounding(2.0**-23, 1000)
"""For a model whose graph we do not have."""
_HINT = "if a difference of that size is harmless, widen the tolerance; `codegen: cpp` runs the ONNX model itself"


def failures_of(
    compiled: CompiledPlan,
    selftest: SelfTest,
    parts: Mapping[str, Part],
    tolerances: Mapping[str, Tolerances],
    limits: Mapping[str, Tolerance],
) -> list[Diagnostic]:
    """`tolerances` is by node, and `limits` by the spec's `node/port`. Only the first failure is worked out."""
    bundle = Plan(compiled.spec)
    problems = itertools.chain(
        *(
            _beside_python(parts[name], ours.loaded, theirs.loaded, tolerances[name])
            for ours, theirs in zip(compiled.steps, bundle.steps, strict=True)
            if (name := ours.node.name) in parts
        ),
        _beside_bundle(compiled, bundle, selftest, limits),
    )
    problem = next(problems, None)
    if problem is None and not compiled.passes_selftest():
        problem = f"the C of `{compiled.spec.pipeline.name}` fails its self-test"
    return [Diagnostic(problem, hint=_HINT)] if problem else []


def _beside_python(part: Part, ours: Function, theirs: Function, tolerances: Tolerances) -> Iterator[str]:
    """Where the ONNX file is not the Python's equal, as a prebuilt one may not be, the C is held to the file."""

    def by_traced_names(function: Function) -> TickFunction:
        def step(inputs: Ports) -> Ports:
            return dict(zip(part.model.outputs, function([inputs[each] for each in part.model.inputs]), strict=True))

        return step

    rounding = Rounding.of([Graph.load(part.trace.graph)]) if part.trace.graph.exists() else _FLOAT32
    runs, initial = load_samples(part.trace.samples), load_tensors(part.trace.initial)
    compiled, model = (Replay(by_traced_names(each), tolerances, rounding) for each in (ours, theirs))

    def failing(replay: Replay) -> list[tuple[str, Comparison]]:
        results = replay_runs(part.node, runs, replay, initial)
        return [(kind, each) for kind, found in results.items() for each in found if each.problem]

    if not (failed := failing(compiled)):
        return
    excused = {(kind, each.sample.title) for kind, each in failing(model)}
    for kind, each in failed:
        title, reference, results = each.sample.title, "the Python", [each]
        if (kind, title) in excused:
            ticks = while_defined(ClosedLoop(model.step, {}, {}).run([each.inputs]))
            results = compiled.judge([replace(each.sample, tick=tick, strict=False) for tick in ticks])
            reference = "its model"
        for problem in filter(None, (result.problem for result in results)):
            yield f"on {title}, the C of `{part.node.name}` differs from {reference}: {problem}"


def _beside_bundle(
    compiled: CompiledPlan, bundle: Plan, selftest: SelfTest, limits: Mapping[str, Tolerance]
) -> Iterator[str]:
    """Each tick starts from the bundle's state, since a policy may turn a last bit into anything within a second."""
    spec = bundle.spec
    feedback = {str(edge.target): str(edge.source) for edge in spec.pipeline.edges if edge.feedback}
    loop = ClosedLoop(bundle.tick, feedback, dict(zip(feedback, bundle.initial, strict=True)))
    inputs = itertools.islice(itertools.cycle(tick.inputs for tick in selftest.ticks), _TICKS)
    samples = [Sample("", f"tick {at}", tick) for at, tick in enumerate(while_defined(loop.run(inputs)), 1)]
    for each in Replay(compiled.tick, Tolerances(outputs=limits), _FLOAT32).judge(samples):
        if each.problem:
            yield f"on {each.sample.title}, the C of `{spec.pipeline.name}` differs from its models: {each.problem}"
