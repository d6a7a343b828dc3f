"""Traces a one-node step function, and holds the graph to eager on inputs that the trace never saw."""

import torch

from leapp_build.aten.interpreter import run_graph
from leapp_build.aten.tensors import to_tensor
from leapp_build.ir.recipe import NodeOptions
from leapp_build.trace.annotated.session import Session
from leapp_build.trace.annotations import listener


def sample(seed, shape=(2, 3)):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def trace(step, ticks=3, shape=(2, 3), **options):
    with Session("pipeline", shared=NodeOptions(**options)) as session:
        for seed in range(ticks):
            given = listener().inputs("node", {"x": sample(seed, shape)})["x"]
            listener().outputs("node", {"y": step(given)}, {}, None, {})
    return session.finish()


def refusals(step, **options):
    return trace(step, **options).pipeline.nodes[0].refusals


def assert_faithful(make, shapes=((2, 3),) * 6, **options):
    traced = trace(make(), **options)
    node, recorded, step = traced.pipeline.nodes[0], traced.nodes["node"], make()
    assert not node.refusals, node.refusals[0]
    weights = {name: to_tensor(array) for name, array in recorded.weights.items()}
    state = {name: to_tensor(array) for name, array in recorded.initial.items()}
    for seed, shape in enumerate(shapes, 100):
        given = {"x": sample(seed, shape), **state}
        results = run_graph(recorded.graph, weights, [given[port.name] for port in node.inputs])
        got = dict(zip((port.name for port in node.outputs), results, strict=True))
        torch.testing.assert_close(got["y"], step(sample(seed, shape)).detach())
        state = {name: got[name] for name in state}
    return traced
