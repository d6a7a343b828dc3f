"""A NumPy port with a dynamic axis gives a graph that holds at other sizes."""

import numpy as np
import pytest
import torch

from leapp_build.aten.interpreter import run_graph
from leapp_build.ir.port import Dim
from leapp_build.ir.recipe import NodeOptions
from leapp_build.trace.annotated.session import Session
from leapp_build.trace.annotations import listener

EXPRESSIONS = """
x * 2, x[:, 0], x[::-1], x[-1], x.T @ x, np.linalg.norm(x, axis=1), x.sum(0) / x.shape[0], np.median(x, 0)
x.reshape(x.shape[0], -1, 1), np.ones((x.shape[0], 2)), np.arange(x.shape[0]), np.broadcast_to(x[:, :1], x.shape)
np.roll(x, 1, 0), np.repeat(x, 2, 0), np.squeeze(x[:, :1], 1), x.argmax(1, keepdims=True), np.hstack([x, x])
x.sum(0) / len(x), np.zeros((len(x), 1)) + x
""".strip().splitlines()


def points(count):
    return np.random.default_rng(count).standard_normal((count, 3))


@pytest.mark.parametrize("expressions", EXPRESSIONS)
def test_the_graph_holds_at_other_sizes(expressions):
    step = eval(f"lambda x: ({expressions},)", {"np": np})
    with Session("test", shared=NodeOptions(dynamic_axes={"x": {0: Dim("points")}})) as session:
        results = step(**listener().inputs("node", {"x": points(4)}))
        listener().outputs("node", {f"out{index}": each for index, each in enumerate(results)}, {}, None, {})
    traced = session.finish()
    assert traced.pipeline.node("node").refusals == ()
    node = traced.nodes["node"]
    weights = {name: torch.from_numpy(np.array(value)) for name, value in node.weights.items()}
    for x in (points(1), points(7)):
        for got, want in zip(run_graph(node.graph, weights, [torch.from_numpy(x)]), step(x), strict=True):
            assert (got.numpy().dtype, got.shape) == (want.dtype, want.shape)
            np.testing.assert_allclose(got.numpy(), want)
