"""Traces a NumPy step as one node, and runs its graph beside the untraced step on fresh inputs."""

import numpy as np
import torch

from leapp_build.aten.interpreter import run_graph
from leapp_build.trace.annotated.session import Session
from leapp_build.trace.annotations import listener


def as_tuple(result):
    return result if isinstance(result, tuple) else (result,)


def trace(make, inputs, ticks=1):
    """The trace, and what the caller got on each tick."""
    step, results = make(), []
    with Session("test") as session:
        for tick in range(ticks):
            with_inputs = inputs(np.random.default_rng(tick))
            result = as_tuple(step(**listener().inputs("node", with_inputs)))
            listener().outputs("node", {f"out{index}": each for index, each in enumerate(result)}, {}, None, {})
            results.append([each.clone() if isinstance(each, torch.Tensor) else each.copy() for each in result])
    return session.finish(), results


def eager(make, inputs, seeds):
    step = make()
    return [[np.array(each) for each in as_tuple(step(**inputs(np.random.default_rng(seed))))] for seed in seeds]


def replay(traced, inputs, seeds):
    node = traced.nodes["node"]
    weights = {name: torch.from_numpy(np.array(value)) for name, value in node.weights.items()}
    state = {name: torch.from_numpy(np.array(value)) for name, value in node.initial.items()}
    for seed in seeds:
        values = {name: torch.as_tensor(value) for name, value in inputs(np.random.default_rng(seed)).items()} | state
        results = run_graph(node.graph, weights, [values[port.name] for port in node.graph.inputs])
        outputs = {port.name: result for port, result in zip(node.graph.outputs, results, strict=True)}
        state = {edge.target.port: outputs[edge.source.port] for edge in traced.pipeline.edges}
        yield outputs


def assert_followed(make, inputs, ticks=1):
    traced, results = trace(make, inputs, ticks)
    assert not (refused := traced.pipeline.node("node").refusals), refused[0]
    for got, want in zip(results, eager(make, inputs, range(ticks)), strict=True):
        for index, expected in enumerate(want):
            np.testing.assert_array_equal(np.array(got[index]), expected, strict=True, err_msg=f"result {index}")
    seeds = range(100, 104)
    for got, want in zip(replay(traced, inputs, seeds), eager(make, inputs, seeds), strict=True):
        for index, expected in enumerate(want):
            actual = got[f"out{index}"].numpy()
            assert (index, actual.dtype, actual.shape) == (index, expected.dtype, expected.shape)
            np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5, err_msg=f"output {index}")
    return traced


def refusals(make, inputs, ticks=1):
    return trace(make, inputs, ticks)[0].pipeline.node("node").refusals
